/* Reads Intel PT as flow, through libipt's block decoder. The decoder does not say where a block
 * led until it gives the next block or event, so the newest item is held back until then. */
#include <assert.h>

#include "base/alloc.h"
#include "decoder/flow/pt_packets.h"

/* A loop of only direct branches takes no packets, so a damaged trace could hold the decoder in one
 * for ever. No real program makes this many direct branches in a row and then goes on. */
#define MAX_SILENT_BLOCKS 100000

enum pt_thread_state {
	STATE_UNSEEN,  /* no address has come yet */
	STATE_RUNNING, /* the held item, if any, leads to the next address that comes */
	STATE_PAUSED,  /* the kernel interrupted the thread at `pc` */
	STATE_CALLING, /* the held block entered the kernel */
	STATE_OUTSIDE, /* the thread left an address filter's range, at `pc` */
};

struct pt_flow {
	struct flow flow;
	struct hardware_piece piece;
	struct pt_block_decoder *decoder;
	int status;    /* libipt's latest status */
	size_t resume; /* the least offset at which to look for the next PSB */
	size_t silent; /* blocks since one took a packet */
	uint64_t time;
	uint64_t time_given; /* the latest that a block has had */
	bool aborting;       /* the next change of pc is a transaction's abort */
	bool ended;

	enum pt_thread_state state;
	address_t pc;
	bool holding;
	bool has_given; /* some item has been given out */
	struct flow_item held;
	struct flow_item *wanted; /* where the caller waits for an item; any more join the queue */
	struct flow_item queue[8];
	size_t queue_next, queue_count;
};

/* Moves the time on. One moment is enough to choose the code, because timing packets come
 * microseconds apart, and replacing code takes longer than that. */
static void advance(struct pt_flow *self, uint64_t tsc)
{
	uint64_t time = pt_widen_time(tsc, self->time ?: self->piece.near_time);
	if (time <= self->time)
		return;
	self->time = time;
	code_store_advance(self->piece.code, time, time);
}

/* Gives out the held item, which led to `pc`. Damaged packets may move the thread while no item is
 * held, which makes a gap. */
static void release(struct pt_flow *self, address_t pc)
{
	if (!self->holding && self->has_given && pc != self->pc) {
		self->held = (struct flow_item){.kind = FLOW_GAP,
						.gap = FLOW_GAP_DAMAGED,
						.begin = self->pc,
						.time = self->time};
		self->holding = true;
	}
	if (self->holding) {
		assert(self->queue_count < ARRAY_SIZE(self->queue));
		struct flow_item *item =
			self->wanted ? self->wanted : &self->queue[self->queue_count++];
		self->wanted = NULL;
		*item = self->held;
		item->next = pc;
		self->has_given = true;
	}
	self->holding = false;
	self->pc = pc;
	self->state = STATE_RUNNING;
}

/* Holds an event that starts where the thread was last known to be. */
static void hold_event(struct pt_flow *self, enum flow_kind kind)
{
	release(self, self->pc);
	self->held = (struct flow_item){.kind = kind, .begin = self->pc, .time = self->time};
	self->holding = true;
}

static void hold_gap(struct pt_flow *self, enum flow_gap gap)
{
	if (self->holding && self->held.kind == FLOW_GAP)
		return;
	hold_event(self, FLOW_GAP);
	self->held.gap = gap;
	self->aborting = false;
}

/* Holds the block from `begin` to the instruction at `last`. Returns false if its code is not
 * known. */
static bool hold_block(struct pt_flow *self, address_t begin, address_t last, uint32_t count)
{
	const struct code_insn *found = code_store_insn(self->piece.code, last);
	if (!found || begin > last)
		return false;
	struct flow_item *held = &self->held;
	held->kind = FLOW_BLOCK;
	held->begin = begin;
	held->time = 0;
	held->last = last;
	held->end = insn_end(&found->insn);
	held->count = count;
	held->class = found->insn.class;
	/* This guess at the next pc is used only if a gap follows. */
	address_t next = held->class == INSN_JUMP || held->class == INSN_CALL ? found->insn.target
									      : held->end;
	held->code = begin >= found->window_begin
			     ? found->bytes - (last - begin)
			     : code_store_bytes(self->piece.code, (struct range){begin, held->end});
	if (!held->code)
		return false;
	self->pc = next;
	self->holding = true;
	return true;
}

/* The CPU reports `int` as an interruption at its own address. It has run if the thread goes on
 * after it. */
static bool hold_software_interrupt(struct pt_flow *self, address_t pc)
{
	const struct code_insn *found = code_store_insn(self->piece.code, self->pc);
	return found && found->insn.class == INSN_FAR && insn_end(&found->insn) == pc &&
	       hold_block(self, self->pc, self->pc, 1);
}

/* Notes that the trace shows the thread at `pc`. `mover` is the event to report if no instruction
 * explains how it got there. */
static void arrive(struct pt_flow *self, address_t pc, enum flow_kind mover)
{
	if (self->aborting)
		mover = FLOW_ABORT;
	self->aborting = false;
	if (self->state == STATE_OUTSIDE && pc != self->pc) {
		hold_gap(self, FLOW_GAP_UNRECORDED);
	} else if (self->state == STATE_PAUSED && pc != self->pc) {
		if (!hold_software_interrupt(self, pc))
			hold_event(self, mover);
	} else if (self->state == STATE_CALLING) {
		bool restarts = pc == self->held.last;
		if (pc != self->held.end && !restarts && !block_returns_from_signal(&self->held))
			hold_event(self, mover);
	}
	release(self, pc);
}

static void take_disable(struct pt_flow *self, const struct pt_event *event)
{
	if (!event->ip_suppressed) {
		release(self, event->variant.disabled.ip);
		self->state = STATE_OUTSIDE;
	} else if (self->holding && self->held.kind == FLOW_BLOCK) {
		self->state = STATE_CALLING;
	}
}

static __attribute__((noinline)) void take_event(struct pt_flow *self)
{
	struct pt_event event;
	self->status = pt_blk_event(self->decoder, &event, sizeof(event));
	if (self->status < 0)
		return;
	self->silent = 0;
	if (event.has_tsc)
		advance(self, event.tsc);
	switch (event.type) {
	case ptev_enabled:
		/* libipt 2.1 repeats this event at each PSB, before the code that leads there. */
		if (!event.status_update || self->state != STATE_RUNNING)
			arrive(self, event.variant.enabled.ip, FLOW_SIGNAL);
		break;
	case ptev_disabled:
		take_disable(self, &event);
		break;
	case ptev_async_disabled:
		release(self, event.variant.async_disabled.at);
		self->state = event.ip_suppressed ? STATE_PAUSED : STATE_OUTSIDE;
		break;
	case ptev_async_branch:
		release(self, event.variant.async_branch.from);
		self->state = STATE_PAUSED;
		if (!event.ip_suppressed)
			arrive(self, event.variant.async_branch.to, FLOW_SIGNAL);
		break;
	case ptev_tsx:
		self->aborting = event.variant.tsx.aborted && !event.status_update;
		break;
	case ptev_overflow:
		hold_gap(self, FLOW_GAP_OVERFLOW);
		break;
	default:
		break;
	}
}

static void finish(struct pt_flow *self, address_t pc)
{
	arrive(self, pc ? pc : self->pc, FLOW_JUMP);
	hold_event(self, FLOW_END);
	release(self, self->pc);
	self->ended = true;
}

/* Past its last packet the decoder runs on as far as it can without one, further than the thread
 * may have. Only the piece's pc says how far is true. */
static void take_last_block(struct pt_flow *self, const struct pt_block *block)
{
	address_t pc = self->piece.pc;
	if (pc < block->ip || pc > block->end_ip) {
		if (!pc)
			finish(self, block->ip);
		else if (!hold_block(self, block->ip, block->end_ip, block->ninsn))
			hold_gap(self, FLOW_GAP_CODE);
		return;
	}
	address_t at = block->ip, last = 0;
	uint32_t count = 0;
	for (const struct code_insn *found;
	     at < pc && (found = code_store_insn(self->piece.code, at));
	     at = insn_end(&found->insn), count++)
		last = at;
	if (at != pc || (count && !hold_block(self, block->ip, last, count)))
		hold_gap(self, FLOW_GAP_DAMAGED);
	finish(self, pc);
}

static bool lacks_code(int status)
{
	return status == -pte_nomap || status == -pte_bad_insn;
}

static void read_clock(struct pt_flow *self)
{
	uint64_t time;
	if (pt_blk_time(self->decoder, &time, NULL, NULL) >= 0)
		advance(self, time);
}

/* Most blocks end in a conditional branch, which neither ends a call nor leads to new code, and so
 * needs no time. A block gets a time only if the clock has moved, so that readers can interpolate.
 */
static void note_progress(struct pt_flow *self)
{
	enum insn_class class = self->held.class;
	bool is_silent = class == INSN_PLAIN || class == INSN_JUMP || class == INSN_CALL;
	self->silent = is_silent ? self->silent + 1 : 0;
	if (class == INSN_CONDITIONAL)
		return;
	if (self->silent > MAX_SILENT_BLOCKS)
		self->status = -pte_bad_context;
	read_clock(self);
	if (self->time > self->time_given || class == INSN_SYSCALL)
		self->held.time = self->time_given = self->time;
}

/* Takes a block that came with an error, after the last packet, or in a mode other than 64-bit. */
static __attribute__((noinline)) void take_odd_block(struct pt_flow *self,
						     const struct pt_block *block, bool is_last)
{
	if (is_last && self->status == -pte_bad_query) /* libipt 2.1's word for the end */
		self->status = -pte_eos;
	if (block->ninsn || (lacks_code(self->status) && block->ip))
		release(self, block->ip);
	if (!block->ninsn ||
	    (self->status < 0 && self->status != -pte_eos && !lacks_code(self->status)))
		return;
	if (block->mode != ptem_64bit && block->mode != ptem_unknown)
		hold_gap(self, FLOW_GAP_CODE);
	else if (is_last)
		take_last_block(self, block);
	else if (!hold_block(self, block->ip, block->end_ip, block->ninsn))
		hold_gap(self, FLOW_GAP_DAMAGED);
	if (++self->silent > MAX_SILENT_BLOCKS)
		self->status = -pte_bad_context;
}

static void take_block(struct pt_flow *self)
{
	bool is_last = self->status & pts_eos;
	struct pt_block block;
	self->status = pt_blk_next(self->decoder, &block, sizeof(block));
	if (is_last || self->status < 0 || !block.ninsn || block.mode != ptem_64bit) {
		take_odd_block(self, &block, is_last);
		return;
	}
	release(self, block.ip);
	if (hold_block(self, block.ip, block.end_ip, block.ninsn)) {
		note_progress(self);
	} else {
		hold_gap(self, FLOW_GAP_DAMAGED);
		self->status = -pte_bad_context;
	}
}

/* Goes to the next PSB, or to the end if there is none. */
static void synchronize(struct pt_flow *self)
{
	uint64_t offset = 0;
	if (self->resume && pt_blk_get_sync_offset(self->decoder, &offset) >= 0)
		self->resume = MAX(self->resume, offset + 1);
	if (self->resume && pt_blk_get_offset(self->decoder, &offset) >= 0)
		self->resume = MAX(self->resume, offset);
	offset = pt_find_sync(self->piece.bytes, self->piece.size, self->resume);
	if (offset == self->piece.size || !self->decoder) {
		finish(self, self->piece.pc);
		return;
	}
	self->resume = offset + 1;
	self->silent = 0;
	self->status = pt_blk_sync_set(self->decoder, offset);
	if (self->status >= 0)
		read_clock(self);
}

static __attribute__((noinline)) void take_failure(struct pt_flow *self)
{
	if (self->status != -pte_eos) {
		if (self->resume)
			hold_gap(self, lacks_code(self->status) ? FLOW_GAP_CODE : FLOW_GAP_DAMAGED);
		synchronize(self);
		return;
	}
	/* The packets end with the thread in user space, and it was not seen to reach its pc. */
	if (self->state == STATE_RUNNING && self->piece.pc && self->piece.pc != self->pc)
		hold_gap(self, FLOW_GAP_DAMAGED);
	finish(self, self->piece.pc);
}

__attribute__((flatten)) static bool next_item(struct flow *flow, struct flow_item *item)
{
	struct pt_flow *self = CONTAINER_OF(flow, struct pt_flow, flow);
	if (self->queue_next < self->queue_count) {
		*item = self->queue[self->queue_next++];
		return true;
	}
	if (self->ended)
		return false;
	self->queue_next = self->queue_count = 0;
	for (self->wanted = item; self->wanted;) {
		if (self->status < 0)
			take_failure(self);
		else if (self->status & pts_event_pending)
			take_event(self);
		else
			take_block(self);
	}
	return true;
}

static void destroy(struct flow *flow)
{
	struct pt_flow *self = CONTAINER_OF(flow, struct pt_flow, flow);
	pt_blk_free_decoder(self->decoder);
	free(self);
}

struct flow *pt_read(const struct hardware_piece *piece, const struct pt_origin *origin)
{
	struct pt_flow *self = xcalloc(1, sizeof(*self));
	self->flow = (struct flow){next_item, destroy};
	self->piece = *piece;
	self->status = -pte_nosync;
	self->pc = piece->start;
	self->state = piece->start ? STATE_PAUSED : STATE_UNSEEN;
	struct pt_config config = pt_configure(piece->bytes, piece->size, origin);
	config.flags.variant.block.end_on_call = 1;
	config.flags.variant.block.end_on_jump = 1;
	self->decoder = pt_blk_alloc_decoder(&config);
	if (self->decoder)
		pt_blk_set_image(self->decoder, code_store_image(piece->code));
	return &self->flow;
}
