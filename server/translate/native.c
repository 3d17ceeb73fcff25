#include "server/translate/native.h"

#include <assert.h>

#include "server/translate/insn_info.h"

#define FLAGS_IN_AH 0xd5 /* sign, zero, adjust, parity, carry */
#define FLAG_OVERFLOW_BIT 11

struct state_mapper {
	const struct cache *cache;
	const struct thread_context *context;
	struct user_regs_struct *registers;
	struct native_stop *stop;
};

unsigned long long *native_register(struct user_regs_struct *r, unsigned number)
{
	unsigned long long *const all[] = {&r->rax, &r->rcx, &r->rdx, &r->rbx, &r->rsp, &r->rbp,
					   &r->rsi, &r->rdi, &r->r8,  &r->r9,  &r->r10, &r->r11,
					   &r->r12, &r->r13, &r->r14, &r->r15};
	return all[number];
}

static uint64_t read_spill(const struct state_mapper *mapper, unsigned offset, size_t size)
{
	uint64_t value = 0;
	if (pread(mapper->cache->program.memory_fd, &value, size,
		  (off_t)(mapper->stop->ring_pointer.value + offset)) < 0)
		return 0; /* The process has just been killed. */
	return value;
}

void native_restore_flags(struct user_regs_struct *registers, uint16_t ax)
{
	registers->eflags &= ~(FLAGS_IN_AH | 1ULL << FLAG_OVERFLOW_BIT);
	registers->eflags |= (ax >> 8 & FLAGS_IN_AH) | (ax & 1ULL) << FLAG_OVERFLOW_BIT;
}

static void restore_registers(const struct state_mapper *mapper, struct mark mark)
{
	struct user_regs_struct *registers = mapper->registers;
	if (mark.state & STATE_IN_CONTEXT) {
		*native_register(registers, mark.spilled) = mapper->context->rdx;
		registers->rax = mapper->context->rax;
		registers->rcx = mapper->context->rcx;
		registers->r11 = mapper->context->ring_pointer.value;
		mark.spilled = NO_REGISTER;
	}
	uint64_t pointer = registers->r11;
	if (mark.state & STATE_ROTATED) {
		int bit = __builtin_ctzll(mapper->cache->region.ring_bytes);
		pointer = pointer << bit | pointer >> (64 - bit);
	}
	if (mark.state & STATE_PROGRAM_R11)
		pointer = mapper->context->ring_pointer.value;
	else
		registers->r11 = mapper->context->r11;
	mapper->stop->ring_pointer.value = pointer;

	unsigned ahead = mark.state & STATE_SPILLED_AHEAD ? sizeof(uint32_t) : 0;
	if (mark.state & STATE_FLAGS_IN_AX)
		native_restore_flags(registers, (uint16_t)registers->rax);
	if (mark.state & STATE_RAX_SPILLED)
		registers->rax = read_spill(mapper, SPILL_SECOND + ahead, 8);
	if (mark.spilled != NO_REGISTER)
		*native_register(registers, mark.spilled) =
			read_spill(mapper, SPILL_FIRST + ahead, 8);
}

/* Of two marks at one place, the first holds, unless the instruction there has faulted: a jump that
 * needs no code is then over. */
static struct mark mark_at(const struct cache *cache, const struct fragment *fragment,
			   uint16_t code, bool faulted)
{
	const struct mark *mark = &cache->marks.items[fragment->first_mark];
	const struct mark *last = mark + fragment->mark_count - 1;
	while (mark < last && mark[1].code <= code && (faulted || mark->code != code))
		mark++;
	return *mark;
}

static void stand_at_exit(const struct state_mapper *mapper, uint32_t index)
{
	const struct fragment_exit *exit = cache_exit(mapper->cache, index);
	mapper->registers->rip = exit->target;
	mapper->stop->offset = exit->offset;
	mapper->stop->step_next = exit->kind == EXIT_UNSAFE;
	if (exit->kind == EXIT_STEP) {
		struct native_stop *stop = mapper->stop;
		stop->fragment = cache_fragment(mapper->cache, exit->fragment);
		stop->position = exit->site - stop->fragment->code;
		struct mark mark = mark_at(mapper->cache, stop->fragment, stop->position, false);
		stop->unfinished = mark.unfinished;
		stop->tallied = mark.state & STATE_TALLIED;
		stop->step_next = true;
	}
	if (exit->kind < EXIT_STALE)
		mapper->stop->path_end = PATH_END_AT;
	else if (cache_fragment(mapper->cache, exit->fragment)->indirect)
		mapper->stop->path_end = PATH_END_WHOLE;
}

static void stand_at_lookup(const struct state_mapper *mapper, address_t target)
{
	mapper->registers->rip = target;
	mapper->stop->path_end = PATH_END_WHOLE;
}

static void stand_after_call(const struct state_mapper *mapper)
{
	mapper->registers->rip = mapper->registers->rcx = mapper->context->call_next;
	mapper->stop->path_end = PATH_END_AT;
	mapper->stop->offset = SYSCALL_INSN_BYTES;
	mapper->stop->in_syscall = true;
}

static void restore_from_mailbox(const struct state_mapper *mapper)
{
	struct user_regs_struct *registers = mapper->registers;
	const struct thread_context *context = mapper->context;
	registers->rcx = context->rcx;
	registers->rdx = context->rdx;
	registers->rsi = context->rsi;
	registers->rdi = context->rdi;
	registers->r10 = context->r10;
	registers->r11 = context->ring_pointer.value;
	native_restore_flags(registers, context->flags);
}

/* Maps a place from runtime_call on. The fragment of the call is gone if `flushed` is set. */
static void map_call(const struct state_mapper *mapper, cache_offset offset, bool flushed)
{
	struct user_regs_struct *registers = mapper->registers;
	struct native_stop *stop = mapper->stop;
	const struct cache *cache = mapper->cache;
	struct mark mark = {.spilled = NO_REGISTER};
	if (offset < runtime_offset(runtime_syscall))
		mark.spilled = REGISTER_RCX;
	else if (offset < runtime_offset(runtime_r11_saved))
		mark.state = STATE_PROGRAM_R11;
	bool buffering = offset >= runtime_offset(runtime_result_saved);
	if (buffering)
		registers->rax = mapper->context->rax;
	if (offset >= runtime_offset(runtime_flags_saved))
		restore_from_mailbox(mapper);
	restore_registers(mapper, mark);
	stop->in_own_code = buffering;
	if (offset >= runtime_offset(runtime_returned)) {
		stand_after_call(mapper);
		return;
	}
	registers->rip = mapper->context->call_next - SYSCALL_INSN_BYTES;
	stop->path_end = PATH_END_AT;
	/* The kernel may have gone back to restart the call. */
	if (registers->rcx ==
	    region_address(&cache->region, runtime_offset(runtime_returned)).value)
		registers->rcx = mapper->context->call_next;
	cache_offset back = mapper->context->call_back.value - cache->region.base.value;
	uint32_t index = flushed ? 0 : cache_fragment_at(cache, back);
	if (index) {
		stop->fragment = cache_fragment(cache, index);
		stop->position = back - stop->fragment->code;
	}
}

static void stand_before_call(const struct state_mapper *mapper)
{
	mapper->registers->rip = mapper->context->call_next - SYSCALL_INSN_BYTES;
	mapper->stop->path_end = PATH_END_AT;
}

/* Maps a place from runtime_sigreturn on. A fault there is ours, unless the call has just made it.
 */
static void map_sigreturn(const struct state_mapper *mapper, cache_offset offset)
{
	struct native_stop *stop = mapper->stop;
	struct mark mark = {.spilled = NO_REGISTER};
	bool called = offset >= runtime_offset(runtime_sigreturn_failed);
	bool asks = offset >= runtime_offset(runtime_sigreturn_refused) &&
		    offset < runtime_offset(runtime_sigreturn_accepted);
	if (offset >= runtime_offset(runtime_landing_spilled))
		mark = (struct mark){.state = STATE_RAX_SPILLED, .spilled = REGISTER_RCX};
	else if (called && offset < runtime_offset(runtime_landing_r11_saved))
		mark.state = STATE_PROGRAM_R11;
	else if (!called && !asks)
		mark.spilled = REGISTER_RCX;
	if (!called && offset >= runtime_offset(runtime_sigreturn_rax_saved))
		mapper->registers->rax = mapper->context->rax;
	if (!called && offset >= runtime_offset(runtime_sigreturn_flags_saved))
		native_restore_flags(mapper->registers, mapper->context->flags);
	restore_registers(mapper, mark);
	if (offset >= runtime_offset(runtime_frame_changed))
		stop->changed_frame = read_spill(mapper, SPILL_FRAME, sizeof(address_t));
	stop->in_own_code = offset != runtime_offset(runtime_sigreturn_failed) &&
			    offset != runtime_offset(runtime_landing);
	stop->left_handler = offset >= runtime_offset(runtime_landing);
	if (stop->left_handler)
		stand_at_lookup(mapper, mapper->context->target);
	else if (called)
		stand_after_call(mapper);
	else
		stand_before_call(mapper);
}

static bool map_runtime(const struct state_mapper *mapper, cache_offset offset)
{
	struct user_regs_struct *registers = mapper->registers;
	if (offset < runtime_offset(runtime_target_saved)) {
		stand_at_lookup(mapper, registers->rax);
		restore_registers(
			mapper, (struct mark){.state = STATE_RAX_SPILLED, .spilled = REGISTER_RCX});
		return true;
	}
	if (offset >= runtime_offset(runtime_rax_saved))
		registers->rax = mapper->context->rax;
	if (offset >= runtime_offset(runtime_all_saved))
		restore_from_mailbox(mapper);
	restore_registers(mapper, (struct mark){.spilled = NO_REGISTER});

	uint32_t request = REQUEST_LOOKUP;
	if (offset >= runtime_offset(runtime_all_saved))
		request = mapper->context->request;
	else if (offset >= runtime_offset(runtime_request))
		request = read_spill(mapper, SPILL_FIRST, sizeof(request));
	mapper->stop->step_next = request == REQUEST_CALL;
	if (request == REQUEST_LOOKUP)
		stand_at_lookup(mapper, mapper->context->target);
	else if (request == REQUEST_RETURN)
		stand_after_call(mapper);
	else if (request == REQUEST_CALL)
		stand_before_call(mapper);
	else if (request && request < mapper->cache->exits.count)
		stand_at_exit(mapper, request);
	else
		return false;
	return true;
}

address_t native_address(const struct path_segment *segments, size_t count, uint32_t offset)
{
	for (; count > 1 && offset >= segments->size; segments++, count--)
		offset -= segments->size;
	return segments->address + offset;
}

static void map_fragment(const struct state_mapper *mapper, const struct fragment *fragment,
			 uint16_t code, bool faulted)
{
	struct user_regs_struct *registers = mapper->registers;
	struct native_stop *stop = mapper->stop;
	struct mark mark = mark_at(mapper->cache, fragment, code, faulted);
	address_t in_rax = registers->rax;
	restore_registers(mapper, mark);
	stop->fragment = fragment;
	stop->position = code;
	stop->unfinished = mark.place == MARK_EXITING ? 0 : mark.unfinished;
	stop->tallied = mark.state & STATE_TALLIED;
	if (mark.place == MARK_LOOKUP) {
		stand_at_lookup(mapper, in_rax);
		return;
	}
	if (mark.place == MARK_OUTSIDE) {
		registers->rip = fragment->start;
		stop->path_end = fragment->indirect ? PATH_END_WHOLE : PATH_END_IMPLIED;
		return;
	}

	stop->in_own_code = false;
	stop->path_end = PATH_END_AT;
	stop->offset = mark.offset + (mark.place == MARK_COPIED ? code - mark.code : 0);
	stop->midway = mark.place == MARK_MIDWAY;
	assert(fragment->mark_count && mark.offset <= fragment->path_size);
	if (mark.place == MARK_EXITING)
		registers->rip =
			cache_exit(mapper->cache, fragment->first_exit + mark.exit)->target;
	else if (mark.place == MARK_BRANCHED)
		registers->rip = in_rax;
	else
		registers->rip =
			native_address(&mapper->cache->segments.items[fragment->first_segment],
				       fragment->segment_count, stop->offset);
}

bool native_state(const struct cache *cache, uint32_t slot, struct user_regs_struct *registers,
		  bool faulted, struct native_stop *stop)
{
	struct state_mapper mapper = {cache, region_context(&cache->region, slot), registers, stop};
	*stop = (struct native_stop){registers, .in_own_code = true};
	uint64_t offset = registers->rip - cache->region.base.value;
	if (offset < REGION_RUNTIME || offset >= cache->free)
		return false;
	if (offset < runtime_offset(runtime_call))
		return map_runtime(&mapper, offset);
	if (offset < runtime_offset(runtime_sigreturn)) {
		map_call(&mapper, offset, cache->region.slots.items[slot].evicted);
		return true;
	}

	if (offset < runtime_offset(runtime_end)) {
		map_sigreturn(&mapper, offset);
		return true;
	}
	uint32_t index = cache_fragment_at(cache, offset);
	if (index) {
		const struct fragment *fragment = cache_fragment(cache, index);
		map_fragment(&mapper, fragment, offset - fragment->code, faulted);
		return true;
	}
	index = cache_stub_at(cache, offset);
	if (index) {
		restore_registers(&mapper, (struct mark){.spilled = NO_REGISTER});
		stand_at_exit(&mapper, index);
	}
	return index;
}

bool native_branch_is_wild(const struct native_stop *stop)
{
	return stop->registers->rip + (UINT64_C(1) << 47) >= UINT64_C(1) << 48;
}

bool native_undo_branch(struct native_stop *stop, const struct path *path, uint32_t end)
{
	end = MIN(end, path->size);
	struct insn insn = {0};
	uint32_t offset = 0;
	while (insn_decode(&insn, native_address(path->segments, path->segment_count, offset),
			   path->code + offset, end - offset) &&
	       offset + insn.length < end)
		offset += insn.length;
	uint16_t popped = 0;
	if (insn.class == INSN_RETURN && insn.length >= 3 && path->code[end - 3] == 0xc2)
		memcpy(&popped, path->code + end - 2, sizeof(popped));
	if (insn.class == INSN_RETURN)
		stop->registers->rsp -= 8 + popped;
	else if (insn.class == INSN_INDIRECT_CALL)
		stop->registers->rsp += 8;
	else if (insn.class != INSN_INDIRECT_JUMP)
		return false;
	stop->registers->rip = insn.address;
	stop->path_end = PATH_END_AT;
	stop->offset = offset;
	stop->branch_undone = stop->step_next = true;
	return true;
}
