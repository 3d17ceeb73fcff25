/* One thread's history as a stream of blocks and events, oldest first, whatever recorded it.
 *
 * The stream is continuous: each item begins at the `next` of the one before. Every change of pc
 * that no instruction explains is an event. The last item is always FLOW_END. */
#pragma once

#include "decoder/flow/insn.h"

enum flow_kind {
	FLOW_BLOCK,  /* instructions at consecutive addresses; only the last may be a branch */
	FLOW_SIGNAL, /* a signal took the thread from `begin` to the handler at `next` */
	FLOW_ABORT,  /* a transaction aborted at `begin`, and the thread went on at `next` */
	FLOW_JUMP,   /* a debugger moved the pc from `begin` to `next`; nothing was lost */
	FLOW_GAP,    /* from `begin` the thread ran unseen, up to `next` */
	FLOW_EXEC,   /* a new program starts at `next`; earlier addresses belong to the old one */
	FLOW_END,    /* the thread stands at `begin`, which it has not run */
};

enum flow_gap {
	FLOW_GAP_UNRECORDED, /* the thread ran without the recorder */
	FLOW_GAP_OVERFLOW,   /* the recorder could not keep up */
	FLOW_GAP_CODE,       /* the code that ran has since gone or changed */
	FLOW_GAP_DAMAGED,    /* the trace makes no sense here */
};

struct flow_item {
	enum flow_kind kind;
	address_t begin;
	address_t next;
	uint64_t time; /* the TSC at a block's last instruction, or at an event; 0 if unknown */
	union {
		struct {
			const uint8_t *code;   /* the bytes that ran; valid until the next item */
			address_t last;        /* the last instruction */
			address_t end;         /* just past it */
			uint32_t count;        /* instructions, at least 1; a `rep` counts once */
			enum insn_class class; /* of the last instruction */
		};
		int signal;
		enum flow_gap gap;
	};
};

/* A flow is a source of items. An implementation embeds this structure in its own state. */
struct flow {
	/* Returns false once FLOW_END has been given. */
	bool (*next)(struct flow *flow, struct flow_item *item);
	void (*destroy)(struct flow *flow); /* NULL if the flow owns nothing */
};

static inline bool flow_next(struct flow *flow, struct flow_item *item)
{
	return flow->next(flow, item);
}

static inline void flow_close(struct flow **flow)
{
	if (*flow && (*flow)->destroy)
		(*flow)->destroy(*flow);
	*flow = NULL;
}
