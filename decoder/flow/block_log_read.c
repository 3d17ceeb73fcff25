/* Reads a block log as flow. No word says where its last instruction or its event led: that is
 * wherever the log next shows the thread. So the newest item is held back until the log does. */
#include <assert.h>

#include "decoder/flow/block_log_record.h"

#define TIME_BITS 24
#define TIME_MASK ((UINT64_C(1) << TIME_BITS) - 1)

enum held_kind {
	HOLDING_NOTHING_YET, /* the thread has not been seen */
	HOLDING_SEAL,        /* the read starts at a seal, at `pc` */
	HOLDING_NOTHING,     /* all is given out, up to `pc` */
	HOLDING_BRANCH,      /* a block, which leads to the next place that the thread is seen at */
	HOLDING_OPEN,        /* an event or a system call, which leads to where the thread really
			      * goes on: until then the kernel may still restart the call */
};

struct queued_item {
	const struct flow_item *item;
	address_t next;
	uint64_t time;
};

struct log_flow {
	struct flow flow;
	struct block_log log; /* its words are borrowed */
	struct path_blocks *paths;
	struct path_blocks own_paths;
	uint64_t position;
	bool ended;

	enum held_kind holding;
	const struct path_block *held;
	uint64_t held_time;
	address_t pc; /* where the thread was last seen */

	/* The items in `queue` are given out first, and then the blocks from `run` to `run_end`. */
	struct queued_item queue[4];
	size_t queue_next, queue_count;
	const struct path_block *run, *run_end;

	struct path_block scratch[8];
	size_t scratch_used;
};

/* Returns room for an event or a cut block, which stays valid until the item has been given out. */
static struct path_block *scratch(struct log_flow *self)
{
	return &self->scratch[self->scratch_used++ % ARRAY_SIZE(self->scratch)];
}

/* Gives out the held item, which led to self->pc. */
static void release(struct log_flow *self)
{
	if (self->holding == HOLDING_BRANCH || self->holding == HOLDING_OPEN) {
		assert(self->queue_count < ARRAY_SIZE(self->queue));
		self->queue[self->queue_count++] =
			(struct queued_item){&self->held->item, self->pc, self->held_time};
	}
	self->holding = HOLDING_NOTHING;
}

static void hold_event(struct log_flow *self, struct flow_item event)
{
	release(self);
	struct path_block *held = scratch(self);
	held->item = event;
	held->item.begin = self->pc;
	self->held = held;
	self->held_time = 0;
	self->holding = HOLDING_OPEN;
}

static void hold_damage(struct log_flow *self)
{
	if (self->holding == HOLDING_OPEN && self->held->item.kind == FLOW_GAP &&
	    self->held->item.gap == FLOW_GAP_DAMAGED)
		return;
	hold_event(self, (struct flow_item){.kind = FLOW_GAP, .gap = FLOW_GAP_DAMAGED});
}

static void hold_block(struct log_flow *self, const struct path_block *block, uint64_t time)
{
	enum insn_class class = block->item.class;
	self->held = block;
	self->held_time = time;
	self->holding = class == INSN_SYSCALL || class == INSN_FAR ? HOLDING_OPEN : HOLDING_BRANCH;
	/* This guess at the next pc is used only if damage follows. */
	self->pc = class == INSN_JUMP || class == INSN_CALL ? block->target : block->item.end;
}

/* Notes that the log shows the thread at `pc`, which says where the held item led. */
static void arrive(struct log_flow *self, address_t pc)
{
	if (self->holding == HOLDING_BRANCH && path_block_can_reach(self->held, pc)) {
		self->pc = pc;
		release(self);
	} else if (self->holding == HOLDING_SEAL && pc != self->pc) {
		hold_event(self, (struct flow_item){.kind = FLOW_JUMP});
	} else if (self->holding == HOLDING_BRANCH ||
		   (self->holding == HOLDING_NOTHING && pc != self->pc)) {
		hold_damage(self);
	}
	self->pc = pc;
}

static bool holds_pc(const struct record *record)
{
	return record->type >= RECORD_SEAL && record->type <= RECORD_EXEC;
}

static bool is_about_time(uint32_t word)
{
	return record_is(word, RECORD_TIME) || record_is(word, RECORD_STALL) ||
	       record_is(word, RECORD_SHARED_TIME);
}

/* Takes any records about time. Returns the first whole time, or 0. */
static uint64_t take_times(struct log_flow *self)
{
	const struct block_log *log = &self->log;
	uint64_t first = 0;
	while (self->position < log->position) {
		uint32_t word = block_log_word(log, self->position);
		if (!is_about_time(word))
			break;
		uint64_t time = word & TIME_MASK;
		unsigned shift = 0;
		while (++self->position < log->position && shift < 2 * TIME_BITS &&
		       record_continues(block_log_word(log, self->position))) {
			shift += TIME_BITS;
			time |= (block_log_word(log, self->position) & TIME_MASK) << shift;
		}
		if (!first && shift && record_is(word, RECORD_TIME))
			first = time;
	}
	return first;
}

/* Returns the offset at which the thread left a path to go to `pc`. */
static uint32_t find_way_out(const struct decoded_path *path, address_t pc)
{
	for (uint32_t i = 0; i + 1 < path->count; i++) {
		const struct path_block *block = &path->blocks[i];
		const struct flow_item *item = &block->item;
		if (item->class == INSN_CONDITIONAL &&
		    pc == (item->next == item->end ? block->target : item->end))
			return block->end_offset;
	}
	return path->size;
}

/* Returns how many bytes of a path ran, going by the word that follows its ENTER. The result is
 * more than the path's size if that word does not say. */
static uint32_t peek_extent(struct log_flow *self, const struct decoded_path *path)
{
	const struct block_log *log = &self->log;
	if (self->position == log->position)
		return find_way_out(path, log->pc);
	uint32_t word = block_log_word(log, self->position);
	if (word < RECORD_HEAD) {
		const struct decoded_path *next = path_blocks_get(self->paths, word >> 1);
		if (!next)
			return UINT32_MAX;
		return word & 1 ? path->size : find_way_out(path, next->start);
	}
	uint32_t offset;
	if (block_log_left(word, &offset))
		return offset == BLOCK_LOG_WHOLE ? path->size : offset;
	struct record record;
	if (record_decode(log, self->position, &record) && holds_pc(&record))
		return find_way_out(path, record.value);
	return UINT32_MAX;
}

static bool take_path(struct log_flow *self, path_id id)
{
	const struct decoded_path *path = path_blocks_get(self->paths, id);
	if (!path)
		return false;
	arrive(self, path->start);
	uint64_t time = take_times(self);
	uint32_t extent = peek_extent(self, path);
	if (!path->sound || extent > path->size)
		return false;
	if (extent == 0)
		return true;

	const struct path_block *last = &path->blocks[path->count - 1];
	while (last > path->blocks && last[-1].end_offset >= extent)
		last--;
	const struct path_block *held = last;
	if (last->end_offset > extent) {
		struct path_block *cut = scratch(self);
		*cut = *last;
		if (!path_block_cut(cut, extent - (last > path->blocks ? last[-1].end_offset : 0)))
			return false;
		held = cut;
	}
	release(self);
	self->run = path->blocks;
	self->run_end = last;
	hold_block(self, held, time);
	return true;
}

static bool take_record(struct log_flow *self, const struct record *record)
{
	if (!holds_pc(record) || (record->type == RECORD_GAP && record->detail > FLOW_GAP_DAMAGED))
		return false;
	arrive(self, record->value);
	if (record->type == RECORD_SEAL)
		return true;
	struct flow_item event = {.kind = record->type - RECORD_OF_FLOW};
	if (event.kind == FLOW_SIGNAL)
		event.signal = (int)record->detail;
	else if (event.kind == FLOW_GAP)
		event.gap = record->detail;
	hold_event(self, event);
	return true;
}

/* Takes one ENTER or one record. Returns false if it makes no sense. */
static bool take(struct log_flow *self)
{
	uint64_t position = self->position++;
	uint32_t word = block_log_word(&self->log, position);
	if (word < RECORD_HEAD)
		return take_path(self, block_log_entered(word));
	uint32_t offset;
	if (block_log_left(word, &offset) || word == record_head(RECORD_NOTHING))
		return true;
	if (is_about_time(word)) {
		self->position = position;
		take_times(self);
		return true;
	}
	struct record record;
	if (!record_decode(&self->log, position, &record))
		return false;
	self->position = position + RECORD_WORDS;
	return take_record(self, &record);
}

static void finish(struct log_flow *self)
{
	arrive(self, self->log.pc);
	hold_event(self, (struct flow_item){.kind = FLOW_END});
	release(self);
	self->ended = true;
}

__attribute__((flatten)) static bool next_item(struct flow *flow, struct flow_item *item)
{
	struct log_flow *self = CONTAINER_OF(flow, struct log_flow, flow);
	for (;;) {
		if (self->queue_next < self->queue_count) {
			const struct queued_item *ready = &self->queue[self->queue_next++];
			*item = *ready->item;
			item->next = ready->next;
			item->time = ready->time;
			return true;
		}
		if (self->run != self->run_end) {
			*item = self->run++->item;
			return true;
		}
		if (self->ended)
			return false;
		self->queue_next = self->queue_count = 0;
		if (self->position == self->log.position)
			finish(self);
		else if (!take(self))
			hold_damage(self);
	}
}

static void destroy(struct flow *flow)
{
	struct log_flow *self = CONTAINER_OF(flow, struct log_flow, flow);
	path_blocks_deinit(&self->own_paths);
	free(self);
}

static struct log_flow *open_log(const struct block_log *log, uint64_t from)
{
	struct log_flow *self = xcalloc(1, sizeof(*self));
	self->flow = (struct flow){next_item, destroy};
	self->log = *log;
	self->position = MIN(MAX(from, log->oldest), log->position);
	/* A ring can wrap in the middle of a record. */
	while (self->position < log->position &&
	       record_continues(block_log_word(log, self->position)))
		self->position++;
	return self;
}

struct flow *block_log_read(const struct block_log *log, const struct path_table *paths,
			    uint64_t from)
{
	struct log_flow *self = open_log(log, from);
	path_blocks_init(&self->own_paths, paths);
	self->paths = &self->own_paths;
	struct record first;
	if (record_decode(log, from, &first) && first.type == RECORD_SEAL) {
		self->holding = HOLDING_SEAL;
		self->pc = first.value;
	}
	return &self->flow;
}

struct flow *block_log_read_words(const uint32_t *words, size_t count, address_t pc,
				  struct path_blocks *paths)
{
	struct block_log unwrapped = block_log_over(words, count, pc);
	struct log_flow *self = open_log(&unwrapped, 0);
	self->paths = paths;
	return &self->flow;
}

void block_log_continue_from(struct flow *flow, address_t pc)
{
	struct log_flow *self = CONTAINER_OF(flow, struct log_flow, flow);
	self->holding = HOLDING_NOTHING;
	self->pc = pc;
}
