/* Compiles the operators of probe expressions, which have C's meaning, into compiler->code. */
#pragma once

#include "server/probe/compile/value.h"

struct error *expression_compile(struct compiler *compiler, const struct syntax_node *node,
				 struct value *value) MUST_CHECK;
/* Leaves a number on the stack that is 0 exactly when the expression is false. */
struct error *expression_compile_truth(struct compiler *compiler, const struct syntax_node *node)
	MUST_CHECK;
/* Leaves on the stack the address of the bytes that a value stands for as a string: what a pointer
 * points to, or else the value itself. Returns false if those bytes are not in memory. A container
 * leaves its size above the address, and sets `*is_span`. */
bool expression_address_of_bytes(struct compiler *compiler, struct value *value, bool *is_span);
