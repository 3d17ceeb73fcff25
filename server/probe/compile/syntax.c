#include "server/probe/compile/syntax.h"

#include <ctype.h>
#include <errno.h>

#include "base/command.h"
#include "base/nearest.h"
#include "base/printable.h"

#define MAX_HISTORY_CALLS 256
#define MAX_COUNTED_BYTES 512

/* The parser keeps its first error, and moves to the end of the text so that parsing stops. */
struct probe_parser {
	struct probe_text *probe;
	const char *at;
	struct error *error;
	unsigned nesting;
	bool in_list; /* a space may separate two expressions */
};

/* Longer operators come first, so that they are tried first. The precedence is C's. */
static const struct {
	const char *text;
	int precedence;
} operators[] = {{"||", 1}, {"&&", 2}, {"==", 6}, {"!=", 6}, {"!~", 6}, {"<=", 7}, {">=", 7},
		 {"<<", 8}, {">>", 8}, {"|", 3},  {"^", 4},  {"&", 5},  {"~", 6},  {"<", 7},
		 {">", 7},  {"+", 9},  {"-", 9},  {"*", 10}, {"/", 10}, {"%", 10}};

static const struct {
	const char *name;
	enum field_format format;
	bool sized; /* a number of bits may follow */
} formats[] = {
	{"string", FORMAT_STRING},  {"ustring", FORMAT_STRING},   {"bytes", FORMAT_BYTES},
	{"symbol", FORMAT_SYMBOL},  {"char", FORMAT_CHAR},        {"bool", FORMAT_BOOL},
	{"hex", FORMAT_HEX},        {"u", FORMAT_UNSIGNED, true}, {"s", FORMAT_SIGNED, true},
	{"d", FORMAT_SIGNED, true}, {"x", FORMAT_HEX, true},      {"o", FORMAT_OCTAL, true},
	{"f", FORMAT_FLOAT, true},
};

static const char *const action_names[ACTION_KINDS] = {"snapshot", "stacktrace", "traceon",
						       "traceoff", "count",      "history"};

struct error *probe_text_error(const struct probe_text *probe, size_t column, const char *format,
			       ...)
{
	CLEANUP(buffer_deinit) struct buffer cause = {0};
	va_list arguments;
	va_start(arguments, format);
	buffer_vprintf(&cause, format, arguments);
	va_end(arguments);
	AUTO_FREE char *shown = printable(probe->text);
	return usage_error("%s: %s\n    %s\n    %*s", probe->option, buffer_text(&cause), shown,
			   (int)column + 1, "^");
}

static size_t column(const struct probe_parser *parser)
{
	return parser->at - parser->probe->text;
}

static void fail(struct probe_parser *parser, const char *cause)
{
	if (!parser->error)
		parser->error = probe_text_error(parser->probe, column(parser), "%s", cause);
	parser->at += strlen(parser->at);
}

static const char *after_spaces(const char *text)
{
	return text + strspn(text, " \t\n");
}

static size_t word_length(const char *text)
{
	size_t length = 0;
	while (isalnum((uint8_t)text[length]) || text[length] == '_' || (uint8_t)text[length] > 127)
		length++;
	return length;
}

static bool is_word(const char *text, const char *word)
{
	return word_length(text) == strlen(word) && !strncmp(text, word, strlen(word));
}

static bool take(struct probe_parser *parser, const char *text)
{
	bool there = !strncmp(parser->at, text, strlen(text));
	parser->at += there ? strlen(text) : 0;
	return there;
}

static struct syntax_node *make(struct probe_parser *parser, enum node_kind kind,
				const struct syntax_node *left)
{
	struct syntax_node node = {kind, column(parser), left ? left->depth + 1 : 0, .left = left};
	if (node.depth > SYNTAX_MAX_DEPTH)
		fail(parser, "the expression is nested too deeply");
	struct syntax_node *kept = xmemdup(&node, sizeof(node));
	vector_push(&parser->probe->nodes, kept);
	return kept;
}

/* Takes a name, which may have the :: scopes of C++ and Rust. */
static char *take_name(struct probe_parser *parser)
{
	const char *start = parser->at;
	do {
		if (!word_length(parser->at))
			fail(parser, "expected a name");
		parser->at += word_length(parser->at);
	} while (take(parser, "::"));
	return xasprintf("%.*s", (int)(parser->at - start), start);
}

static uint64_t take_number(struct probe_parser *parser)
{
	char *end;
	errno = 0;
	uint64_t number = strtoull(parser->at, &end, 0);
	end += strspn(end, "uUlL");
	if (!isdigit((uint8_t)*parser->at) || word_length(end) || errno)
		fail(parser, errno ? "the number is too large" : "expected a number");
	else
		parser->at = end;
	return number;
}

static char *take_quoted(struct probe_parser *parser)
{
	static const char escapes[] = "ntr\\\"'", meanings[] = "\n\t\r\\\"'";
	struct buffer text = {0};
	const char *at = parser->at + 1;
	for (; *at && *at != *parser->at; at++) {
		const char *escape = *at == '\\' && at[1] ? strchr(escapes, at[1]) : NULL;
		buffer_append_byte(&text, escape ? meanings[escape - escapes] : *at);
		at += escape != NULL;
	}
	if (*at)
		parser->at = at + 1;
	else
		fail(parser, "this quote is never closed");
	return buffer_text(&text);
}

static struct syntax_node *parse_binary(struct probe_parser *parser, int least);

static struct syntax_node *parse_enclosed(struct probe_parser *parser, const char *closing)
{
	bool in_list = parser->in_list;
	parser->in_list = false;
	struct syntax_node *node = parse_binary(parser, 1);
	parser->in_list = in_list;
	parser->at = after_spaces(parser->at);
	if (!take(parser, closing))
		fail(parser, *closing == ')' ? "expected )" : "expected ]");
	return node;
}

static struct syntax_node *parse_number(struct probe_parser *parser)
{
	struct syntax_node *node = make(parser, NODE_NUMBER, NULL);
	const char *after = parser->at + strspn(parser->at, "0123456789");
	if (*after != '.' && *after != 'e') {
		node->number = take_number(parser);
		return node;
	}
	char *end;
	node->kind = NODE_REAL;
	node->real = strtod(parser->at, &end);
	parser->at = end;
	return node;
}

/* Recognizes the kernel's fetch syntax, +8(%rdi), which may also be written +u8(%rdi). */
static bool starts_fetch(const char *text)
{
	if (*text != '+' && *text != '-')
		return false;
	text += 1 + (text[1] == 'u');
	return isdigit((uint8_t)*text) && text[word_length(text)] == '(';
}

static struct syntax_node *parse_fetch(struct probe_parser *parser)
{
	struct syntax_node *node = make(parser, NODE_FETCH, NULL);
	bool negative = *parser->at++ == '-';
	take(parser, "u");
	node->number = negative ? -take_number(parser) : take_number(parser);
	take(parser, "(");
	node->left = parse_enclosed(parser, ")");
	node->depth = node->left->depth + 1;
	return node;
}

static struct syntax_node *parse_primary(struct probe_parser *parser)
{
	if (take(parser, "("))
		return parse_enclosed(parser, ")");
	if (starts_fetch(parser->at))
		return parse_fetch(parser);
	if (isdigit((uint8_t)*parser->at))
		return parse_number(parser);
	struct syntax_node *node = make(parser, NODE_NAME, NULL);
	if (*parser->at == '"' || *parser->at == '\'') {
		bool single = *parser->at == '\'';
		node->text = take_quoted(parser);
		node->kind = single && strlen(node->text) <= 1 ? NODE_NUMBER : NODE_STRING;
		node->number = (uint8_t)node->text[0];
	} else if (parser->at[0] == '@' && isdigit((uint8_t)parser->at[1])) {
		parser->at++;
		node->kind = NODE_FETCH;
		node->left = parse_number(parser);
	} else if (take(parser, "%") || take(parser, "$")) {
		node->kind = NODE_SPECIAL;
		node->text = take_name(parser);
	} else if (take(parser, "@") || word_length(parser->at)) {
		node->text = take_name(parser);
	} else {
		fail(parser, "expected a variable, a register or a number");
	}
	return node;
}

static bool match_format(struct syntax_node *node, const char *word, size_t index)
{
	size_t length = strlen(formats[index].name);
	if (strncmp(word, formats[index].name, length) != 0)
		return false;
	char *end = (char *)word + length;
	uint64_t number = isdigit((uint8_t)*end) ? strtoull(end, &end, 10) : 0;
	node->format = formats[index].format;
	node->number = formats[index].sized ? number / 8 : number;
	if (node->format == FORMAT_FLOAT && number == 80)
		node->format = FORMAT_EXTENDED;
	if (format_is_counted(node->format))
		return !*end && number <= MAX_COUNTED_BYTES;
	bool whole = number == 32 || number == 64 ||
		     ((number == 8 || number == 16) && node->format != FORMAT_FLOAT);
	return !*end && (!number || (formats[index].sized && whole));
}

static void parse_format(struct probe_parser *parser, struct syntax_node *node)
{
	AUTO_FREE char *word = xasprintf("%.*s", (int)word_length(parser->at), parser->at);
	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		if (match_format(node, word, i)) {
			parser->at += strlen(word);
			return;
		}
	}
	fail(parser,
	     "expected a format: u, s, x or o with 8, 16, 32 or 64; f32, f64, f80, char, bool, "
	     "symbol; string or bytes, with up to 512");
}

static struct syntax_node *parse_postfix(struct probe_parser *parser)
{
	struct syntax_node *node = parse_primary(parser);
	for (;;) {
		if (take(parser, "->") || take(parser, ".")) {
			node = make(parser, NODE_MEMBER, node);
			node->text = take_name(parser);
		} else if (take(parser, "[")) {
			node = make(parser, NODE_INDEX, node);
			node->right = parse_enclosed(parser, "]");
		} else {
			return node;
		}
	}
}

/* Takes `(TYPE *)`, and returns TYPE without words such as `struct`. Returns NULL, having taken
 * nothing, if there is no cast. */
static char *take_cast(struct probe_parser *parser)
{
	static const char *const noise[] = {"const", "volatile", "struct", "union", "class"};
	if (*parser->at != '(')
		return NULL;
	struct buffer name = {0};
	const char *at = after_spaces(parser->at + 1);
	for (size_t length; (length = word_length(at)); at = after_spaces(at + length)) {
		bool wanted = true;
		for (size_t i = 0; i < ARRAY_SIZE(noise); i++)
			wanted &= !is_word(at, noise[i]);
		if (!strncmp(at + length, "::", 2))
			length += 2;
		else if (wanted)
			buffer_printf(&name, "%s%.*s", name.size ? " " : "", (int)length, at);
	}
	if (!name.size || *at != '*' || *after_spaces(at + 1) != ')') {
		buffer_deinit(&name);
		return NULL;
	}
	parser->at = after_spaces(at + 1) + 1;
	return buffer_text(&name);
}

static struct syntax_node *parse_unary(struct probe_parser *parser)
{
	parser->at = after_spaces(parser->at);
	if (++parser->nesting > SYNTAX_MAX_DEPTH)
		fail(parser, "the expression is nested too deeply");
	struct syntax_node *node;
	size_t start = column(parser);
	char *cast = take_cast(parser);
	if (cast || (*parser->at && strchr("*&!~-", *parser->at) && !starts_fetch(parser->at))) {
		node = make(parser, cast ? NODE_CAST : NODE_UNARY, NULL);
		node->column = start;
		node->text = cast ? cast : xasprintf("%c", *parser->at++);
		node->left = parse_unary(parser);
		node->depth = node->left->depth + 1;
	} else {
		node = parse_postfix(parser);
	}
	parser->nesting--;
	return node;
}

static struct syntax_node *parse_binary(struct probe_parser *parser, int least)
{
	struct syntax_node *node = parse_unary(parser);
	if (take(parser, ":")) {
		node = make(parser, NODE_FORMAT, node);
		parse_format(parser, node);
	}
	for (;;) {
		const char *at = after_spaces(parser->at);
		size_t i = 0;
		while (i < ARRAY_SIZE(operators) &&
		       strncmp(at, operators[i].text, strlen(operators[i].text)) != 0)
			i++;
		if (i == ARRAY_SIZE(operators) || operators[i].precedence < least)
			return node;
		const char *end = at + strlen(operators[i].text);
		/* `a *p` is two expressions, and `a * p` or `a*p` one. */
		if (parser->in_list && at != parser->at && end == after_spaces(end))
			return node;
		parser->at = at;
		node = make(parser, NODE_BINARY, node);
		node->text = xstrdup(operators[i].text);
		take(parser, node->text);
		node->right = parse_binary(parser, operators[i].precedence + 1);
	}
}

static void parse_field(struct probe_parser *parser)
{
	const char *start = parser->at;
	size_t length = word_length(start);
	bool named = length && start[length] == '=' && start[length + 1] != '=';
	if (parser->probe->fields.count == SITE_MAX_FIELDS - 2)
		fail(parser, "there are too many values");
	else if (named)
		parser->at += length + 1;
	const struct syntax_node *node = parse_binary(parser, 1);
	if (!named)
		length = node->kind == NODE_FORMAT ? parser->probe->text + node->column - 1 - start
						   : parser->at - start;
	vector_push(&parser->probe->fields,
		    (struct named_expression){xasprintf("%.*s", (int)length, start), node});
	if (*parser->at && !strchr(" \t\n,", *parser->at))
		fail(parser, "expected a space, or an operator");
}

static void parse_action(struct probe_parser *parser)
{
	AUTO_FREE char *word = xasprintf("%.*s", (int)word_length(parser->at), parser->at);
	CLEANUP(nearest_deinit) struct nearest nearest = {word};
	size_t kind = 0;
	for (; kind < ACTION_KINDS && strcmp(word, action_names[kind]) != 0; kind++)
		nearest_offer(&nearest, action_names[kind]);
	if (kind == ACTION_KINDS) {
		AUTO_FREE char *cause = xasprintf(
			"expected snapshot, stacktrace, traceon, traceoff, count or history N%s",
			nearest_advice(&nearest, false));
		fail(parser, cause);
		return;
	}
	struct probe_action *action = &parser->probe->actions[kind];
	*action = (struct probe_action){true, UINT64_MAX, .column = column(parser)};
	take(parser, word);
	if (kind == ACTION_HISTORY) {
		parser->at = after_spaces(parser->at);
		action->calls = take_number(parser);
		if (!action->calls || action->calls > MAX_HISTORY_CALLS)
			fail(parser, "history takes from 1 to 256 calls");
	}
	if (take(parser, ":") && !(action->left = take_number(parser)))
		fail(parser, "give a limit of 1 or more");
}

/* A C++ name may hold spaces inside its brackets. */
static void parse_where(struct probe_parser *parser)
{
	const char *start = parser->at;
	if (*start == '"' || *start == '\'') {
		parser->probe->where = take_quoted(parser);
		return;
	}
	for (int depth = 0; *parser->at && (depth > 0 || !isspace((uint8_t)*parser->at));
	     parser->at++)
		depth += (*parser->at == '(') - (*parser->at == ')');
	parser->probe->where = xasprintf("%.*s", (int)(parser->at - start), start);
	if (parser->at == start)
		fail(parser, "expected a place");
}

static bool skip_separators(struct probe_parser *parser)
{
	parser->at += strspn(parser->at, " \t\n,");
	return *parser->at;
}

struct error *probe_text_parse(struct probe_text *probe, const char *option, const char *text)
{
	*probe = (struct probe_text){option, text};
	struct probe_parser parser = {probe, after_spaces(text), .in_list = true};
	parse_where(&parser);
	while (skip_separators(&parser) && !is_word(parser.at, "if") && !is_word(parser.at, "do"))
		parse_field(&parser);
	parser.in_list = false;
	probe->condition_column = column(&parser);
	if (take(&parser, "if"))
		probe->condition = parse_binary(&parser, 1);
	if (skip_separators(&parser) && !is_word(parser.at, "do"))
		fail(&parser, *parser.at == '=' ? "expected an operator; equality is =="
						: "expected an operator, or 'do'");
	if (take(&parser, "do")) {
		skip_separators(&parser);
		do
			parse_action(&parser);
		while (skip_separators(&parser));
	}
	return parser.error;
}

void probe_text_deinit(struct probe_text *probe)
{
	vector_each(node, &probe->nodes) {
		free((*node)->text);
		free(*node);
	}
	vector_each(field, &probe->fields)
		free(field->name);
	vector_deinit(&probe->nodes);
	vector_deinit(&probe->fields);
	free(probe->where);
}
