/* The binary translator: it runs a tracer's threads from a cache of translated code, to which its
 * clients (client.h) add code of their own. With no client, the program just behaves as it does
 * alone. docs/architecture.md describes the design.
 *
 * While any thread of an address space is to be translated, all of them run translated, since
 * otherwise one could unmap or change code unseen. Call these functions on the tracer's thread. */
#pragma once

#include "base/lock.h"
#include "server/translate/client.h"

/* Returns NULL if the translator works on this CPU, and otherwise why it does not. */
struct error *translator_check(void) MUST_CHECK;

/* The translator becomes the tracer's driver, and one of its observers. Destroy the tracer first.
 */
struct translator *translator_create(struct tracer *tracer);
void translator_destroy(struct translator *translator);
/* Has translations read from the user's cache folder and kept there, in at most `bytes`, or with 0,
 * in a default size. Call this before any thread is translated. */
void translator_keep_between_runs(struct translator *translator, uint64_t bytes);

/* Adds a client unless it is there already, and closes any cache that was made without it.
 * The table must outlive the translator. */
void translator_add_client(struct tracer *tracer, const struct translator_client *client);

/* Has a paused thread, and the threads and processes that it creates, run translated with a ring of
 * at least `ring_bytes`, which is a power of two. Returns false if the translator has given up on
 * the thread's address space. This may pause the other threads. */
bool translator_start(struct thread *thread, uint64_t ring_bytes);
/* Says that a started thread has none of the settings in thread_modes.h, so that it is not made to
 * ask the kernel about them. */
void translator_assume_plain(struct thread *thread);
/* Undoes translator_start. With the last such thread of a space, the cache leaves the program. */
void translator_stop(struct thread *thread);

/* Drops the fragments that have code from a range, so that clients are asked about it again. */
void translator_invalidate(struct space *space, struct range range);

/* Makes each thread that may be in the middle of a fragment stop before it runs on. This needs the
 * space's lock. */
void translator_interrupt_running(struct space *space);

/* The caller is about to change a range's mappings with an injected system call. Every thread of
 * the space must be paused. */
void translator_forget_mappings(struct space *space, struct range range);

/* The lock under which the hooks of clients run for this space. Never pause a thread while holding
 * it. */
pthread_mutex_t *translator_lock(struct space *space);
/* Returns a space's cache, or NULL while it has none open. */
struct cache *translator_cache(struct space *space);
/* Returns the slot of a thread that is running in its cache, or NULL. */
struct thread_slot *translator_running_slot(struct thread *thread);
