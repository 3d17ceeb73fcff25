/* Finds the locations of a source line. A line is probed where GDB would break: at its first
 * statement in each block, or if it has no code, at the next line that has some. */
#include <limits.h>

#include "server/probe/locate/where.h"

struct line_row {
	Dwarf_Addr address;
	int line;
	bool ends_prologue;
};

/* Reads a row of the line table. Returns its source file, or NULL unless the row starts a
 * statement. */
static const char *read_row(Dwarf_Lines *lines, size_t index, struct line_row *row)
{
	Dwarf_Line *line = dwarf_onesrcline(lines, index);
	bool statement = false, end = true;
	dwarf_linebeginstatement(line, &statement);
	dwarf_lineendsequence(line, &end);
	dwarf_lineprologueend(line, &row->ends_prologue);
	dwarf_lineaddr(line, &row->address);
	dwarf_lineno(line, &row->line);
	return statement && !end ? dwarf_linesrc(line, NULL, NULL) : NULL;
}

static bool names_file(const char *wanted, struct debug_unit *unit, const char *path)
{
	if (strcmp(basename(wanted), basename(path)) != 0)
		return false;
	AUTO_FREE char *whole =
		xasprintf("%s/%s", unit->directory && *path != '/' ? unit->directory : "", path);
	while (!strncmp(wanted, "./", 2))
		wanted += 2;
	size_t length = strlen(wanted), all = strlen(whole);
	return all > length && !strcmp(whole + all - length, wanted) &&
	       (*wanted == '/' || whole[all - length - 1] == '/');
}

typedef VECTOR(struct line_row) row_list;

/* Keeps the rows of the wanted line, or else of the nearest later line that has code. */
static void collect_rows(const struct where *where, struct debug_unit *unit, row_list *rows)
{
	Dwarf_Lines *lines;
	size_t count;
	if (dwarf_getsrclines(&unit->top, &lines, &count) != 0)
		return;
	for (size_t i = 0; i < count; i++) {
		struct line_row row;
		const char *path = read_row(lines, i, &row);
		int best = rows->count ? rows->items[0].line : INT_MAX;
		if (!path || (uint64_t)row.line < where->number || row.line > best ||
		    !names_file(where->name, unit, path))
			continue;
		if (row.line < best)
			rows->count = 0;
		vector_push(rows, row);
	}
}

static bool has_variables(Dwarf_Die *block)
{
	die_each(child, block) if (dwarf_tag(&child) == DW_TAG_variable) return true;
	return false;
}

/* The code of a line may start with that of a function inlined into it. The scope is cut back to
 * the function that the line is in. */
static void narrow_to_line(struct scope *scope, int line)
{
	for (size_t i = 1; i < scope->dies.count; i++)
		if (die_number(&scope->dies.items[i], DW_AT_call_line, 0) == (uint64_t)line)
			scope->dies.count = i;
	while (dwarf_tag(&scope->dies.items[scope->dies.count - 1]) == DW_TAG_lexical_block &&
	       !has_variables(&scope->dies.items[scope->dies.count - 1]))
		scope->dies.count--;
}

void lines_find(const struct where *where, struct binary *binary, location_list *locations)
{
	row_list rows = {0};
	CLEANUP(map_deinit) struct map blocks = {0};
	const debug_units *units = debug_info_units(&binary->module);
	vector_each(unit, units)
		collect_rows(where, unit, &rows);
	vector_each(row, &rows) {
		struct probe_location location = {scope_at(binary, row->address)};
		if (!location.scope.unit)
			continue;
		narrow_to_line(&location.scope, row->line);
		uintptr_t block =
			(uintptr_t)location.scope.dies.items[location.scope.dies.count - 1].addr;
		if (map_get(&blocks, block) || map_get(&blocks, row->address)) {
			scope_deinit(&location.scope);
			continue;
		}
		map_put(&blocks, block, 1);
		map_put(&blocks, row->address, 1);
		location.is_entry = die_entry(location.scope.dies.items, &location.function) &&
				    location.function == row->address &&
				    location.scope.dies.count == 1;
		location.name = xasprintf("%s:%d", basename(where->name), row->line);
		vector_push(locations, location);
	}
	vector_deinit(&rows);
}

void lines_offer_files(struct binary *binary, struct nearest *nearest)
{
	const debug_units *units = debug_info_units(&binary->module);
	vector_each(unit, units) {
		Dwarf_Files *files;
		size_t count = 0;
		if (dwarf_getsrcfiles(&unit->top, &files, &count) != 0)
			continue;
		for (size_t i = 0; i < count; i++) {
			const char *path = dwarf_filesrc(files, i, NULL, NULL);
			if (path && strchr(basename(path), '.'))
				nearest_offer(nearest, basename(path));
		}
	}
}

/* Clang marks the end of the prologue in the line table. With GCC it is the function's second
 * row. */
uint64_t lines_end_of_prologue(const struct scope *entry)
{
	Dwarf_Lines *lines;
	size_t count, low = 0;
	struct line_row row;
	if (dwarf_getsrclines(&entry->unit->top, &lines, &count) != 0)
		return entry->pc;
	for (size_t high = count; low < high;) {
		size_t middle = (low + high) / 2;
		read_row(lines, middle, &row);
		if (row.address <= entry->pc)
			low = middle + 1;
		else
			high = middle;
	}
	uint64_t second = 0;
	for (; low < count; low++) {
		bool statement = read_row(lines, low, &row);
		if (dwarf_haspc(entry->dies.items, row.address) <= 0)
			break;
		if (row.ends_prologue)
			return row.address;
		if (statement && !second)
			second = row.address;
	}
	return second ? second : entry->pc;
}
