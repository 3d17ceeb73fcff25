/* The translator's thread. It answers the requests that runtime.S posts, and between them
 * lays out hot code as traces. Only the tracer's thread may use ptrace, so a
 * request that needs a stop is passed on to that one and never answered. */
#pragma once

#include <pthread.h>

#include "server/translate/translate.h"

struct translator_thread;

/* The thread borrows the builder, the cache and the space's lock. */
struct error *translator_thread_start(struct fragment_builder *builder, struct cache *cache,
				      pthread_mutex_t *lock, struct translator_thread **worker)
	MUST_CHECK;
/* Call this without the lock. */
void translator_thread_stop(struct translator_thread *worker);

/* Has the fragment for the first address made, and then the tracer woken. */
void translator_thread_make_first(struct translator_thread *worker, address_t pc);
bool translator_thread_is_making_first(const struct translator_thread *worker);
/* Waits until the program's threads would notice our death. No thread may enter before that. */
void translator_thread_await_start(struct translator_thread *worker);

/* Some thread of the program cannot call futex, so the translator must look for requests by itself.
 */
void translator_thread_poll_from_now(struct translator_thread *worker);
/* Tells the program's threads that no answer will ever come, without waiting for the translator's
 * thread, which may be stuck. */
void translator_thread_abandon(struct translator_thread *worker);
/* Has the thread look again at what it has to do. */
void translator_thread_wake(struct translator_thread *worker);
