/* Writes and reads CHUNK_CALLS, which a trace that was filtered while recording has in place of
 * each thread's history. docs/format.md specifies the bytes. */
#pragma once

#include "base/reader.h"
#include "decoder/calls/call_stack.h"
#include "decoder/format/trace_writer.h"

static inline bool thread_has_stored_calls(const struct trace_thread *thread)
{
	return thread->pieces.count && thread->pieces.items[0].type == CHUNK_CALLS;
}

/* A packer writes one thread's calls. Set the first two fields, and zero the others. */
struct call_packer {
	struct trace_writer *writer;
	pid_t tid;
	struct buffer body;
	struct map modules; /* a module's index, to its number in this chunk */
	struct map shapes;  /* a hash of a call, to its number in this chunk */
	struct moment latest;
	uint64_t first_time;
	address_t pc;
	bool stopped;
	struct moment stop;
};

/* call_packer_take is a sink, whose context is the packer. It takes its events from a
 * call_filter. */
void call_packer_take(void *context, struct call_event *event);
void call_packer_flush(struct call_packer *packer);
/* Writes what is left, and frees the packer's memory. */
void call_packer_close(struct call_packer *packer);

/* An unpacker gives a sink the events of a thread's CHUNK_CALLS, as call_clock gives those of its
 * flow, and keeps the open calls in `stack`. Set the first three fields, and zero the rest. */
struct call_unpacker {
	const struct trace_thread *thread;
	struct call_stack *stack;
	struct call_sink sink;
	size_t next_piece;
	struct buffer body;
	struct reader rest;
	VECTOR(struct module *) modules;
	VECTOR(struct call) shapes;
	const struct trace_image *image;
	struct moment base; /* of the next record's differences */
	struct moment latest;
	bool ended;
};

/* Reads about `count` more records. Returns false at the end. */
bool call_unpacker_advance(struct call_unpacker *unpacker, size_t count);
void call_unpacker_deinit(struct call_unpacker *unpacker);
