/* Reads memory and registers from the trace frame that the client has chosen. */
#include "server/rsp/agent/trace_state.h"

const struct trace_frame *tracing_chosen_frame(const struct tracing *tracing)
{
	return trace_buffer_frame(&tracing->buffer, tracing->frame);
}

struct reader tracing_chosen_blocks(const struct tracing *tracing)
{
	const struct trace_frame *frame = tracing_chosen_frame(tracing);
	return frame ? trace_frame_blocks(&tracing->buffer, frame) : reader_over(NULL, 0);
}

bool tracing_shows_frame(const struct session *session)
{
	return session->tracing->frame >= 0;
}

size_t tracing_read_memory(struct session *session, address_t address, void *bytes, size_t size)
{
	const struct tracing *tracing = session->tracing;
	struct reader blocks = tracing_chosen_blocks(tracing);
	for (struct trace_block block; trace_block_next(&tracing->buffer, &blocks, &block);) {
		uint64_t offset = address - block.key;
		if (block.kind == 'M' && offset < block.size) {
			size = MIN(size, block.size - offset);
			memcpy(bytes, block.bytes + offset, size);
			return size;
		}
	}
	vector_each(range, &tracing->read_only)
		if (range_contains(*range, address) && tracing->points.count)
			return session_read_memory(session, tracing->points.items[0].pid, address,
						   bytes, MIN(size, range->end - address));
	return 0;
}

bool tracing_read_register(struct session *session, size_t number, uint8_t *value)
{
	const struct tracing *tracing = session->tracing;
	const struct register_info *info = &session->registers.all.items[number];
	struct reader blocks = tracing_chosen_blocks(tracing);
	for (struct trace_block block; trace_block_next(&tracing->buffer, &blocks, &block);) {
		if (block.kind == 'R' && info->position < block.size) {
			memcpy(value, block.bytes + info->position, info->size);
			return true;
		}
	}
	const struct trace_frame *frame = tracing_chosen_frame(tracing);
	if (!frame || number != REGISTER_RIP)
		return false;
	memcpy(value, &frame->pc, sizeof(frame->pc));
	return true;
}
