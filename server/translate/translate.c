#include "server/translate/translate.h"

#include <assert.h>
#include <errno.h>

#include "decoder/flow/block_log.h"
#include "server/probe/points/inline.h"
#include "server/translate/emit.h"
#include "server/translate/rewrite.h"
#include "server/translate/rseq.h"

#define JRCXZ 0xe3
#define JMP_SHORT 0xeb
/* A chain of jumps that all go forwards inside one such window logs less than RING_OVERRUN, and so
 * needs no fold. Every loop has a jump that is not of this kind. */
#define FOLD_WINDOW 0x10000

/* Code for a way out that is seldom taken, which goes after the rest. */
struct cold_exit {
	uint8_t *site; /* the jump to it */
	struct mark state;
	bool pointer_saved;
	bool r11_changed;
	bool owes_time;
	const struct operation *missed; /* an indirect branch that went elsewhere; or else: */
	uint8_t exit;
};

struct fragment_builder {
	struct cache *cache;
	struct branch_profile profile;
	struct plan plan;
	struct emitter emitter;
	struct cold_exit cold_exits[FRAGMENT_MAX_EXITS];
	size_t cold_exit_count;
	bool owes_time; /* the path has made a call or a return, and must not be left unstamped */
};

struct fragment_builder *builder_create(struct cache *cache)
{
	struct fragment_builder *builder = xcalloc(1, sizeof(*builder));
	builder->cache = cache;
	prefault(&builder->plan.decoded, sizeof(builder->plan.decoded));
	return builder;
}

void builder_destroy(struct fragment_builder *builder)
{
	profile_deinit(&builder->profile);
	free(builder);
}

struct branch_profile *builder_profile(struct fragment_builder *builder)
{
	return &builder->profile;
}

static uint16_t offset_after(const struct operation *operation)
{
	return operation->offset + operation->insn.length;
}

/* Adds an exit that has no jump yet, and returns its number within the fragment. */
static uint8_t add_exit(struct emitter *emitter, enum exit_kind kind, address_t target,
			uint16_t offset)
{
	struct cache *cache = emitter->cache;
	address_t start = emitter->fragment.start;
	struct fragment_exit exit = {
		.target = target,
		.fragment = cache->fragments.count,
		.offset = offset,
		.kind = kind,
		.folds = target <= start || target / FOLD_WINDOW != start / FOLD_WINDOW,
	};
	map_prefetch(&cache->destination_at, target);
	vector_push(&cache->exits, exit);
	assert(cache->exits.count - emitter->fragment.first_exit <= FRAGMENT_MAX_EXITS);
	return cache->exits.count - 1 - emitter->fragment.first_exit;
}

static struct fragment_exit *exit_numbered(const struct emitter *emitter, uint8_t number)
{
	return cache_exit(emitter->cache, emitter->fragment.first_exit + number);
}

static void jump_to_stub(struct emitter *emitter, uint8_t number, int condition)
{
	uint8_t *site = emit_jump(emitter, condition, true);
	exit_numbered(emitter, number)->site = emitter->fragment.code + (site - emitter->start);
	emit_point(emitter, site,
		   cache_make_stub(emitter->cache, emitter->fragment.first_exit + number));
}

/* A reader takes the first way out that leads to the next path, so a later one must say so. */
static bool needs_leave(const struct emitter *emitter, uint8_t number)
{
	const struct fragment_exit *exit = exit_numbered(emitter, number);
	for (const struct fragment_exit *other = exit_numbered(emitter, 0); other < exit; other++)
		if (other->kind == EXIT_BRANCH && other->target == exit->target)
			return true;
	return false;
}

static void mark_exiting(struct emitter *emitter, uint8_t number)
{
	emitter->now.exit = number;
	emit_mark(emitter, MARK_EXITING, exit_numbered(emitter, number)->offset);
}

/* The rest of a way out, once the program has gone to the exit's target. */
static void emit_exit(struct emitter *emitter, uint8_t number)
{
	mark_exiting(emitter, number);
	emit_use_ring_pointer(emitter);
	if (needs_leave(emitter, number))
		emit_append(emitter, block_log_leave_word(exit_numbered(emitter, number)->offset));
	jump_to_stub(emitter, number, CONDITION_ALWAYS);
}

static struct cold_exit *add_cold_exit(struct fragment_builder *builder, uint8_t *site)
{
	const struct emitter *emitter = &builder->emitter;
	struct cold_exit *cold = &builder->cold_exits[builder->cold_exit_count++];
	*cold = (struct cold_exit){.site = site,
				   .state = emitter->now,
				   .pointer_saved = emitter->pointer_saved,
				   .r11_changed = emitter->r11_changed,
				   .owes_time = builder->owes_time};
	return cold;
}

static void translate_conditional(struct fragment_builder *builder,
				  const struct operation *operation)
{
	struct emitter *emitter = &builder->emitter;
	const struct insn *insn = &operation->insn;
	uint8_t number =
		add_exit(emitter, EXIT_BRANCH, operation->followed ? insn_end(insn) : insn->target,
			 offset_after(operation));
	exit_numbered(emitter, number)->conditional = !operation->followed;
	int condition = (operation->info.opcode & 0xf) ^ operation->followed;

	if (operation->info.opcode >= 0xe0) { /* loop and jrcxz have only a short form */
		if (operation->info.address_32)
			EMIT(emitter, 0x67);
		uint8_t *taken = emit_short_jump(emitter, operation->info.opcode);
		emit_mark(emitter, MARK_AT, offset_after(operation));
		uint8_t *not_taken = emit_short_jump(emitter, JMP_SHORT);
		emit_point_short_here(emitter, taken);
		mark_exiting(emitter, number);
		add_cold_exit(builder, emit_jump(emitter, CONDITION_ALWAYS, false))->exit = number;
		emit_point_short_here(emitter, not_taken);
	} else if (emitter->now.state & STATE_PROGRAM_R11 || needs_leave(emitter, number) ||
		   builder->owes_time) {
		add_cold_exit(builder, emit_jump(emitter, condition, false))->exit = number;
	} else {
		jump_to_stub(emitter, number, condition);
	}
}

/*	mov [r11+FIRST], rcx ; mov [r11+SECOND], rax
 *	pop rax, or mov rax, OPERAND and a push for a call
 *	mov rcx, TABLE/8 ; mov cx, ax ; jmp [rcx*8] */
static void translate_indirect(struct emitter *emitter, const struct operation *operation,
			       bool leave)
{
	emit_use_ring_pointer(emitter);
	if (leave)
		emitter->now.state |= STATE_SPILLED_AHEAD;
	emit_spill(emitter, REGISTER_RCX);
	emit_spill_rax(emitter);
	if (operation->insn.class == INSN_RETURN && operation->info.opcode == 0xc3) {
		EMIT(emitter, 0x58);
	} else {
		rewrite_load_target(emitter, operation, REGISTER_RAX);
		rewrite_finish_branch(emitter, operation);
	}
	emit_mark(emitter, MARK_BRANCHED, offset_after(operation));
	if (leave) {
		emit_append(emitter, block_log_leave_word(offset_after(operation)));
		emit_mark(emitter, MARK_BRANCHED, offset_after(operation));
	}
	emit_constant(emitter, REGISTER_RCX, (emitter->cache->region.base + REGION_LOOKUP) / 8);
	EMIT(emitter, 0x66, 0x89, 0xc1, 0xff, 0x24, 0xcd, 0, 0, 0, 0);
}

/* An indirect branch inside a trace, which goes on only if the target is the one expected.
 *	mov [r11+FIRST], rcx ; mov rcx, OPERAND
 *	lea rcx, [rcx-LOW] ; rorx rcx, rcx, 32 ; lea rcx, [rcx-HIGH]
 *	jrcxz 1f ; jmp detour
 * 1:	mov rcx, [r11+FIRST] */
static void translate_guess(struct fragment_builder *builder, const struct operation *operation)
{
	struct emitter *emitter = &builder->emitter;
	emit_use_ring_pointer(emitter);
	emit_spill(emitter, REGISTER_RCX);
	rewrite_load_target(emitter, operation, REGISTER_RCX);
	int32_t low = (int32_t)-operation->next;
	int32_t high = (int32_t) - ((operation->next + low) >> 32);
	EMIT(emitter, 0x48, 0x8d, 0x89);
	emit_number(emitter, low, 4);
	if (high) {
		EMIT(emitter, 0xc4, 0xe3, 0xfb, 0xf0, 0xc9, 32, 0x48, 0x8d, 0x89);
		emit_number(emitter, high, 4);
	}
	uint8_t *right = emit_short_jump(emitter, JRCXZ);
	add_cold_exit(builder, emit_jump(emitter, CONDITION_ALWAYS, false))->missed = operation;
	emit_point_short_here(emitter, right);
	emit_restore(emitter);
	rewrite_finish_branch(emitter, operation);
}

/* Before the path is logged, with rcx spilled: goes to the stub unless rcx is 0. */
static void emit_ask_unless_zero(struct emitter *emitter, enum exit_kind kind)
{
	struct mark spilled = emitter->now;
	uint8_t *zero = emit_short_jump(emitter, JRCXZ);
	emit_restore(emitter);
	jump_to_stub(emitter, add_exit(emitter, kind, emitter->fragment.start, 0),
		     CONDITION_ALWAYS);
	emit_point_short_here(emitter, zero);
	emitter->now = spilled;
	emit_mark(emitter, MARK_OUTSIDE, 0);
	emit_restore(emitter);
}

/* Every call asks once the stub has died, so that a thread in warm code leaves the cache too.
 *	mov rcx, TABLE ; mov cx, ax ; mov ch, [rcx] ; mov cl, dl ; movzx ecx, byte [rcx+ROWS]
 *	mov ch, [rip+OWNER_DIED] */
static void emit_syscall_test(struct emitter *emitter)
{
	emit_spill(emitter, REGISTER_RCX);
	emit_constant(emitter, REGISTER_RCX, emitter->cache->region.base + REGION_SYSCALLS);
	EMIT(emitter, 0x66, 0x89, 0xc1, 0x8a, 0x29, 0x88, 0xd1, 0x0f, 0xb6, 0x89);
	emit_number(emitter, REGION_ASK - REGION_SYSCALLS, 4);
	EMIT(emitter, 0x8a, 0x2d, 0, 0, 0, 0);
	emit_point(emitter, emitter->at - 4, REGION_CONTROL + CONTROL_OWNER_DIED);
	emit_ask_unless_zero(emitter, EXIT_SYSCALL);
	emitter->fragment.cleared = emit_position(emitter);
}

/* Takes the place of a fold: is the log pointer RING_OVERRUN or more into its ring? The shift by
 * four puts that bit at the bottom of the top byte.
 *	lea ecx, [r11*8] ; lea ecx, [rcx+rcx] ; bswap ecx ; movzx ecx, cl */
static void emit_fullness_test(struct emitter *emitter)
{
	_Static_assert(RING_OVERRUN == 1 << 20, "the shift");
	emit_spill(emitter, REGISTER_RCX);
	EMIT(emitter, 0x42, 0x8d, 0x0c, 0xdd, 0, 0, 0, 0, 0x8d, 0x0c, 0x09, 0x0f, 0xc9, 0x0f, 0xb6,
	     0xc9);
	emit_ask_unless_zero(emitter, EXIT_FULL);
}

/* The kernel overwrites r11 with the flags, and rcx with where it returns to. A call can give EINTR
 * with no stop, when a signal wakes this thread and another takes it.
 *	mov gs:[TARGET], rax ; syscall ; lea rcx, [rax+EINTR] ; jrcxz 1f ; mov rcx, NEXT */
static void translate_syscall(struct fragment_builder *builder, const struct operation *operation)
{
	struct emitter *emitter = &builder->emitter;
	address_t next = insn_end(&operation->insn);
	EMIT(emitter, 0x65, 0x48, 0x89, 0x04, 0x25, CONTEXT_TARGET, 0, 0, 0);
	if (emitter->cache->options.stamps)
		emit_stamp(emitter, true);
	emit_before_r11_use(emitter, true);
	EMIT(emitter, 0x0f, 0x05);
	emit_after_r11_write(emitter);
	emitter->now.state |= STATE_AFTER_SYSCALL;
	emit_mark(emitter, MARK_AT, offset_after(operation));
	EMIT(emitter, 0x48, 0x8d, 0x48, EINTR, JRCXZ, 2);
	uint8_t *usual = emit_short_jump(emitter, JMP_SHORT);
	add_cold_exit(builder, emit_jump(emitter, CONDITION_ALWAYS, false))->exit =
		add_exit(emitter, EXIT_EINTR, next, offset_after(operation));
	emit_point_short_here(emitter, usual);
	emit_constant(emitter, REGISTER_RCX, next);
	emitter->now.state &= ~STATE_AFTER_SYSCALL;
	uint8_t number = add_exit(emitter, EXIT_BRANCH, next, offset_after(operation));
	exit_numbered(emitter, number)->folds = true;
	emit_exit(emitter, number);
}

static void translate_direct(struct emitter *emitter, const struct operation *operation)
{
	rewrite_finish_branch(emitter, operation);
	if (!operation->followed)
		emit_exit(emitter, add_exit(emitter, EXIT_BRANCH, operation->insn.target,
					    offset_after(operation)));
}

/* Returns whether control can run on to whatever is emitted next. */
static bool translate_operation(struct fragment_builder *builder, const struct operation *operation)
{
	struct emitter *emitter = &builder->emitter;
	if (operation->insn.class == INSN_PLAIN) {
		rewrite_plain(emitter, operation);
		return true;
	}
	emit_mark(emitter, MARK_AT, operation->offset);
	if (emitter->cache->options.timed_calls && operation_is_call_or_return(operation)) {
		builder->owes_time = true;
		if (!operation->followed) {
			emit_use_ring_pointer(emitter);
			emit_stamp(emitter, false);
		}
	}
	switch (operation->insn.class) {
	case INSN_CONDITIONAL:
		/* The last one is often a loop's, and should not need a detour. */
		if (operation == &builder->plan.operations[builder->plan.count - 1])
			emit_use_ring_pointer(emitter);
		translate_conditional(builder, operation);
		return true;
	case INSN_SYSCALL:
		translate_syscall(builder, operation);
		return false;
	case INSN_JUMP:
	case INSN_CALL:
		translate_direct(emitter, operation);
		return operation->followed;
	default:
		if (operation->followed)
			translate_guess(builder, operation);
		else
			translate_indirect(emitter, operation, false);
		return operation->followed;
	}
}

/* rax holds where an indirect branch is going; rcx and rax are in the ring.
 *	mov rcx, -START ; lea rcx, [rcx+rax] ; jrcxz 1f ; jmp next_indirect */
static void emit_indirect_entry(struct emitter *emitter)
{
	address_t start = emitter->fragment.start;
	emitter->now.state = STATE_RAX_SPILLED;
	emitter->now.spilled = REGISTER_RCX;
	emit_mark(emitter, MARK_LOOKUP, 0);
	if (start <= INT32_MAX) {
		EMIT(emitter, 0x48, 0x8d, 0x88); /* lea rcx, [rax-START] */
		emit_number(emitter, -start, 4);
	} else {
		emit_constant(emitter, REGISTER_RCX, -start);
		EMIT(emitter, 0x48, 0x8d, 0x0c, 0x01);
	}
	uint8_t *right = emit_short_jump(emitter, JRCXZ);
	emitter->fragment.chain_site = emit_jump(emitter, CONDITION_ALWAYS, true) - emitter->start;
	emit_point_short_here(emitter, right);
	emit_restore(emitter);
	emit_restore_rax(emitter);
}

/* Compares the program's bytes with those that were translated.
 *	mov rcx, START ; cmp dword [rcx+N], BYTES ; jne stale ... */
static void emit_code_check(struct emitter *emitter, const struct path *path)
{
	emit_spill(emitter, REGISTER_RCX);
	emit_save_flags(emitter);
	struct mark saved = emitter->now;
	emit_constant(emitter, REGISTER_RCX, path->start);
	uint8_t *check = emit_short_jump(emitter, JMP_SHORT);
	cache_offset stale = emitter->fragment.code + emit_position(emitter);
	emit_restore_flags(emitter);
	emit_restore(emitter);
	jump_to_stub(emitter, add_exit(emitter, EXIT_STALE, path->start, 0), CONDITION_ALWAYS);

	emit_point_short_here(emitter, check);
	emitter->now = saved;
	emit_mark(emitter, MARK_OUTSIDE, 0);
	size_t width = path->size >= 4 ? 4 : 1;
	for (size_t done = 0; done < path->size; done += width) {
		size_t at = MIN(done, path->size - width);
		EMIT(emitter, width == 4 ? 0x81 : 0x80, at <= INT8_MAX ? 0x79 : 0xb9);
		emit_number(emitter, at, at <= INT8_MAX ? 1 : 4);
		emit_bytes(emitter, path->code + at, width);
		emit_point(emitter, emit_jump(emitter, CONDITION_NOT_EQUAL, false), stale);
	}
	emit_restore_flags(emitter);
	emit_restore(emitter);
}

/* A way in past the probe would also pass the tests before it. */
static void emit_probe(struct emitter *emitter, bool follows_tests)
{
	uint8_t *site = probe_emit(emitter);
	uint8_t number = add_exit(emitter, EXIT_PROBE, emitter->fragment.start, 0);
	emit_point(emitter, site,
		   cache_make_stub(emitter->cache, emitter->fragment.first_exit + number));
	if (follows_tests)
		emitter->fragment.past_probe = 0;
}

static void emit_entry(struct emitter *emitter, const struct plan *plan)
{
	struct fragment *fragment = &emitter->fragment;
	if (fragment->indirect)
		emit_indirect_entry(emitter);
	emit_mark(emitter, MARK_OUTSIDE, 0);
	fragment->folding_entry = emit_position(emitter);
	if (emitter->cache->options.whole)
		emit_fullness_test(emitter);
	else
		emit_fold(emitter);
	fragment->entry = emit_position(emitter);
	if (plan->checked)
		emit_code_check(emitter, &plan->path);
	if (plan->operations[0].insn.class == INSN_SYSCALL)
		emit_syscall_test(emitter);
	if (probe_is_at(emitter->cache, fragment->start))
		emit_probe(emitter, plan->checked || fragment->cleared);
	emit_append(emitter, block_log_enter_word(fragment->path, fragment->indirect));
	emit_mark(emitter, MARK_AT, 0);
}

static void emit_cold_exit(struct emitter *emitter, const struct cold_exit *cold)
{
	emit_point_here(emitter, cold->site);
	emitter->now = cold->state;
	emitter->pointer_saved = cold->pointer_saved;
	emitter->r11_changed = cold->r11_changed;
	if (cold->missed) {
		emit_mark(emitter, MARK_MIDWAY, cold->missed->offset);
		emit_restore(emitter);
	} else {
		mark_exiting(emitter, cold->exit);
	}
	if (cold->owes_time) {
		emit_use_ring_pointer(emitter);
		emit_stamp(emitter, false);
	}
	if (cold->missed)
		translate_indirect(emitter, cold->missed, true);
	else
		emit_exit(emitter, cold->exit);
}

static void emit_end_of_path(struct emitter *emitter, const struct operation *last)
{
	emit_exit(emitter,
		  add_exit(emitter, EXIT_BRANCH, insn_end(&last->insn), offset_after(last)));
}

static void emit_body(struct fragment_builder *builder)
{
	const struct plan *plan = &builder->plan;
	bool runs_on = true;
	for (size_t i = 0; i < plan->count; i++)
		runs_on = translate_operation(builder, &plan->operations[i]);
	if (runs_on)
		emit_end_of_path(&builder->emitter, &plan->operations[plan->count - 1]);
	for (size_t i = 0; i < builder->cold_exit_count; i++)
		emit_cold_exit(&builder->emitter, &builder->cold_exits[i]);
}

static void emit_guarded_body(struct emitter *emitter, const struct operation *operation,
			      const struct rseq_section *section)
{
	struct rseq_guard guard = rseq_emit_guarded(emitter, operation);
	emit_end_of_path(emitter, operation);
	rseq_emit_abort(emitter, operation, section, guard);
	emit_exit(emitter, add_exit(emitter, EXIT_BRANCH, section->abort, 0));
}

uint32_t translate(struct fragment_builder *builder, address_t pc, bool indirect,
		   enum plan_kind kind)
{
	struct cache *cache = builder->cache;
	struct plan *plan = &builder->plan;
	struct emitter *emitter = &builder->emitter;
	if (!cache_has_room(cache) || !plan_path(plan, cache, &builder->profile, pc, kind))
		return 0;

	builder->cold_exit_count = 0;
	builder->owes_time = false;
	emit_begin(emitter, cache, pc, indirect, kind == PLAN_TRACE);
	emit_entry(emitter, plan);
	const struct rseq_section *section = rseq_guards(cache, &plan->operations[0]);
	if (section)
		emit_guarded_body(emitter, &plan->operations[0], section);
	else
		emit_body(builder);
	emit_end(emitter);

	/* A trace could take a probed call through its return before that has become a point. */
	emitter->fragment.final = kind == PLAN_TRACE || section || !plan->fixed ||
				  emitter->fragment.committed ||
				  plan->operations[0].insn.class == INSN_SYSCALL;
	enum insn_class last = plan->operations[plan->count - 1].insn.class;
	if (plan->path.segment_count == 1 && (last == INSN_CALL || last == INSN_INDIRECT_CALL))
		emitter->fragment.call_end = plan->path.size;
	path_table_add(&cache->space_paths->paths, &plan->path);
	return cache_add(cache, &emitter->fragment);
}

uint32_t translate_needed(struct fragment_builder *builder, address_t pc, bool indirect)
{
	uint32_t fragment = cache_find(builder->cache, pc, indirect);
	return fragment ? fragment : translate(builder, pc, indirect, PLAN_NEEDED);
}
