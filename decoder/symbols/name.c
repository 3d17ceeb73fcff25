#include "decoder/symbols/name.h"

#include <ctype.h>
#include <fnmatch.h>

#include "decoder/symbols/debug_info.h"
#include "decoder/symbols/elf_symbols.h"
#include "decoder/symbols/functions.h"

/* These are the first parts of the paths of the packages in Go's own library. */
static const char go_library[] =
	" archive bufio bytes cmp compress container context crypto database debug embed encoding "
	"errors expvar flag fmt go hash html image index internal io iter log maps math mime net "
	"os path plugin reflect regexp runtime slices sort strconv strings sync syscall testing "
	"text "
	"time type unicode unique vendor ";

/* A Fortran procedure outside any module has its name and an underscore for a symbol, as a C
 * function may have too. Only the debug information tells them apart. */
static const char *fortran_name(struct module *module, uint64_t address, const char *symbol)
{
	Dwarf_Die function;
	struct debug_unit *unit = address && !module->system && !fnmatch("[!_]*_", symbol, 0)
					  ? debug_info_function(module, address, &function)
					  : NULL;
	const char *producer = unit ? die_text(&unit->body, DW_AT_producer) : NULL;
	return producer && strstr(producer, "Fortran") ? die_name(&function) : NULL;
}

/* Drops the type arguments of a generic Go function, as in main.(*Stack[int]).Push. */
static void drop_type_arguments(char *name)
{
	char *out = name;
	unsigned depth = 0;
	for (const char *in = name; *in; in++) {
		depth += *in == '[' && (depth || (out > name && isalnum((uint8_t)out[-1])));
		if (!depth)
			*out++ = *in;
		depth -= depth && *in == ']';
	}
	*out = 0;
}

static char *source_name(const char *symbol, bool is_go)
{
	struct symbol_suffixes suffixes = elf_symbol_suffixes(symbol, is_go);
	AUTO_FREE char *plain = xasprintf("%.*s", suffixes.plain_length, symbol);
	AUTO_FREE char *name = demangle(plain, DEMANGLE_SIMPLE);
	if (is_go && !symbol_is_mangled(plain))
		drop_type_arguments(name);
	/* A split-off part is called like a function, so a name of its own keeps the counts right.
	 */
	return xasprintf("%s%.*s", name, suffixes.part_length, symbol + suffixes.plain_length);
}

char *name_of(struct module *module, uint64_t address, const char *symbol, enum demangle mode)
{
	if (mode != DEMANGLE_SIMPLE)
		return demangle(symbol, mode);
	AUTO_FREE char *name = source_name(symbol, module->is_go);
	return xstrdup(fortran_name(module, address, name) ?: name);
}

/* In `parse_*` the star is a glob's. As a regular expression, the text would match every name that
 * holds "parse". */
bool name_is_regex(const char *text)
{
	const char *last = strrchr(text, '.');
	bool stray_dot = last && (*text == '.' || !last[1] || strstr(text, ".."));
	return *text == '^' || (stray_dot && !strpbrk(text, "*?+({")) ||
	       (!strstr(text, "operator") && (strpbrk(text, "^$|\\") || strstr(text, ".*") ||
					      strstr(text, ".+") || strstr(text, "]+")));
}

bool name_is_glob(const char *text)
{
	const char *receiver = strstr(text, "(*");
	return receiver && strstr(receiver, ").") ? strpbrk(receiver + 2, "*?")
						  : strpbrk(text, "*?[");
}

static bool is_spelt(const char *text, const char *name, bool any_case)
{
	return !(any_case ? strcasecmp : strcmp)(text, name) ||
	       (name_is_glob(text) && !fnmatch(text, name, any_case ? FNM_CASEFOLD : 0));
}

/* `over(int)` and `twice<int>` choose among the functions that share a short name. */
static enum name_match match_signature(const char *text, const char *symbol)
{
	AUTO_FREE char *full = demangle(symbol, DEMANGLE_FULL);
	const char *found = strstr(full, text);
	if (!found || (found != full && !strchr(": ", found[-1])))
		return strchr(text, '(') && is_spelt(text, full, false) ? NAME_WHOLE : NAME_DIFFERS;
	const char *rest = found + strlen(text);
	if (*rest && *rest != '(' && strcmp(rest, " const") != 0)
		return NAME_DIFFERS;
	return found == full || found[-1] == ' ' ? NAME_WHOLE : NAME_LAST_PARTS;
}

/* Rust's <Type as Trait>::name is Type::name to its users, and Go's (*Type).name is Type.name. */
static char *plain_method(const char *name)
{
	const char *end = *name == '<' ? strstr(name, ">::") : NULL, *as = strstr(name, " as ");
	if (end)
		return xasprintf("%.*s%s", (int)((as && as < end ? as : end) - name - 1), name + 1,
				 end + 1);
	const char *receiver = strstr(name, ".(*");
	end = receiver ? strchr(receiver, ')') : NULL;
	return end ? xasprintf("%.*s.%.*s%s", (int)(receiver - name), name,
			       (int)(end - receiver - 3), receiver + 3, end + 1)
		   : xstrdup(name);
}

static bool matches_tail(const char *text, const char *name, bool any_case)
{
	/* The dots of a C++ name, or of a module's, part nothing. */
	bool dotted = !strstr(name, "::") && !strstr(name, "+0x");
	for (const char *at = name; *at; at++)
		if ((at == name || (dotted ? strchr("./", at[-1]) != NULL : at[-1] == ':')) &&
		    *at != ':' && is_spelt(text, at, any_case))
			return true;
	return false;
}

bool name_is_in_go_library(const char *name)
{
	size_t length = strcspn(name, "./:");
	/* A path that begins with a domain, as go.uber.org/zap does, is someone else's. */
	bool has_domain = name[length] == '.' && name[strcspn(name, "/[(")] == '/';
	AUTO_FREE char *package = xasprintf(" %.*s ", (int)length, name);
	return name[length] && name[length + 1] != ':' && !has_domain &&
	       strstr(go_library, package);
}

/* Rust and Go link their libraries into every program, and those have an `add` and a `write`. */
static bool is_of_linked_library(const char *symbol, const char *name)
{
	return name_is_in_go_library(name) || function_roles(symbol) & FUNCTION_RUST_LIBRARY ||
	       !strncmp(name, "core::", 6) || !strncmp(name, "alloc::", 7);
}

enum name_match name_matches(const char *text, const char *symbol, const char *shown)
{
	symbol = symbol ?: shown;
	bool mangled = symbol_is_mangled(symbol);
	/* A glob such as `_*` is not meant for every mangled symbol. */
	if (is_spelt(text, shown, false) ||
	    (mangled == symbol_is_mangled(text) && is_spelt(text, symbol, false)))
		return NAME_WHOLE;
	bool is_fortran = !mangled && (strstr(symbol, "_MOD_") || (!fnmatch("[!_]*_", symbol, 0) &&
								   strcmp(symbol, shown) != 0));
	if (!mangled && !is_fortran && !strpbrk(symbol, ".:"))
		return NAME_DIFFERS;
	struct symbol_suffixes suffixes = elf_symbol_suffixes(symbol, !mangled);
	AUTO_FREE char *plain = xasprintf("%.*s", suffixes.plain_length, symbol);
	bool is_simple =
		strcmp(symbol, shown) != 0 && !suffixes.piece && !(mangled && strchr(shown, '('));
	AUTO_FREE char *name = is_simple ? xstrdup(shown) : source_name(plain, !mangled);
	if (!strcmp(text, plain) || is_spelt(text, name, is_fortran))
		return NAME_WHOLE;
	enum name_match match = strpbrk(text, "(<") ? match_signature(text, plain) : NAME_DIFFERS;
	if (match)
		return match;
	AUTO_FREE char *method = plain_method(name);
	return (matches_tail(text, method, is_fortran) ||
		(!mangled && matches_tail(text, name, false))) &&
			       (strpbrk(text, ":.") || !is_of_linked_library(symbol, name))
		       ? NAME_LAST_PARTS
		       : NAME_DIFFERS;
}
