/* Makes the probes behind --leaks. Their fields are in the order of enum allocation_field and enum
 * release_field. */
#include "base/command.h"
#include "server/probe/request.h"

#define ALLOCATES "%return address=%rax caller=%rip:symbol "
#define RELEASES " address=$arg1:hex caller=+0(%rsp):symbol"

/* Calls to these functions may nest, as when new calls malloc. The table of allocations then keeps
 * the outermost call. */
static const struct {
	const char *source;
	enum site_kind kind;
	unsigned flags;
} heap_probes[] = {
	{"^(malloc|valloc|pvalloc|_Zn[wa]m(St11align_val_t)?(RKSt9nothrow_t)?)$" ALLOCATES
	 "size=$arg1:u64 if %rax",
	 SITE_ALLOCATE},
	{"calloc" ALLOCATES "size=($arg1*$arg2):u64 if %rax", SITE_ALLOCATE},
	{"^(aligned_alloc|memalign)$" ALLOCATES "size=$arg2:u64 if %rax", SITE_ALLOCATE},
	{"posix_memalign%return address=+0($arg1) caller=%rip:symbol size=$arg3:u64 if !%eax",
	 SITE_ALLOCATE},
	{"realloc" ALLOCATES "size=$arg2:u64 old=$arg1:hex", SITE_ALLOCATE},
	{"realloc" RELEASES " if $arg1", SITE_RELEASE, SITE_WRAPS},
	{"^_Zd[la]Pvm?(St11align_val_t)?(RKSt9nothrow_t)?$" RELEASES " if $arg1", SITE_RELEASE,
	 SITE_WRAPS},
	{"free" RELEASES " if $arg1", SITE_RELEASE},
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
		probe_list_last(list)->flags = heap_probes[i].flags;
		probe_list_last(list)->optional = probe_list_last(list)->where.only_symbols = true;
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

/* An allocator fails with NULL or -1 if it returns a pointer, and with a negative number if it
 * returns a descriptor. */
char *allocators_describe(enum site_kind kind, const struct scope *scope)
{
	struct allocator_parameters seen = {0};
	scope_visit(scope, look_at_parameter, &seen);
	if (kind == SITE_RELEASE)
		return xasprintf("f address=$arg1:%s caller=+0(%%rsp):symbol",
				 seen.first.kind == TYPE_INTEGER && seen.first.size == 4 ? "s32"
											 : "hex");
	struct type result = scope->dies.count ? type_of(scope->dies.items) : type_raw();
	bool narrow = result.kind == TYPE_INTEGER && result.size == 4;
	AUTO_FREE char *size = seen.size_register ? xasprintf("size=$arg%u:u%u", seen.size_register,
							      8 * (unsigned)seen.size.size)
						  : xstrdup("");
	return xasprintf("f address=%s caller=%%rip:symbol %s if %s", narrow ? "%eax:s32" : "%rax",
			 size, result.kind == TYPE_INTEGER ? "$retval >= 0" : "%rax && %rax != -1");
}
