#include "server/rsp/agent/trace_buffer.h"

#define HEADER_BYTES 6

void trace_buffer_clear(struct trace_buffer *buffer)
{
	buffer_deinit(&buffer->bytes);
	vector_deinit(&buffer->frames);
	buffer->created = buffer->dropped = 0;
}

size_t trace_buffer_count(const struct trace_buffer *buffer)
{
	return buffer->frames.count - buffer->dropped;
}

const struct trace_frame *trace_buffer_frame(const struct trace_buffer *buffer, int64_t number)
{
	if (number < 0 || (uint64_t)number >= trace_buffer_count(buffer))
		return NULL;
	return &buffer->frames.items[buffer->dropped + number];
}

static size_t dropped_bytes(const struct trace_buffer *buffer)
{
	const struct trace_frame *oldest = trace_buffer_frame(buffer, 0);
	return oldest ? oldest->offset - HEADER_BYTES : buffer->bytes.size;
}

struct reader trace_buffer_contents(const struct trace_buffer *buffer)
{
	size_t skipped = dropped_bytes(buffer);
	return reader_over(buffer->bytes.size ? buffer->bytes.data + skipped : NULL,
			   buffer->bytes.size - skipped);
}

/* Frees the dropped frames, but only once they take half of the bytes, so that the cost for each
 * frame is small. */
static void compact(struct trace_buffer *buffer)
{
	size_t skipped = dropped_bytes(buffer);
	if (skipped <= buffer->bytes.size / 2)
		return;
	buffer->bytes.size -= skipped;
	memmove(buffer->bytes.data, buffer->bytes.data + skipped, buffer->bytes.size);
	buffer->frames.count -= buffer->dropped;
	for (size_t i = 0; i < buffer->frames.count; i++) {
		buffer->frames.items[i] = buffer->frames.items[i + buffer->dropped];
		buffer->frames.items[i].offset -= skipped;
	}
	buffer->dropped = 0;
}

bool trace_buffer_add(struct trace_buffer *buffer, uint16_t tracepoint, address_t pc,
		      const struct buffer *blocks)
{
	size_t needed = HEADER_BYTES + blocks->size;
	if (needed > buffer->capacity)
		return false;
	for (; trace_buffer_contents(buffer).size + needed > buffer->capacity; buffer->dropped++)
		if (!buffer->circular)
			return false;
	compact(buffer);
	struct trace_frame frame = {buffer->bytes.size + HEADER_BYTES, blocks->size, tracepoint,
				    pc};
	buffer_append(&buffer->bytes, &frame.tracepoint, sizeof(frame.tracepoint));
	buffer_append(&buffer->bytes, &frame.size, sizeof(frame.size));
	buffer_append(&buffer->bytes, blocks->data, blocks->size);
	vector_push(&buffer->frames, frame);
	buffer->created++;
	return true;
}

static size_t key_bytes(char kind)
{
	return kind == 'M' ? 8 : kind == 'V' ? 4 : 0;
}

void trace_block_append(struct buffer *blocks, const struct trace_block *block)
{
	buffer_append_byte(blocks, block->kind);
	buffer_append(blocks, &block->key, key_bytes(block->kind));
	if (block->kind == 'M')
		buffer_append(blocks, &(uint16_t){block->size}, sizeof(uint16_t));
	buffer_append(blocks, block->bytes, block->size);
}

struct reader trace_frame_blocks(const struct trace_buffer *buffer, const struct trace_frame *frame)
{
	return reader_over(buffer->bytes.data + frame->offset, frame->size);
}

bool trace_block_next(const struct trace_buffer *buffer, struct reader *blocks,
		      struct trace_block *block)
{
	block->kind = (char)reader_number(blocks, 1);
	block->key = reader_number(blocks, key_bytes(block->kind));
	block->size = block->kind == 'M'   ? reader_number(blocks, 2)
		      : block->kind == 'V' ? sizeof(uint64_t)
					   : buffer->register_bytes;
	block->bytes = reader_bytes(blocks, block->size);
	return block->bytes;
}
