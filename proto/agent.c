#include "proto/agent.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "proto/agent_opcode.h"
#include "proto/fields.h"

#define MAX_STRING (1 << 20)

/* The state of a running expression. A failure is sticky, like the reader's, so agent_run checks
 * for one only after each operation. */
struct agent_machine {
	const struct agent_host *host;
	struct reader code;
	struct error *error;
	bool ended;
	size_t depth;
	uint64_t stack[AGENT_MAX_STACK];
};

void agent_read(struct reader *fields, struct buffer *code)
{
	uint64_t size = field_hex(fields);
	field_expect(fields, ',');
	field_hex_bytes(fields, code, size);
	if (code->size != size)
		reader_fail(fields, "an expression is shorter than its length");
}

static void fail(struct agent_machine *machine, const char *cause)
{
	reader_fail(&machine->code, cause);
}

static void push(struct agent_machine *machine, uint64_t value)
{
	if (machine->depth < AGENT_MAX_STACK)
		machine->stack[machine->depth++] = value;
	else
		fail(machine, "stack overflow");
}

/* Returns the value that lies `index` places below the top of the stack. */
static uint64_t pick(struct agent_machine *machine, size_t index)
{
	if (index < machine->depth)
		return machine->stack[machine->depth - 1 - index];
	fail(machine, "stack underflow");
	return 0;
}

static uint64_t pop(struct agent_machine *machine)
{
	uint64_t value = pick(machine, 0);
	machine->depth -= machine->depth > 0;
	return value;
}

/* Reads an operand of `size` bytes, which is big-endian. */
static uint64_t operand(struct agent_machine *machine, size_t size)
{
	return __builtin_bswap64(reader_number(&machine->code, size)) >> (64 - 8 * size);
}

static uint64_t divide(struct agent_machine *machine, enum opcode opcode, uint64_t a, uint64_t b)
{
	if (b == 0) {
		fail(machine, "divide by zero");
		return 0;
	}
	if (opcode == OP_DIV_UNSIGNED || opcode == OP_REM_UNSIGNED)
		return opcode == OP_DIV_UNSIGNED ? a / b : a % b;
	if (b == UINT64_MAX) /* INT64_MIN / -1 would trap. */
		return opcode == OP_DIV_SIGNED ? -a : 0;
	return opcode == OP_DIV_SIGNED ? (int64_t)a / (int64_t)b : (int64_t)a % (int64_t)b;
}

static uint64_t combine(struct agent_machine *machine, enum opcode opcode, uint64_t a, uint64_t b)
{
	switch (opcode) {
	case OP_ADD:
		return a + b;
	case OP_SUB:
		return a - b;
	case OP_MUL:
		return a * b;
	case OP_LSH:
		return b < 64 ? a << b : 0;
	case OP_RSH_SIGNED:
		return (int64_t)a >> MIN(b, 63);
	case OP_RSH_UNSIGNED:
		return b < 64 ? a >> b : 0;
	case OP_BIT_AND:
		return a & b;
	case OP_BIT_OR:
		return a | b;
	case OP_BIT_XOR:
		return a ^ b;
	case OP_EQUAL:
		return a == b;
	case OP_LESS_SIGNED:
		return (int64_t)a < (int64_t)b;
	case OP_LESS_UNSIGNED:
		return a < b;
	default:
		return divide(machine, opcode, a, b);
	}
}

static void run_binary(struct agent_machine *machine, enum opcode opcode)
{
	uint64_t b = pop(machine);
	uint64_t a = pop(machine);
	push(machine, combine(machine, opcode, a, b));
}

static void run_not(struct agent_machine *machine, enum opcode opcode)
{
	uint64_t value = pop(machine);
	push(machine, opcode == OP_LOG_NOT ? !value : ~value);
}

static void run_extend(struct agent_machine *machine, enum opcode opcode)
{
	uint64_t bits = operand(machine, 1);
	unsigned spare = 64 - MIN(MAX(bits, 1), 64);
	uint64_t value = pop(machine) << spare;
	value = opcode == OP_EXT ? (uint64_t)((int64_t)value >> spare) : value >> spare;
	push(machine, bits ? value : 0);
}

static void run_constant(struct agent_machine *machine, enum opcode opcode)
{
	push(machine, operand(machine, (size_t)1 << (opcode - OP_CONST8)));
}

static void run_shuffle(struct agent_machine *machine, enum opcode opcode)
{
	if (opcode == OP_DUP || opcode == OP_PICK) {
		push(machine, pick(machine, opcode == OP_PICK ? operand(machine, 1) : 0));
		return;
	}
	uint64_t top = pop(machine);
	if (opcode == OP_POP)
		return;
	uint64_t second = pop(machine);
	uint64_t third = opcode == OP_ROT ? pop(machine) : 0;
	push(machine, top);
	if (opcode == OP_ROT)
		push(machine, third);
	push(machine, second);
}

static void run_jump(struct agent_machine *machine, enum opcode opcode)
{
	uint64_t target = operand(machine, 2);
	if (opcode == OP_IF_GOTO && !pop(machine))
		return;
	if (target < machine->code.size)
		machine->code.offset = target;
	else
		fail(machine, "a jump leaves the code");
}

static void run_end(struct agent_machine *machine, enum opcode opcode)
{
	(void)opcode;
	machine->ended = true;
}

static void run_load(struct agent_machine *machine, enum opcode opcode)
{
	const struct agent_host *host = machine->host;
	address_t address = pop(machine);
	size_t size = (size_t)1 << (opcode - OP_REF8);
	uint64_t value = 0;
	if (!machine->code.failure &&
	    host->read_memory(host->context, address, &value, size) != size)
		machine->error = error_errno(EFAULT, "cannot read memory at 0x%" PRIx64, address);
	push(machine, value);
}

static void run_register(struct agent_machine *machine, enum opcode opcode)
{
	(void)opcode;
	uint64_t value = 0;
	if (!machine->host->read_register(machine->host->context, operand(machine, 2), &value))
		fail(machine, "unknown register");
	push(machine, value);
}

static void run_variable(struct agent_machine *machine, enum opcode opcode)
{
	const struct agent_host *host = machine->host;
	unsigned number = operand(machine, 2);
	uint64_t *variable = host->variable ? host->variable(host->context, number) : NULL;
	if (!variable)
		fail(machine, "unknown trace state variable");
	else if (opcode == OP_GETV)
		push(machine, *variable);
	else if (opcode == OP_SETV)
		*variable = pick(machine, 0);
	else if (host->collect_variable)
		host->collect_variable(host->context, number, *variable);
	else
		fail(machine, "only a tracepoint can collect");
}

bool agent_read_string(const struct agent_host *host, address_t address, uint64_t limit,
		       struct buffer *text)
{
	limit = MIN(limit, MAX_STRING);
	for (uint64_t done = 0; done < limit;) {
		size_t wanted = MIN(limit - done, 256);
		char *piece = (char *)buffer_reserve(text, wanted);
		size_t got = host->read_memory(host->context, address + done, piece, wanted);
		size_t length = strnlen(piece, got);
		text->size += length;
		if (length < wanted)
			return length < got;
		done += length;
	}
	return false;
}

static void run_collect(struct agent_machine *machine, enum opcode opcode)
{
	const struct agent_host *host = machine->host;
	bool keeps = opcode == OP_TRACE_QUICK || opcode == OP_TRACE16;
	uint64_t size = keeps ? operand(machine, opcode == OP_TRACE16 ? 2 : 1) : pop(machine);
	address_t address = keeps ? pick(machine, 0) : pop(machine);
	if (!host->collect_memory)
		fail(machine, "only a tracepoint can collect");
	if (machine->code.failure || !host->collect_memory)
		return;
	if (opcode == OP_TRACENZ) {
		CLEANUP(buffer_deinit) struct buffer text = {0};
		bool ended = agent_read_string(host, address, size, &text);
		size = text.size + ended;
	}
	host->collect_memory(host->context, address, size);
}

/* The top two values on the stack name a function and a channel. Like gdbserver, we ignore both and
 * print the text ourselves. */
static void run_printf(struct agent_machine *machine, enum opcode opcode)
{
	(void)opcode;
	size_t count = operand(machine, 1);
	size_t size = operand(machine, 2);
	const char *format = (const char *)reader_bytes(&machine->code, size);
	uint64_t arguments[UINT8_MAX];
	pop(machine);
	pop(machine);
	for (size_t i = 0; i < count; i++)
		arguments[i] = pop(machine);
	if (!machine->host->output)
		fail(machine, "printf is not allowed here");
	if (format && !machine->code.failure)
		machine->error =
			agent_printf(machine->host, reader_over(format, strnlen(format, size)),
				     arguments, count);
}

/* GDB also defines floating-point operations, but never sends them. */
static void (*const operations[UINT8_MAX + 1])(struct agent_machine *machine,
					       enum opcode opcode) = {
	[OP_ADD... OP_RSH_UNSIGNED] = run_binary,
	[OP_BIT_AND... OP_BIT_XOR] = run_binary,
	[OP_EQUAL... OP_LESS_UNSIGNED] = run_binary,
	[OP_LOG_NOT] = run_not,
	[OP_BIT_NOT] = run_not,
	[OP_EXT] = run_extend,
	[OP_ZERO_EXT] = run_extend,
	[OP_CONST8... OP_CONST64] = run_constant,
	[OP_DUP... OP_POP] = run_shuffle,
	[OP_SWAP] = run_shuffle,
	[OP_PICK... OP_ROT] = run_shuffle,
	[OP_IF_GOTO... OP_GOTO] = run_jump,
	[OP_END] = run_end,
	[OP_REF8... OP_REF64] = run_load,
	[OP_REG] = run_register,
	[OP_GETV... OP_TRACEV] = run_variable,
	[OP_TRACE... OP_TRACE_QUICK] = run_collect,
	[OP_TRACENZ... OP_TRACE16] = run_collect,
	[OP_PRINTF] = run_printf,
};

struct error *agent_run(const struct buffer *code, const struct agent_host *host, uint64_t *result)
{
	struct agent_machine machine = {host, reader_over(code->data, code->size)};
	for (uint64_t steps = 0; !machine.ended && !machine.error && !machine.code.failure;
	     steps++) {
		enum opcode opcode = reader_number(&machine.code, 1);
		if (steps == AGENT_MAX_STEPS && !host->trusted)
			fail(&machine, "too many steps");
		else if (operations[opcode])
			operations[opcode](&machine, opcode);
		else
			fail(&machine, "unknown operation");
	}
	if (machine.error)
		return machine.error;
	if (result)
		*result = pop(&machine);
	return reader_check(&machine.code, "agent expression");
}
