/* Regular expressions go to PCRE2, which has limits, because glibc takes time and memory without
 * bound for some of them. */
#include "decoder/calls/pattern.h"

/* The 8-bit library cannot compile to more than 64 KiB, which a list of 2,000 names exceeds. */
#define PCRE2_CODE_UNIT_WIDTH 32

#include <ctype.h>
#include <fnmatch.h>
#include <pcre2.h>
#include <stdatomic.h>

#include "base/command.h"
#include "decoder/symbols/name.h"

#define MAX_COMPILED_BYTES (8 << 20)
/* Each expression starts with the limits of a match: steps, depth of backtracking, and KiB. */
#define MATCH_LIMITS "(*LIMIT_MATCH=10000000)(*LIMIT_DEPTH=250000)(*LIMIT_HEAP=65536)"

static void append_literal(struct buffer *perl, char character)
{
	buffer_printf(perl, ispunct((uint8_t)character) ? "\\%c" : "%c", character);
}

/* Appends the set that starts at `set`, without its ], and returns where that ] should be. In a
 * POSIX set a backslash is ordinary, and [.x.] and [=x=] mean x. */
static const char *append_set(struct buffer *perl, const char *set)
{
	const char *first = set + 1 + (set[1] == '^'), *next = first;
	buffer_append(perl, set, first - set);
	for (const char *end; *next && (*next != ']' || next == first); next = (end ?: next) + 1) {
		bool named = *next == '[' && next[1] && strchr(":.=", next[1]);
		end = named ? strstr(next + 2, (const char[]){next[1], ']', 0}) : NULL;
		end = end ? end + 1 : NULL;
		if (end == next + 4 && next[1] != ':')
			append_literal(perl, next[2]);
		else if (end || *next == '-')
			buffer_append(perl, next, (end ?: next) + 1 - next);
		else
			append_literal(perl, *next);
	}
	return next;
}

/* Mends the few places where Perl's syntax differs from POSIX's with glibc's extensions, such as \w
 * and \<. PCRE2 finds all other mistakes. Its own pcre2_pattern_convert does not serve: that turns
 * \w into w, and drops the second star of a*[b]*. */
static struct error *posix_to_perl(const char *next, struct buffer *perl)
{
	static const char *const escapes[UINT8_MAX + 1] = {
		['w'] = "\\w", ['W'] = "\\W",     ['s'] = "\\s",     ['S'] = "\\S", ['b'] = "\\b",
		['B'] = "\\B", ['<'] = "[[:<:]]", ['>'] = "[[:>:]]", ['`'] = "^",   ['\''] = "$"};
	for (size_t open_groups = 0; *next;) {
		const char *token = next++;
		size_t count = strspn(next, "0123456789,");
		if (*token == '[') {
			next = append_set(perl, token);
		} else if (*token == '\\' && isdigit((uint8_t)*next)) {
			return error_new("back-references are not supported");
		} else if (*token == '\\' && escapes[(uint8_t)*next]) {
			buffer_append_text(perl, escapes[(uint8_t)*next++]);
		} else if ((*token == '\\' && *next) || (*token == ')' && !open_groups)) {
			append_literal(perl, *token == ')' ? ')' : *next++);
		} else if (*token == '{' && count && next[count] == '}' &&
			   memchr(next, ',', count) == memrchr(next, ',', count)) {
			/* The 0 is for {,5}, which older versions of PCRE2 take as plain text. */
			buffer_printf(perl, "{0%.*s}", (int)count, next);
			next += count + 1;
		} else if (*token == '{') {
			return error_new("a { does not start a count such as {2} or {1,5}");
		} else {
			open_groups += (*token == '(') - (*token == ')');
			buffer_append_byte(perl, *token);
		}
		/* POSIX leaves these undefined, and Perl has meanings of its own for them. */
		if (strchr("(*+?{", *token) && *next && strchr("*+?{", *next))
			return error_new(
				"a %c has nothing to repeat; to repeat a repeat, write (a+)?",
				*next);
	}
	return NULL;
}

/* As in glibc, the locale says whether a character may be several bytes. Text that is not valid in
 * the locale is taken byte by byte. The caller frees the result. */
static PCRE2_UCHAR *widen(const char *text)
{
	size_t size = strlen(text) + 1;
	PCRE2_UCHAR *wide = xcalloc(size, sizeof(*wide));
	if (mbstowcs((wchar_t *)wide, text, size) == (size_t)-1)
		for (size_t i = 0; i < size; i++)
			wide[i] = (uint8_t)text[i];
	return wide;
}

/* PCRE2 writes out each repeat of a group, and asks for all the room that this takes at once. */
static void *allocate_compiled(size_t size, void *context)
{
	(void)context;
	return size > MAX_COMPILED_BYTES ? NULL : malloc(size);
}

static void free_compiled(void *block, void *context)
{
	(void)context;
	free(block);
}

static struct error *error_from_pcre2(int code)
{
	if (code == PCRE2_ERROR_HEAP_FAILED || code == PCRE2_ERROR_PATTERN_TOO_LARGE)
		return error_new("it has too many repeats");
	if (code == PCRE2_ERROR_PARENTHESES_NEST_TOO_DEEP)
		return error_new("it is nested too deeply");
	PCRE2_UCHAR message[128] = {0};
	pcre2_get_error_message(code, message, ARRAY_SIZE(message));
	return error_new("%ls", (const wchar_t *)message);
}

static struct error *compile_regex(const char *text, pcre2_code **regex)
{
	CLEANUP(buffer_deinit) struct buffer perl = {0};
	buffer_append_text(&perl, MB_CUR_MAX > 1 ? "(*UCP)" MATCH_LIMITS : MATCH_LIMITS);
	TRY(posix_to_perl(text, &perl));
	AUTO_FREE PCRE2_UCHAR *wide = widen(buffer_text(&perl));
	pcre2_general_context *memory =
		pcre2_general_context_create(allocate_compiled, free_compiled, NULL);
	pcre2_compile_context *context = pcre2_compile_context_create(memory);
	int failure;
	*regex = pcre2_compile(wide, PCRE2_ZERO_TERMINATED, PCRE2_NO_AUTO_CAPTURE, &failure,
			       &(PCRE2_SIZE){0}, context);
	pcre2_compile_context_free(context);
	pcre2_general_context_free(memory);
	return *regex ? NULL : error_from_pcre2(failure);
}

struct error *pattern_list_add(pattern_list *list, const char *text)
{
	struct pattern pattern = {.is_regex = name_is_regex(text)};
	struct error *error = pattern.is_regex ? compile_regex(text, &pattern.regex) : NULL;
	if (error) {
		error->number = ERROR_USAGE;
		return error_wrap(error, "'%s' is not a valid regular expression", text);
	}
	pattern.text = xstrdup(text);
	vector_push(list, xmemdup(&pattern, sizeof(pattern)));
	return NULL;
}

void pattern_list_deinit(pattern_list *list)
{
	vector_each(pattern, list) {
		pcre2_code_free((*pattern)->regex);
		free((*pattern)->text);
		free(*pattern);
	}
	vector_deinit(list);
}

static bool pattern_matches(struct pattern *pattern, const char *name)
{
	if (!strcmp(pattern->text, name))
		return true;
	if (!pattern->is_regex)
		return !fnmatch(pattern->text, name, 0);
	if (pattern->failed)
		return false;
	AUTO_FREE PCRE2_UCHAR *wide = widen(name);
	pcre2_match_data *data = pcre2_match_data_create(1, NULL);
	int result = pcre2_match(pattern->regex, wide, PCRE2_ZERO_TERMINATED, 0, 0, data, NULL);
	pcre2_match_data_free(data);
	if (result < PCRE2_ERROR_NOMATCH && !atomic_exchange(&pattern->failed, true))
		error_report(
			error_wrap(error_from_pcre2(result),
				   "'%s' matches nothing from here on, as it cannot be tried on %s",
				   pattern->text, name));
	return result >= 0;
}

bool pattern_list_matches(const pattern_list *list, const char *name)
{
	bool any = false;
	vector_each(pattern, list)
		if (pattern_matches(*pattern, name))
			(*pattern)->matched = any = true;
	return any;
}

bool pattern_list_names(const pattern_list *list, const struct function *function,
			const char *shown)
{
	/* A library's function may have been called by another name than its own symbol. */
	const char *symbol = NULL;
	for (size_t i = 0; function && i < ARRAY_SIZE(function->labels); i++)
		if (function->labels[i] && function->labels[i]->text == shown)
			symbol = function->symbol;
	bool any = false;
	vector_each(each, list)
		if ((*each)->is_regex ? pattern_matches(*each, shown)
				      : name_matches((*each)->text, symbol, shown) != NAME_DIFFERS)
			(*each)->matched = any = true;
	return any;
}

struct error *pattern_list_check(const pattern_list *list)
{
	vector_each(pattern, list)
		if ((*pattern)->failed)
			return error_new(
				"the regular expression '%s' is too costly to match; write it "
				"with fewer repeats inside repeats",
				(*pattern)->text);
	return NULL;
}
