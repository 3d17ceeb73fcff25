/* Parses the text of a probe, `WHERE [EXPR...] [if COND] [do ACTION]`, into a tree. docs/probes.md
 * has the grammar. */
#pragma once

#include "base/error.h"
#include "base/vector.h"
#include "decoder/format/hit.h"

#define SYNTAX_MAX_DEPTH 64

enum node_kind {
	NODE_NUMBER,
	NODE_REAL,
	NODE_STRING,
	NODE_NAME,
	NODE_SPECIAL, /* a name after % or $ */
	NODE_MEMBER,  /* left.text, or left->text */
	NODE_INDEX,   /* left[right] */
	NODE_FETCH,   /* +number(left) */
	NODE_UNARY,   /* the operator is in `text` */
	NODE_BINARY,
	NODE_FORMAT, /* left:format; a size of 0 keeps the value's own */
	NODE_CAST,   /* (text *)left */
};

struct syntax_node {
	enum node_kind kind;
	size_t column;
	unsigned depth;
	char *text;
	uint64_t number; /* for NODE_FORMAT, a size or a limit in bytes */
	double real;
	enum field_format format;
	const struct syntax_node *left;
	const struct syntax_node *right;
};

enum action_kind {
	ACTION_SNAPSHOT,
	ACTION_STACKTRACE,
	ACTION_TRACEON,
	ACTION_TRACEOFF,
	ACTION_COUNT,
	ACTION_HISTORY,
	ACTION_KINDS,
};

struct probe_action {
	bool asked;
	uint64_t left;  /* how many more times the action may fire */
	uint64_t calls; /* for ACTION_HISTORY */
	size_t column;
};

struct named_expression {
	char *name;
	const struct syntax_node *node;
};

struct probe_text {
	const char *option; /* the option's name for messages; borrowed, as `text` is */
	const char *text;
	char *where;
	VECTOR(struct named_expression) fields;
	const struct syntax_node *condition; /* NULL if there is none */
	size_t condition_column;
	struct probe_action actions[ACTION_KINDS];
	VECTOR(struct syntax_node *) nodes; /* owns every node of the tree */
};

/* Call probe_text_deinit even after a failure. */
struct error *probe_text_parse(struct probe_text *probe, const char *option, const char *text)
	MUST_CHECK;
void probe_text_deinit(struct probe_text *probe);

/* Returns a usage error that shows the probe's text, with a caret under `column`. */
struct error *probe_text_error(const struct probe_text *probe, size_t column, const char *format,
			       ...) PRINTF_LIKE(3, 4) __attribute__((returns_nonnull));
