#include "decoder/symbols/functions.h"

#include "base/sorted.h"
#include "decoder/symbols/elf_symbols.h"
#include "decoder/symbols/startup.h"
#include "decoder/symbols/unwind_table.h"

#define PLT_ENTRY_BYTES 16
#define JUMP_THROUGH_SLOT "\xff\x25" /* jmp *DISPLACEMENT(%rip) */
#define JUMP_BYTES 6

/* A candidate is a possible function. Several may start at one address, and the one of lowest rank
 * names the function there. */
struct function_candidate {
	struct range range; /* empty if the size is not known */
	const char *symbol;
	unsigned rank;
	unsigned roles;
	const char *indirect; /* the indirect function that this code resolves, or NULL */
};

typedef VECTOR(struct function_candidate) candidates;

#define RANK_UNNAMED UINT32_MAX

struct function *functions_make(struct module *module, const char *symbol, unsigned roles)
{
	struct function *function = xmalloc(sizeof(*function));
	*function = (struct function){.module = module, .symbol = symbol, .roles = roles};
	vector_push(&module->made, function);
	return function;
}

/* Prefers the name that a programmer would write: malloc to __libc_malloc. */
static unsigned rank_symbol(const char *name, const struct elf_symbol *symbol)
{
	bool mangled = symbol_is_mangled(name);
	return (symbol->type != STT_FUNC) << 24 | !symbol->exported << 23 |
	       (mangled ? 0 : MIN(strspn(name, "_"), 7)) << 20 | (1 + MIN(strlen(name), 0xffff));
}

/* Returns a symbol's name with `suffix` in place of any version. */
static const char *with_suffix(struct module *module, const char *name, const char *suffix)
{
	int length = (int)strcspn(name, "@");
	if (!name[length] && !*suffix)
		return name;
	char *made = xasprintf("%.*s%s", length, name, suffix);
	vector_push(&module->texts, made);
	return made;
}

static void add_symbols(struct module *module, candidates *found)
{
	for (struct elf_symbol symbol = {0}; elf_symbol_next(module, &symbol);) {
		if (!symbol.is_function)
			continue;
		const char *name = with_suffix(module, symbol.text, "");
		struct function_candidate candidate = {symbol.range, name,
						       rank_symbol(name, &symbol)};
		/* The symbol of an indirect function stands at its resolver, which is not the
		 * function. */
		if (symbol.type == STT_GNU_IFUNC) {
			candidate.indirect = name;
			candidate.symbol = with_suffix(module, name, ".resolver");
		}
		vector_push(found, candidate);
	}
}

static const char *relocation_name(struct module *module, const GElf_Shdr *header,
				   const GElf_Rela *relocation, const candidates *symbols)
{
	unsigned type = GELF_R_TYPE(relocation->r_info);
	if (type == R_X86_64_IRELATIVE) {
		uint64_t resolver = relocation->r_addend;
		for (size_t i = COUNT_UP_TO(symbols, resolver - 1);
		     i < symbols->count && symbols->items[i].range.begin == resolver; i++)
			if (symbols->items[i].indirect)
				return symbols->items[i].indirect;
		return NULL;
	}
	Elf_Scn *table = elf_getscn(module->elf, header->sh_link);
	GElf_Shdr table_header;
	GElf_Sym symbol;
	if ((type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT) ||
	    !gelf_getshdr(table, &table_header) ||
	    !gelf_getsym(elf_getdata(table, NULL), GELF_R_SYM(relocation->r_info), &symbol))
		return NULL;
	return elf_strptr(module->elf, table_header.sh_link, symbol.st_name);
}

/* Makes a stub for each slot of the GOT that a relocation names. */
static void add_imports(struct module *module, const candidates *symbols)
{
	for (struct module_section section = {0}; module_next_section(module, &section);) {
		if (section.header.sh_type != SHT_RELA)
			continue;
		Elf_Data *data = elf_getdata(section.handle, NULL);
		GElf_Rela relocation;
		for (int i = 0; gelf_getrela(data, i, &relocation); i++) {
			const char *name =
				relocation_name(module, &section.header, &relocation, symbols);
			if (!name || !*name)
				continue;
			functions_make(module, name, FUNCTION_STUB);
			map_put(&module->imports, relocation.r_offset, module->made.count);
		}
	}
}

static struct function *find_import(const struct module *module, uint64_t slot)
{
	uint64_t found = map_get(&module->imports, slot);
	return found ? module->made.items[found - 1] : NULL;
}

static void add_plt(struct module *module, const GElf_Shdr *header, candidates *found)
{
	struct bytes code = module_bytes(module, header->sh_addr);
	code.size = MIN(code.size, header->sh_size);
	/* A static program's entries are short, and its linker does not say so. */
	bool short_entries = header->sh_entsize == 8 ||
			     (code.size >= 8 && !memcmp(code.data, JUMP_THROUGH_SLOT, 2) &&
			      !memcmp(code.data + JUMP_BYTES, "\x66\x90", 2));
	size_t size = short_entries ? 8 : PLT_ENTRY_BYTES;
	for (size_t at = 0; at + size <= code.size; at += size) {
		const uint8_t *jump = memmem(code.data + at, size - 4, JUMP_THROUGH_SLOT, 2);
		const struct function *import = NULL;
		if (jump) {
			int32_t displacement;
			memcpy(&displacement, jump + 2, sizeof(displacement));
			import = find_import(module, header->sh_addr + (jump - code.data) +
							     JUMP_BYTES + displacement);
		}
		vector_push(found, (struct function_candidate){
					   range_sized(header->sh_addr + at, size),
					   import ? import->symbol : NULL, 0, FUNCTION_STUB});
	}
}

static void add_recognised(void *context, uint64_t address, const char *name)
{
	candidates *found = context;
	vector_push(found,
		    (struct function_candidate){range_sized(address, 0), name, RANK_UNNAMED - 1});
}

static void add_unnamed(struct module *module, candidates *found)
{
	for (size_t i = 0, count = unwind_table_count(module); i < count; i++) {
		struct range range = unwind_table_range(module, i);
		if (range.begin < range.end)
			vector_push(found, (struct function_candidate){range, NULL, RANK_UNNAMED});
	}
	if (!module->system)
		startup_find(module, add_recognised, found);
}

static int compare_candidates(const void *left, const void *right)
{
	const struct function_candidate *a = left;
	const struct function_candidate *b = right;
	if (a->range.begin != b->range.begin)
		return sorted_compare(left, right);
	if (a->rank != b->rank)
		return a->rank < b->rank ? -1 : 1;
	return a->symbol && b->symbol ? strcmp(a->symbol, b->symbol) : 0;
}

/* mold keeps only one symbol of the functions that it merges. Other linkers keep them all. */
static bool hides_merging(const struct module *module)
{
	Elf_Scn *comment = module_find_section(module, ".comment").handle;
	const Elf_Data *data = comment ? elf_getdata(comment, NULL) : NULL;
	return data && data->d_buf && memmem(data->d_buf, data->d_size, "mold ", strlen("mold "));
}

/* Fills module->functions from sorted candidates. A function with no size ends where the next
 * begins. */
static void choose_functions(struct module *module, const candidates *found)
{
	struct function *last = NULL;
	bool hidden = hides_merging(module);
	vector_reserve(&module->functions, found->count);
	vector_each(candidate, found) {
		bool sizeless = last && last->range.begin == last->range.end;
		if (last && last->range.begin == candidate->range.begin) {
			last->may_be_merged |= candidate->rank < RANK_UNNAMED - 1;
			if (sizeless)
				last->range = candidate->range;
			continue;
		}
		bool inside = last && candidate->range.begin < last->range.end;
		if (inside &&
		    (!candidate->symbol || candidate->range.begin == candidate->range.end))
			continue;
		if (sizeless || inside)
			last->range.end = candidate->range.begin;
		last = &module->functions.items[module->functions.count++];
		*last = (struct function){candidate->range, module, candidate->symbol,
					  .roles = candidate->roles, .may_be_merged = hidden};
	}
	if (last && last->range.begin == last->range.end)
		last->range.end += module_bytes(module, last->range.begin).size;
}

/* Static functions of several source files may share a name. A file's local symbols follow its
 * STT_FILE symbol, so a piece's function is looked for among those first. */
static void join_pieces(struct module *module)
{
	CLEANUP(map_deinit) struct map addresses = {0}; /* by a name's hash, plus its file or 0 */
	for (int joining = 0; joining <= 1; joining++) {
		uint64_t file = 1;
		for (struct elf_symbol symbol = {0}; elf_symbol_next(module, &symbol);) {
			file += symbol.type == STT_FILE;
			if (!symbol.is_function || joining != (symbol.parent_length > 0))
				continue;
			uint64_t hash =
				map_hash_bytes(symbol.text, (size_t)symbol.parent_length
								    ?: strcspn(symbol.text, "@"));
			if (!joining) {
				map_put(&addresses, hash, symbol.range.begin + 1);
				map_put(&addresses, hash + (symbol.exported ? 0 : file),
					symbol.range.begin + 1);
				continue;
			}
			uint64_t found =
				map_get(&addresses, hash + file) ?: map_get(&addresses, hash);
			struct function *piece = functions_find(module, symbol.range.begin);
			struct function *parent = found ? functions_find(module, found - 1) : NULL;
			if (piece && piece != parent && piece->range.begin == symbol.range.begin)
				piece->parent = parent;
		}
	}
}

void functions_load(struct module *module)
{
	if (module->has_functions)
		return;
	module->has_functions = true;
	if (module->state == MODULE_DIFFERS)
		vector_push(&module->functions, (struct function){{0, UINT64_MAX >> 1},
								  module,
								  .roles = FUNCTION_WITHHELD});
	if (module->state != MODULE_FOUND)
		return;
	candidates found = {0};
	add_symbols(module, &found);
	SORT_VECTOR(&found, compare_candidates);
	add_imports(module, &found);
	for (struct module_section section = {0}; module_next_section(module, &section);)
		if (!strncmp(section.name, ".plt", 4) || !strcmp(section.name, ".iplt"))
			add_plt(module, &section.header, &found);
	add_unnamed(module, &found);
	SORT_VECTOR(&found, compare_candidates);
	choose_functions(module, &found);
	vector_deinit(&found);
	join_pieces(module);
}

struct function *functions_find(struct module *module, uint64_t address)
{
	functions_load(module);
	size_t after = COUNT_UP_TO(&module->functions, address);
	struct function *function = after ? &module->functions.items[after - 1] : NULL;
	return function && range_contains(function->range, address) ? function : NULL;
}

struct function *functions_unknown(struct module *module, uint64_t address)
{
	if (!map_get(&module->unknown, address)) {
		functions_make(module, NULL, FUNCTION_UNKNOWN)->range = range_sized(address, 0);
		map_put(&module->unknown, address, module->made.count);
	}
	return module->made.items[map_get(&module->unknown, address) - 1];
}

struct function *functions_import(struct module *module, uint64_t slot)
{
	functions_load(module);
	return find_import(module, slot);
}
