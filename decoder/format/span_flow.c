#include "decoder/format/span_flow.h"

/* The words are read in stretches, each of which ends where a span starts. */
struct span_flow {
	struct flow flow;
	struct spanned_blocks *piece;
	span_skip_fn *skip;
	void *context;
	struct path_blocks *paths;
	address_t pc;
	struct flow *stretch;
	size_t next_span;
	bool started;
};

/* `pc` is where the thread stands at the cursor, or 0 if only the words can say. */
static void open_stretch(struct span_flow *self, struct block_cursor from, address_t pc)
{
	struct stored_blocks *blocks = &self->piece->blocks;
	const struct block_span *span = self->next_span < self->piece->spans.count
						? &self->piece->spans.items[self->next_span]
						: NULL;
	stored_blocks_expand(blocks, from, span ? span->from.word : blocks->streams.count);
	/* What the span's first word says of the path before it has to stay with that path. */
	if (span && blocks->streams.words[span->from.word] & 1)
		vector_push(&blocks->words, block_log_leave_word(BLOCK_LOG_WHOLE));
	flow_close(&self->stretch);
	self->stretch = block_log_read_words(blocks->words.items, blocks->words.count,
					     span ? span->from_pc : self->pc, self->paths);
	if (pc)
		block_log_continue_from(self->stretch, pc);
}

static void pass_span(struct span_flow *self)
{
	size_t index = self->next_span++;
	const struct block_span *span = &self->piece->spans.items[index];
	if (!self->started || !self->skip(self->context, index)) {
		open_stretch(self, span->from, span->from_pc);
		return;
	}
	open_stretch(self, span->to, span->to_pc);
	struct flow_item known;
	for (uint32_t i = 0; i < span->last_blocks; i++)
		flow_next(self->stretch, &known);
}

static bool next_item(struct flow *flow, struct flow_item *item)
{
	struct span_flow *self = CONTAINER_OF(flow, struct span_flow, flow);
	while (flow_next(self->stretch, item)) {
		if (item->kind != FLOW_END || self->next_span == self->piece->spans.count) {
			self->started = true;
			return true;
		}
		pass_span(self);
	}
	return false;
}

static void destroy(struct flow *flow)
{
	struct span_flow *self = CONTAINER_OF(flow, struct span_flow, flow);
	flow_close(&self->stretch);
	free(self);
}

struct flow *span_flow_open(struct spanned_blocks *piece, address_t pc, struct path_blocks *paths,
			    span_skip_fn *skip, void *context)
{
	struct span_flow *self = xmalloc(sizeof(*self));
	*self = (struct span_flow){{next_item, destroy}, piece, skip, context, paths, pc};
	open_stretch(self, (struct block_cursor){.time = piece->blocks.streams.first_time}, 0);
	return &self->flow;
}
