/* A queue of a thread's call events, for a reader that asks for one at a time and may look
 * ahead. */
#pragma once

#include "decoder/calls/call_parts.h"
#include "decoder/calls/call_reader.h"

/* A queued call is an event with copies of what it pointed to. CALL_BLOCK and CALL_SYSCALL are not
 * queued. If values are asked for, a CALL_HIT has its text in `values`, and no `hit`. */
struct queued_call {
	struct call_event event;
	struct call call;
	struct flow_item item;
	char *values;
};

struct call_queue {
	struct call_reader *reader; /* NULL once the history has ended */
	VECTOR(struct queued_call) events;
	size_t next;
	struct call_source source;
	/* If the user sets `whole_calls`, only a CALL_LEAVE for each whole call is queued. */
	bool whole_calls;
	struct call_parts parts;
};

/* The queue must not move afterwards. */
void call_queue_init(struct call_queue *queue, const struct call_source *source);
void call_queue_deinit(struct call_queue *queue);

/* Reads a little more if fewer than `count` events wait. Returns false once no more reading is
 * needed, because the events are there or the history has ended. */
bool call_queue_fill(struct call_queue *queue, size_t count);
/* Returns a waiting event, or NULL. The event lasts until the next call_queue_fill. */
const struct call_event *call_queue_peek(struct call_queue *queue, size_t index);
void call_queue_drop(struct call_queue *queue, size_t count);
