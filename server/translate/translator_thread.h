/* The translator's thread. It answers the requests that runtime.S posts, and between them
 * translates ahead and lays out hot code as traces. Only the tracer's thread may use ptrace, so a
 * request that needs a stop is passed on to that one and never answered. */
#pragma once

#include "server/translate/translate.h"

struct translator_thread;

struct error *translator_thread_start(struct tracer *tracer, struct cache *cache,
				      struct fragment_builder *builder,
				      struct translator_thread **worker) MUST_CHECK;
/* Call this without the atlas's lock. */
void translator_thread_stop(struct translator_thread *worker);

/* These need the lock. */

/* Forgets the fragments that it had plans for, after a flush. */
void translator_thread_forget(struct translator_thread *worker);
/* Some thread cannot wake the translator, which must now look for itself. */
void translator_thread_poll_from_now(struct translator_thread *worker);
