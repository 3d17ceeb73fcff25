/* Holds the frames that tracepoints have collected. The bytes have the layout of GDB's trace files,
 * so `tsave` copies them as they are: each frame is a tracepoint's number in 2 bytes, a size in 4,
 * and then blocks. */
#pragma once

#include "base/address.h"
#include "base/buffer.h"
#include "base/reader.h"
#include "base/vector.h"

#define TRACE_BUFFER_DEFAULT_SIZE (UINT64_C(5) << 20)
#define TRACE_BUFFER_MAX_SIZE (UINT64_C(1) << 30)

struct trace_frame {
	size_t offset; /* of the frame's blocks in trace_buffer.bytes */
	uint32_t size;
	uint16_t tracepoint;
	address_t pc;
};

struct trace_buffer {
	uint64_t capacity;     /* in bytes */
	bool circular;         /* when full, the oldest frames are dropped */
	size_t register_bytes; /* the size of an R block */
	uint64_t created;      /* frames ever added, dropped ones included */
	struct buffer bytes;
	VECTOR(struct trace_frame) frames;
	size_t dropped; /* frames at the front that are dropped but not yet freed */
};

struct trace_block {
	char kind;    /* 'R' registers, 'M' memory or 'V' a variable */
	uint64_t key; /* the address, or the variable's number */
	const uint8_t *bytes;
	size_t size;
};

/* Frees the frames, and keeps the settings. */
void trace_buffer_clear(struct trace_buffer *buffer);
/* Returns false if there is no room. */
bool trace_buffer_add(struct trace_buffer *buffer, uint16_t tracepoint, address_t pc,
		      const struct buffer *blocks);
/* Returns the frame with that number, or NULL. Frames are numbered from the oldest that is kept. */
const struct trace_frame *trace_buffer_frame(const struct trace_buffer *buffer, int64_t number);
size_t trace_buffer_count(const struct trace_buffer *buffer);
/* Returns a reader over the bytes of all the frames that are kept. */
struct reader trace_buffer_contents(const struct trace_buffer *buffer);

/* Appends a block to a frame that is being collected. A memory block holds at most 65,535 bytes. */
void trace_block_append(struct buffer *blocks, const struct trace_block *block);
struct reader trace_frame_blocks(const struct trace_buffer *buffer,
				 const struct trace_frame *frame);
/* Reads the next block from what trace_frame_blocks gave. Returns false after the last block. */
bool trace_block_next(const struct trace_buffer *buffer, struct reader *blocks,
		      struct trace_block *block);
