#include "decoder/format/coarse_reader.h"

#include "decoder/format/path_store.h"
#include "decoder/format/varint.h"

/* A shorter span would cost more to use than to read. */
#define MIN_SPAN_WORDS 8

struct coarse_flow {
	struct flow flow;
	struct coarse_reader *reader;
	struct flow *blocks; /* NULL if a stored summary has the whole piece */
	address_t start;
	/* The tallies from `next` to `end` are given out first, and then `held`. */
	size_t next, end;
	bool holding;
	struct flow_item held;
};

static bool offer(const struct coarse_reader *reader, size_t first, size_t end, uint64_t last_time,
		  uint64_t spacing)
{
	struct coarse_offer offered = {0, last_time, spacing};
	for (size_t i = first; i < end; i++)
		offered.instructions += reader->tallies.items[i].instructions;
	return !reader->user.accepts || reader->user.accepts(reader->user.context, &offered);
}

static bool skip_span(void *context, size_t index)
{
	struct coarse_flow *self = context;
	const struct coarse_reader *reader = self->reader;
	size_t first = index ? reader->span_ends.items[index - 1] : 0;
	size_t end = reader->span_ends.items[index];
	/* The user must have had the tallies of one span before it is asked about another. */
	if (self->next < self->end ||
	    !offer(reader, first, end, reader->piece.spans.items[index].to.time,
		   reader->user.spacing))
		return false;
	self->next = first;
	self->end = end;
	return true;
}

static bool next_item(struct flow *flow, struct flow_item *item)
{
	struct coarse_flow *self = CONTAINER_OF(flow, struct coarse_flow, flow);
	if (!self->holding && !(self->blocks && flow_next(self->blocks, &self->held)))
		return false;
	self->holding = self->next < self->end;
	if (!self->holding) {
		*item = self->held;
		return true;
	}
	const struct tally *tally = &self->reader->tallies.items[self->next++];
	*item = (struct flow_item){FLOW_BLOCK,
				   self->start,
				   self->start,
				   tally->time,
				   .count = tally->instructions,
				   .class = tally->syscall ? INSN_SYSCALL : INSN_PLAIN};
	return true;
}

static void destroy(struct flow *flow)
{
	struct coarse_flow *self = CONTAINER_OF(flow, struct coarse_flow, flow);
	flow_close(&self->blocks);
	free(self);
}

/* A summary says what the piece held when it was written. It is not used where reading the piece
 * would now meet damage, or would end elsewhere. */
static bool take_summary(struct coarse_reader *reader, const struct trace_piece *piece,
			 address_t pc, const struct path_table *table)
{
	const struct chunk_history *history = &piece->history;
	uint64_t spacing;
	return history->summary.size && pc == history->pc && !reader->trace->problems.count &&
	       path_store_is_whole(table) &&
	       block_summary_decode(trace_read_summary(reader->trace, piece, &reader->bytes),
				    history->first_time, &spacing, &reader->tallies) &&
	       offer(reader, 0, reader->tallies.count, history->last_time, spacing) &&
	       trace_body_is_sound(reader->trace, &piece->body, &reader->bytes);
}

static bool find_path(void *table, path_id number, struct path *path)
{
	return path_table_get(table, number, path);
}

static address_t start_of(const struct path_table *table, uint32_t word)
{
	struct path path = {0};
	path_table_get(table, block_log_entered(word & ~STORED_TIMED), &path);
	return path.start;
}

/* Returns false if the word has a time that makes no sense. */
static bool pass_word(const struct block_streams *streams, struct block_cursor *at)
{
	if (!stored_is_timed(streams->words[at->word++]))
		return true;
	uint64_t ticks;
	const uint8_t *next = varint_get(streams->times.data + at->time_offset,
					 streams->times.data + streams->times.size, &ticks);
	if (next)
		*at = (struct block_cursor){at->word, next - streams->times.data, at->time + ticks};
	return next;
}

static void find_spans(struct coarse_reader *reader, const struct path_table *table)
{
	const struct block_streams *streams = &reader->piece.blocks.streams;
	reader->piece.spans.count = reader->span_ends.count = reader->tallies.count = 0;
	reader->words += streams->count;
	if (reader->words < PASSAGE_WORTHY_WORDS || streams->count < PASSAGE_WORDS ||
	    streams->count > SUMMARY_MAX_WORDS)
		return;
	const size_t end = streams->count - (PASSAGE_WORDS - 1);
	for (struct block_cursor at = {.time = streams->first_time};
	     at.word < end && pass_word(streams, &at);) {
		struct block_span span = {at};
		size_t before = reader->tallies.count;
		bool in_kernel = block_counter_tally(&reader->counter, streams, &at, end,
						     reader->user.spacing, &reader->tallies);
		if (at.word - span.from.word < MIN_SPAN_WORDS) {
			reader->tallies.count = before;
			continue;
		}
		span.to = at;
		span.from_pc = start_of(table, streams->words[span.from.word]);
		span.to_pc = in_kernel ? 0 : start_of(table, streams->words[at.word]);
		vector_push(&reader->piece.spans, span);
		vector_push(&reader->span_ends, reader->tallies.count);
	}
}

struct error *coarse_reader_open(struct coarse_reader *reader, const struct trace_piece *piece,
				 address_t pc, struct path_blocks *paths, struct flow **flow)
{
	struct coarse_flow self = {{next_item, destroy}, reader, .start = piece->history.start};
	if (take_summary(reader, piece, pc, paths->table)) {
		self.end = reader->tallies.count;
		self.holding = true;
		self.held = (struct flow_item){FLOW_END, pc, pc};
		*flow = xmemdup(&self, sizeof(self));
		return NULL;
	}
	TRY(stored_blocks_load(&reader->piece.blocks, reader->trace, piece));
	if (reader->table != piece->history.table)
		block_counter_deinit(&reader->counter);
	reader->table = piece->history.table;
	reader->counter.find = find_path;
	reader->counter.context = (void *)paths->table;
	find_spans(reader, paths->table);
	struct coarse_flow *kept = xmemdup(&self, sizeof(self));
	kept->blocks = span_flow_open(&reader->piece, pc, paths, skip_span, kept);
	*flow = &kept->flow;
	return NULL;
}

void coarse_reader_deinit(struct coarse_reader *reader)
{
	block_counter_deinit(&reader->counter);
	stored_blocks_deinit(&reader->piece.blocks);
	vector_deinit(&reader->piece.spans);
	vector_deinit(&reader->tallies);
	vector_deinit(&reader->span_ends);
	buffer_deinit(&reader->bytes);
}
