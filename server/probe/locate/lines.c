/* Finds the locations of a source line. A line is probed where GDB would break: at its first
 * statement in each block, or if it has no code, at the next line that has some. */
#include <limits.h>

#include "base/sorted.h"
#include "server/probe/locate/where.h"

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

/* Keeps the rows of the wanted line, or else of the nearest later line that has code. */
static void collect_rows(const struct where *where, struct binary *binary, struct debug_unit *unit,
			 line_rows *rows)
{
	const line_rows *all = debug_info_rows(&binary->module, unit);
	vector_each(row, all) {
		const char *path = row->is_statement ? debug_info_row_line(unit, row).file : NULL;
		int best = rows->count ? rows->items[0].line : INT_MAX;
		if (!path || (uint64_t)row->line < where->number || row->line > best ||
		    !names_file(where->name, unit, path))
			continue;
		if (row->line < best)
			rows->count = 0;
		vector_push(rows, *row);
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
	line_rows rows = {0};
	CLEANUP(map_deinit) struct map blocks = {0};
	const debug_units *units = debug_info_units(&binary->module);
	vector_each(unit, units)
		collect_rows(where, binary, unit, &rows);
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
	struct module *module = &entry->binary->module;
	const line_rows *rows = debug_info_rows(module, debug_info_unit_at(module, entry->pc));
	uint64_t second = 0;
	for (size_t i = COUNT_UP_TO(rows, entry->pc);
	     i < rows->count && dwarf_haspc(entry->dies.items, rows->items[i].address) > 0; i++) {
		if (rows->items[i].ends_prologue)
			return rows->items[i].address;
		if (rows->items[i].is_statement && !second)
			second = rows->items[i].address;
	}
	return second ? second : entry->pc;
}
