#include "decoder/format/trace_flow.h"

#include "decoder/flow/block_log.h"
#include "decoder/format/block_reader.h"
#include "decoder/format/hardware_reader.h"
#include "decoder/format/path_store.h"

/* A piece_flow joins the flows of a thread's pieces, and puts a gap wherever they do not meet. */
struct piece_flow {
	struct trace_flow public;
	const struct trace *trace;
	const struct trace_thread *thread;

	const struct trace_piece *piece;
	struct flow *inner; /* over `piece`, or NULL */
	uint32_t execs_left;
	struct stored_blocks blocks;
	struct coarse_reader coarse; /* in use if coarse.trace is set */
	struct span_user span_user;
	const struct spanned_blocks *spanned; /* in place of `blocks`, or NULL */
	const struct stall *next_stall, *stalls_end;
	uint64_t plain_until; /* a block with an earlier time needs no call of `follow` */
	uint32_t table_number;
	const struct path_table *table;
	struct path_blocks paths;
	struct hardware_reader hardware;

	bool started;
	bool ended;
	address_t pc; /* where the pieces so far ended */
	bool lost;
	enum flow_gap loss;
	bool holding; /* a piece's first item waits behind a gap */
	struct flow_item held;
};

static void drop_table(struct piece_flow *self)
{
	if (!self->table)
		return;
	path_blocks_deinit(&self->paths);
	path_store_release(self->table);
}

static void use_table(struct piece_flow *self, uint32_t number)
{
	if (self->table && self->table_number == number)
		return;
	drop_table(self);
	self->table = path_store_take(self->trace->paths, number);
	path_blocks_init(&self->paths, self->table);
	self->table_number = number;
}

/* Returns the pc that the open piece leads to. If the kernel has restarted a system call, only the
 * next piece knows that pc. */
static address_t piece_end(const struct piece_flow *self)
{
	const struct trace_piece *next = self->piece + 1;
	bool continues = self->public.next_piece < self->thread->pieces.count &&
			 next->history.start && !next->history.after_loss && !next->after_damage;
	return continues ? next->history.start : self->piece->history.pc;
}

static void pass_stalls(struct piece_flow *self, uint64_t time)
{
	while (self->next_stall != self->stalls_end && self->next_stall->time <= time)
		self->public.stalled += self->next_stall++->ticks;
}

static bool skip_span(void *context, size_t index)
{
	struct piece_flow *self = context;
	const struct block_span *span = &self->spanned->spans.items[index];
	if (!self->span_user.skip(self->span_user.context, index))
		return false;
	if (span->to.time_offset != span->from.time_offset)
		pass_stalls(self, span->to.time);
	return true;
}

/* Only a block log starts by saying that a system call was restarted. */
static address_t hardware_end(const struct piece_flow *self)
{
	bool handed_over = self->public.next_piece < self->thread->pieces.count &&
			   self->piece[1].type == CHUNK_BLOCKS &&
			   self->piece[1].image == self->piece->image;
	return handed_over ? piece_end(self) : self->piece->history.pc;
}

static struct error *open_blocks(struct piece_flow *self)
{
	if (self->coarse.trace) {
		use_table(self, self->piece->history.table);
		return coarse_reader_open(&self->coarse, self->piece, piece_end(self), &self->paths,
					  &self->inner);
	}
	const struct span_user *user = &self->span_user;
	struct spanned_blocks *spanned =
		user->open ? user->open(user->context, self->public.next_piece - 1) : NULL;
	const struct stored_blocks *blocks = spanned ? &spanned->blocks : &self->blocks;
	if (!spanned)
		TRY(stored_blocks_read(&self->blocks, self->trace, self->piece));
	use_table(self, self->piece->history.table);
	self->spanned = spanned;
	self->inner =
		spanned ? span_flow_open(spanned, piece_end(self), &self->paths, skip_span, self)
			: block_log_read_words(blocks->words.items, blocks->words.count,
					       piece_end(self), &self->paths);
	if (blocks->stalls.count) {
		self->next_stall = blocks->stalls.items;
		self->stalls_end = blocks->stalls.items + blocks->stalls.count;
	}
	return NULL;
}

/* Finds the program that the piece is in, with `execs_left` execs still to come. */
static void choose_image(struct piece_flow *self)
{
	const struct trace_image *image = self->piece->image;
	for (uint32_t i = 0; image && i < self->execs_left; i++)
		image = image->previous;
	self->public.image = image;
	self->public.epoch = image && self->execs_left ? image->epoch : self->piece->epoch;
}

static void lose(struct piece_flow *self, enum flow_gap loss)
{
	self->lost = true;
	self->loss = loss;
}

static void open_piece(struct piece_flow *self)
{
	const struct trace_piece *piece = &self->thread->pieces.items[self->public.next_piece++];
	self->piece = piece;
	self->execs_left = piece->history.execs;
	self->next_stall = self->stalls_end = NULL;
	choose_image(self);
	if (piece->type == CHUNK_CALLS)
		return;
	if (piece->type == CHUNK_BLOCKS) /* A process may have been handed over from PT. */
		hardware_reader_deinit(&self->hardware);
	if (self->started && (piece->after_damage || piece->history.after_loss))
		lose(self, piece->after_damage ? FLOW_GAP_DAMAGED : FLOW_GAP_OVERFLOW);
	struct error *error = piece->type == CHUNK_BLOCKS
				      ? open_blocks(self)
				      : hardware_reader_open(&self->hardware, piece,
							     hardware_end(self), &self->inner);
	if (self->public.quiet)
		error_free(error);
	else
		error_report(error);
	if (error)
		lose(self, FLOW_GAP_DAMAGED);
}

static void pass_exec(struct piece_flow *self)
{
	self->execs_left -= self->execs_left > 0;
	choose_image(self);
}

/* Takes the first item of the open piece that is in a known program. */
static bool first_item(struct piece_flow *self, struct flow_item *item)
{
	while (self->inner && flow_next(self->inner, item) && item->kind != FLOW_END) {
		if (self->public.image)
			return true;
		if (item->kind == FLOW_EXEC)
			pass_exec(self);
	}
	return false;
}

/* Brings the image, the epoch and the stalled time up to date for an item that is about to be given
 * out. */
static __attribute__((noinline)) void follow(struct piece_flow *self, const struct flow_item *item)
{
	if (item->kind == FLOW_EXEC)
		pass_exec(self);
	if (item->kind == FLOW_GAP && item->gap == FLOW_GAP_CODE && self->hardware.memory.missing &&
	    self->hardware.code && !trace_image_mapping(self->public.image, 0, item->begin))
		self->hardware.memory.missing(self->hardware.memory.context, item->begin);
	if (self->hardware.has_dated)
		self->public.epoch = hardware_reader_epoch(&self->hardware, item);
	pass_stalls(self, item->time);
	self->plain_until = self->hardware.has_dated               ? 0
			    : self->next_stall != self->stalls_end ? self->next_stall->time
								   : UINT64_MAX;
}

static void find_next_start(struct piece_flow *self, struct flow_item *item)
{
	flow_close(&self->inner);
	while (self->public.next_piece < self->thread->pieces.count) {
		open_piece(self);
		if (first_item(self, item))
			return;
		flow_close(&self->inner);
	}
	address_t pc = self->pc;
	if (self->lost || !self->started)
		pc = self->piece           ? self->piece->history.pc
		     : self->thread->state ? self->thread->state->registers.rip
					   : 0;
	if (!self->public.image)
		self->public.image = self->thread->image;
	*item = (struct flow_item){.kind = FLOW_END, .begin = pc, .next = pc};
}

/* Gives the next item where one piece has ended and the next has not begun. */
static __attribute__((noinline)) bool next_slowly(struct piece_flow *self, struct flow_item *item)
{
	if (self->ended)
		return false;
	if (!self->holding) {
		const struct trace_image *image = self->started ? self->public.image : NULL;
		bool after_hardware = self->hardware.code;
		find_next_start(self, &self->held);
		/* A hardware trace starts afresh at an exec, and has no event for it. */
		if (image && (after_hardware || self->hardware.code) &&
		    self->public.image != image) {
			*item = (struct flow_item){FLOW_EXEC, self->pc, self->held.begin};
			self->lost = false;
			self->holding = true;
			return true;
		}
		address_t pc = self->started ? self->pc : self->held.begin;
		self->started = true;
		if (self->lost || pc != self->held.begin) {
			*item = (struct flow_item){.kind = FLOW_GAP,
						   .begin = pc,
						   .next = self->held.begin,
						   .gap = self->lost ? self->loss
								     : FLOW_GAP_DAMAGED};
			self->lost = false;
			self->holding = true;
			return true;
		}
	}
	self->holding = false;
	*item = self->held;
	self->ended = item->kind == FLOW_END;
	follow(self, item);
	return true;
}

static bool next_item(struct flow *flow, struct flow_item *item)
{
	struct piece_flow *self = CONTAINER_OF(flow, struct piece_flow, public.flow);
	if (!self->holding && self->inner && flow_next(self->inner, item)) {
		if (item->kind == FLOW_BLOCK && item->time < self->plain_until)
			return true;
		if (item->kind != FLOW_END) {
			follow(self, item);
			return true;
		}
		self->pc = item->begin;
	}
	return next_slowly(self, item);
}

static void destroy(struct flow *flow)
{
	struct piece_flow *self = CONTAINER_OF(flow, struct piece_flow, public.flow);
	flow_close(&self->inner);
	drop_table(self);
	hardware_reader_deinit(&self->hardware);
	stored_blocks_deinit(&self->blocks);
	coarse_reader_deinit(&self->coarse);
	free(self);
}

struct trace_flow *trace_flow_open(const struct trace *trace, const struct trace_thread *thread,
				   size_t first)
{
	struct piece_flow *self = xcalloc(1, sizeof(*self));
	self->public.flow = (struct flow){next_item, destroy};
	self->public.image = thread->image;
	self->public.epoch = thread->image->epoch;
	self->trace = self->hardware.trace = trace;
	self->thread = thread;
	self->public.next_piece = first;
	return &self->public;
}

void trace_flow_use_memory(struct trace_flow *flow, struct trace_memory memory)
{
	CONTAINER_OF(flow, struct piece_flow, public)->hardware.memory = memory;
}

void trace_flow_use_spans(struct trace_flow *flow, struct span_user user)
{
	CONTAINER_OF(flow, struct piece_flow, public)->span_user = user;
}

void trace_flow_make_coarse(struct trace_flow *flow, struct coarse_user user)
{
	struct piece_flow *self = CONTAINER_OF(flow, struct piece_flow, public);
	self->coarse = (struct coarse_reader){self->trace, user};
}

static uint64_t unranked_bytes(const struct trace_piece *piece)
{
	const struct chunk_history *history = &piece->history;
	uint64_t saved = history->graph_bytes ? history->word_count * (sizeof(uint32_t) - 1) : 0;
	return piece->body.header.body_size + saved;
}

size_t trace_tail_piece(const struct trace_thread *thread, uint64_t bytes)
{
	size_t first = thread->pieces.count;
	for (uint64_t found = 0; first > 0 && found < bytes;)
		found += unranked_bytes(&thread->pieces.items[--first]);
	return first;
}
