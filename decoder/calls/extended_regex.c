#include "decoder/calls/extended_regex.h"

/* The 8-bit library cannot compile to more than 64 KiB, which a list of 2,000 names exceeds. */
#define PCRE2_CODE_UNIT_WIDTH 32

#include <ctype.h>
#include <pcre2.h>
#include <wchar.h>

#include "base/buffer.h"
#include "base/vector.h"

#define MAX_COMPILED_BYTES (8 << 20)
/* Each expression starts with the limits of a match: steps, depth of backtracking, and KiB. */
#define MATCH_LIMITS "(*LIMIT_MATCH=10000000)(*LIMIT_DEPTH=250000)(*LIMIT_HEAP=65536)"
#define NO_ATOM SIZE_MAX

struct extended_regex {
	pcre2_code *code;
	bool multibyte;
};

/* An expression on its way from POSIX's syntax to Perl's. Offsets are into `perl`. */
struct regex_rewriter {
	const char *next; /* what is left to read */
	bool multibyte;
	struct buffer perl;
	VECTOR(size_t) groups; /* the offset of each group that is open */
	size_t atom;           /* the offset of what a repeat would apply to, or NO_ATOM */
	char repeat;           /* how the atom is repeated already: one of *+?{ or 0 */
};

/* A byte that starts no valid character stands for itself. */
static uint32_t take_character(const char **text, bool multibyte)
{
	wchar_t wide;
	ssize_t length =
		multibyte ? (ssize_t)mbrtowc(&wide, *text, MB_CUR_MAX, &(mbstate_t){0}) : 0;
	uint32_t character = length > 0 ? (uint32_t)wide : (uint8_t)(*text)[0];
	*text += MAX(length, 1);
	return character;
}

static uint32_t *widen(const char *text, bool multibyte)
{
	uint32_t *wide = xcalloc(strlen(text) + 1, sizeof(*wide));
	for (uint32_t *next = wide; *text;)
		*next++ = take_character(&text, multibyte);
	return wide;
}

/* A character that is written as a number can have no special meaning to PCRE2. */
static void rewrite_literal(struct regex_rewriter *self)
{
	buffer_printf(&self->perl, "\\x{%x}", take_character(&self->next, self->multibyte));
}

/* Rewrites what follows a [. In a POSIX set a backslash is ordinary, and [.x.] and [=x=] mean x. */
static struct error *rewrite_set(struct regex_rewriter *self)
{
	buffer_append_text(&self->perl, *self->next == '^' ? "[^" : "[");
	self->next += *self->next == '^';
	do {
		const char *at = self->next;
		bool named = at[0] == '[' && at[1] && strchr(":.=", at[1]);
		const char *end = named ? strstr(at + 2, (const char[]){at[1], ']', 0}) : at;
		if (!end || !*end)
			return error_new("a [ is not closed");
		self->next += named ? 2 : 0;
		if (named && at[1] == ':') {
			self->next += strspn(self->next, "abcdefghijklmnopqrstuvwxyz");
			buffer_append(&self->perl, at, end + 2 - at);
		} else if (*at == '-') {
			buffer_append_byte(&self->perl, *self->next++);
		} else {
			rewrite_literal(self);
		}
		if (named && self->next != end)
			return error_new("%.*s is no class or character", (int)(end + 2 - at), at);
		self->next += named ? 2 : 0;
	} while (*self->next != ']');
	buffer_append_byte(&self->perl, *self->next++);
	return NULL;
}

/* In Perl's syntax a repeat after a repeat makes the first lazy or possessive. So two of *+? are
 * merged into one, and any other pair gets a group around the first. */
static struct error *rewrite_repeat(struct regex_rewriter *self)
{
	struct buffer *perl = &self->perl;
	const char *at = self->next;
	size_t length = *at == '{' ? 2 + strspn(at + 1, "0123456789,") : 1;
	if (self->atom == NO_ATOM)
		return error_new("a %c has nothing to repeat", *at);
	if (*at == '{' && (length == 2 || at[length - 1] != '}' ||
			   memchr(at, ',', length) != memrchr(at, ',', length)))
		return error_new("a { does not start a count such as {2} or {1,5}");
	self->next += length;
	if (self->repeat && self->repeat != '{' && *at != '{') {
		perl->data[perl->size - 1] = self->repeat = self->repeat == *at ? *at : '*';
		return NULL;
	}
	if (self->repeat) {
		AUTO_FREE char *atom = xstrdup(buffer_text(perl) + self->atom);
		perl->size = self->atom;
		buffer_printf(perl, "(?:%s)", atom);
	}
	/* The 0 is for {,5}, which older versions of PCRE2 take as plain text. */
	buffer_printf(perl, "%c%s%.*s", *at, *at == '{' ? "0" : "", (int)length - 1, at + 1);
	self->repeat = *at;
	return NULL;
}

static struct error *rewrite_token(struct regex_rewriter *self)
{
	static const struct {
		const char *posix;
		const char *perl;
		bool repeatable;
	} tokens[] = {
		{"|", "|"},
		{"(", "(?:"},
		{"^", "\\A"},
		{"$", "\\z"},
		{"\\`", "\\A"},
		{"\\'", "\\z"},
		{"\\b", "\\b"},
		{"\\B", "\\B"},
		{"\\<", "\\b(?=\\w)"},
		{"\\>", "\\b(?<=\\w)"},
		{".", ".", true},
		{"\\w", "\\w", true},
		{"\\W", "\\W", true},
		{"\\s", "\\s", true},
		{"\\S", "\\S", true},
	};
	const char *at = self->next;
	if (strchr("*+?{", *at))
		return rewrite_repeat(self);
	self->atom = self->perl.size;
	self->repeat = 0;
	if (*at == '(')
		vector_push(&self->groups, self->atom);
	for (size_t i = 0; i < ARRAY_SIZE(tokens); i++) {
		if (!strncmp(at, tokens[i].posix, strlen(tokens[i].posix))) {
			self->next += strlen(tokens[i].posix);
			self->atom = tokens[i].repeatable ? self->atom : NO_ATOM;
			buffer_append_text(&self->perl, tokens[i].perl);
			return NULL;
		}
	}
	if (*at == ')' && self->groups.count) { /* With no group open, a ) is ordinary. */
		self->atom = self->groups.items[--self->groups.count];
		buffer_append_byte(&self->perl, *self->next++);
		return NULL;
	}
	if (*at == '\\' && (!at[1] || isdigit((uint8_t)at[1])))
		return error_new(at[1] ? "back-references are not supported"
				       : "it ends with a backslash");
	self->next += *at == '\\' || *at == '[';
	if (*at == '[')
		return rewrite_set(self);
	rewrite_literal(self);
	return NULL;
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

static struct error *compile_perl(const char *perl, bool multibyte, struct extended_regex **regex)
{
	AUTO_FREE uint32_t *wide = widen(perl, false);
	pcre2_general_context *memory =
		pcre2_general_context_create(allocate_compiled, free_compiled, NULL);
	pcre2_compile_context *context = pcre2_compile_context_create(memory);
	int failure;
	pcre2_code *code = pcre2_compile(wide, PCRE2_ZERO_TERMINATED,
					 PCRE2_DOTALL | (multibyte ? PCRE2_UCP : 0), &failure,
					 &(PCRE2_SIZE){0}, context);
	pcre2_compile_context_free(context);
	pcre2_general_context_free(memory);
	if (!code)
		return error_from_pcre2(failure);
	*regex = xmemdup(&(struct extended_regex){code, multibyte}, sizeof(**regex));
	return NULL;
}

struct error *extended_regex_compile(const char *text, struct extended_regex **regex)
{
	struct regex_rewriter rewriter = {text, MB_CUR_MAX > 1, .atom = NO_ATOM};
	buffer_append_text(&rewriter.perl, MATCH_LIMITS);
	struct error *error = NULL;
	while (!error && *rewriter.next)
		error = rewrite_token(&rewriter);
	if (!error)
		error = compile_perl(buffer_text(&rewriter.perl), rewriter.multibyte, regex);
	buffer_deinit(&rewriter.perl);
	vector_deinit(&rewriter.groups);
	return error;
}

void extended_regex_free(struct extended_regex *regex)
{
	if (regex)
		pcre2_code_free(regex->code);
	free(regex);
}

struct error *extended_regex_match(const struct extended_regex *regex, const char *subject,
				   bool *matches)
{
	AUTO_FREE uint32_t *wide = widen(subject, regex->multibyte);
	pcre2_match_data *data = pcre2_match_data_create(1, NULL);
	int result = pcre2_match(regex->code, wide, PCRE2_ZERO_TERMINATED, 0, 0, data, NULL);
	pcre2_match_data_free(data);
	*matches = result >= 0;
	return *matches || result == PCRE2_ERROR_NOMATCH ? NULL : error_from_pcre2(result);
}
