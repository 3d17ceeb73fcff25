/* A *query* is cpuid, rdtsc or the like: its result differs from run to run, and it writes only
 * rax, rbx, rcx and rdx. The dynamic linker alone makes dozens. So a query runs in the cache, in a
 * fragment of its own, which then appends the result to the buffer of translate/call_buffer.h.
 *
 * The dynamic linker also saves the vector registers on the stack each time that it binds a symbol,
 * and which bytes that writes differs too. Such a *save* counts as a query, after which the thread
 * waits while the stub reads those bytes. */
#include "base/clock.h"
#include "server/replay/capture/internal.h"

/* As a buffered call, a query has this number plus its length, and these arguments. */
#define QUERY_NUMBER 0x7fffff00
enum {
	QUERY_RBX,
	QUERY_RCX,
	QUERY_RDX,
	QUERY_RSP,
	QUERY_SAVED_AT, /* the address of what a save wrote, or 0 */
};

/* The client's word in a query's fragment. To ticks.c, these are no ticks. */
#define IS_QUERY 0x100
#define IS_SAVE 0x200 /* the low byte is then its displacement from rsp */
#define SAVE_BYTES 5

/* Each query costs a replay several stops, so a loop that only waits for the TSC must not fill the
 * log with millions. Beyond a burst, a thread is held to one query in this many nanoseconds. */
#define QUERY_INTERVAL UINT64_C(20000)
#define BURST (5000 * QUERY_INTERVAL)

#define USED (REGION_CALLS + CALLS_USED)
#define ARGUMENT(index) (BUFFERED_ARGUMENTS + (index) * sizeof(uint64_t))

/* Whether it is fxsave, xsave or xsavec, to [rsp+DISP8]. */
static bool is_save(const struct operation *operation)
{
	static const char *const codes[] = {"\x0f\xae\x44\x24", "\x0f\xae\x64\x24",
					    "\x0f\xc7\x64\x24"};
	for (size_t i = 0; operation->insn.length == SAVE_BYTES && i < ARRAY_SIZE(codes); i++)
		if (!memcmp(operation->code, codes[i], SAVE_BYTES - 1))
			return true;
	return false;
}

bool is_query(const struct operation *operation)
{
	static const char *const codes[] = {"\x0f\xa2", "\x0f\x31", "\x0f\x01\xf9", "\x0f\x01\xd0"};
	for (size_t i = 0; i < ARRAY_SIZE(codes); i++) /* cpuid, rdtsc, rdtscp and xgetbv */
		if (operation->insn.length == strlen(codes[i]) &&
		    !memcmp(operation->code, codes[i], operation->insn.length))
			return true;
	return is_save(operation);
}

/* Ends an instruction with the displacement from rip to a place in the region. */
static void emit_operand(struct emitter *emitter, cache_offset place)
{
	emit_number(emitter, 0, 4);
	emit_point(emitter, emitter->at - 4, place);
}

/* The thread steps the query unless it has the buffer, and has used under 64 KiB of that.
 *	movzx ecx, byte [rip+USED+2] ; mov ch, gs:[ASKS_BEFORE_CALLS] */
void query_emit_test(struct emitter *emitter, const struct operation *operation)
{
	_Static_assert(0x10000 + BUFFERED_BYTES <= CALLS_FULL, "a query never fills the buffer");
	emitter->draft.fragment.client_words[emitter->client] =
		is_save(operation) ? IS_SAVE | operation->code[SAVE_BYTES - 1] : IS_QUERY;
	emit_before_operation(emitter, operation);
	emit_spill(emitter, REGISTER_RCX);
	EMIT(emitter, 0x0f, 0xb6, 0x0d);
	emit_operand(emitter, USED + 2);
	EMIT(emitter, 0x65, 0x8a, 0x2c, 0x25);
	emit_number(emitter, CONTEXT_ASKS_BEFORE_CALLS, 4);
	struct zero_test has_room = emit_unless_zero(emitter);
	emit_step_exit(emitter, operation);
	emit_end_unless_zero(emitter, has_room);
}

/* mov [rcx+FIELD], REG */
static void emit_field(struct emitter *emitter, uint8_t field, unsigned reg)
{
	EMIT(emitter, 0x48, STORE, 0x41 | reg << 3, field);
}

/*	mov ecx, [rip+USED] ; lea rax, [rip+CALLS] ; lea rcx, [rcx+rax]
 *	FIELDS, from the registers or through rax
 *	mov ecx, [rip+USED] ; lea ecx, [rcx+BYTES] ; mov [rip+USED], ecx */
void query_emit_append(struct emitter *emitter, const struct operation *operation,
		       struct way_out *way)
{
	emit_spill(emitter, REGISTER_RCX);
	emit_spill_rax(emitter);
	EMIT(emitter, LOAD, 0x0d);
	emit_operand(emitter, USED);
	EMIT(emitter, 0x48, 0x8d, 0x05);
	emit_operand(emitter, REGION_CALLS + CALLS_START);
	EMIT(emitter, 0x48, 0x8d, 0x0c, 0x01);

	emit_field(emitter, ARGUMENT(QUERY_RBX), REGISTER_RBX);
	emit_field(emitter, ARGUMENT(QUERY_RDX), REGISTER_RDX);
	emit_field(emitter, ARGUMENT(QUERY_RSP), REGISTER_RSP);
	EMIT(emitter, 0x49, LOAD, 0x43, SPILL_FIRST);
	emit_field(emitter, ARGUMENT(QUERY_RCX), REGISTER_RAX);
	EMIT(emitter, 0x49, LOAD, 0x43, SPILL_SECOND);
	emit_field(emitter, BUFFERED_RAX, REGISTER_RAX);
	if (is_save(operation)) /* lea rax, [rsp+DISP8] */
		EMIT(emitter, 0x48, 0x8d, 0x44, 0x24, operation->code[SAVE_BYTES - 1]);
	else
		emit_constant(emitter, REGISTER_RAX, 0);
	emit_field(emitter, ARGUMENT(QUERY_SAVED_AT), REGISTER_RAX);
	emit_context_move(emitter, LOAD, REGISTER_RAX, CONTEXT_CLIENT_WORD(emitter->client));
	emit_field(emitter, BUFFERED_WORD, REGISTER_RAX);
	emit_address(emitter, REGISTER_RAX, insn_end(&operation->insn), RELOCATE_ADDRESS);
	emit_field(emitter, BUFFERED_NEXT, REGISTER_RAX);
	emit_constant(emitter, REGISTER_RAX, QUERY_NUMBER + operation->insn.length);
	emit_field(emitter, BUFFERED_NUMBER, REGISTER_RAX); /* and a size of 0 */

	EMIT(emitter, LOAD, 0x0d);
	emit_operand(emitter, USED);
	EMIT(emitter, 0x8d, 0x49, BUFFERED_BYTES, STORE, 0x0d);
	emit_operand(emitter, USED);
	emit_restore(emitter);
	emit_restore_rax(emitter);
	if (is_save(operation))
		way->tells = emitter->client + 1;
}

bool query_log(struct capture *capture, const struct buffered_call *call)
{
	if (call->number < QUERY_NUMBER)
		return false;
	uint64_t *held_until = &capture->current->held_until;
	*held_until = MAX(*held_until, clock_nanoseconds() - BURST) + QUERY_INTERVAL;
	const uint64_t *argument = call->arguments;
	capture_query(capture, call->next - (call->number - QUERY_NUMBER), argument[QUERY_RSP],
		      argument[QUERY_SAVED_AT],
		      (struct value_answer){call->rax, argument[QUERY_RBX], argument[QUERY_RCX],
					    argument[QUERY_RDX], call->next});
	return true;
}

/* A thread cannot come to the same query again without a tick. */
void query_log_unfinished(struct capture *capture, size_t client, const struct native_stop *stop)
{
	const struct fragment *fragment = stop->fragment;
	const struct user_regs_struct *registers = stop->registers;
	uint32_t word = fragment ? fragment->client_words[client] : 0;
	if ((word != IS_QUERY && (word & ~UINT8_MAX) != IS_SAVE) ||
	    stop->offset != fragment->path_size ||
	    (!capture->has_registers && capture->last.position.ticks + 1 == capture->ticks &&
	     capture->last.position.pc == fragment->start))
		return;
	capture_query(capture, fragment->start, registers->rsp,
		      word == IS_QUERY ? 0 : registers->rsp + (int8_t)word,
		      (struct value_answer){registers->rax, registers->rbx, registers->rcx,
					    registers->rdx, registers->rip});
}
