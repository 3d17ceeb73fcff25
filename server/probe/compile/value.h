/* Values on their way to bytecode, and the names that give them. */
#pragma once

#include "server/probe/compile/routine.h"
#include "server/probe/compile/syntax.h"
#include "server/probe/compile/types.h"
#include "server/probe/compile/variable_location.h"

enum value_place {
	VALUE_ON_STACK,
	VALUE_IN_MEMORY,    /* `bit_offset` past the address that is on the stack */
	VALUE_IN_VARIABLE,  /* `bit_offset` into `variable`; there is no code for it yet, since a
			     * compiler may have put each member somewhere else */
	VALUE_IN_REGISTERS, /* the same, into the 16 bytes of `registers` */
};

struct value {
	enum value_place place;
	struct type type;
	Dwarf_Die variable;
	uint64_t bit_offset;
	unsigned bit_size;
	uint8_t registers[2];
};

/* A value that comes with the place: an argument of a static probe, or a tracepoint's field. */
struct event_arg {
	char *name;
	struct buffer code; /* with no jumps; empty if it cannot be had */
	struct value value;
	uint16_t offset; /* of a field in its record */
};

typedef VECTOR(struct event_arg) event_arg_list;

/* What expressions are compiled against, and what they turn out to need. */
struct compiler {
	const struct probe_text *text;
	const struct scope *scope;        /* NULL for a kernel event */
	const event_arg_list *event_args; /* may be NULL */
	struct routine *opener; /* at a return: the routine at `scope` that saves arguments */

	struct buffer *code;
	bool absent; /* the code is useless, because something is optimized out */
	struct location_needs needs;
	bool full; /* the opener has run out of slots */
};

void event_arg_list_deinit(event_arg_list *event_args);

/* Leaves a scalar on the stack, extended to 64 bits. */
void value_load(struct compiler *compiler, struct value *value);
/* Leaves its address on the stack. Returns false if it has none. */
bool value_locate(struct compiler *compiler, struct value *value);
/* Follows a pointer. */
void value_follow(struct compiler *compiler, struct value *value);
void value_select(struct compiler *compiler, struct value *value, const struct member *member);

struct value value_of_variable(struct compiler *compiler, Dwarf_Die *variable);
/* For NODE_NAME and NODE_SPECIAL. */
struct error *value_named(struct compiler *compiler, const struct syntax_node *node,
			  struct value *value) MUST_CHECK;
/* DWARF's number for %rdi, %di, %edi or %dil, without the sign; or -1. Stores the name's width. */
int register_named(const char *name, unsigned *size);

/* Calls `visit` for each parameter and local variable of the innermost function, until it returns
 * true. Those of inner blocks come first. */
typedef bool variable_visitor(void *context, Dwarf_Die *variable);
bool scope_visit(const struct scope *scope, variable_visitor *visit, void *context);
