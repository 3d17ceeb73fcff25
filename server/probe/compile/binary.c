#include "server/probe/compile/binary.h"

#include "base/printable.h"
#include "base/sorted.h"
#include "decoder/symbols/elf_symbols.h"
#include "decoder/symbols/name.h"
#include "decoder/symbols/startup.h"

#define MAX_NESTING 64

static void add_symbol(struct binary *binary, const struct elf_symbol *symbol)
{
	char *name = xasprintf("%.*s", symbol->plain_length, symbol->text);
	char *simple = name_of(&binary->module, symbol->is_function ? symbol->range.begin : 0,
			       symbol->text, DEMANGLE_SIMPLE);
	if (!strcmp(simple, name)) {
		free(simple);
		simple = NULL;
	}
	vector_push(&binary->symbols,
		    (struct binary_symbol){symbol->range, name, simple, symbol->text, symbol->type,
					   symbol->exported, symbol->piece});
}

/* Views name `main` even in a stripped program. */
static void add_recognised(void *binary, uint64_t address, const char *name)
{
	if (!strcmp(name, "main") && !binary_symbol_named(binary, name))
		add_symbol(binary, &(struct elf_symbol){.text = name,
							.plain_length = (int)strlen(name),
							.range = range_sized(address, 0),
							.type = STT_FUNC});
}

static void read_symbols(struct binary *binary)
{
	for (struct elf_symbol symbol = {0}; elf_symbol_next(&binary->module, &symbol);) {
		if (!symbol.defined)
			vector_push(&binary->imports, symbol.text);
		else if (symbol.is_function || symbol.type == STT_OBJECT)
			add_symbol(binary, &symbol);
	}
	if (!binary->module.system)
		startup_find(&binary->module, add_recognised, binary);
	SORT_BY_ADDRESS(&binary->symbols);
}

struct error *binary_open(const char *path, const char *sysroot, const struct trace *trace,
			  struct bytes build_id, struct binary **result)
{
	struct binary *binary = *result = xcalloc(1, sizeof(*binary));
	binary->path = xstrdup(path);
	AUTO_FREE char *undeleted = xasprintf("%.*s", (int)path_length_undeleted(path), path);
	binary->module = (struct module){.path = binary->path,
					 .name = printable(basename(undeleted)),
					 .build_id = build_id,
					 .trace = trace,
					 .system = path_is_system_library(path)};
	struct error *error = module_open(&binary->module, sysroot, (struct bytes){0});
	binary->module.build_id = (struct bytes){0};
	TRY(error);
	GElf_Ehdr header;
	if (binary->module.state != MODULE_FOUND || !gelf_getehdr(binary->module.elf, &header) ||
	    header.e_machine != EM_X86_64)
		return error_new("%s is not an x86-64 program or library", path);
	read_symbols(binary);
	return NULL;
}

void binary_close(struct binary **pointer)
{
	struct binary *binary = *pointer;
	if (!binary)
		return;
	vector_each(symbol, &binary->symbols) {
		free(symbol->name);
		free(symbol->simple);
	}
	vector_deinit(&binary->symbols);
	vector_deinit(&binary->imports);
	module_close(&binary->module);
	free(binary->path);
	free(binary);
	*pointer = NULL;
}

const struct binary_symbol *binary_symbol_named(const struct binary *binary, const char *name)
{
	vector_each(symbol, &binary->symbols)
		if (!symbol->piece &&
		    (!strcmp(symbol->name, name) || !strcmp(symbol_shown_name(symbol), name)))
			return symbol;
	return NULL;
}

const struct binary_symbol *binary_function_at(const struct binary *binary, uint64_t address)
{
	size_t count = COUNT_UP_TO(&binary->symbols, address);
	/* A label with no size may stand inside the function, or at its start. */
	while (count && binary->symbols.items[count - 1].type == STT_NOTYPE &&
	       !range_contains(binary->symbols.items[count - 1].range, address))
		count--;
	const struct binary_symbol *symbol = count ? &binary->symbols.items[count - 1] : NULL;
	return symbol && symbol_is_code(symbol) && range_contains(symbol->range, address) ? symbol
											  : NULL;
}

bool binary_imports(const struct binary *binary, const char *name)
{
	size_t length = strlen(name);
	vector_each(import, &binary->imports)
		if (!strncmp(*import, name, length) &&
		    (!(*import)[length] || (*import)[length] == '@'))
			return true;
	return false;
}

bool die_is_field(Dwarf_Die *die)
{
	return (dwarf_tag(die) == DW_TAG_member || dwarf_tag(die) == DW_TAG_inheritance) &&
	       !dwarf_hasattr(die, DW_AT_declaration) && !dwarf_hasattr(die, DW_AT_virtuality);
}

bool die_is_rust(Dwarf_Die *die)
{
	Dwarf_Die unit;
	return dwarf_diecu(die, &unit, NULL, NULL) && dwarf_srclang(&unit) == DW_LANG_Rust;
}

bool die_entry(Dwarf_Die *die, uint64_t *pc)
{
	Dwarf_Addr base, end;
	return (dwarf_entrypc(die, pc) == 0 || dwarf_ranges(die, 0, &base, pc, &end) > 0) && *pc;
}

/* Extends the scope through the blocks that hold its pc or, given a `goal`, through the blocks that
 * hold that DIE. */
static void descend(struct scope *scope, Dwarf_Die *goal)
{
	while (scope->dies.count < MAX_NESTING) {
		Dwarf_Die *parent = &scope->dies.items[scope->dies.count - 1], next = {0};
		if (goal && parent->addr == goal->addr)
			return;
		die_each(child, parent)
		{
			int tag = dwarf_tag(&child);
			if ((tag == DW_TAG_lexical_block || tag == DW_TAG_inlined_subroutine) &&
			    (goal ? child.addr <= goal->addr : dwarf_haspc(&child, scope->pc) > 0))
				next = child;
		}
		if (!next.addr)
			return;
		vector_push(&scope->dies, next);
	}
}

struct scope scope_of_symbol(struct binary *binary, const char *symbol, uint64_t pc)
{
	struct module *module = &binary->module;
	binary->units = *debug_info_units(module);
	Dwarf_Die function;
	struct scope scope = {binary, pc,
			      symbol ? debug_info_symbol(module, pc, symbol, &function)
				     : debug_info_function(module, pc, &function)};
	if (scope.unit)
		vector_push(&scope.dies, function);
	return scope;
}

struct scope scope_of_copy(struct binary *binary, Dwarf_Die *copy, uint64_t pc)
{
	struct scope scope = scope_of_symbol(binary, NULL, pc);
	if (scope.unit)
		descend(&scope, copy);
	return scope;
}

struct scope scope_at(struct binary *binary, uint64_t pc)
{
	return scope_of_copy(binary, NULL, pc);
}

void scope_deinit(struct scope *scope)
{
	vector_deinit(&scope->dies);
}
