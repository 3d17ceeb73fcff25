/* The operators of probe expressions, with C's meaning. */
#pragma once

#include "server/probe/compile/value.h"

struct error *expression_compile(struct compiler *compiler, const struct syntax_node *node,
				 struct value *value) MUST_CHECK;
/* Leaves a number that is 0 just when the expression is false. */
struct error *expression_compile_truth(struct compiler *compiler, const struct syntax_node *node)
	MUST_CHECK;
/* Leaves the address of the bytes that a value stands for as a string: what a pointer points to,
 * or else the value itself. Returns false if that is not in memory. A container gives a span. */
bool expression_address_of_bytes(struct compiler *compiler, struct value *value, bool *is_span);
