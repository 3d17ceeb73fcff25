/* The code by which a fragment logs its path, how it left the path, and the time. */
#include "server/record/soft/log_client.h"

/* A time can be shared within a path, and once more with the next path. Each gets half the reach.
 */
#define SHARING_REACH (BLOCK_LOG_UNTIMED_REACH / 2)

/* Whether an instruction is quick, as in struct insn_info. `framed` says that the path has copied
 * rsp to rbp. Failing that, rbp is taken for a frame pointer if the operand lies below it, since
 * the fields of a structure lie above a pointer to it. */
static bool is_quick(const struct operation *operation, bool *framed)
{
	static const uint8_t set_frame[] = {0x48, 0x89, 0xe5}; /* mov rbp, rsp */
	const struct insn_info *info = &operation->info;
	*framed |= memcmp(operation->code, set_frame, sizeof(set_frame)) == 0;
	if (!info->through_rbp || *framed)
		return info->quick;
	size_t width = operation->code[info->modrm_at] >> 6 == 1 ? 1 : 4;
	return info->quick && operation->code[info->head + width - 1] & 0x80;
}

/* Reading the clock costs more than a small function does. So a trace goes on through calls and
 * returns for as long as only quick instructions follow the first, and they share one time. A time
 * belongs to its path's last instruction, so the trace ends at the last of them. */
size_t log_limit_path(const struct cache *cache, const struct plan *plan)
{
	size_t first = 0, last = 0; /* counts of operations, up to and with a call or a return */
	bool framed = false;
	for (size_t count = 1; plan->kind == PLAN_TRACE && count <= plan->count; count++) {
		const struct operation *operation = &plan->operations[count - 1];
		bool quick = is_quick(operation, &framed);
		if (operation_is_call_or_return(operation))
			last = count;
		if (first && (!quick || count - first >= SHARING_REACH))
			break;
		first = first ? first : last;
	}
	return last && log_times_calls(cache) ? last : plan->count;
}

/* Appends a TIME record. One for a system call has all 64 bits, which the translator has just read.
 * Each word takes 24 bits of the time, by overlapping stores, and its tag is then written over the
 * rest. */
static void emit_time(struct emitter *emitter, bool for_syscall)
{
	const uint8_t head = record_head(RECORD_TIME) >> 24, more = RECORD_MORE >> 24;
	emit_use_ring_pointer(emitter);
	emit_spill(emitter, REGISTER_RDX);
	emit_spill_rax(emitter);
	if (for_syscall) {
		/* mov eax, gs:[STAMP] ; mov edx, gs:[STAMP+4] */
		EMIT(emitter, 0x65, LOAD, 0x04, 0x25, CONTEXT_STAMP, 0, 0, 0);
		EMIT(emitter, 0x65, LOAD, 0x14, 0x25, CONTEXT_STAMP + 4, 0, 0, 0);
		/* mov [r11+6], edx ; mov word [r11+10], END << 8 */
		EMIT(emitter, 0x41, STORE, 0x53, 6, 0x66, 0x41, 0xc7, 0x43, 10, 0,
		     RECORD_TIME_END >> 24);
	} else {
		EMIT(emitter, 0x0f, 0x31); /* rdtsc */
	}
	/* mov [r11+1], eax ; mov [r11], eax ; mov [r11+5], dx */
	EMIT(emitter, 0x41, STORE, 0x43, 1, 0x41, STORE, 0x03, 0x66, 0x41, STORE, 0x53, 5);
	/* mov byte [r11+3], HEAD ; mov byte [r11+7], MORE */
	EMIT(emitter, 0x41, 0xc6, 0x43, 3, head, 0x41, 0xc6, 0x43, 7, more);
	emit_restore(emitter);
	emit_restore_rax(emitter);
	emit_advance(emitter, (for_syscall ? 3 : 2) * sizeof(uint32_t));
}

/* Whether a trace runs only a few quick instructions before `offset`. Another client's code may be
 * slow, or may read the clock itself. */
static bool starts_quickly(const struct emitter *emitter, uint16_t offset)
{
	const struct plan *plan = emitter->plan;
	bool framed = false;
	for (size_t i = 0; i < plan->count && plan->operations[i].offset < offset; i++)
		if (i + 1 == SHARING_REACH || !is_quick(&plan->operations[i], &framed))
			return false;
	return plan->kind == PLAN_TRACE && !plan->checked && emitter->cache->clients->count == 1;
}

/* Gives the path a time at `offset`. If it has only just followed a path with a time of its own, it
 * takes that one over, and the two share it as the calls and returns in one path do. The byte
 * before its ENTER shows whether that is so.
 *	movzx ecx, byte [r11-5] ; lea ecx, [rcx-MORE] ; jrcxz 1f ; TIME ; jmp 2f
 * 1:	SHARED_TIME
 * 2: */
static void emit_call_time(struct emitter *emitter, uint16_t offset)
{
	if (!starts_quickly(emitter, offset)) {
		emit_time(emitter, false);
		return;
	}
	emit_use_ring_pointer(emitter);
	emit_spill(emitter, REGISTER_RCX);
	EMIT(emitter, 0x41, 0x0f, 0xb6, 0x4b, -5, 0x8d, 0x89);
	emit_number(emitter, -(RECORD_MORE >> 24), 4);
	struct zero_test test = emit_unless_zero(emitter);
	emit_time(emitter, false);
	uint8_t *done = emit_short_jump(emitter, JMP_SHORT);
	emit_end_unless_zero(emitter, test);
	emit_append(emitter, record_head(RECORD_SHARED_TIME));
	emit_point_short_here(emitter, done);
}

uint32_t log_tag_paths(struct cache *cache, const struct path_table *added, address_t base)
{
	struct space_paths *paths = space_paths_of(cache->space);
	WITH_LOCKED(&paths->lock);
	/* These paths are no garbage, so they should bring no sweep nearer. */
	paths->kept_bytes += added->entries.count * sizeof(struct path_entry) +
			     added->segments.count * sizeof(struct path_segment) +
			     added->code.count;
	return path_table_add_all(&paths->table, added, base);
}

uint32_t log_tag_path(struct cache *cache, const struct path *path)
{
	struct space_paths *paths = space_paths_of(cache->space);
	WITH_LOCKED(&paths->lock);
	path_id id = path_table_add(&paths->table, path);
	cache->wants_flush |= space_paths_wants_sweep(paths);
	return id;
}

void log_emit_entry(struct emitter *emitter)
{
	const struct fragment *fragment = &emitter->draft.fragment;
	emit_append_tag(emitter, block_log_enter_word(fragment->tag, fragment->indirect));
}

void log_emit_instruction(struct emitter *emitter, const struct operation *operation)
{
	if (operation->insn.class == INSN_SYSCALL && emitter->cache->options.has_tsc)
		emit_time(emitter, true);
	else if (operation_is_call_or_return(operation) && !operation->followed &&
		 log_times_calls(emitter->cache))
		emit_call_time(emitter, operation->offset);
}

/* Whether a thread that leaves the path early, at `offset`, has passed a call or a return, which
 * would otherwise go without a time. */
static bool owes_time(const struct plan *plan, uint16_t offset)
{
	for (size_t i = 0; offset < plan->path.size && plan->operations[i].offset < offset; i++)
		if (operation_is_call_or_return(&plan->operations[i]))
			return true;
	return false;
}

/* A reader takes the first way out that leads to the next path, so a later one must log a LEAVE. */
static bool needs_leave(const struct draft *draft, const struct fragment_exit *exit)
{
	for (const struct fragment_exit *other = draft->exits; other < exit; other++)
		if (other->kind == EXIT_BRANCH && other->target == exit->target)
			return true;
	return false;
}

/* One instruction appends the words once they are written, so that a stop finds all or none.
 *	mov dword [r11+N], WORD ... */
static void emit_abort_record(struct emitter *emitter)
{
	/* The last word keeps emit_call_time from taking the record for a time. */
	uint32_t words[2 + RECORD_WORDS] = {block_log_leave_word(0),
					    [1 + RECORD_WORDS] = record_head(RECORD_NOTHING)};
	record_encode((struct record){.type = RECORD_ABORT, .value = emitter->plan->path.start},
		      words + 1);
	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		EMIT(emitter, 0x41, 0xc7, 0x43, i * sizeof(*words));
		emit_number(emitter, words[i], sizeof(*words));
	}
	emit_advance(emitter, sizeof(words));
}

void log_emit_exit(struct emitter *emitter, struct way_out *way)
{
	if (log_times_calls(emitter->cache) && owes_time(emitter->plan, way->offset))
		emit_call_time(emitter, way->offset);
	if (way->kind == WAY_ABORT)
		emit_abort_record(emitter);
	else if (way->kind == WAY_MISSED_GUESS)
		way->word = block_log_leave_word(way->offset);
	else if (needs_leave(&emitter->draft, way->exit))
		emit_append(emitter, block_log_leave_word(way->offset));
}
