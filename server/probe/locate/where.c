#include "server/probe/locate/where.h"

#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>

#include "decoder/symbols/functions.h"
#include "decoder/symbols/name.h"

#define MAX_NESTING 64
#define RETURN_SUFFIX "%return"
#define MARKER_PREFIX "usdt:"

/* Returns the first colon that is not half of a C++ scope's ::, or NULL. */
static char *find_colon(char *text)
{
	for (; (text = strchr(text, ':')); text += 2)
		if (text[1] != ':')
			return text;
	return NULL;
}

/* Cuts `sign` and a number off the end of the text, and returns whether they were there. */
static bool cut_number(char *text, char sign, uint64_t *number)
{
	char *at = strrchr(text, sign), *end;
	if (!at || at == text || !isdigit((uint8_t)at[1]))
		return false;
	*number = strtoull(at + 1, &end, sign == ':' ? 10 : 0);
	if (!*end)
		*at = 0;
	return !*end;
}

/* Cuts off what comes before the first colon, and returns a copy of that prefix or NULL. */
static char *cut_prefix(char **text)
{
	char *colon = find_colon(*text), *prefix = *text;
	if (!colon)
		return NULL;
	*colon = 0;
	*text = colon + 1;
	return xstrdup(prefix);
}

struct error *where_parse(struct where *where, const char *text)
{
	AUTO_FREE char *copy = xstrdup(text);
	char *name = copy, *suffix = strrchr(name, '%');
	*where = (struct where){0};
	/* Go writes a dot in the last part of a package's path as %2e. */
	if (suffix && !isdigit((uint8_t)suffix[1]) && !strstr(name, "operator%") &&
	    strcmp(suffix, RETURN_SUFFIX) != 0)
		return error_new("expected %s after the function", RETURN_SUFFIX);
	where->at_return = suffix && !strcmp(suffix, RETURN_SUFFIX);
	if (where->at_return)
		*suffix = 0;
	if (!strncmp(name, MARKER_PREFIX, strlen(MARKER_PREFIX))) {
		name += strlen(MARKER_PREFIX);
		where->kind = WHERE_MARKER;
		where->provider = cut_prefix(&name);
	} else {
		where->kind = cut_number(name, ':', &where->number)   ? WHERE_LINE
			      : cut_number(name, '+', &where->number) ? WHERE_OFFSET
								      : WHERE_FUNCTION;
		where->module = cut_prefix(&name);
	}
	where->name = xstrdup(name);
	if (!*name)
		return error_new("expected FUNC, FUNC%%return, FILE:LINE, FUNC+OFF, MODULE+ADDR or "
				 "usdt:PROVIDER:NAME");
	if (where->at_return && where->kind != WHERE_FUNCTION)
		return error_new("only a function has a %s", RETURN_SUFFIX);
	TRY(pattern_list_add(&where->pattern, name));
	bool names_file = where->kind == WHERE_LINE || where->kind == WHERE_OFFSET;
	where->is_pattern = name_is_glob(name) || (name_is_regex(name) && !names_file);
	return NULL;
}

struct error *where_init_function(struct where *where, const char *pattern)
{
	*where = (struct where){WHERE_FUNCTION, .name = xstrdup(pattern), .for_trigger = true,
				.is_pattern = name_is_glob(pattern) || name_is_regex(pattern)};
	return pattern_list_add(&where->pattern, pattern);
}

void where_deinit(struct where *where)
{
	free(where->module);
	free(where->name);
	free(where->provider);
	pattern_list_deinit(&where->pattern);
}

void location_list_deinit(location_list *locations)
{
	vector_each(location, locations) {
		scope_deinit(&location->scope);
		free(location->name);
	}
	vector_deinit(locations);
}

/* libc, libc.so and libc.so.6 all name libc.so.6. */
static bool names_module(const char *glob, const struct binary *binary)
{
	AUTO_FREE char *versioned = xasprintf("%s.*", basename(glob));
	return !fnmatch(basename(glob), binary->module.name, 0) ||
	       !fnmatch(versioned, binary->module.name, 0);
}

bool where_includes_file(const struct where *where, const struct binary *binary)
{
	return !where->module || names_module(where->module, binary);
}

/* The local functions and the DWARF of a system library count only if the user has named the
 * library. */
static bool sees_inside(const struct where *where, const struct binary *binary)
{
	return !binary->module.system || (where->module && strcmp(where->module, "*") != 0);
}

static bool matches(const struct where *where, const struct binary *binary, const char *symbol,
		    const char *shown)
{
	if (!where->is_pattern || !name_is_regex(where->name))
		return name_matches(where->name, symbol, shown) >=
		       (sees_inside(where, binary) ? NAME_LAST_PARTS : NAME_WHOLE);
	AUTO_FREE char *full = where->for_trigger ? demangle(symbol, DEMANGLE_FULL) : NULL;
	return pattern_list_matches(&where->pattern, shown) ||
	       pattern_list_matches(&where->pattern, symbol) ||
	       (full && pattern_list_matches(&where->pattern, full));
}

static bool matches_symbol(const struct where *where, const struct binary *binary,
			   const struct binary_symbol *symbol)
{
	const char *shown = symbol_shown_name(symbol);
	if (!symbol_is_code(symbol) ||
	    !(symbol->exported || where->for_trigger || sees_inside(where, binary)))
		return false;
	/* A piece is no entry of its function, but views show f.part.0 by that name. */
	if (symbol->piece)
		return strstr(shown, ".part.") && !strstr(symbol->text, ".cold") &&
		       !strcmp(where->name, shown);
	/* A label with no type may stand at data, which a breakpoint would damage. */
	if (symbol->type == STT_NOTYPE && where->is_pattern)
		return false;
	if (where->only_symbols)
		return where->is_pattern ? pattern_list_matches(&where->pattern, symbol->name)
					 : !strcmp(where->name, symbol->name);
	return matches(where, binary, strchr(symbol->text, '@') ? symbol->name : symbol->text,
		       shown);
}

/* Reading the C library's DWARF takes longer than most programs run, so a probe that can do without
 * DWARF gets a scope that has none. `symbol` is NULL, or that of the function entered there. */
static struct scope scope_for(const struct where *where, struct binary *binary, const char *symbol,
			      uint64_t address)
{
	bool bare = where->only_calls || where->kind == WHERE_MARKER;
	if (where->for_trigger || (bare && binary->module.system))
		return (struct scope){binary, address};
	return symbol ? scope_of_symbol(binary, symbol, address) : scope_at(binary, address);
}

/* Go makes wrappers that have the name of the function that they call. */
static bool is_wrapper(struct binary *binary, uint64_t address)
{
	Dwarf_Die function;
	bool wrapper;
	return binary->module.is_go && debug_info_function(&binary->module, address, &function) &&
	       !dwarf_formflag(dwarf_attr(&function, DW_AT_trampoline, &(Dwarf_Attribute){0}),
			       &wrapper) &&
	       wrapper;
}

static void add_entry(const struct where *where, struct binary *binary,
		      const struct binary_symbol *symbol, uint64_t address, struct map *seen,
		      location_list *locations)
{
	uint64_t pc = instructions_after_stack_check(binary, address);
	if (!map_get(seen, address))
		vector_push(locations, (struct probe_location){
					       scope_for(where, binary, symbol->name, pc),
					       xstrdup(symbol_shown_name(symbol)), address, true});
	map_put(seen, address, true);
}

/* An indirect function is probed in each of its implementations, of which only one will run. */
static void find_functions(const struct where *where, struct binary *binary, symbol_filter *filter,
			   void *context, location_list *locations)
{
	CLEANUP(map_deinit) struct map seen = {0};
	vector_each(symbol, &binary->symbols) {
		if (!matches_symbol(where, binary, symbol) ||
		    (filter && !filter(context, binary, symbol)) ||
		    (strcmp(where->name, symbol->text) != 0 &&
		     is_wrapper(binary, symbol->range.begin)))
			continue;
		function_starts starts = {0};
		if (symbol->type == STT_GNU_IFUNC)
			starts = instructions_choices(binary, symbol->range.begin);
		else
			vector_push(&starts, symbol->range.begin);
		vector_each(start, &starts)
			add_entry(where, binary, symbol, *start, &seen, locations);
		vector_deinit(&starts);
	}
}

bool where_needs_stubs(const struct where *where, struct binary *binary,
		       const struct binary_symbol *symbol)
{
	if (symbol->type != STT_GNU_IFUNC || where->kind != WHERE_FUNCTION ||
	    !where_includes_file(where, binary) || !matches_symbol(where, binary, symbol))
		return false;
	function_starts choices = instructions_choices(binary, symbol->range.begin);
	bool unknown = !choices.count;
	vector_deinit(&choices);
	return unknown;
}

struct copy_search {
	const struct where *where;
	struct binary *binary;
	location_list *locations;
	struct nearest *nearest; /* gets the names of the copies, if `locations` is NULL */
	struct map rejected;     /* the addresses of names that do not match */
};

static void try_copy(struct copy_search *search, Dwarf_Die *copy)
{
	const char *name = die_name(copy);
	if (!search->locations) {
		nearest_offer(search->nearest, name);
		return;
	}
	if (!name || (!search->where->is_pattern && !strpbrk(name, "<.") &&
		      !strcasestr(search->where->name, name)))
		return;
	const char *linkage = die_text(copy, DW_AT_linkage_name);
	const char *symbol = linkage ? linkage : name;
	if (map_get(&search->rejected, (uintptr_t)symbol))
		return;
	bool encoded = symbol_is_mangled(symbol) || strstr(symbol, "_MOD_");
	AUTO_FREE char *shown =
		name_of(&search->binary->module, 0, encoded ? symbol : name, DEMANGLE_SIMPLE);
	if (!matches(search->where, search->binary, symbol, shown)) {
		map_put(&search->rejected, (uintptr_t)symbol, true);
		return;
	}
	uint64_t address;
	if (!die_entry(copy, &address))
		return;
	struct probe_location location = {scope_of_copy(search->binary, copy, address)};
	/* GCC may split a function, inline the second part back into it, and describe that as a
	 * call. Such a copy is left out, as is one in a function that the linker has dropped. */
	size_t depth = location.scope.dies.count;
	const char *outer = depth > 1 ? die_name(&location.scope.dies.items[depth - 2]) : NULL;
	if (depth < 2 || location.scope.dies.items[depth - 1].addr != copy->addr ||
	    (outer && !strcmp(outer, name) &&
	     die_number(copy, DW_AT_call_line, 0) == die_number(copy, DW_AT_decl_line, 1) &&
	     die_number(copy, DW_AT_call_column, 0) == die_number(copy, DW_AT_decl_column, 0))) {
		scope_deinit(&location.scope);
		return;
	}
	location.name = xstrdup(shown);
	die_entry(location.scope.dies.items, &location.function);
	vector_push(search->locations, location);
}

static void search_copies(struct copy_search *search, Dwarf_Die *parent, unsigned depth)
{
	die_each(child, parent)
	{
		if (dwarf_tag(&child) == DW_TAG_inlined_subroutine)
			try_copy(search, &child);
		if (depth < MAX_NESTING && dwarf_haschildren(&child) > 0)
			search_copies(search, &child, depth + 1);
	}
}

static void find_copies(struct copy_search search)
{
	if (!sees_inside(search.where, search.binary))
		return;
	const debug_units *units = debug_info_units(&search.binary->module);
	vector_each(unit, units)
		search_copies(&search, &unit->body, 0);
	map_deinit(&search.rejected);
}

static struct error *add_address(struct binary *binary, const char *name, uint64_t base,
				 uint64_t offset, location_list *locations)
{
	uint64_t address = base + offset;
	const struct function *function = functions_find(&binary->module, address);
	if (!module_has_code(&binary->module, address))
		return error_new("%s has no code at %#" PRIx64
				 "; give an address as objdump -d shows it",
				 binary->module.name, address);
	if (function && !instructions_reach(binary, function->range.begin, address, false))
		return error_new("no instruction starts at %s+%#" PRIx64 "; see objdump -d", name,
				 offset);
	vector_push(locations, (struct probe_location){scope_at(binary, address),
						       xasprintf("%s+%#" PRIx64, name, offset),
						       function ? function->range.begin : 0});
	return NULL;
}

static struct error *find_offsets(const struct where *where, struct binary *binary,
				  location_list *locations)
{
	bool named = false;
	uint64_t last = 0;
	vector_each(symbol, &binary->symbols) {
		if (symbol->range.begin == last || !matches_symbol(where, binary, symbol))
			continue;
		named = true;
		last = symbol->range.begin;
		if (!where->number || range_contains(symbol->range, last + where->number))
			TRY(add_address(binary, symbol_shown_name(symbol), last, where->number,
					locations));
	}
	if (!locations->count && names_module(where->name, binary))
		return add_address(binary, binary->module.name, 0, where->number, locations);
	return named && !locations->count ? error_new("%s is not that long", where->name) : NULL;
}

static void find_markers(const struct where *where, struct binary *binary, location_list *locations)
{
	marker_list markers = {0};
	usdt_read(binary, &markers);
	vector_each(marker, &markers) {
		/* Other tools write function-entry for function__entry. */
		CLEANUP(buffer_deinit) struct buffer dashed = {0};
		for (const char *at = marker->name; *at; at += 1 + !strncmp(at, "__", 2))
			buffer_append_byte(&dashed, strncmp(at, "__", 2) ? *at : '-');
		if ((where->provider && fnmatch(where->provider, marker->provider, 0) != 0) ||
		    (!pattern_list_matches(&where->pattern, marker->name) &&
		     !pattern_list_matches(&where->pattern, buffer_text(&dashed))))
			continue;
		vector_push(locations,
			    (struct probe_location){
				    scope_for(where, binary, NULL, marker->address),
				    xasprintf("usdt:%s:%s", marker->provider, marker->name),
				    .marker = *marker});
	}
	vector_deinit(&markers);
}

struct error *where_find(const struct where *where, struct binary *binary, symbol_filter *filter,
			 void *context, location_list *locations)
{
	if (!where_includes_file(where, binary))
		return NULL;
	if (where->kind == WHERE_OFFSET)
		return find_offsets(where, binary, locations);
	if (where->kind == WHERE_MARKER)
		find_markers(where, binary, locations);
	else if (where->kind == WHERE_FUNCTION)
		find_functions(where, binary, filter, context, locations);
	else if (sees_inside(where, binary))
		lines_find(where, binary, locations);
	if (where->kind == WHERE_FUNCTION && !where->only_calls)
		find_copies((struct copy_search){where, binary, .locations = locations});
	return NULL;
}

void where_find_stubs(struct binary *binary, const char *name, location_list *locations)
{
	functions_load(&binary->module);
	vector_each(function, &binary->module.functions)
		if (function->roles & FUNCTION_STUB && function->symbol &&
		    !strcmp(function->symbol, name))
			vector_push(locations,
				    (struct probe_location){{binary, function->range.begin},
							    xstrdup(name),
							    function->range.begin,
							    true,
							    true});
}

void where_offer_names(const struct where *where, struct binary *binary, struct nearest *nearest)
{
	if (where->kind == WHERE_LINE) {
		if (sees_inside(where, binary))
			lines_offer_files(binary, nearest);
		return;
	}
	marker_list markers = {0};
	if (where->kind == WHERE_MARKER)
		usdt_read(binary, &markers);
	vector_each(marker, &markers) {
		AUTO_FREE char *whole = xasprintf("%s:%s", marker->provider, marker->name);
		nearest_offer(nearest, where->provider ? whole : marker->name);
	}
	vector_deinit(&markers);
	if (where->kind == WHERE_MARKER)
		return;
	if (where->kind == WHERE_OFFSET)
		nearest_offer(nearest, binary->module.name);
	vector_each(symbol, &binary->symbols)
		if (symbol_is_code(symbol) && (symbol->exported || sees_inside(where, binary)))
			nearest_offer(nearest, symbol_shown_name(symbol));
	find_copies((struct copy_search){where, binary, .nearest = nearest});
}
