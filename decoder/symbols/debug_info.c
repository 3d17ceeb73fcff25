#include "decoder/symbols/debug_info.h"

#include <elfutils/version.h>

#include "base/printable.h"
#include "base/sorted.h"
#include "decoder/symbols/functions.h"

#define MAX_NESTING 256

/* An inline_range is code that belongs to an inlined copy. Once a unit's ranges are flattened, each
 * holds from `range.begin` to the start of the next. */
struct inline_range {
	struct range range;
	const struct inline_site *site;
};

struct unit_range {
	struct range range;
	size_t unit;
};

struct debug_info {
	struct module *module;
	uint64_t bias; /* from the file's addresses to the DWARF's */
	debug_units units;
	VECTOR(struct unit_range) ranges;
	bool told_of_missing_split;
};

static void tell_of_missing_split(struct debug_info *debug, Dwarf_Die *skeleton)
{
	const char *name =
		die_text(skeleton, DW_AT_dwo_name) ?: die_text(skeleton, DW_AT_GNU_dwo_name);
	if (debug->told_of_missing_split || !name)
		return;
	debug->told_of_missing_split = true;
	notice("%s has split debug information, and %s is missing, stale or unreadable, so it has "
	       "no variables or inlined functions%s",
	       debug->module->file, name,
	       _ELFUTILS_PREREQ(0, 191) ? "" : " (a .dwp file needs elfutils 0.191)");
}

/* libdw would look units up in .debug_aranges, which clang does not write. */
static void index_units(struct debug_info *debug, Dwarf *dwarf)
{
	struct debug_unit unit = {0};
	uint8_t type;
	for (Dwarf_CU *at = NULL;
	     dwarf && !dwarf_get_units(dwarf, at, &at, NULL, &type, &unit.top, &unit.body);) {
		if (type == DW_UT_skeleton && !unit.body.addr)
			tell_of_missing_split(debug, &unit.top);
		if (type != DW_UT_skeleton || !unit.body.addr)
			unit.body = unit.top;
		unit.directory = die_text(&unit.top, DW_AT_comp_dir);
		unit.has_code = type == DW_UT_compile || type == DW_UT_skeleton;
		/* The linker leaves what it discarded at address 0. */
		die_each_range(each, &unit.top)
			if (each.range.begin > 1 && each.range.begin < each.range.end)
				vector_push(&debug->ranges,
					    (struct unit_range){each.range, debug->units.count});
		vector_push(&debug->units, unit);
	}
	SORT_BY_ADDRESS(&debug->ranges);
}

static struct debug_info *load(struct module *module)
{
	if (module->debug)
		return module->debug;
	struct debug_info *debug = module->debug = xcalloc(1, sizeof(*debug));
	debug->module = module;
	uint64_t bias;
	Dwarf *dwarf = module_dwarf(module, &bias);
	debug->bias = module->elf_bias - bias;
	index_units(debug, dwarf);
	return debug;
}

const debug_units *debug_info_units(struct module *module)
{
	return &load(module)->units;
}

/* Returns the unit that holds one of the file's addresses, or NULL. */
static struct debug_unit *find_unit(struct module *module, uint64_t address)
{
	const struct debug_info *debug = load(module);
	address += debug->bias;
	size_t after = COUNT_UP_TO(&debug->ranges, address);
	const struct unit_range *found = after ? &debug->ranges.items[after - 1] : NULL;
	return found && range_contains(found->range, address) ? &debug->units.items[found->unit]
							      : NULL;
}

static struct source_line line_of(const struct debug_unit *unit, Dwarf_Line *row)
{
	struct source_line line = {.directory = unit->directory};
	if (row && dwarf_lineno(row, &line.line) == 0 && line.line > 0)
		line.file = dwarf_linesrc(row, NULL, NULL);
	return line;
}

struct source_line debug_info_line(struct module *module, uint64_t address)
{
	struct debug_unit *unit = find_unit(module, address);
	return unit ? line_of(unit, dwarf_getsrc_die(&unit->top, address + module->debug->bias))
		    : (struct source_line){0};
}

/* dwarf_decl_file refuses file 0, which DWARF 5 allows. */
static struct source_line line_attributes(const struct debug_unit *unit, Dwarf_Die *die,
					  int file_name, int line_name)
{
	struct source_line line = {.directory = unit->directory,
				   .line = (int)die_number(die, line_name, 0)};
	Dwarf_Attribute attribute;
	Dwarf_Die owner;
	Dwarf_Files *files;
	if (line.line > 0 && dwarf_attr_integrate(die, file_name, &attribute) &&
	    dwarf_cu_die(attribute.cu, &owner, NULL, NULL, NULL, NULL, NULL, NULL) &&
	    dwarf_getsrcfiles(&owner, &files, NULL) == 0)
		line.file = dwarf_filesrc(files, die_number(die, file_name, 0), NULL, NULL);
	return line;
}

bool source_is_system(const char *file)
{
	return file && (strstr(file, "/usr/include/") || strstr(file, "/include/c++/") ||
			strstr(file, "/usr/lib/") || !strncmp(file, "/rustc/", 7) ||
			!strncmp(file, "/usr/src/rustc-", 15));
}

static const struct inline_site *add_site(struct debug_info *debug, struct debug_unit *unit,
					  Dwarf_Die *die, const struct inline_site *parent)
{
	const char *name = die_text(die, DW_AT_linkage_name);
	if (!name || (!symbol_is_mangled(name) && !strstr(name, "_MOD_")))
		name = die_name(die);
	if (!name)
		return parent;
	bool system =
		source_is_system(line_attributes(unit, die, DW_AT_decl_file, DW_AT_decl_line).file);
	struct inline_site *site = xmalloc(sizeof(*site));
	*site = (struct inline_site){
		.parent = parent,
		.function = functions_make(debug->module, name, system ? FUNCTION_RUNTIME : 0),
		.call = line_attributes(unit, die, DW_AT_call_file, DW_AT_call_line),
		.depth = parent ? parent->depth + 1 : 1};
	vector_push(&unit->sites, site);
	die_each_range(each, die)
		if (each.range.begin < each.range.end)
			vector_push(&unit->inlines, (struct inline_range){each.range, site});
	return site;
}

static void scan_children(struct debug_info *debug, struct debug_unit *unit, Dwarf_Die *parent,
			  const struct inline_site *site, unsigned nesting)
{
	die_each(die, parent)
	{
		int tag = dwarf_tag(&die);
		const struct inline_site *inner = tag == DW_TAG_subprogram ? NULL : site;
		if (tag == DW_TAG_inlined_subroutine)
			inner = add_site(debug, unit, &die, site);
		if (nesting < MAX_NESTING)
			scan_children(debug, unit, &die, inner, nesting + 1);
	}
}

static int compare_inline_ranges(const void *left, const void *right)
{
	const struct inline_range *a = left;
	const struct inline_range *b = right;
	int order = sorted_compare(left, right);
	return order ? order : (int)a->site->depth - (int)b->site->depth;
}

/* Ends the open ranges that do not reach past `address`. */
static void close_inline_ranges(inline_ranges *open, inline_ranges *flat, uint64_t address)
{
	while (open->count && open->items[open->count - 1].range.end <= address) {
		uint64_t end = open->items[--open->count].range.end;
		end = MAX(end, flat->items[flat->count - 1].range.begin);
		vector_push(flat, (struct inline_range){
					  range_sized(end, 0),
					  open->count ? open->items[open->count - 1].site : NULL});
	}
}

/* Finds a unit's inlined copies, and flattens their nested ranges so that
 * an address leads to the innermost. */
static void scan_unit(struct debug_info *debug, struct debug_unit *unit)
{
	if (unit->scanned)
		return;
	unit->scanned = true;
	scan_children(debug, unit, &unit->body, NULL, 0);
	SORT_VECTOR(&unit->inlines, compare_inline_ranges);
	inline_ranges open = {0};
	inline_ranges flat = {0};
	vector_each(inlined, &unit->inlines) {
		close_inline_ranges(&open, &flat, inlined->range.begin);
		vector_push(&open, *inlined);
		vector_push(&flat, *inlined);
	}
	close_inline_ranges(&open, &flat, UINT64_MAX);
	vector_deinit(&open);
	vector_deinit(&unit->inlines);
	unit->inlines = flat;
}

const struct inline_site *debug_info_inline(struct module *module, uint64_t address, uint64_t *end)
{
	struct debug_unit *unit = find_unit(module, address);
	*end = UINT64_MAX;
	if (!unit)
		return NULL;
	scan_unit(module->debug, unit);
	size_t after = COUNT_UP_TO(&unit->inlines, address + module->debug->bias);
	if (after < unit->inlines.count)
		*end = unit->inlines.items[after].range.begin - module->debug->bias;
	return after ? unit->inlines.items[after - 1].site : NULL;
}

static void index_functions(struct debug_unit *unit, Dwarf_Die *parent, unsigned nesting)
{
	die_each(child, parent)
	{
		if (dwarf_tag(&child) == DW_TAG_subprogram)
			die_each_range(each, &child)
				if (each.range
					    .begin) /* The linker puts discarded functions at 0. */
					vector_push(&unit->functions,
						    (struct unit_function){each.range, child});
		if (nesting < MAX_NESTING)
			index_functions(unit, &child, nesting + 1);
	}
}

struct debug_unit *debug_info_function(struct module *module, uint64_t address, Dwarf_Die *function)
{
	struct debug_unit *unit = find_unit(module, address);
	if (!unit)
		return NULL;
	if (!unit->indexed) {
		unit->indexed = true;
		index_functions(unit, &unit->body, 0);
		SORT_BY_ADDRESS(&unit->functions);
	}
	address += module->debug->bias;
	size_t after = COUNT_UP_TO(&unit->functions, address);
	if (!after || !range_contains(unit->functions.items[after - 1].range, address))
		return NULL;
	*function = unit->functions.items[after - 1].die;
	return unit;
}

struct source_line debug_info_declaration(struct module *module, uint64_t address)
{
	Dwarf_Die function;
	struct debug_unit *unit = debug_info_function(module, address, &function);
	if (unit)
		die_each_range(each, &function) {
			struct source_line line =
				line_attributes(unit, &function, DW_AT_decl_file, DW_AT_decl_line);
			if (each.range.begin == address + module->debug->bias && line.file)
				return line;
		}
	return debug_info_line(module, address);
}

static void visit_unit(const struct debug_info *debug, struct debug_unit *unit, line_visitor *visit,
		       void *context)
{
	Dwarf_Lines *rows;
	size_t count;
	if (!unit->has_code || dwarf_getsrclines(&unit->top, &rows, &count) != 0)
		return;
	for (size_t i = 0; i + 1 < count; i++) {
		Dwarf_Line *row = dwarf_onesrcline(rows, i);
		struct range code;
		bool ends;
		bool is_statement;
		dwarf_lineaddr(row, &code.begin);
		dwarf_lineaddr(dwarf_onesrcline(rows, i + 1), &code.end);
		dwarf_lineendsequence(row, &ends);
		dwarf_linebeginstatement(row, &is_statement);
		struct source_line line = line_of(unit, row);
		if (!ends && line.file)
			visit(context,
			      (struct range){code.begin - debug->bias, code.end - debug->bias},
			      line, is_statement);
	}
}

void debug_info_visit_lines(struct module *module, line_visitor *visit, void *context)
{
	struct debug_info *debug = load(module);
	vector_each(unit, &debug->units)
		visit_unit(debug, unit, visit, context);
}

bool debug_info_present(struct module *module)
{
	return load(module)->ranges.count;
}

void debug_info_close(struct module *module)
{
	if (!module->debug)
		return;
	vector_each(unit, &module->debug->units) {
		vector_each(site, &unit->sites)
			free(*site);
		vector_deinit(&unit->sites);
		vector_deinit(&unit->inlines);
		vector_deinit(&unit->functions);
	}
	vector_deinit(&module->debug->units);
	vector_deinit(&module->debug->ranges);
	free(module->debug);
	module->debug = NULL;
}

char *source_line_path(struct source_line line)
{
	struct buffer path = {0};
	if (line.file[0] != '/' && line.directory && line.directory[0] == '/') {
		printable_append(&path, line.directory);
		buffer_append_byte(&path, '/');
	}
	printable_append(&path, line.file + (strncmp(line.file, "./", 2) ? 0 : 2));
	return buffer_text(&path);
}

void source_line_append(struct buffer *text, struct source_line line)
{
	if (!line.file)
		return;
	printable_append(text, basename(line.file));
	buffer_printf(text, ":%d", line.line);
}
