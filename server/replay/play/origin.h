/* Following a value back through the past, one hop at a time. */
#pragma once

#include "server/replay/play/hop.h"
#include "server/replay/play/timeline.h"

/* Answers for the timeline's moment, and leaves the timeline just before the hop. A register that a
 * function or a signal only saved and restored makes no hop. */
struct error *origin_find(struct timeline *timeline, struct origin_request request, struct hop *hop,
			  bool *cancelled) MUST_CHECK;

/* What origin.c shares with origin_event.c and origin_fault.c. */

/* Explains how the event at the player's moment wrote some storage. The hop is HOP_NONE if there is
 * no such event, or it did not. `restored` says that the storage is part of a saved context. */
void origin_explain_event(struct player *player, pid_t tid, struct storage sought, bool restored,
			  struct hop *hop);
struct error *origin_of_fault(struct timeline *timeline, pid_t tid, struct hop *hop,
			      bool *cancelled) MUST_CHECK;
struct error *origin_of_caught_fault(struct timeline *timeline, pid_t tid, address_t pc,
				     struct hop *hop, bool *cancelled) MUST_CHECK;
