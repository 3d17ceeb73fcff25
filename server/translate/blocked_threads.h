/* Keeping the cache without waking a thread that is blocked in a system call.
 *
 * Only a signal can stop a blocked thread, and the call that is then made again is not always the
 * same wait: a waiter that was moved to another futex goes back to the first. So the thread and the
 * stub agree, through the `call_state` in the thread's context, on whether it is in a call. If it
 * is, it has no more of the program's code to run before it leaves runtime.S. */
#pragma once

#include "server/translate/translated_space.h"

/* Makes each thread that may be in the middle of a fragment stop before it runs on. This needs the
 * space's lock. */
void blocked_threads_interrupt_others(struct translated_space *translated);
/* Pauses each thread that is in the cache and is not blocked. A blocked one is evicted: the clients
 * get what is in its ring, it has no more use for any fragment, and it stops once its call returns.
 * Call this without the lock. */
void blocked_threads_evict(struct translated_space *translated);
/* Has each blocked thread ask the stub when its call returns. Returns false if some thread in the
 * cache is not blocked. This needs the lock. */
bool blocked_threads_recall(struct cache *cache);
