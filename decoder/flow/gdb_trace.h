/* Flow in the two formats that GDB reads. GDB decodes both against memory as it is now, so pass a
 * flow through flow_against_memory first. */
#pragma once

#include "base/buffer.h"
#include "base/vector.h"
#include "decoder/flow/flow.h"

/* A flow_memory_fn reads up to `size` bytes of the program, with breakpoints hidden, and returns
 * how many it could read. */
typedef size_t flow_memory_fn(void *context, address_t address, void *bytes, size_t size);

/* Returns a flow in which each stretch of blocks whose bytes differ from present memory is one
 * FLOW_GAP_CODE. The new flow owns `inner`. */
struct flow *flow_against_memory(struct flow *inner, flow_memory_fn *read, void *context);

/* Returns a flow of the newest `limit` instructions, with the events among them. `limit` is at
 * least 1. `inner` is read and closed at once, and `total` gets its number of instructions. */
struct flow *flow_newest(struct flow *inner, uint64_t limit, uint64_t *total);

/* Appends Intel PT packets for all that follows the flow's last exec. They end with the stop at
 * the thread's pc. */
struct error *pt_write(struct flow *flow, struct buffer *packets) MUST_CHECK;

/* `begin` and `end` are addresses of instructions, and the block includes both. A block with
 * `begin` > `end` marks a gap. */
struct bts_block {
	address_t begin;
	address_t end;
};

typedef VECTOR(struct bts_block) bts_blocks;

/* Appends the blocks that follow the flow's last exec, oldest first; GDB wants the reverse. The
 * newest ends at the thread's pc, which GDB does not count. Returns false if the blocks do not
 * start where the flow does, because of an exec, a jump, a signal or a gap before the first
 * instruction; they then cannot serve as a delta. */
bool bts_write(struct flow *flow, bts_blocks *blocks);
