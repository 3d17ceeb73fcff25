/* The values that an expression handles while it is compiled, and the names that give them. "The
 * stack" here is the agent expression's, and code is appended to compiler->code. */
#pragma once

#include "server/probe/compile/convention.h"
#include "server/probe/compile/routine.h"
#include "server/probe/compile/syntax.h"
#include "server/probe/compile/types.h"
#include "server/probe/compile/variable_location.h"

enum value_place {
	VALUE_ON_STACK,
	VALUE_IN_MEMORY, /* `bit_offset` past the address that is on the stack */
	/* The value is `bit_offset` into `variable`. It has no code yet, since the program's
	 * compiler may have put each member somewhere else. */
	VALUE_IN_VARIABLE,
	VALUE_IN_REGISTERS, /* `bit_offset` into the 16 bytes of `registers` */
};

struct value {
	enum value_place place;
	struct type type;
	Dwarf_Die variable;
	uint64_t bit_offset;
	unsigned bit_size;
	uint8_t registers[2];
};

/* An argument of a static probe, or a field of a kernel tracepoint. */
struct event_arg {
	char *name;
	struct buffer code; /* has no jumps; empty if the value cannot be had */
	struct value value;
	uint16_t offset; /* where a tracepoint's field is in its record */
};

typedef VECTOR(struct event_arg) event_arg_list;

/* The compiler holds what expressions are compiled against, and notes what they turn out to
 * need. */
struct compiler {
	const struct probe_text *text;
	const struct scope *scope;        /* NULL for a kernel event */
	const event_arg_list *event_args; /* may be NULL */
	struct routine *opener; /* for a return, the routine at the entry that saves arguments */

	struct buffer *code;
	bool absent; /* the code is useless, because something is optimized out */
	struct location_needs needs;
	bool full;           /* the opener has run out of slots */
	bool dropped_values; /* a hit has no room for all members or variables */
	bool lacks_frame; /* the prologue has not run, so what it fills counts as optimized out */
	bool has_plan;
	struct call_plan plan; /* of the scope's function; made when it is first needed */
};

void event_arg_list_deinit(event_arg_list *event_args);

/* Leaves a scalar on the stack, extended to 64 bits. */
void value_load(struct compiler *compiler, struct value *value);
/* Has the opener run the code `early`, which it takes over, and keep the result in a slot of its
 * frame. Leaves that result on the stack. */
void value_save_at_entry(struct compiler *compiler, struct buffer early);
/* Leaves the value's address on the stack. Returns false if the value has no address. */
bool value_locate(struct compiler *compiler, struct value *value);
/* Replaces a pointer with the value that it points to. */
void value_follow(struct compiler *compiler, struct value *value);
void value_select(struct compiler *compiler, struct value *value, const struct member *member);

struct value value_of_variable(struct compiler *compiler, Dwarf_Die *variable);
/* Returns the value of `retval`, at a return. */
struct value value_of_result(struct compiler *compiler);
/* Finds the value that a NODE_NAME or a NODE_SPECIAL stands for. */
struct error *value_named(struct compiler *compiler, const struct syntax_node *node,
			  struct value *value) MUST_CHECK;
/* Returns DWARF's number for a register name such as rdi, di, edi or dil, or -1. `size` gets the
 * width in bytes that the name implies. */
int register_named(const char *name, unsigned *size);
/* Returns the number that follows `stem` in a name such as "arg3", or 0. */
unsigned long name_number(const char *name, const char *stem);

/* scope_visit calls `visit` for each parameter and local variable of the innermost function, until
 * `visit` returns true. The variables of inner blocks come first. */
typedef bool variable_visitor(void *context, Dwarf_Die *variable);
bool scope_visit(const struct scope *scope, variable_visitor *visit, void *context);
