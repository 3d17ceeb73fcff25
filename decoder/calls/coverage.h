/* Counts how often each instruction ran, and how often each conditional branch was taken. Memory
 * follows the amount of code that ran. */
#pragma once

#include "decoder/calls/call.h"

struct covered_block {
	struct code_address start;
	struct function *function;
	uint32_t size;
	uint32_t code;       /* the offset of the block's bytes in coverage.code */
	uint32_t same_start; /* index + 1 of another block from this address */
	uint64_t count;
	uint64_t taken;
};

struct covered_insn {
	struct code_address at;
	struct function *function; /* or NULL */
	uint64_t count;
	uint64_t taken;
};

/* A zeroed coverage is empty. */
struct coverage {
	VECTOR(struct covered_block) blocks;
	struct buffer code;
	struct map by_start;
	VECTOR(struct covered_insn) insns; /* by module and address, after coverage_finish */
	struct map by_address;
};

/* coverage_take is a sink for CALL_BLOCK, whose context is the coverage. */
void coverage_take(void *context, struct call_event *event);
/* Counts the blocks of all `count` parts towards the instructions of parts[0]. */
void coverage_finish(struct coverage *parts, size_t count);
/* Never returns NULL: the counts of an instruction that did not run are 0. */
const struct covered_insn *coverage_at(const struct coverage *coverage, const struct module *module,
				       uint64_t address);
/* Copies a finished coverage, without its blocks. */
struct coverage coverage_copy(const struct coverage *coverage);
void coverage_deinit(struct coverage *coverage);
