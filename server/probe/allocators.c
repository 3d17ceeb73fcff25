/* Makes the probes behind --leaks. decoder/format/hit.h describes their fields. */
#include <inttypes.h>

#include "base/command.h"
#include "server/probe/compile/signatures.h"
#include "server/probe/request.h"

#define ENTERED " entered=$entered:u64"
#define RETURNS(size) "%return address=%rax caller=%rip:symbol size=" size ":u64"
#define ALLOCATES(size) RETURNS(size) ENTERED " if %rax"
#define RESIZES(size) RETURNS(size) " old=$arg1:hex" ENTERED
#define RELEASES " address=$arg1:hex caller=+0(%rsp):symbol if $arg1"
#define MAPS(size) "%return address=%rax size=" size " caller=%rip if %rax != -1"
/* A build of jemalloc may give its functions one of these prefixes. */
#define JE "(je_|_rjem_)?"
#define NEW_OPTIONS "(St11align_val_t)?(RKSt9nothrow_t)?"
/* A product that overflows to 0 must not make a failure look like a request to free the block. */
#define ARRAY_BYTES "(!!%rax * $arg2 * $arg3 + (!%rax && $arg2 && $arg3))"

/* Calls to these functions may nest, as when new calls malloc. The table of allocations then keeps
 * the outermost call. A function with several names is probed under the first that is here. */
static const struct {
	const char *source;
	enum site_kind kind;
	unsigned flags;
} heap_probes[] = {
	{"malloc" ALLOCATES("$arg1"), SITE_ALLOCATE},
	{"calloc" ALLOCATES("($arg1*$arg2)"), SITE_ALLOCATE},
	{"^(aligned_alloc|memalign)$" ALLOCATES("$arg2"), SITE_ALLOCATE},
	{"^(" JE
	 "|mi_)posix_memalign$%return address=+0($arg1) caller=%rip:symbol size=$arg3:u64" ENTERED
	 " if !%eax",
	 SITE_ALLOCATE},
	{"realloc" RESIZES("$arg2"), SITE_ALLOCATE},
	{"^(reallocarray|mi_(reallocn|reallocarray|recalloc))$" RESIZES(ARRAY_BYTES),
	 SITE_ALLOCATE},
	{"^(" JE "(realloc|rallocx)|mi_rez?alloc(_aligned)?)$" RESIZES("$arg2"), SITE_ALLOCATE},
	{"^(" JE "(malloc|mallocx|valloc|pvalloc)|_Zn[wa]m" NEW_OPTIONS "|"
	 "mi_([mz]alloc(_small|_aligned|_aligned_at)?|p?valloc|new(_aligned)?(_nothrow)?))"
	 "$" ALLOCATES("$arg1"),
	 SITE_ALLOCATE},
	{"^(" JE "calloc|mi_(calloc(_aligned)?|mallocn|new_n))$" ALLOCATES("($arg1*$arg2)"),
	 SITE_ALLOCATE},
	{"^((" JE "|mi_)(aligned_alloc|memalign)|mi_heap_[mz]alloc(_aligned)?)$" ALLOCATES("$arg2"),
	 SITE_ALLOCATE},
	/* The C library's own versions of these functions call malloc, and mimalloc's do not. */
	{"^mi_(strn?dup|realpath)$%return address=%rax caller=%rip:symbol" ENTERED " if %rax",
	 SITE_ALLOCATE},
	{"free" RELEASES, SITE_RELEASE},
	{"^(" JE "(free|s?dallocx)|mi_free)$" RELEASES, SITE_RELEASE},
	{"realloc" RELEASES, SITE_RELEASE, SITE_WRAPS},
	{"^(" JE "(realloc|rallocx|free(_aligned)?_sized)|reallocarray|_Zd[la]Pvm?" NEW_OPTIONS
	 "|mi_(rez?alloc(_aligned)?|reallocn|reallocarray|recalloc|free(_size)?(_aligned)?))"
	 "$" RELEASES,
	 SITE_RELEASE, SITE_WRAPS},

	/* The search for lost blocks needs to know which memory is the allocator's, and which part
	 * of the stack is the program's. */
	{"^mmap(64)?$" MAPS("$arg2"), SITE_MAP},
	{"mremap" MAPS("$arg3"), SITE_MAP},
	{"^(munmap|mremap)$ $arg1 $arg2", SITE_UNMAP},
	{"exit %rsp %rbx %rbp %r12 %r13 %r14 %r15", SITE_EXIT},
};

/* Finds the colon in ALLOC:FREE. Either name may hold the :: of a C++ scope. */
static const char *find_separator(const char *text)
{
	const char *colon = strchr(text, ':');
	while (colon && colon[1] == ':')
		colon = strchr(colon + 2, ':');
	return colon;
}

static struct error *add_heap(probe_list *list, const char *typed)
{
	vector_each(probe, list)
		if (!strcmp((*probe)->source, heap_probes[0].source))
			return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(heap_probes); i++) {
		TRY(probe_list_add(list, heap_probes[i].kind, "--leaks", typed,
				   xstrdup(heap_probes[i].source)));
		struct probe *probe = probe_list_last(list);
		probe->flags = heap_probes[i].flags;
		probe->optional = probe->where.only_symbols = probe->of_heap = true;
	}
	return NULL;
}

struct error *allocators_add(probe_list *list, const char *typed)
{
	const char *colon = find_separator(typed);
	if (!colon || colon == typed || !colon[1])
		return usage_error("--leaks takes two functions, as in malloc:free");
	if (!strcmp(typed, "malloc:free") || !strcmp(typed, "new:delete"))
		return add_heap(list, typed);
	/* Pairs that share their FREE function share a pool of allocations. */
	unsigned pool = 1 + map_hash_bytes(colon + 1, strlen(colon + 1)) % UINT16_MAX;
	TRY(probe_list_add(list, SITE_ALLOCATE, "--leaks", typed,
			   xasprintf("%.*s%%return", (int)(colon - typed), typed)));
	probe_list_last(list)->automatic = true;
	probe_list_last(list)->flags = pool << SITE_POOL_SHIFT;
	vector_each(probe, list)
		if ((*probe)->kind == SITE_RELEASE && !strcmp((*probe)->source, colon + 1))
			return NULL;
	TRY(probe_list_add(list, SITE_RELEASE, "--leaks", typed, xstrdup(colon + 1)));
	probe_list_last(list)->automatic = true;
	probe_list_last(list)->flags = pool << SITE_POOL_SHIFT;
	return NULL;
}

struct allocator_parameters {
	unsigned registers; /* how many argument registers are used so far */
	unsigned size_register;
	struct type size;
	struct type first;
};

static bool names_a_size(Dwarf_Die *parameter)
{
	static const char *const words[] = {"size", "len", "bytes", "sz"};
	Dwarf_Die type;
	const char *name = die_name(parameter);
	for (size_t i = 0; name && i < ARRAY_SIZE(words); i++)
		if (strcasestr(name, words[i]))
			return true;
	name = die_follow(parameter, DW_AT_type, &type) ? die_name(&type) : NULL;
	return name && !strcmp(name, "size_t");
}

static bool look_at_parameter(void *context, Dwarf_Die *variable)
{
	struct allocator_parameters *seen = context;
	struct type type = type_of(variable);
	if (dwarf_tag(variable) != DW_TAG_formal_parameter || type.kind == TYPE_FLOAT)
		return false;
	if (!seen->registers++)
		seen->first = type;
	if (type.kind == TYPE_INTEGER && names_a_size(variable)) {
		seen->size_register = seen->registers;
		seen->size = type;
	}
	return seen->size_register || !type_is_scalar(&type);
}

/* Returns the type that a letter of a signature stands for, if that is an integer. */
static struct type type_of_letter(char letter)
{
	struct site_field field = signature_field(letter);
	return field.format == FORMAT_SIGNED || field.format == FORMAT_UNSIGNED
		       ? type_integer(field.size, field.format == FORMAT_SIGNED)
		       : type_raw();
}

/* Returns the format of a handle. One that is narrower than its register is signed on both sides,
 * so that they agree whatever their types. */
static const char *handle_format(struct type type)
{
	static const char *const formats[] = {[1] = "s8", [2] = "s16", [4] = "s32"};
	bool narrow = type.kind == TYPE_INTEGER && type.size < ARRAY_SIZE(formats);
	return narrow && formats[type.size] ? formats[type.size] : "hex";
}

/* An allocator fails with NULL or -1 if it returns a pointer, and with a negative number or -1 if
 * it returns a descriptor. A result of no known type may be either, of 32 bits or of 64. */
static const char *success_of(struct type result)
{
	if (result.kind == TYPE_POINTER)
		return "address && address != -1";
	if (result.kind != TYPE_INTEGER)
		return "%rax && (%rax >= 0 || %rax < -4095) && (%rax >> 32 || %rax < 0xfffff001)";
	return result.is_signed ? "address:s64 >= 0" : "address != -1";
}

char *allocators_describe(enum site_kind kind, const struct scope *scope, const char *signature)
{
	struct allocator_parameters seen = {0};
	scope_visit(scope, look_at_parameter, &seen);
	struct type result = scope->dies.count ? type_of(scope->dies.items) : type_raw();
	if (signature) {
		seen.first = *signature == ':' ? type_raw() : type_of_letter(*signature);
		result = type_of_letter(strchr(signature, ':')[1]);
	}
	if (kind == SITE_RELEASE)
		return xasprintf("f address=$arg1:%s caller=+0(%%rsp):symbol",
				 handle_format(seen.first));
	AUTO_FREE char *size = seen.size_register
				       ? xasprintf(" size=$arg%u:u%u", seen.size_register,
						   8 * (unsigned)seen.size.size)
				       : xstrdup("");
	return xasprintf("f address=%%rax:%s caller=%%rip:symbol%s" ENTERED " if %s",
			 handle_format(result), size, success_of(result));
}

static void extend_range(struct range *range, uint64_t begin, uint64_t end)
{
	*range =
		(struct range){range->end ? MIN(range->begin, begin) : begin, MAX(range->end, end)};
}

/* Returns the range of the return addresses of a file's direct calls to a function. */
static struct range find_direct_calls(const struct module *module, uint64_t function)
{
	const uint8_t call = 0xe8;
	struct range returns = {0};
	vector_each(segment, &module->segments) {
		if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X))
			continue;
		struct bytes code = module_bytes(module, segment->p_vaddr);
		int32_t distance;
		for (size_t at = 0; at + 1 + sizeof(distance) <= code.size; at++) {
			if (code.data[at] != call)
				continue;
			memcpy(&distance, code.data + at + 1, sizeof(distance));
			uint64_t next = segment->p_vaddr + at + 1 + sizeof(distance);
			if (next + distance == function)
				extend_range(&returns, next, next + 1);
		}
	}
	return returns;
}

/* A library such as tcmalloc is nothing but an allocator, so every call from its code is its own.
 */
static struct range find_allocator_code(const struct binary *binary,
					const struct binary_symbol *malloc_symbol)
{
	struct range code = {0};
	if (!malloc_symbol || !binary->module.system || binary_symbol_named(binary, "exit"))
		return code;
	vector_each(segment, &binary->module.segments)
		if (segment->p_type == PT_LOAD && segment->p_flags & PF_X)
			extend_range(&code, segment->p_vaddr, segment->p_vaddr + segment->p_memsz);
	return code;
}

/* An allocator may release blocks that it has cached, or that it made for itself, through its own
 * free: glibc does as a thread ends. The rest of a system library calls free through the PLT, so
 * that a program can replace it, and a direct call there is the allocator's. In a static program
 * every call is direct, and the names of glibc's functions have to tell. */
static struct range find_own_releases(const struct binary *binary, uint64_t releaser)
{
	static const char *const names[] = {"__malloc_arena_thread_freeres",
					    "tcache_thread_shutdown"};
	struct range own = binary->module.system ? find_direct_calls(&binary->module, releaser)
						 : (struct range){0};
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		const struct binary_symbol *symbol = binary_symbol_named(binary, names[i]);
		if (symbol)
			extend_range(&own, symbol->range.begin, symbol->range.end);
	}
	return own;
}

/* The caller is measured from an address whose place in the file is known: the pc as a releaser is
 * entered, and malloc as an allocator returns. */
char *allocators_describe_own_calls(const struct binary *binary, const struct probe *probe,
				    uint64_t function)
{
	const struct binary_symbol *malloc_symbol = binary_symbol_named(binary, "malloc");
	struct range own = find_allocator_code(binary, malloc_symbol);
	bool releases = probe->kind == SITE_RELEASE;
	if (!own.end && releases && !(probe->flags & SITE_WRAPS))
		own = find_own_releases(binary, function);
	if (!own.end)
		return xstrdup("f");
	return xasprintf("f own=((%s - %#" PRIx64 "):u64 < %#" PRIx64 "):bool",
			 releases ? "+0(%rsp) - %rip" : "%rip - malloc",
			 own.begin - (releases ? function : malloc_symbol->range.begin),
			 own.end - own.begin);
}
