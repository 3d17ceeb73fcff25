/* Compiles the expressions of a probe into the fields and the condition of a routine. */
#pragma once

#include "server/probe/compile/value.h"

/* Compiles all the expressions of compiler->text. A condition that is optimized out sets
 * compiler->absent. A structure or an array becomes a field for each of its parts, as far as there
 * is room. */
struct error *compile_probe(struct compiler *compiler, struct routine *routine) MUST_CHECK;
/* Adds a field for each parameter of the scope's function. */
void compile_parameters(struct compiler *compiler, struct routine *routine);
/* Adds a field for each of compiler->event_args. */
void compile_event_args(struct compiler *compiler, struct routine *routine);
