#include "server/probe/request.h"

#include "base/command.h"
#include "base/units.h"

#define FIELD(name) .offset = offsetof(struct probe_options, name)

const struct option_spec probe_option_specs[] = {
	{"probe", 0, "SPEC", option_list, FIELD(probes),
	 "'WHERE [EXPR...] [if COND] [do ACTION]', where WHERE is FUNC, FUNC%return, FILE:LINE, "
	 "FUNC+OFF, MODULE+ADDR, usdt:PROVIDER:NAME or kernel:FUNC, and ACTION is snapshot, "
	 "stacktrace, "
	 "traceon, traceoff, count or history N, with :LIMIT"},
	{"leaks", 0, "ALLOC:FREE", option_list, FIELD(leaks),
	 "pair one function's result with another's first argument, as in malloc:free"},
	{0},
};

const struct option_spec probe_record_option_specs[] = {
	{"argument", 'A', "FUNC[@ARGS]", option_list, FIELD(arguments),
	 "keep arguments, as in fib@arg1 or open@arg1/s,arg2/x"},
	{"retval", 'R', "FUNC[@retval/F]", option_list, FIELD(results), "keep return values"},
	{"auto-args", 'a', NULL, option_set, FIELD(automatic),
	 "keep both for every function with debug information, and for the C library's"},
	{"events-only", 0, NULL, option_set, FIELD(events_only),
	 "keep hits and events, and no branches"},
	{0},
};

static struct error *option_depth(const char *text, void *field)
{
	TRY(option_count(text, field));
	uint64_t depth = *(uint64_t *)field;
	return depth && depth <= INT16_MAX ? NULL
					   : error_new("give a depth from 1 to %d", INT16_MAX);
}

static struct error *option_ring_size(const char *text, void *field)
{
	TRY(units_parse_size(text, field));
	return *(uint64_t *)field >= (8 << 10) ? NULL : error_new("give 8k or more");
}

const struct option_spec probe_kernel_option_specs[] = {
	{"event", 'E', "EVENT", option_list, FIELD(events),
	 "sched, syscalls, faults, or a kernel tracepoint as 'GROUP:NAME [if COND] [do ACTION]'"},
	{"kernel-depth", 'K', "DEPTH", option_depth, FIELD(kernel.depth),
	 "keep the kernel's functions in each system call, DEPTH levels deep"},
	{"kernel-full", 0, NULL, option_set, FIELD(kernel.full),
	 "with -K: faults, interrupts and the kernel's own threads too"},
	{"system", 0, NULL, option_set, FIELD(kernel.system),
	 "keep which thread ran on each CPU, and apply -E, -K and kernel probes to all processes"},
	{"kernel-buffer", 0, "SIZE", option_ring_size, FIELD(kernel.buffer),
	 "the size of the kernel's ring for each CPU; by default 4M, or 16M to record with -K"},
	{0},
};

bool probe_options_need_kernel(const struct probe_options *options)
{
	bool needed = options->events.count || options->kernel.depth || options->kernel.full ||
		      options->kernel.system;
	vector_each(text, &options->probes)
		needed |= probe_is_in_kernel(*text);
	return needed;
}

/* A call that is left by a jump or an exception never returns, but the code after the call may
 * still run, which would look like a return. These functions run where such a jump or exception
 * lands, and probing their returns drops the abandoned frame first. */
static const char unwind_hooks[] =
	"^(_?setjmp|_?_?sigsetjmp|__cxa_begin_catch|__rust_panic_cleanup)$%return";

static struct error *add_internal(probe_list *list, const char *source)
{
	TRY(probe_list_add(list, SITE_KERNEL, "--probe", source, xstrdup(source)));
	struct probe *probe = probe_list_last(list);
	probe->optional = probe->silent = probe->where.only_symbols = true;
	return NULL;
}

/* The dynamic linker calls _dl_debug_state as it loads and unloads libraries. */
static struct error *add_loader_hook(probe_list *list)
{
	TRY(add_internal(list, "_dl_debug_state"));
	probe_list_last(list)->watches_loader = true;
	return NULL;
}

struct error *probe_list_read(probe_list *list, const struct probe_options *options)
{
	vector_each(text, &options->arguments)
		TRY(arguments_add(list, 'A', *text));
	vector_each(text, &options->results)
		TRY(arguments_add(list, 'R', *text));
	for (int result = 0; options->automatic && result < 2; result++) {
		TRY(probe_list_add(list, result ? SITE_RESULT : SITE_ARGUMENTS, "-a", "",
				   xstrdup(result ? "*%return" : "*")));
		struct probe *probe = probe_list_last(list);
		probe->automatic = probe->everywhere = probe->optional = true;
	}
	vector_each(text, &options->probes)
		if (!probe_is_in_kernel(*text))
			TRY(probe_list_add(list, SITE_PROBE, "--probe", *text, xstrdup(*text)));
	vector_each(text, &options->leaks)
		TRY(allocators_add(list, *text));
	if (!list->count)
		return NULL;
	TRY(add_internal(list, unwind_hooks));
	return add_loader_hook(list);
}

/* The function's pattern is the first `length` bytes of `typed`. */
static struct error *add_trigger(probe_list *list, const char *option, const char *typed,
				 size_t length)
{
	if (!length)
		return usage_error("'%s' names no function", typed);
	struct probe *probe = probe_list_append(list, option, typed);
	probe->is_trigger = true;
	AUTO_FREE char *pattern = xasprintf("%.*s", (int)length, typed);
	return where_init_function(&probe->where, pattern);
}

static struct error *add_timed_trigger(probe_list *list, const char *typed)
{
	const char *equals = strrchr(typed, '='); /* The function's name may be operator=. */
	if (!equals)
		return usage_error("--slower-than takes a function and a time, as in parse=50ms");
	uint64_t nanoseconds;
	struct error *error = units_parse_time(equals + 1, &nanoseconds);
	if (error) {
		error->number = ERROR_USAGE;
		return error_wrap(error, "--slower-than");
	}
	TRY(add_trigger(list, "--slower-than", typed, equals - typed));
	struct probe *probe = probe_list_last(list);
	probe->where.at_return = true;
	probe->limit = equals + 1;
	probe->limit_nanoseconds = nanoseconds;
	return NULL;
}

struct error *probe_list_read_triggers(probe_list *list, const struct probe_options *options)
{
	vector_each(text, &options->snapshot_on)
		TRY(add_trigger(list, "--snapshot-on", *text, strlen(*text)));
	vector_each(text, &options->slower_than)
		TRY(add_timed_trigger(list, *text));
	return add_loader_hook(list);
}
