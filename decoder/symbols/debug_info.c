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

/* A line_sequence is the lines of one piece of code that the linker placed as a whole. */
struct line_sequence {
	struct range range;
	struct debug_unit *unit;
	struct line_row first;
};

struct debug_info {
	struct module *module;
	uint64_t bias; /* from the file's addresses to the DWARF's */
	debug_units units;
	VECTOR(struct unit_range) ranges;
	bool told_of_missing_split;
	bool has_sequences;
	VECTOR(struct line_sequence) sequences; /* of all units; read only to find merged code */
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

/* A linker puts what it has dropped at address 0, 1 or -1. */
static bool is_live(const struct debug_info *debug, struct range range)
{
	return range.begin > 1 && range.begin < range.end &&
	       module_has_code(debug->module, range.begin - debug->bias);
}

/* Of several units that describe the same code, the linker kept the first's, which sorts last. */
static int compare_unit_ranges(const void *left, const void *right)
{
	const struct unit_range *a = left, *b = right;
	return sorted_compare(a, b) ?: (a->unit < b->unit) - (a->unit > b->unit);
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
		unit.dropped_bytes = 0;
		die_each_range(each, &unit.top) {
			if (is_live(debug, each.range))
				vector_push(&debug->ranges,
					    (struct unit_range){each.range, debug->units.count});
			else
				unit.dropped_bytes = MAX(unit.dropped_bytes, each.range.end);
		}
		vector_push(&debug->units, unit);
	}
	SORT_VECTOR(&debug->ranges, compare_unit_ranges);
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

struct debug_unit *debug_info_unit_at(struct module *module, uint64_t address)
{
	const struct debug_info *debug = load(module);
	address += debug->bias;
	size_t after = COUNT_UP_TO(&debug->ranges, address);
	const struct unit_range *found = after ? &debug->ranges.items[after - 1] : NULL;
	return found && range_contains(found->range, address) ? &debug->units.items[found->unit]
							      : NULL;
}

struct kept_sequence {
	uint64_t begin;
	line_rows rows;
};

struct unit_reading {
	struct debug_info *debug;
	struct debug_unit *unit;
	VECTOR(struct kept_sequence) kept;
	struct map starts; /* of the kept sequences */
};

static void keep_rows(void *context, const line_rows *rows)
{
	struct unit_reading *self = context;
	uint64_t begin = rows->items[0].address - self->debug->bias;
	if (debug_info_unit_at(self->debug->module, begin) != self->unit ||
	    map_get(&self->starts, begin))
		return;
	map_put(&self->starts, begin, true);
	struct kept_sequence kept = {begin};
	vector_append(&kept.rows, rows->items, rows->count);
	vector_push(&self->kept, kept);
}

static void read_files(struct debug_unit *unit)
{
	if (!unit->files && dwarf_getsrcfiles(&unit->top, &unit->files, NULL) != 0)
		unit->files = NULL;
}

const line_rows *debug_info_rows(struct module *module, struct debug_unit *unit)
{
	if (unit->has_rows || !unit->has_code)
		return &unit->rows;
	unit->has_rows = true;
	read_files(unit);
	struct unit_reading reading = {module->debug, unit};
	line_program_run(&unit->top, keep_rows, &reading);
	SORT_BY_ADDRESS(&reading.kept);
	vector_each(sequence, &reading.kept) {
		vector_each(row, &sequence->rows)
			row->address -= module->debug->bias;
		vector_append(&unit->rows, sequence->rows.items, sequence->rows.count);
		vector_deinit(&sequence->rows);
	}
	vector_deinit(&reading.kept);
	map_deinit(&reading.starts);
	return &unit->rows;
}

struct source_line debug_info_row_line(const struct debug_unit *unit, const struct line_row *row)
{
	const char *file = row->line > 0 ? dwarf_filesrc(unit->files, row->file, NULL, NULL) : NULL;
	return (struct source_line){file, unit->directory, row->line};
}

static void note_sequence(void *context, const line_rows *rows)
{
	struct unit_reading *self = context;
	struct range range = {rows->items[0].address, rows->items[rows->count - 1].address};
	if (is_live(self->debug, range))
		vector_push(&self->debug->sequences,
			    (struct line_sequence){range, self->unit, rows->items[0]});
}

static const char *first_file(const struct line_sequence *sequence)
{
	read_files(sequence->unit);
	return basename(debug_info_row_line(sequence->unit, &sequence->first).file ?: "");
}

/* Every linker leaves the lines of a function that it merged at the code that it kept. Copies of
 * one inline function or template have the same lines, and so do not count. */
static bool is_merged(struct module *module, uint64_t address)
{
	struct debug_info *debug = module->debug;
	struct function *function = functions_find(module, address);
	if (!function || !function->may_be_merged)
		return false;
	if (!debug->has_sequences) {
		debug->has_sequences = true;
		vector_each(unit, &debug->units)
			if (unit->has_code)
				line_program_run(&unit->top, note_sequence,
						 &(struct unit_reading){debug, unit});
		SORT_BY_ADDRESS(&debug->sequences);
	}
	size_t after = COUNT_UP_TO(&debug->sequences, address + debug->bias);
	for (size_t i = after; i > 1; i--) {
		const struct line_sequence *a = &debug->sequences.items[i - 1], *b = a - 1;
		if (a->range.begin != b->range.begin ||
		    !range_contains(a->range, address + debug->bias))
			break;
		if (a->first.line != b->first.line || strcmp(first_file(a), first_file(b)) != 0)
			return true;
	}
	function->may_be_merged = false; /* The search need not be made again. */
	return false;
}

bool debug_info_is_merged(struct module *module, uint64_t address)
{
	return debug_info_unit_at(module, address) && is_merged(module, address);
}

static struct debug_unit *find_unmerged(struct module *module, uint64_t address)
{
	struct debug_unit *unit = debug_info_unit_at(module, address);
	return unit && !is_merged(module, address) ? unit : NULL;
}

struct source_line debug_info_line(struct module *module, uint64_t address)
{
	struct debug_unit *unit = find_unmerged(module, address);
	size_t after = unit ? COUNT_UP_TO(debug_info_rows(module, unit), address) : 0;
	return after ? debug_info_row_line(unit, &unit->rows.items[after - 1])
		     : (struct source_line){0};
}

/* In a dropped section of several functions, gold gives each its offset for an address. A function
 * that low must therefore have a symbol of just its extent. */
static bool function_is_live(const struct debug_info *debug, const struct debug_unit *unit,
			     Dwarf_Die *die)
{
	die_each_range(each, die) {
		if (!is_live(debug, each.range) || each.range.begin >= unit->dropped_bytes)
			return is_live(debug, each.range);
		uint64_t begin = each.range.begin - debug->bias;
		const struct function *function = functions_find(debug->module, begin);
		return function && function->range.begin == begin &&
		       function->range.end == each.range.end - debug->bias;
	}
	return false;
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

static void index_functions(const struct debug_info *debug, struct debug_unit *unit,
			    Dwarf_Die *parent, unsigned nesting)
{
	die_each(child, parent)
	{
		if (dwarf_tag(&child) == DW_TAG_subprogram && function_is_live(debug, unit, &child))
			die_each_range(each, &child)
				if (is_live(debug, each.range))
					vector_push(&unit->functions,
						    (struct unit_function){each.range, child});
		if (nesting < MAX_NESTING)
			index_functions(debug, unit, &child, nesting + 1);
	}
}

/* Returns how many of a unit's functions start at or before one of the DWARF's addresses. */
static size_t count_functions(const struct debug_info *debug, struct debug_unit *unit,
			      uint64_t address)
{
	if (!unit->indexed) {
		unit->indexed = true;
		index_functions(debug, unit, &unit->body, 0);
		SORT_BY_ADDRESS(&unit->functions);
	}
	return COUNT_UP_TO(&unit->functions, address);
}

struct debug_unit *debug_info_function(struct module *module, uint64_t address, Dwarf_Die *function)
{
	struct debug_unit *unit = find_unmerged(module, address);
	address += module->debug->bias;
	size_t after = unit ? count_functions(module->debug, unit, address) : 0;
	if (!after || !range_contains(unit->functions.items[after - 1].range, address))
		return NULL;
	*function = unit->functions.items[after - 1].die;
	return unit;
}

struct debug_unit *debug_info_symbol(struct module *module, uint64_t address, const char *symbol,
				     Dwarf_Die *function)
{
	if (!debug_info_unit_at(module, address) || !is_merged(module, address))
		return debug_info_function(module, address, function);
	struct debug_info *debug = module->debug;
	address += debug->bias;
	for (size_t i = COUNT_UP_TO(&debug->ranges, address);
	     i-- && range_contains(debug->ranges.items[i].range, address);) {
		struct debug_unit *unit = &debug->units.items[debug->ranges.items[i].unit];
		for (size_t j = count_functions(debug, unit, address);
		     j-- && unit->functions.items[j].range.begin == address;) {
			*function = unit->functions.items[j].die;
			const char *own =
				die_text(function, DW_AT_linkage_name) ?: die_name(function);
			if (own && !strcmp(own, symbol))
				return unit;
		}
	}
	return NULL;
}

/* Whether a function is the one that debug_info_function gives for its code. */
static bool describes_code(const struct debug_info *debug, struct debug_unit *unit, Dwarf_Die *die)
{
	die_each_range(each, die) {
		size_t after = count_functions(debug, unit, each.range.begin);
		return after && unit->functions.items[after - 1].die.addr == die->addr;
	}
	return false;
}

/* `live` says whether `parent` is in a function that the linker kept. */
static void scan_children(struct debug_info *debug, struct debug_unit *unit, Dwarf_Die *parent,
			  const struct inline_site *site, bool live, unsigned nesting)
{
	die_each(die, parent)
	{
		int tag = dwarf_tag(&die);
		bool is_function = tag == DW_TAG_subprogram;
		const struct inline_site *inner = is_function ? NULL : site;
		if (tag == DW_TAG_inlined_subroutine && live)
			inner = add_site(debug, unit, &die, site);
		if (nesting < MAX_NESTING)
			scan_children(debug, unit, &die, inner,
				      is_function ? describes_code(debug, unit, &die) : live,
				      nesting + 1);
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
	scan_children(debug, unit, &unit->body, NULL, false, 0);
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
	struct debug_unit *unit = find_unmerged(module, address);
	*end = UINT64_MAX;
	if (!unit)
		return NULL;
	scan_unit(module->debug, unit);
	size_t after = COUNT_UP_TO(&unit->inlines, address + module->debug->bias);
	if (after < unit->inlines.count)
		*end = unit->inlines.items[after].range.begin - module->debug->bias;
	return after ? unit->inlines.items[after - 1].site : NULL;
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

void debug_info_visit_lines(struct module *module, line_visitor *visit, void *context)
{
	struct debug_info *debug = load(module);
	vector_each(unit, &debug->units) {
		const line_rows *rows = debug_info_rows(module, unit);
		vector_each(row, rows) {
			struct source_line line = debug_info_row_line(unit, row);
			if (line.file && !is_merged(module, row->address))
				visit(context, (struct range){row->address, row[1].address}, line,
				      row->is_statement);
		}
	}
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
		vector_deinit(&unit->rows);
	}
	vector_deinit(&module->debug->units);
	vector_deinit(&module->debug->ranges);
	vector_deinit(&module->debug->sequences);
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
