/* Reads BTS records as flow. Between two records the thread took no branch, so the code must lead
 * straight from where one went to where the next came from. Where it does not, the kernel moved the
 * thread at some point that nothing records, and all of that stretch is a gap. */
#include "base/reader.h"
#include "base/vector.h"
#include "decoder/flow/hardware.h"

/* This limit bounds the work that one damaged record can cause. */
#define MAX_WALK_BYTES (UINT64_C(1) << 20)

struct bts_flow {
	struct flow flow;
	struct hardware_piece piece;
	struct reader records;
	address_t pc;  /* 0 until the thread has been seen */
	uint64_t time; /* of the latest mark */
	bool lost;
	bool ended;
	VECTOR(struct flow_item) ready;
	size_t given;
};

bool block_returns_from_signal(const struct flow_item *block)
{
	/* Every C library and runtime does `mov $15, %eax` or `%rax`, and then `syscall`. */
	static const char tail[] = "\x0f\0\0\0\x0f\x05";
	size_t size = block->end - block->begin, tail_size = sizeof(tail) - 1;
	return block->class == INSN_SYSCALL && size > tail_size &&
	       memcmp(block->code + size - tail_size, tail, tail_size) == 0;
}

static struct flow_item *add_event(struct bts_flow *self, enum flow_kind kind, address_t next)
{
	vector_push(&self->ready,
		    (struct flow_item){.kind = kind, .begin = self->pc, .next = next});
	self->pc = next;
	return &self->ready.items[self->ready.count - 1];
}

/* Adds the instructions from the pc up to the first branch, or up to `limit`. */
static struct flow_item *add_block(struct bts_flow *self, address_t limit)
{
	struct flow_item block = {.kind = FLOW_BLOCK, .begin = self->pc};
	block.end = block.begin;
	do {
		const struct code_insn *found = code_store_insn(self->piece.code, block.end);
		if (!found)
			return NULL;
		block.last = block.end;
		block.end = insn_end(&found->insn);
		block.class = found->insn.class;
		block.count++;
	} while (block.class == INSN_PLAIN && block.end < limit);
	block.code = code_store_bytes(self->piece.code, (struct range){block.begin, block.end});
	if (!block.code || block.end < block.begin)
		return NULL;
	self->pc = block.next = block.end;
	vector_push(&self->ready, block);
	return &self->ready.items[self->ready.count - 1];
}

/* Returns whether the thread can pass the end of the block without a record. A system call leaves
 * none, because the kernel drops both of its branches. */
static bool falls_through(const struct flow_item *block)
{
	return block->class == INSN_PLAIN || block->class == INSN_CONDITIONAL ||
	       block->class == INSN_FAR ||
	       (block->class == INSN_SYSCALL && !block_returns_from_signal(block));
}

static bool walk(struct bts_flow *self, address_t pc)
{
	if (pc - self->pc > MAX_WALK_BYTES)
		return false;
	while (self->pc < pc) {
		const struct flow_item *block = add_block(self, pc);
		if (!block || !falls_through(block))
			return false;
	}
	return self->pc == pc;
}

/* Adds the blocks by which the thread got to `pc` with no record of a branch, or else a gap. */
static void reach(struct bts_flow *self, address_t pc)
{
	address_t begin = self->pc;
	size_t first = self->ready.count;
	if (!begin || (!self->lost && walk(self, pc))) {
		self->pc = pc;
		self->lost = false;
		return;
	}
	self->ready.count = first;
	self->pc = begin;
	enum flow_gap gap = FLOW_GAP_UNRECORDED;
	if (self->lost)
		gap = FLOW_GAP_OVERFLOW;
	else if (!code_store_insn(self->piece.code, begin))
		gap = FLOW_GAP_CODE;
	add_event(self, FLOW_GAP, pc)->gap = gap;
	self->lost = false;
}

static bool can_branch(const struct insn *insn, address_t to)
{
	bool direct = insn->class == INSN_CONDITIONAL || insn->class == INSN_JUMP ||
		      insn->class == INSN_CALL;
	return direct ? insn->target == to : insn->class != INSN_PLAIN;
}

static void take_branch(struct bts_flow *self, address_t from, address_t to)
{
	const struct code_insn *found = code_store_insn(self->piece.code, from);
	if (!found || !can_branch(&found->insn, to)) {
		self->pc = self->pc ? self->pc : from;
		add_event(self, FLOW_GAP, to)->gap = found ? FLOW_GAP_DAMAGED : FLOW_GAP_CODE;
		self->lost = false;
		return;
	}
	reach(self, from);
	/* The branch ends the block that led to it. */
	struct flow_item *before =
		self->ready.count ? &self->ready.items[self->ready.count - 1] : NULL;
	if (before && before->kind == FLOW_BLOCK && before->class == INSN_PLAIN) {
		self->pc = before->begin;
		self->ready.count--;
	}
	struct flow_item *block = add_block(self, from + 1);
	if (block)
		self->pc = block->next = to;
	else
		add_event(self, FLOW_GAP, to)->gap = FLOW_GAP_CODE;
}

static void take_time(struct bts_flow *self, uint64_t time)
{
	code_store_advance(self->piece.code, self->time, time);
	self->time = time;
}

static void take_mark(struct bts_flow *self, uint64_t mark, uint64_t value)
{
	if (mark == BTS_MARK_TIME)
		take_time(self, value);
	else if (mark == BTS_MARK_LOST)
		self->lost = true;
	else if (mark == BTS_MARK_AT || !self->pc)
		reach(self, value);
	else if (mark == BTS_MARK_JUMP)
		add_event(self, FLOW_JUMP, value);
	else if (align_down(mark, 0x100) == BTS_MARK_SIGNAL)
		add_event(self, FLOW_SIGNAL, value)->signal = (int)(mark & 0xff);
}

static void take_record(struct bts_flow *self)
{
	uint64_t from = reader_number(&self->records, sizeof(from));
	uint64_t to = reader_number(&self->records, sizeof(to));
	if (self->records.failure) {
		/* Past its last branch the thread ran in the code of that moment. */
		take_time(self, self->time);
		if (self->piece.pc)
			reach(self, self->piece.pc);
		add_event(self, FLOW_END, self->pc);
		self->ended = true;
	} else if (from >= BTS_MARK) {
		take_mark(self, from, to);
	} else {
		take_branch(self, from, to);
	}
}

/* Merges gaps at the front of the queue, and returns whether one gap is all that is left. Code that
 * has gone makes a gap of each record, and those should show as one. */
static bool only_gap_is_ready(struct bts_flow *self)
{
	struct flow_item *items = self->ready.items;
	while (self->ready.count > 1 && items[0].kind == FLOW_GAP && items[1].kind == FLOW_GAP) {
		items[0].next = items[1].next;
		vector_remove(&self->ready, 1);
	}
	return self->ready.count == 1 && items[0].kind == FLOW_GAP;
}

static bool next_item(struct flow *flow, struct flow_item *item)
{
	struct bts_flow *self = CONTAINER_OF(flow, struct bts_flow, flow);
	if (self->given == self->ready.count) {
		if (self->ended)
			return false;
		self->given = self->ready.count = 0;
		do
			take_record(self);
		while (!self->ready.count || only_gap_is_ready(self));
	}
	*item = self->ready.items[self->given++];
	return true;
}

static void destroy(struct flow *flow)
{
	struct bts_flow *self = CONTAINER_OF(flow, struct bts_flow, flow);
	vector_deinit(&self->ready);
	free(self);
}

struct flow *bts_read(const struct hardware_piece *piece)
{
	struct bts_flow *self = xmalloc(sizeof(*self));
	*self = (struct bts_flow){
		.flow = {next_item, destroy},
		.piece = *piece,
		.records = reader_over(piece->bytes, piece->size),
		.pc = piece->start,
	};
	code_store_advance(piece->code, 0, UINT64_MAX);
	return &self->flow;
}
