/* From the expressions of a probe to the fields and the condition of a routine. */
#pragma once

#include "server/probe/compile/value.h"

/* All of compiler->text's. A condition that is optimized out sets `absent`. A structure or an
 * array becomes a field for each of its parts, as far as there is room. */
struct error *compile_probe(struct compiler *compiler, struct routine *routine) MUST_CHECK;
/* A field for each parameter of the scope's function. */
void compile_parameters(struct compiler *compiler, struct routine *routine);
/* A field for each of the givens. */
void compile_event_args(struct compiler *compiler, struct routine *routine);
