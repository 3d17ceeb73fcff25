/* Runs GDB's agent expressions: the bytecode of breakpoint conditions, dprintf and tracepoint
 * actions. The bytecode comes from outside, so the stack, the steps and the output are all
 * bounded. */
#pragma once

#include "base/address.h"
#include "base/buffer.h"
#include "base/reader.h"

#define AGENT_MAX_STACK 256
#define AGENT_MAX_STEPS 100000

/* The host is what an expression runs against. read_register and read_memory are required. An
 * operation that needs another hook fails if that hook is NULL. */
struct agent_host {
	void *context;
	/* Registers have the numbers of the target description. */
	bool (*read_register)(void *context, unsigned number, uint64_t *value);
	/* Returns how many bytes could be read. */
	size_t (*read_memory)(void *context, address_t address, void *bytes, size_t size);
	/* Returns where a trace state variable is kept, or NULL if none has that number. */
	uint64_t *(*variable)(void *context, unsigned number);
	void (*collect_memory)(void *context, address_t address, uint64_t size);
	void (*collect_variable)(void *context, unsigned number, uint64_t value);
	struct buffer *output; /* for printf */
	bool trusted;          /* The code is our own, so AGENT_MAX_STEPS does not apply. */
};

/* Reads "LENGTH,BYTES", which follows an X in a packet. */
void agent_read(struct reader *fields, struct buffer *code);

/* Runs `code`, and gives the value on top of the stack. If `result` is NULL, the stack may end
 * empty. An error's number is EFAULT if memory could not be read. */
struct error *agent_run(const struct buffer *code, const struct agent_host *host, uint64_t *result)
	MUST_CHECK;

/* Formats as C's printf does, into host->output. `format` still has its backslashes. */
struct error *agent_printf(const struct agent_host *host, struct reader format,
			   const uint64_t *arguments, size_t count) MUST_CHECK;
/* Appends the string at `address`, without its NUL and up to `limit` bytes. Returns whether it
 * found the NUL. */
bool agent_read_string(const struct agent_host *host, address_t address, uint64_t limit,
		       struct buffer *text);
