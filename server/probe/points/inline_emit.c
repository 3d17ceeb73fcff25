/* Turning the routines at a point into machine code, mostly by copying pieces of inline_pieces.S.
 */
#include "server/probe/points/inline.h"

#define CONDITION_EQUAL 4
#define CONDITION_ABOVE 7

/* A point that might not fit in this much of a fragment is left to the stub. */
#define MOST_BYTES (FRAGMENT_MAX_BYTES / 2)
#define BYTES_PER_OPERATION 28
#define BYTES_PER_EXPRESSION 160
#define BYTES_PER_ROUTINE 320

extern const uint8_t piece_save[], piece_start[], piece_commit[], piece_ask[], piece_restore[],
	piece_on_doubt[], piece_on_fault[], piece_doubt[], piece_check[], piece_begin_hit[],
	piece_end_hit[], piece_keep[], piece_keep_pair[], piece_keep_fault[], piece_keep_null[],
	piece_copy_string[], piece_copy_bytes[], piece_open_span[], piece_copy_span[],
	piece_keep_counted[], piece_test_closing[], piece_test_key[], piece_pop_frame[],
	piece_push_frame[], piece_begin_frame[], piece_test_opening[], piece_test_opening_once[],
	piece_find_frame[], piece_push[], piece_pop[], piece_pop_and_test[], piece_test[],
	piece_swap[], piece_rotate[], piece_thread_base[], piece_time[], piece_load8[],
	piece_load16[], piece_load32[], piece_load64[], piece_log_not[], piece_bit_not[],
	piece_subtract[], piece_add[], piece_imul[], piece_and[], piece_or[], piece_xor[],
	piece_compare_e[], piece_compare_l[], piece_compare_b[], piece_shl[], piece_shr[],
	piece_sar[], piece_take_divisor[], piece_divide_signed[], piece_divide_unsigned[],
	piece_remainder[];

/* The pieces have these built in. */
_Static_assert(sizeof(struct frame) == FRAME_BYTES, "frame");
_Static_assert(FRAME_ID_SHIFT == 47, "key");
_Static_assert(SITE_ID_BITS == 20, "hit");
_Static_assert(NULL_REACH == 4096, "check");
_Static_assert(SPAN_SHIFT == 48, "open_span");
_Static_assert(COUNTED_CUT >> 32 == 1, "copy_string");

/* The pieces for each operation that has no operand. */
static const uint8_t *const translations[UINT8_MAX + 1][3] = {
	[OP_ADD] = {piece_add},
	[OP_SUB] = {piece_subtract},
	[OP_MUL] = {piece_imul},
	[OP_DIV_SIGNED] = {piece_take_divisor, piece_divide_signed},
	[OP_DIV_UNSIGNED] = {piece_take_divisor, piece_divide_unsigned},
	[OP_REM_SIGNED] = {piece_take_divisor, piece_divide_signed, piece_remainder},
	[OP_REM_UNSIGNED] = {piece_take_divisor, piece_divide_unsigned, piece_remainder},
	[OP_LSH] = {piece_shl},
	[OP_RSH_SIGNED] = {piece_sar},
	[OP_RSH_UNSIGNED] = {piece_shr},
	[OP_LOG_NOT] = {piece_log_not},
	[OP_BIT_AND] = {piece_and},
	[OP_BIT_OR] = {piece_or},
	[OP_BIT_XOR] = {piece_xor},
	[OP_BIT_NOT] = {piece_bit_not},
	[OP_EQUAL] = {piece_compare_e},
	[OP_LESS_SIGNED] = {piece_compare_l},
	[OP_LESS_UNSIGNED] = {piece_compare_b},
	[OP_REF8] = {piece_load8},
	[OP_REF16] = {piece_load16},
	[OP_REF32] = {piece_load32},
	[OP_REF64] = {piece_load64},
	[OP_DUP] = {piece_push},
	[OP_POP] = {piece_pop},
	[OP_SWAP] = {piece_swap},
	[OP_ROT] = {piece_rotate},
};

struct probe_assembler {
	struct emitter *emitter;
	cache_offset check; /* where piece_check is */
	struct probe_binding binding;
};

static void put(struct emitter *emitter, const uint8_t *piece)
{
	emit_bytes(emitter, piece + 1, piece[0]);
}

/* lea rcx, [rip+SOMEWHERE], and then a piece. Returns the site, as emit_jump does. */
static uint8_t *put_with_label(struct emitter *emitter, const uint8_t *piece)
{
	EMIT(emitter, 0x48, 0x8d, 0x0d, 0, 0, 0, 0);
	uint8_t *site = emitter->at - 4;
	put(emitter, piece);
	return site;
}

static void emit_call_check(const struct probe_assembler *self)
{
	EMIT(self->emitter, 0xe8, 0, 0, 0, 0);
	emit_point(self->emitter, self->emitter->at - 4, self->check);
}

/* mov edx, SIZE ; call check */
static void emit_check(const struct probe_assembler *self, unsigned size)
{
	emit_constant(self->emitter, REGISTER_RDX, size);
	emit_call_check(self);
}

static void emit_register(const struct probe_assembler *self, unsigned number)
{
	struct emitter *emitter = self->emitter;
	unsigned xmm = number - (number < DWARF_XMM_END ? DWARF_XMM0 : REGISTER_XMM0_HIGH);
	if (number < DWARF_RIP) /* mov rax, [rbx+SAVED] */
		EMIT(emitter, 0x48, 0x8b, 0x43, WORK_REGISTERS + 8 * number);
	else if (number == DWARF_RIP || number == REGISTER_BIAS)
		emit_constant(emitter, REGISTER_RAX,
			      number == DWARF_RIP ? emitter->draft.fragment.start
						  : self->binding.bias);
	else if (number < DWARF_XMM_END) /* movq rax, XMM */
		EMIT(emitter, 0x66, xmm < 8 ? 0x48 : 0x4c, 0x0f, 0x7e, 0xc0 | (xmm & 7) << 3);
	else if (number >= REGISTER_XMM0_HIGH) /* pextrq rax, XMM, 1 */
		EMIT(emitter, 0x66, xmm < 8 ? 0x48 : 0x4c, 0x0f, 0x3a, 0x16, 0xc0 | (xmm & 7) << 3,
		     1);
	else if (number >= REGISTER_ST0_LOW) /* Touching the x87 would change its state. */
		put(emitter, piece_doubt);
	else
		put(emitter, number == REGISTER_TIME ? piece_time : piece_thread_base);
}

static void emit_slot(const struct probe_assembler *self, unsigned slot)
{
	struct emitter *emitter = self->emitter;
	const struct routine *entry = self->binding.routine->entry;
	uint8_t offset = FRAME_FIRST_SLOT + 8 * slot;
	if (self->binding.returning) {
		EMIT(emitter, 0x49, 0x8b, 0x40, offset); /* mov rax, [r8+SLOT] */
	} else if (entry) {
		emit_constant(emitter, REGISTER_RDX, entry->site.about.id);
		put(emitter, piece_find_frame);
		EMIT(emitter, 0x48, 0x8b, 0x41, offset); /* mov rax, [rcx+SLOT] */
	} else {
		put(emitter, piece_doubt);
	}
}

static void emit_operation(const struct probe_assembler *self, enum opcode opcode, uint64_t operand)
{
	struct emitter *emitter = self->emitter;
	if (opcode >= OP_REF8 && opcode <= OP_REF64)
		emit_check(self, 1 << (opcode - OP_REF8));
	if (translations[opcode][0]) {
		for (size_t i = 0; i < ARRAY_SIZE(*translations) && translations[opcode][i]; i++)
			put(emitter, translations[opcode][i]);
		return;
	}
	if (opcode == OP_EXT || opcode == OP_ZERO_EXT) {
		uint8_t spare = 64 - operand; /* shl rax, SPARE ; sar or shr rax, SPARE */
		EMIT(emitter, 0x48, 0xc1, 0xe0, spare, 0x48, 0xc1, opcode == OP_EXT ? 0xf8 : 0xe8,
		     spare);
		return;
	}
	put(emitter, piece_push);
	if (opcode >= OP_CONST8 && opcode <= OP_CONST64) {
		emit_constant(emitter, REGISTER_RAX, operand);
	} else if (opcode == OP_REG) {
		emit_register(self, operand);
	} else if (opcode == OP_GETV) {
		emit_slot(self, operand);
	} else if (opcode == OP_PICK) {
		EMIT(emitter, 0x48, 0x8b, 0x84, 0x24); /* mov rax, [rsp+8*N] */
		emit_number(emitter, 8 * operand, 4);
	} else {
		put(emitter, piece_doubt);
	}
}

/* Leaves the result in rax. Returns the site of where to go if it faults. */
static uint8_t *emit_expression(const struct probe_assembler *self, const struct buffer *code)
{
	struct emitter *emitter = self->emitter;
	struct bytecode_label {
		cache_offset code;
		uint8_t *jump;
		size_t target;
	};
	AUTO_FREE struct bytecode_label *places = xcalloc(code->size, sizeof(*places));
	uint8_t *on_fault = put_with_label(emitter, piece_on_fault);
	for (size_t at = 0; at < code->size;) {
		struct bytecode_label *place = &places[at];
		enum opcode opcode = code->data[at++];
		uint64_t operand = 0;
		for (size_t left = code_operand_size(opcode); left; left--)
			operand = operand << 8 | code->data[at++];
		*place = (struct bytecode_label){emit_here(emitter), .target = operand};
		if (opcode == OP_IF_GOTO)
			put(emitter, piece_pop_and_test);
		if (opcode == OP_IF_GOTO || opcode == OP_GOTO)
			place->jump = emit_jump(
				emitter, opcode == OP_GOTO ? CONDITION_ALWAYS : CONDITION_NOT_EQUAL,
				false);
		else if (opcode != OP_END) /* OP_END is always last. */
			emit_operation(self, opcode, operand);
	}
	for (const struct bytecode_label *place = places; place < places + code->size; place++)
		if (place->jump)
			emit_point(emitter, place->jump, places[place->target].code);
	return on_fault;
}

/* An empty span may point anywhere. */
static void emit_copy_span(const struct probe_assembler *self, const struct fetch *fetch)
{
	struct emitter *emitter = self->emitter;
	emit_constant(emitter, REGISTER_RDX, fetch->limit);
	put(emitter, piece_open_span);
	uint8_t *empty = emit_jump(emitter, CONDITION_EQUAL, false);
	emit_call_check(self);
	put(emitter, piece_copy_span);
	emit_point_here(emitter, empty);
}

static void emit_fetch(const struct probe_assembler *self, const struct fetch *fetch, size_t index)
{
	struct emitter *emitter = self->emitter;
	uint8_t *on_fault = emit_expression(self, &fetch->code), *copied = NULL;
	if (fetch->limit && !fetch->is_span) {
		put(emitter, piece_test);
		uint8_t *null = emit_jump(emitter, CONDITION_EQUAL, false);
		emit_check(self, fetch->until_nul ? 1 : fetch->limit);
		emit_constant(emitter, REGISTER_RDX, fetch->limit);
		put(emitter, fetch->until_nul ? piece_copy_string : piece_copy_bytes);
		put(emitter, piece_keep_counted);
		copied = emit_jump(emitter, CONDITION_ALWAYS, false);
		emit_point_here(emitter, null);
	}
	if (fetch->is_span)
		emit_copy_span(self, fetch);
	put(emitter, fetch->is_span   ? piece_keep_counted
		     : fetch->is_pair ? piece_keep_pair
		     : fetch->limit   ? piece_keep_null
				      : piece_keep);
	uint8_t *kept = emit_jump(emitter, CONDITION_ALWAYS, false);
	emit_point_here(emitter, on_fault);
	emit_constant(emitter, REGISTER_RDX, UINT32_C(1) << index);
	put(emitter, piece_keep_fault);
	emit_point_here(emitter, kept);
	if (copied)
		emit_point_here(emitter, copied);
}

static void emit_body(const struct probe_assembler *self, const struct routine *routine)
{
	struct emitter *emitter = self->emitter;
	uint8_t *on_fault = NULL, *on_false = NULL;
	if (routine->condition.size) {
		on_fault = emit_expression(self, &routine->condition);
		put(emitter, piece_test);
		on_false = emit_jump(emitter, CONDITION_EQUAL, false);
	}
	if (routine->stops) {
		put(emitter, piece_doubt);
	} else if (routine->site.about.name) {
		put(emitter, piece_begin_hit);
		for (size_t i = 0; i < routine->fetches.count; i++)
			if (routine->fetches.items[i].code.size)
				emit_fetch(self, &routine->fetches.items[i], i);
		emit_constant(emitter, REGISTER_RDX, routine->site.about.id);
		put(emitter, piece_end_hit);
	}
	if (on_fault) {
		emit_point_here(emitter, on_fault);
		emit_point_here(emitter, on_false);
	}
}

static void emit_opener(const struct probe_assembler *self, const struct routine *routine)
{
	struct emitter *emitter = self->emitter;
	uint8_t *on_fault = emit_expression(self, &routine->opens);
	emit_check(self, sizeof(address_t));
	emit_constant(emitter, REGISTER_RDX, frame_key(routine, 0));
	put(emitter, piece_begin_frame);
	put(emitter, routine->once ? piece_test_opening_once : piece_test_opening);
	uint8_t *again = routine->once ? emit_jump(emitter, CONDITION_EQUAL, false) : NULL;
	for (size_t i = 0; i < routine->slot_count; i++) {
		uint8_t *faulted = emit_expression(self, &routine->slots[i]);
		EMIT(emitter, 0xeb, 2); /* jmp 1f */
		emit_point_here(emitter, faulted);
		/* xor eax, eax ; 1: mov [r8+SLOT], rax */
		EMIT(emitter, 0x31, 0xc0, 0x49, 0x89, 0x40, FRAME_BYTES + FRAME_FIRST_SLOT + 8 * i);
	}
	put(emitter, piece_push_frame);
	emit_point_here(emitter, on_fault);
	emit_body(self, routine);
	if (again)
		emit_point_here(emitter, again);
}

static void emit_closers(struct probe_assembler *self, const binding_list *bindings)
{
	struct emitter *emitter = self->emitter;
	cache_offset again = emit_here(emitter);
	put(emitter, piece_test_closing);
	uint8_t *none = emit_jump(emitter, CONDITION_ABOVE, false);
	vector_each(binding, bindings) {
		if (!binding->returning)
			continue;
		self->binding = *binding;
		emit_constant(emitter, REGISTER_RAX,
			      frame_key(binding->routine, emitter->draft.fragment.start));
		put(emitter, piece_test_key);
		uint8_t *other = emit_jump(emitter, CONDITION_NOT_EQUAL, false);
		if (binding->routine->at_return)
			emit_body(self, binding->routine->at_return);
		put(emitter, piece_pop_frame);
		emit_point(emitter, emit_jump(emitter, CONDITION_ALWAYS, false), again);
		emit_point_here(emitter, other);
	}
	put(emitter, piece_doubt);
	emit_point_here(emitter, none);
}

static size_t most_for_expression(const struct buffer *code)
{
	size_t bytes = code->size ? BYTES_PER_EXPRESSION : 0;
	for (size_t at = 0; at < code->size; at += 1 + code_operand_size(code->data[at]))
		bytes +=
			BYTES_PER_OPERATION + (code->data[at] == OP_GETV ? piece_find_frame[0] : 0);
	return bytes;
}

static size_t most_for_routine(const struct routine *routine)
{
	if (!routine)
		return BYTES_PER_OPERATION;
	size_t bytes = BYTES_PER_ROUTINE + most_for_expression(&routine->condition) +
		       most_for_expression(&routine->opens);
	for (size_t i = 0; i < routine->slot_count; i++)
		bytes += most_for_expression(&routine->slots[i]);
	vector_each(fetch, &routine->fetches)
		bytes += most_for_expression(&fetch->code);
	return bytes;
}

/* Whether the routines fit in a fragment, and can run there. They cannot both close and open
 * frames: a frame that opened where another has just closed would overwrite it before the commit.
 */
static bool can_be_inline(const struct cache *cache, const binding_list *bindings, bool *closes)
{
	size_t bytes = 0;
	bool opens = false;
	vector_each(binding, bindings) {
		const struct routine *routine = binding->routine;
		if (routine->in_go || (routine->closes && routine->closes->slot_count))
			return false;
		bytes += most_for_routine(binding->returning ? routine->at_return
					  : routine->closes  ? routine->closes->at_return
							     : routine);
		*closes |= binding->returning;
		opens |= !binding->returning && routine->opens.size;
	}
	return bytes <= MOST_BYTES && !(opens && *closes) && cache->options.has_tsc;
}

static void emit_way_back(struct emitter *emitter)
{
	put(emitter, piece_restore);
	emit_unfinished(emitter, false);
	emit_restore_flags(emitter);
	emit_restore(emitter);
}

/* A fragment may only start at a point. */
size_t inline_limit_path(const struct cache *cache, const struct plan *plan)
{
	const struct points *points = space_layers(cache->space)->points;
	size_t count = 1;
	while (count < plan->count && !points_at(points, plan->operations[count].insn.address))
		count++;
	return count;
}

void inline_emit_entry(struct emitter *emitter)
{
	struct fragment *fragment = &emitter->draft.fragment;
	const binding_list *bindings =
		points_at(space_layers(emitter->cache->space)->points, fragment->start);
	if (!bindings)
		return;
	/* A way in past the probe would also pass any tests before it. */
	bool follows_tests = emit_position(emitter) != fragment->entry;
	struct probe_assembler self = {emitter};
	emit_spill(emitter, REGISTER_RCX);
	emit_save_flags(emitter);
	put(emitter, piece_save);
	emit_unfinished(emitter, true);
	struct mark probing = emitter->now;
	put(emitter, piece_start);
	uint8_t *on_doubt = put_with_label(emitter, piece_on_doubt);
	uint8_t *to_routines = emit_jump(emitter, CONDITION_ALWAYS, false);

	emit_point_here(emitter, on_doubt);
	put(emitter, piece_ask);
	emit_way_back(emitter);
	emit_ask(emitter, EXIT_CLIENT);

	emitter->now = probing;
	emit_unfinished(emitter, true);
	self.check = emit_here(emitter);
	put(emitter, piece_check);
	emit_point_here(emitter, to_routines);
	bool closes = false, fits = can_be_inline(emitter->cache, bindings, &closes);
	vector_each(arrival, &space_layers(emitter->cache->space)->points->preempted)
		fits &= arrival->pc != fragment->start;
	if (!fits)
		put(emitter, piece_doubt);
	else if (closes)
		emit_closers(&self, bindings);
	vector_each(binding, bindings) {
		self.binding = *binding;
		if (fits && binding->routine->closes)
			emit_body(&self, binding->routine->closes->at_return);
		else if (fits && !binding->returning)
			(binding->routine->opens.size ? emit_opener : emit_body)(&self,
										 binding->routine);
	}
	put(emitter, piece_commit);
	union probed_fragment places = {.committed = emit_position(emitter)};
	emit_way_back(emitter);
	places.past_probe = follows_tests ? 0 : emit_position(emitter);
	fragment->client_words[emitter->client] = places.word;
	/* A trace could take a probed call through its return before that has become a point. */
	fragment->final = true;
}
