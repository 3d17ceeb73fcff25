/* The translator's thread. It answers the requests that runtime.S posts, and between them
 * translates ahead and lays out hot code as traces. Only the tracer's thread may use ptrace, so a
 * request that needs a stop is passed on to that one and never answered. */
#pragma once

#include "server/translate/translate.h"

struct mailbox;

struct error *mailbox_start(struct tracer *tracer, struct cache *cache,
			    struct translator *translator, struct mailbox **mailbox) MUST_CHECK;
/* Call this without the atlas's lock. */
void mailbox_stop(struct mailbox *mailbox);

/* These need the lock. */

/* Forgets the fragments that it had plans for, after a flush. */
void mailbox_forget(struct mailbox *mailbox);
/* Some thread cannot wake the translator, which must now look for itself. */
void mailbox_poll_from_now(struct mailbox *mailbox);
