/* Probes as inline code: a client of the translator. inline_layout.h says how that code works. */
#pragma once

#include "server/probe/points/inline_layout.h"
#include "server/probe/points/points.h"
#include "server/translate/translator.h"

/* What a fragment's word for this client holds, if it starts at a point. Both places count from the
 * fragment's start. */
union probed_fragment {
	uint32_t word;
	struct {
		uint16_t committed;  /* from here on, the point's routines have run */
		uint16_t past_probe; /* a way in that leaves them out, or 0 */
	};
};

/* Has the tracer's translator run the points of its spaces inline. Calling this again does nothing.
 */
void inline_install(struct tracer *tracer);

/* inline_emit.c has these hooks of struct translator_client. */
size_t inline_limit_path(const struct cache *cache, const struct plan *plan);
void inline_emit_entry(struct emitter *emitter);
