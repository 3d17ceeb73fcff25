/* Tells from the name of a function what role it has, such as start-up code or a language's
 * runtime. */
#include <fnmatch.h>

#include "decoder/symbols/functions.h"

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static const struct {
	enum function_role role;
	const char *const *patterns;
} roles[] = {
	{FUNCTION_STARTUP, NAMES("_start", "_init", "_fini", "frame_dummy", "register_tm_clones",
				 "deregister_tm_clones", "__do_global_dtors_aux", "__libc_csu_init",
				 "__libc_csu_fini", "__gmon_start__", "__libc_start_main",
				 "__libc_start_call_main", "_dl_relocate_static_pie")},
	{FUNCTION_SETJMP, NAMES("setjmp", "_setjmp", "sigsetjmp", "__sigsetjmp", "getcontext")},
	{FUNCTION_UNWINDS, NAMES("longjmp", "_longjmp", "siglongjmp", "__longjmp*",
				 "____longjmp_chk", "__libc_*longjmp", "_Unwind_RaiseException",
				 "_Unwind_Resume*", "_Unwind_ForcedUnwind")},
	/* A program dies through these functions, which are in it if the C library is linked
	 * statically. */
	{FUNCTION_RUNTIME, NAMES("abort", "raise", "gsignal", "__assert_fail", "__stack_chk_fail",
				 "__chk_fail", "__fortify_fail", "malloc_printerr",
				 "__libc_message", "_Unwind_*", "__cxa_*", "__gxx_personality_v0")},
	/* The sanitizers link their runtimes into the program. */
	{FUNCTION_RUNTIME,
	 NAMES("__[almt]san_*", "__ubsan_*", "__sanitizer_*", "__interceptor_*", "___interceptor_*",
	       "_Z*6__[almt]san*", "_Z*7__ubsan*", "_Z*11__sanitizer*", "_Z*14__interception*")},
	/* These are the mangled names of C++'s std:: and its abbreviations. */
	{FUNCTION_RUNTIME, NAMES("_ZS[ta]*", "_ZNS[tabsiod]*", "_ZNKS[tabsiod]*", "_ZZNSt*",
				 "_ZN9__gnu_cxx*", "_ZNK9__gnu_cxx*", "_ZN10__cxxabiv1*")},
};

static bool matches(const char *const *patterns, const char *name)
{
	for (; *patterns; patterns++)
		if (**patterns == *name && !fnmatch(*patterns, name, 0))
			return true;
	return false;
}

/* Whether every path in the name starts in one of the crates that Rust's own library is made of. */
static bool is_rust_runtime(const char *symbol)
{
	const char *const *crates =
		NAMES("std", "core", "alloc", "__rustc", "panic_unwind", "panic_abort", "unwind",
		      "hashbrown", "gimli", "addr2line", "object", "miniz_oxide", "adler*",
		      "memchr", "rustc_demangle");
	if (matches(NAMES("__rust_*", "__rdl_*", "rust_panic*", "rust_begin_unwind"), symbol))
		return true;
	if (!matches(NAMES("_ZN*17h*E*", "_R*"), symbol))
		return false;
	AUTO_FREE char *name = demangle(symbol, DEMANGLE_SIMPLE);
	if (!strcmp(name, symbol))
		return false;
	for (char *rest = name, *path; (path = strsep(&rest, " <>&*()[],;"));) {
		char *end = strstr(path, "::");
		if (!end || end == path)
			continue;
		*end = 0;
		if (!matches(crates, path))
			return false;
	}
	return true;
}

unsigned function_roles(const char *symbol)
{
	unsigned found = is_rust_runtime(symbol) ? FUNCTION_RUNTIME | FUNCTION_RUST_LIBRARY : 0;
	/* __rust_begin_short_backtrace calls main or a thread's closure, which may be inlined into
	 * it. */
	if (strstr(symbol, "__rust_begin_short_backtrace"))
		found &= ~FUNCTION_RUST_LIBRARY;
	for (size_t i = 0; i < ARRAY_SIZE(roles); i++)
		if (matches(roles[i].patterns, symbol))
			found |= roles[i].role;
	return found;
}
