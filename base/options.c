#include "base/options.h"

#include <limits.h>
#include <strings.h>

#include "base/nearest.h"
#include "base/units.h"

struct error *option_set(const char *text, void *field)
{
	(void)text;
	*(bool *)field = true;
	return NULL;
}

struct error *option_clear(const char *text, void *field)
{
	(void)text;
	*(bool *)field = false;
	return NULL;
}

struct error *option_text(const char *text, void *field)
{
	*(const char **)field = text;
	return NULL;
}

struct error *option_list(const char *text, void *field)
{
	vector_push((word_list *)field, (char *)text);
	return NULL;
}

struct error *option_count(const char *text, void *field)
{
	return units_parse_count(text, field);
}

struct error *option_time(const char *text, void *field)
{
	return units_parse_time(text, field);
}

struct error *option_pid(const char *text, void *field)
{
	uint64_t number = 0;
	struct error *error = units_parse_count(text, &number);
	bool valid = !error && number > 0 && number <= INT_MAX;
	error_free(error);
	if (!valid)
		return error_new("'%s' is not a process id; pgrep finds one by name", text);
	*(pid_t *)field = (pid_t)number;
	return NULL;
}

struct option_parser {
	const struct option_group *groups;
	char *const *next;
	char *settings;
};

struct option_match {
	const struct option_spec *spec;
	void *field;
};

static struct option_match find(const struct option_parser *parser, const char *name, char letter)
{
	for (const struct option_group *group = parser->groups; group && group->specs; group++)
		for (const struct option_spec *spec = group->specs; spec->parse; spec++)
			if (name ? spec->name && !strcmp(spec->name, name) : spec->letter == letter)
				return (struct option_match){
					spec, parser->settings + group->offset + spec->offset};
	return (struct option_match){0};
}

bool options_resemble(const char *typed, const char *name)
{
	if (!strncmp(typed, name, strlen(typed)))
		return strlen(typed) >= 3;
	CLEANUP(nearest_deinit) struct nearest nearest = {typed};
	nearest_offer(&nearest, name);
	return *nearest_advice(&nearest, false) && nearest.distances[0] <= 2;
}

static struct error *unknown(const struct option_parser *parser, const char *name)
{
	for (const struct option_group *group = parser->groups; group && group->specs; group++)
		for (const struct option_spec *spec = group->specs; spec->parse; spec++)
			if (spec->name && spec->help && options_resemble(name, spec->name))
				return error_new("unknown option --%s; did you mean --%s?", name,
						 spec->name);
	return error_new("unknown option --%s", name);
}

/* Parses an option's value, which may be the next word or words. `attached` is the text that
 * followed `=` or the letter in the option's own word, or NULL. */
static struct error *take_value(struct option_parser *parser, struct option_match match,
				const char *attached)
{
	const struct option_spec *spec = match.spec;
	if (!spec->value && attached)
		return error_new("takes no value");
	if (!spec->value || attached || spec->optional)
		return spec->parse(attached, match.field);
	if (!*parser->next || (spec->until_dashes && !strcmp(*parser->next, "--")))
		return error_new("needs a value (%s)", spec->value);
	if (!spec->until_dashes)
		return spec->parse(*parser->next++, match.field);
	for (; *parser->next; parser->next++) {
		if (!strcmp(*parser->next, "--")) {
			parser->next++;
			return NULL;
		}
		TRY(spec->parse(*parser->next, match.field));
	}
	return error_new("needs -- after its last word");
}

static struct error *parse_long(struct option_parser *parser, const char *word, bool *known)
{
	AUTO_FREE char *name = xstrdup(word);
	name[strcspn(name, "=")] = '\0';
	struct option_match match = find(parser, name, 0);
	*known = match.spec;
	if (!match.spec)
		return unknown(parser, name);
	const char *equals = strchr(word, '=');
	return error_wrap(take_value(parser, match, equals ? equals + 1 : NULL), "--%s", name);
}

static struct error *parse_letters(struct option_parser *parser, const char *letters)
{
	for (; *letters; letters++) {
		struct option_match match = find(parser, NULL, *letters);
		if (!match.spec)
			return error_new("unknown option -%c", *letters);
		const char *attached = match.spec->value && letters[1] ? letters + 1 : NULL;
		TRY(error_wrap(take_value(parser, match, attached), "-%c", *letters));
		if (match.spec->value)
			break;
	}
	return NULL;
}

static bool means_no(const char *text)
{
	return !strcmp(text, "0") || !strcasecmp(text, "no") || !strcasecmp(text, "off") ||
	       !strcasecmp(text, "false");
}

static struct error *parse_environment(const struct option_parser *parser)
{
	for (const struct option_group *group = parser->groups; group && group->specs; group++) {
		for (const struct option_spec *spec = group->specs; spec->parse; spec++) {
			const char *text = spec->variable ? getenv(spec->variable) : NULL;
			if (!text || !*text || (!spec->value && means_no(text)))
				continue;
			void *field = parser->settings + group->offset + spec->offset;
			TRY(error_wrap(spec->parse(spec->value ? text : NULL, field), "%s",
				       spec->variable));
		}
	}
	return NULL;
}

/* Returns whether a word with one dash is for another program. GDB's long options may have one dash
 * too, as -readnow has, so a word in that form is not taken for a letter and its value. */
static bool is_foreign(const struct option_parser *parser, const char *letters)
{
	size_t length = strspn(letters, "abcdefghijklmnopqrstuvwxyz-");
	return !find(parser, NULL, *letters).spec ||
	       (length > 2 && length == strcspn(letters, "="));
}

/* Parses one word as an option, or sets `operand` if the word is not an option of ours. */
static struct error *parse_word(struct option_parser *parser, enum option_order order,
				const char *word, bool *operand)
{
	*operand = word[0] != '-' || !word[1] ||
		   (order == OPTIONS_FORWARD && word[1] != '-' && is_foreign(parser, word + 1));
	if (*operand)
		return NULL;
	if (word[1] != '-')
		return parse_letters(parser, word + 1);
	bool known = false;
	struct error *error = parse_long(parser, word + 2, &known);
	if (known || order != OPTIONS_FORWARD)
		return error;
	error_free(error);
	*operand = true;
	return NULL;
}

struct error *options_parse(const struct option_group *groups, enum option_order order,
			    char *const *words, void *settings, word_list *operands, bool *help)
{
	struct option_parser parser = {groups, words, settings};
	TRY(parse_environment(&parser));
	bool ended = false;
	while (*parser.next && !*help) {
		char *word = *parser.next++;
		bool operand = ended;
		if (ended) {
			/* Nothing after the end is looked at. */
		} else if (!strcmp(word, "--")) {
			ended = true;
			operand = order == OPTIONS_FORWARD;
		} else if (!strcmp(word, "--help") || !strcmp(word, "-h")) {
			*help = true;
		} else {
			TRY(parse_word(&parser, order, word, &operand));
			bool is_program =
				(*word != '-' && !operands->count) || !strcmp(word, "--args");
			ended = operand && (order == OPTIONS_FIRST ||
					    (order == OPTIONS_FORWARD && is_program));
		}
		if (operand)
			vector_push(operands, word);
	}
	vector_push(operands, NULL);
	operands->count--;
	return NULL;
}

void options_release(const struct option_group *groups, void *settings)
{
	for (const struct option_group *group = groups; group && group->specs; group++)
		for (const struct option_spec *spec = group->specs; spec->parse; spec++)
			if (spec->parse == option_list)
				vector_deinit((word_list *)((char *)settings + group->offset +
							    spec->offset));
}

void options_describe_row(struct buffer *text, const char *left, const char *right, size_t column)
{
	buffer_printf(text, "  %s", left);
	size_t used = 2 + strlen(left);
	bool fresh = true;
	while (*right) {
		size_t length = strcspn(right, " ");
		if (fresh ? used + 2 > column : used + 1 + length > 80) {
			buffer_append_byte(text, '\n');
			used = 0;
		}
		size_t gap = used < column ? column - used : 1;
		buffer_printf(text, "%*s%.*s", (int)gap, "", (int)length, right);
		used += gap + length;
		right += length + strspn(right + length, " ");
		fresh = false;
	}
	buffer_append_byte(text, '\n');
}

static void describe_option(const struct option_spec *spec, struct buffer *text)
{
	CLEANUP(buffer_deinit) struct buffer left = {0};
	CLEANUP(buffer_deinit) struct buffer right = {0};
	if (spec->letter)
		buffer_printf(&left, "-%c%s", spec->letter, spec->name ? ", " : "");
	if (spec->name)
		buffer_printf(&left, "--%s", spec->name);
	if (spec->value)
		buffer_printf(&left, spec->optional ? "[=%s]" : " %s", spec->value);
	if (spec->until_dashes)
		buffer_append_text(&left, " --");
	buffer_append_text(&right, spec->help);
	if (spec->variable)
		buffer_printf(&right, " (also %s%s)", spec->variable, spec->value ? "" : "=1");
	options_describe_row(text, buffer_text(&left), buffer_text(&right), 26);
}

void options_describe(const struct option_group *groups, struct buffer *text)
{
	for (const struct option_group *group = groups; group && group->specs; group++) {
		if (group->title || group == groups)
			buffer_printf(text, "\n%s:\n", group->title ? group->title : "Options");
		for (const struct option_spec *spec = group->specs; spec->parse; spec++)
			if (spec->help)
				describe_option(spec, text);
	}
}
