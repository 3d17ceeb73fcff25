/* bts_write: turns flow into the blocks of GDB's BTS format. */
#include "decoder/flow/gdb_trace.h"

#define OPCODE_FWAIT 0x9b

struct bts_writer {
	bts_blocks *blocks;
	bool open; /* the newest block falls through, so the next one can extend it */
};

static void add(struct bts_writer *writer, address_t begin, address_t last)
{
	if (writer->open)
		writer->blocks->items[writer->blocks->count - 1].end = last;
	else
		vector_push(writer->blocks, (struct bts_block){begin, last});
}

/* GDB walks a block with its disassembler, which takes `fwait` and the x87 instruction after it for
 * one instruction. So a block ends at each `fwait`. Returns where the rest of the item begins. */
static address_t split_at_fwait(struct bts_writer *writer, const struct flow_item *item)
{
	address_t begin = item->begin;
	if (!memchr(item->code, OPCODE_FWAIT, item->end - item->begin))
		return begin;
	struct insn insn;
	for (address_t pc = item->begin; pc < item->end; pc = insn_end(&insn)) {
		const uint8_t *code = item->code + (pc - item->begin);
		if (!insn_decode(&insn, pc, code, item->end - pc))
			break;
		if (*code == OPCODE_FWAIT) {
			add(writer, begin, pc);
			writer->open = false;
			begin = insn_end(&insn);
		}
	}
	return begin;
}

static void add_block(struct bts_writer *writer, const struct flow_item *item)
{
	address_t begin = split_at_fwait(writer, item);
	if (begin == item->end)
		return;
	add(writer, begin, item->last);
	writer->open = item->next == item->end;
}

bool bts_write(struct flow *flow, bts_blocks *blocks)
{
	struct bts_writer writer = {.blocks = blocks};
	const size_t first = blocks->count;
	bool starts_with_flow = true;
	struct flow_item item;
	while (flow_next(flow, &item)) {
		if (item.kind == FLOW_BLOCK) {
			add_block(&writer, &item);
			continue;
		}
		if (item.kind == FLOW_END) {
			add(&writer, item.begin, item.begin);
			continue;
		}
		writer.open = false;
		if (item.kind == FLOW_EXEC)
			blocks->count = first;
		if (blocks->count == first)
			starts_with_flow = false;
		if (item.kind == FLOW_GAP) /* GDB takes a `begin` of 0 for the start of a delta */
			vector_push(blocks, (struct bts_block){.begin = 2, .end = 1});
	}
	return starts_with_flow;
}
