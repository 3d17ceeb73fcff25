/* flow_newest: keeps the end of a flow of any length in two batches, each of about `limit`
 * instructions. */
#include "decoder/flow/gdb_trace.h"

/* A batch holds items, and copies of their code in the same order. */
struct item_batch {
	VECTOR(struct flow_item) items;
	struct buffer code;
	uint64_t instructions;
};

struct newest_flow {
	struct flow flow;
	struct item_batch batches[2]; /* the older first */
	size_t batch;                 /* where the next item comes from */
	size_t index;
	size_t code_offset;
	uint64_t to_skip; /* instructions */
};

static void keep(struct item_batch *batch, const struct flow_item *item)
{
	vector_push(&batch->items, *item);
	if (item->kind != FLOW_BLOCK)
		return;
	buffer_append(&batch->code, item->code, item->end - item->begin);
	batch->instructions += item->count;
}

static bool take(struct newest_flow *self, struct flow_item *item)
{
	for (; self->batch < ARRAY_SIZE(self->batches); self->batch++) {
		const struct item_batch *batch = &self->batches[self->batch];
		if (self->index < batch->items.count) {
			*item = batch->items.items[self->index++];
			if (item->kind == FLOW_BLOCK) {
				item->code = batch->code.data + self->code_offset;
				self->code_offset += item->end - item->begin;
			}
			return true;
		}
		self->index = self->code_offset = 0;
	}
	return false;
}

static void drop_first_instructions(struct flow_item *block, uint64_t count)
{
	for (struct insn insn;
	     count-- && insn_decode(&insn, block->begin, block->code, block->end - block->begin);) {
		block->begin += insn.length;
		block->code += insn.length;
		block->count--;
	}
}

static bool next_item(struct flow *flow, struct flow_item *item)
{
	struct newest_flow *self = CONTAINER_OF(flow, struct newest_flow, flow);
	while (take(self, item)) {
		uint64_t count = item->kind == FLOW_BLOCK ? item->count : 0;
		if (self->to_skip && self->to_skip >= count) {
			self->to_skip -= count;
			continue;
		}
		if (self->to_skip)
			drop_first_instructions(item, self->to_skip);
		self->to_skip = 0;
		return true;
	}
	return false;
}

static void destroy(struct flow *flow)
{
	struct newest_flow *self = CONTAINER_OF(flow, struct newest_flow, flow);
	for (size_t i = 0; i < ARRAY_SIZE(self->batches); i++) {
		vector_deinit(&self->batches[i].items);
		buffer_deinit(&self->batches[i].code);
	}
	free(self);
}

struct flow *flow_newest(struct flow *inner, uint64_t limit, uint64_t *total)
{
	struct newest_flow *self = xcalloc(1, sizeof(*self));
	self->flow = (struct flow){next_item, destroy};
	struct item_batch *older = &self->batches[0], *newer = &self->batches[1];
	*total = 0;
	for (struct flow_item item; flow_next(inner, &item);) {
		if (newer->instructions >= limit) {
			struct item_batch spare = *older;
			*total += spare.instructions;
			spare.items.count = spare.code.size = spare.instructions = 0;
			*older = *newer;
			*newer = spare;
		}
		keep(newer, &item);
	}
	flow_close(&inner);
	uint64_t kept = older->instructions + newer->instructions;
	*total += kept;
	self->to_skip = kept - MIN(kept, limit);
	return &self->flow;
}
