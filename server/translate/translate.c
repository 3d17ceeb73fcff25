#include "server/translate/translate.h"

#include <assert.h>

#include "server/translate/client.h"
#include "server/translate/lookahead.h"
#include "server/translate/prologue.h"
#include "server/translate/reuse.h"
#include "server/translate/rewrite.h"
#include "server/translate/rseq.h"
#include "server/translate/x87_pointer.h"

/* A way out from the middle of a path. Any code that it needs goes after the rest of the fragment.
 */
struct cold_exit {
	uint8_t *site; /* of the jump to it */
	struct mark state;
	bool pointer_saved;
	bool r11_changed;
	struct fragment_exit *exit;
	const struct operation *missed; /* or else an indirect branch that went elsewhere */
};

struct fragment_builder {
	struct branch_profile profile;
	struct plan plan;
	struct cold_exit cold_exits[FRAGMENT_MAX_EXITS];
	size_t cold_exit_count;
	struct emitter emitter;
	struct reuse *reuse; /* NULL unless fragments are shared with other processes */
};

/* Calls a hook that emits code, of each client that has it. */
#define CLIENTS_EMIT(emitter, hook, ...)                                                           \
	clients_each(i_, client_, (emitter)->cache->clients, hook) {                               \
		(emitter)->client = i_;                                                            \
		client_->hook(emitter, ##__VA_ARGS__);                                             \
	}

struct fragment_builder *builder_create(struct cache *cache, struct fragment_store *store,
					bool forked)
{
	struct fragment_builder *builder = xcalloc(1, sizeof(*builder));
	builder->emitter.cache = cache;
	builder->reuse = reuse_create(cache, store, forked);
	return builder;
}

void builder_destroy(struct fragment_builder *builder)
{
	profile_deinit(&builder->profile);
	reuse_destroy(builder->reuse);
	vector_deinit(&builder->emitter.draft.marks);
	vector_deinit(&builder->emitter.draft.relocations);
	free(builder->plan.decoded);
	free(builder);
}

struct branch_profile *builder_profile(struct fragment_builder *builder)
{
	return &builder->profile;
}

static void mark_exiting(struct emitter *emitter, const struct fragment_exit *exit)
{
	emitter->now.exit = exit - emitter->draft.exits;
	emit_mark(emitter, MARK_EXITING, exit->offset);
}

/* Emits what must run once the program has gone to the exit's target, short of the jump there. */
static void emit_exit_code(struct emitter *emitter, struct fragment_exit *exit)
{
	mark_exiting(emitter, exit);
	emit_use_ring_pointer(emitter);
	struct way_out way = {WAY_BRANCH, exit->offset, exit};
	CLIENTS_EMIT(emitter, emit_exit, &way)
	if (way.tells) {
		exit->kind = EXIT_TELL;
		exit->client = way.tells - 1;
	}
}

static void emit_exit(struct emitter *emitter, struct fragment_exit *exit)
{
	emit_exit_code(emitter, exit);
	emit_bind_exit(emitter, exit, emit_jump(emitter, CONDITION_ALWAYS, true));
}

/* Notes that the jump at `site` leads to an exit, or with NULL, to the code for a missed guess. */
static struct cold_exit *add_cold_exit(struct fragment_builder *builder, uint8_t *site,
				       struct fragment_exit *exit)
{
	struct emitter *emitter = &builder->emitter;
	assert(builder->cold_exit_count < ARRAY_SIZE(builder->cold_exits));
	struct cold_exit *cold = &builder->cold_exits[builder->cold_exit_count++];
	*cold = (struct cold_exit){site, emitter->now, emitter->pointer_saved, emitter->r11_changed,
				   exit};
	return cold;
}

static void translate_conditional(struct fragment_builder *builder,
				  const struct operation *operation)
{
	struct emitter *emitter = &builder->emitter;
	const struct insn *insn = &operation->insn;
	struct fragment_exit *exit = emit_add_exit(
		emitter, EXIT_BRANCH, operation->followed ? insn_end(insn) : insn->target,
		operation_end(operation));
	exit->conditional = !operation->followed;
	if (operation->info.opcode < 0xe0) {
		int condition = (operation->info.opcode & 0xf) ^ operation->followed;
		add_cold_exit(builder, emit_jump(emitter, condition, true), exit);
		return;
	}
	/* loop and jrcxz have only a short form. */
	if (operation->info.address_32)
		EMIT(emitter, 0x67);
	uint8_t *taken = emit_short_jump(emitter, operation->info.opcode);
	emit_mark(emitter, MARK_AT, operation_end(operation));
	uint8_t *not_taken = emit_short_jump(emitter, JMP_SHORT);
	emit_point_short_here(emitter, taken);
	mark_exiting(emitter, exit);
	add_cold_exit(builder, emit_jump(emitter, CONDITION_ALWAYS, true), exit);
	emit_point_short_here(emitter, not_taken);
}

/* Unless `word` is 0, it is appended to the ring once the branch is taken.
 *	mov [r11+FIRST], rcx ; mov [r11+SECOND], rax
 *	pop rax, or mov rax, OPERAND and a push for a call
 *	mov rcx, TABLE/8 ; mov cx, ax ; jmp [rcx*8] */
static void translate_indirect(struct emitter *emitter, const struct operation *operation,
			       uint32_t word)
{
	emit_use_ring_pointer(emitter);
	if (word)
		emitter->now.state |= STATE_SPILLED_AHEAD;
	rewrite_spill_for_branch(emitter, operation);
	emit_spill_rax(emitter);
	if (operation->insn.class == INSN_RETURN && operation->info.opcode == 0xc3) {
		EMIT(emitter, 0x58);
	} else {
		rewrite_load_target(emitter, operation, REGISTER_RAX);
		rewrite_finish_branch(emitter, operation);
	}
	emit_mark(emitter, MARK_BRANCHED, operation_end(operation));
	if (word) {
		emit_append(emitter, word);
		emit_mark(emitter, MARK_BRANCHED, operation_end(operation));
	}
	CLIENTS_EMIT(emitter, emit_lookup, operation)
	emit_address(emitter, REGISTER_RCX,
		     region_address(&emitter->cache->region, REGION_LOOKUP).value / 8,
		     RELOCATE_REGION_IN_WORDS);
	EMIT(emitter, 0x66, 0x89, 0xc1, 0xff, 0x24, 0xcd, 0, 0, 0, 0);
}

/* Inside a trace, an indirect branch goes on only if its target is the one that was guessed.
 *	mov [r11+FIRST], rcx ; mov rcx, OPERAND
 *	lea rcx, [rcx-LOW] ; rorx rcx, rcx, 32 ; lea rcx, [rcx+MATCH-HIGH]
 *	UNLESS MATCH, jmp missed ; mov rcx, [r11+FIRST] */
static void translate_guess(struct fragment_builder *builder, const struct operation *operation)
{
	struct emitter *emitter = &builder->emitter;
	emit_use_ring_pointer(emitter);
	rewrite_spill_for_branch(emitter, operation);
	rewrite_load_target(emitter, operation, REGISTER_RCX);
	struct guess_halves halves = guess_halves(operation->next);
	EMIT(emitter, 0x48, 0x8d, 0x89);
	emit_number(emitter, halves.low + (halves.high ? 0 : emit_match(emitter)), 4);
	if (halves.high) {
		EMIT(emitter, 0xc4, 0xe3, 0xfb, 0xf0, 0xc9, 32, 0x48, 0x8d, 0x89);
		emit_relocation(emitter, emitter->at - GUESS_HIGH_OFFSET, RELOCATE_GUESS);
		emit_number(emitter, halves.high + emit_match(emitter), 4);
	}
	add_cold_exit(builder, emit_jump_unless_match(emitter, false), NULL)->missed = operation;
	emit_restore(emitter);
	rewrite_finish_branch(emitter, operation);
}

/* Notes when a system call begins, so that one with a timeout can be restarted with what is left.
 *	rdtsc ; mov gs:[STAMP], eax ; mov gs:[STAMP+4], edx */
static void emit_syscall_stamp(struct emitter *emitter)
{
	emit_spill(emitter, REGISTER_RDX);
	emit_spill_rax(emitter);
	EMIT(emitter, 0x0f, 0x31, 0x65, STORE, 0x04, 0x25, CONTEXT_STAMP, 0, 0, 0);
	EMIT(emitter, 0x65, STORE, 0x14, 0x25, CONTEXT_STAMP + 4, 0, 0, 0);
	emit_restore(emitter);
	emit_restore_rax(emitter);
}

/* runtime.S makes the call.
 *	mov [r11+FIRST], rcx ; mov rcx, NEXT ; mov gs:[CALL_NEXT], rcx
 *	lea rcx, [rip+1f] ; mov gs:[CALL_BACK], rcx ; jmp runtime_call ; 1: */
static void translate_syscall(struct emitter *emitter, const struct operation *operation)
{
	address_t next = insn_end(&operation->insn);
	emit_spill(emitter, REGISTER_RCX);
	emit_address(emitter, REGISTER_RCX, next, RELOCATE_ADDRESS);
	emit_context_move(emitter, STORE, REGISTER_RCX, CONTEXT_CALL_NEXT);
	EMIT(emitter, 0x48, 0x8d, 0x0d, 0, 0, 0, 0);
	uint8_t *back = emitter->at - 4;
	emit_context_move(emitter, STORE, REGISTER_RCX, CONTEXT_CALL_BACK);
	emit_point(emitter, emit_jump(emitter, CONDITION_ALWAYS, false),
		   runtime_offset(runtime_call));
	emit_point_here(emitter, back);
	emitter->now.spilled = NO_REGISTER;
	struct fragment_exit *exit =
		emit_add_exit(emitter, EXIT_BRANCH, next, operation_end(operation));
	exit->folds = true;
	emit_exit(emitter, exit);
}

/* Whether the path has the return from one of its calls. */
static bool has_return(const struct plan *plan, const struct operation *call)
{
	unsigned depth = 0;
	for (const struct operation *each = call; each < plan->operations + plan->count; each++) {
		if (each->insn.class != INSN_RETURN)
			depth += operation_is_call_or_return(each);
		else if (!--depth)
			return each->followed;
	}
	return false;
}

/* In a large program, the CPU mispredicts most returns, and finds that out only when it has loaded
 * the entry of the lookup table. So the call starts to fetch it.
 *	prefetcht0 [rip+ENTRY] */
static void emit_return_prefetch(struct emitter *emitter, const struct operation *call)
{
	EMIT(emitter, 0x0f, 0x18, 0x0d);
	emit_relocation(emitter, emitter->at, RELOCATE_TO_LOOKUP);
	emit_number(emitter,
		    lookup_entry(insn_end(&call->insn)) - (emit_here(emitter) + sizeof(uint32_t)),
		    sizeof(uint32_t));
}

/* Returns whether control can run on to whatever is emitted next. */
static bool translate_operation(struct fragment_builder *builder, const struct operation *operation)
{
	struct emitter *emitter = &builder->emitter;
	if (operation->insn.class != INSN_PLAIN)
		emit_mark(emitter, MARK_AT, operation->offset);
	if (operation_is_call_or_return(operation) && operation->insn.class != INSN_RETURN &&
	    !has_return(emitter->plan, operation))
		emit_return_prefetch(emitter, operation);
	if (operation->insn.class == INSN_SYSCALL && emitter->cache->options.has_tsc)
		emit_syscall_stamp(emitter);
	CLIENTS_EMIT(emitter, emit_instruction, operation)
	switch (operation->insn.class) {
	case INSN_PLAIN:
		x87_pointer_emit(emitter, operation);
		rewrite_plain(emitter, operation);
		if (emitter->now.unfinished)
			emit_mark(emitter, MARK_AT, operation_end(operation));
		return true;
	case INSN_CONDITIONAL:
		/* The last branch is often a loop's, and should not need cold code. */
		if (operation == &builder->plan.operations[builder->plan.count - 1])
			emit_use_ring_pointer(emitter);
		translate_conditional(builder, operation);
		return true;
	case INSN_SYSCALL:
		translate_syscall(emitter, operation);
		return false;
	case INSN_JUMP:
	case INSN_CALL:
		rewrite_finish_branch(emitter, operation);
		if (!operation->followed)
			emit_exit(emitter,
				  emit_add_exit(emitter, EXIT_BRANCH, operation->insn.target,
						operation_end(operation)));
		return operation->followed;
	default:
		if (operation->followed)
			translate_guess(builder, operation);
		else
			translate_indirect(emitter, operation, 0);
		return operation->followed;
	}
}

static void emit_cold_exit(struct emitter *emitter, const struct cold_exit *cold)
{
	cache_offset start = emit_here(emitter);
	emitter->now = cold->state;
	emitter->pointer_saved = cold->pointer_saved;
	emitter->r11_changed = cold->r11_changed;
	emit_point_here(emitter, cold->site);
	if (cold->missed) {
		struct way_out way = {WAY_MISSED_GUESS, operation_end(cold->missed)};
		emit_mark(emitter, MARK_MIDWAY, cold->missed->offset);
		emit_restore(emitter);
		CLIENTS_EMIT(emitter, emit_exit, &way)
		translate_indirect(emitter, cold->missed, way.word);
		return;
	}
	/* Most exits need no code, and the jump in the path can then be linked to the target. */
	emit_exit_code(emitter, cold->exit);
	emit_bind_exit(emitter, cold->exit,
		       emit_here(emitter) == start ? cold->site
						   : emit_jump(emitter, CONDITION_ALWAYS, true));
}

static void emit_end_of_path(struct emitter *emitter, const struct operation *last)
{
	emit_exit(emitter,
		  emit_add_exit(emitter, EXIT_BRANCH, insn_end(&last->insn), operation_end(last)));
}

static void emit_body(struct fragment_builder *builder)
{
	const struct plan *plan = &builder->plan;
	bool runs_on = true;
	builder->cold_exit_count = 0;
	for (size_t i = 0; i < plan->count; i++)
		runs_on = translate_operation(builder, &plan->operations[i]);
	if (runs_on)
		emit_end_of_path(&builder->emitter, &plan->operations[plan->count - 1]);
	for (size_t i = 0; i < builder->cold_exit_count; i++)
		emit_cold_exit(&builder->emitter, &builder->cold_exits[i]);
}

/* The path is one instruction of a restartable sequence. */
static void emit_guarded_body(struct fragment_builder *builder, const struct rseq_section *section)
{
	struct emitter *emitter = &builder->emitter;
	const struct operation *operation = &emitter->plan->operations[0];
	bool plain = operation->insn.class == INSN_PLAIN;
	if (plain)
		CLIENTS_EMIT(emitter, emit_instruction, operation)
	uint8_t unfinished = emitter->now.unfinished;
	struct rseq_guard guard = rseq_emit_guarded(emitter, operation, section);
	if (plain)
		emit_end_of_path(emitter, operation);
	else
		emit_body(builder);
	rseq_emit_abort(emitter, operation, section, guard, unfinished);
	CLIENTS_EMIT(emitter, emit_exit, &(struct way_out){WAY_ABORT})
	emit_exit(emitter, emit_add_exit(emitter, EXIT_BRANCH, section->abort, 0));
}

/* Makes the draft of the builder's plan, and changes nothing in the cache. */
static const struct draft *make_draft(struct fragment_builder *builder, cache_offset place,
				      bool indirect)
{
	struct emitter *emitter = &builder->emitter;
	const struct plan *plan = &builder->plan;
	struct fragment *fragment = &emitter->draft.fragment;
	const struct rseq_section *section = rseq_guards(emitter->cache, &plan->operations[0]);
	enum insn_class last = plan->operations[plan->count - 1].insn.class;
	emit_begin(emitter, plan, place, indirect);
	fragment->tag = clients_tag_path(emitter->cache, &plan->path);
	fragment->final = fragment->trace || section || !plan->fixed || last == INSN_SYSCALL;
	emitter->draft.pinned |= plan->near_rseq;
	struct prologue prologue = prologue_emit(emitter);
	CLIENTS_EMIT(emitter, emit_entry)
	emit_mark(emitter, MARK_AT, 0);
	if (section)
		emit_guarded_body(builder, section);
	else
		emit_body(builder);
	prologue_emit_cold(emitter, prologue);
	CLIENTS_EMIT(emitter, emit_data)
	emit_end(emitter);
	return &emitter->draft;
}

uint32_t translate(struct fragment_builder *builder, address_t pc, bool indirect,
		   enum plan_kind kind)
{
	struct cache *cache = builder->emitter.cache;
	if (!cache_has_room(cache))
		return 0;
	uint32_t index = builder->reuse && kind != PLAN_TRACE
				 ? reuse_install(builder->reuse, pc, indirect)
				 : 0;
	if (index || !cache_has_room(cache) ||
	    !plan_path(&builder->plan, cache, &builder->profile, pc, kind))
		return index;
	const struct draft *draft =
		make_draft(builder, cache_next_place(cache, kind == PLAN_TRACE), indirect);
	if (builder->reuse)
		reuse_offer(builder->reuse, draft, &builder->plan);
	return cache_install(cache, draft);
}

uint32_t translate_and_look_ahead(struct fragment_builder *builder, address_t pc, bool indirect)
{
	struct lookahead ahead = {.large = builder->emitter.cache->fragments.count >
					   LOOKAHEAD_LARGE_PROGRAM};
	struct likely_target next = {pc, indirect, 1};
	uint32_t first = 0;
	do {
		builder->plan.count = 0; /* It stays so if the fragment comes from the store. */
		uint32_t index = translate(builder, next.pc, next.indirect, PLAN_NEEDED);
		first = first ? first : index;
		if (index && builder->plan.count)
			lookahead_add(&ahead, &builder->plan, next.chance);
	} while (lookahead_take(&ahead, builder->emitter.cache, &next));
	return first;
}
