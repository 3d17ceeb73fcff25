/* Breakpoints of every kind, and the debug registers that hold the hardware ones. */
#include <errno.h>
#include <inttypes.h>

#include "server/process/internal.h"

#define DR_STATUS 6
#define DR_CONTROL 7

static uintptr_t debug_register(int number)
{
	return offsetof(struct user, u_debugreg) + number * sizeof(long);
}

/* A slot's bits in DR7: local enable, then the kind of access and the length. */
static uintptr_t control_bits(const struct debug_slot *slot, int index)
{
	static const uint8_t lengths[] = {[1] = 0, [2] = 1, [4] = 3, [8] = 2};
	static const uint8_t accesses[] = {
		[BREAKPOINT_HARDWARE] = 0, [BREAKPOINT_WRITE] = 1, [BREAKPOINT_ACCESS] = 3};
	uintptr_t field = accesses[slot->kind] | lengths[slot->size] << 2;
	return (uintptr_t)1 << 2 * index | field << (16 + 4 * index);
}

void debug_registers_disable(pid_t tid)
{
	trace(PTRACE_POKEUSER, tid, debug_register(DR_CONTROL), 0);
}

void debug_registers_apply(struct thread *thread)
{
	const struct process *process = thread->process;
	if (thread->debug_version == process->debug_version)
		return;
	thread->debug_version = process->debug_version;
	/* The kernel checks each address against the length that its slot had before. Disabling the
	 * slots first makes them all one byte long. */
	debug_registers_disable(thread->tid);
	uintptr_t control = 0;
	for (int i = 0; i < DEBUG_SLOTS; i++) {
		if (process->debug[i].users) {
			trace(PTRACE_POKEUSER, thread->tid, debug_register(i),
			      process->debug[i].address);
			control |= control_bits(&process->debug[i], i);
		}
	}
	if (control &&
	    trace(PTRACE_POKEUSER, thread->tid, debug_register(DR_CONTROL), control) < 0 &&
	    errno != ESRCH)
		notice("cannot set the debug registers of thread %d: %s", thread->tid,
		       strerror(errno));
}

const struct debug_slot *debug_registers_hit(struct thread *thread)
{
	const struct process *process = thread->process;
	if (!thread->debug_version)
		return NULL;
	long status = trace(PTRACE_PEEKUSER, thread->tid, debug_register(DR_STATUS), 0);
	for (int i = 0; i < DEBUG_SLOTS && status != -1; i++)
		if (status >> i & 1 && process->debug[i].users)
			return &process->debug[i];
	return NULL;
}

bool process_watches(const struct process *process, struct range range)
{
	for (int i = 0; i < DEBUG_SLOTS; i++) {
		const struct debug_slot *slot = &process->debug[i];
		if (slot->users && range_overlaps(range_sized(slot->address, slot->size), range))
			return true;
	}
	return false;
}

bool process_has_debug_slot(const struct process *process, enum breakpoint_kind kind,
			    address_t address)
{
	for (int i = 0; i < DEBUG_SLOTS; i++) {
		const struct debug_slot *slot = &process->debug[i];
		if (slot->users && slot->kind == kind && slot->address == address)
			return true;
	}
	return false;
}

bool space_breaks_at(const struct space *space, address_t address)
{
	if (space_has_int3(space, address))
		return true;
	for (struct process *process = NULL;
	     (process = tracer_next_process(space->tracer, process));)
		if (process->space == space &&
		    process_has_debug_slot(process, BREAKPOINT_HARDWARE, address))
			return true;
	return false;
}

/* Adds `change`, which is 1 or -1, to the users of the slot that matches. Returns false if no slot
 * is free, or there is none to remove from. */
static bool change_slot(struct debug_slot *slots, struct debug_slot wanted, int change)
{
	struct debug_slot *found = NULL;
	for (struct debug_slot *slot = slots; slot < slots + DEBUG_SLOTS; slot++) {
		if (slot->users && slot->kind == wanted.kind && slot->address == wanted.address &&
		    slot->size == wanted.size) {
			slot->users += change;
			return true;
		}
		if (!slot->users && !found)
			found = slot;
	}
	if (change < 0 || !found)
		return false;
	*found = wanted;
	found->users = 1;
	return true;
}

/* A slot covers 1, 2, 4 or 8 aligned bytes, so a wider or unaligned range takes several. */
static struct error *change_slots(struct process *process, enum breakpoint_kind kind,
				  address_t address, size_t size, int change)
{
	if (kind == BREAKPOINT_READ)
		return error_errno(EOPNOTSUPP, "x86 cannot watch for reads alone");
	if (kind == BREAKPOINT_HARDWARE) {
		if (change > 0 && process_has_debug_slot(process, kind, address))
			return NULL;
		size = 1;
	}
	struct range range = range_sized(address, size);
	if (range.end >> 56)
		return error_errno(EINVAL, "0x%" PRIx64 " is not in the program", address);

	/* Running threads may report a hit in a slot; they must do so before it changes. */
	process_pause(process);
	struct debug_slot slots[DEBUG_SLOTS];
	memcpy(slots, process->debug, sizeof(slots));
	for (address_t at = range.begin; at < range.end;) {
		uint8_t piece = 8;
		while (at % piece || piece > range.end - at)
			piece /= 2;
		if (!change_slot(slots, (struct debug_slot){at, piece, kind, 0}, change))
			return change > 0 ? error_errno(ENOSPC, "all debug registers are in use")
					  : error_errno(ENOENT, "no breakpoint at 0x%" PRIx64, at);
		at += piece;
	}
	memcpy(process->debug, slots, sizeof(slots));
	process->debug_version++;
	if (process->attached && !process->guarded_debug)
		process->guarded_debug = guard_add(process->tracer->guard, process->pid,
						   GUARD_DEBUG_REGISTERS, 0, 0);
	/* Debug registers are otherwise set at the next resume. If we are killed there is no such
	 * resume, so a removal takes effect now. */
	for (struct thread *thread = NULL;
	     change < 0 && process->attached && (thread = process_next_thread(process, thread));)
		if (thread->motion == MOTION_NONE)
			debug_registers_apply(thread);
	if (kind == BREAKPOINT_HARDWARE && process->space)
		NOTIFY(process->tracer, breakpoint_changed, process->space, address);
	return NULL;
}

struct error *process_insert_breakpoint(struct process *process, enum breakpoint_owner owner,
					enum breakpoint_kind kind, address_t address, size_t size)
{
	if (process->dead)
		return error_errno(ESRCH, "process %d has ended", process->pid);
	if (kind == BREAKPOINT_SOFTWARE)
		return space_insert_int3(process->space, owner, address);
	return change_slots(process, kind, address, size, 1);
}

struct error *process_remove_breakpoint(struct process *process, enum breakpoint_owner owner,
					enum breakpoint_kind kind, address_t address, size_t size)
{
	if (process->dead)
		return NULL;
	if (kind == BREAKPOINT_SOFTWARE)
		return space_remove_int3(process->space, owner, address);
	return change_slots(process, kind, address, size, -1);
}

void process_clear_debug_slots(struct process *process)
{
	for (struct debug_slot *slot = process->debug; slot < process->debug + DEBUG_SLOTS; slot++)
		while (slot->users)
			if (error_report(change_slots(process, slot->kind, slot->address,
						      slot->size, -1)))
				break;
}

void process_clear_breakpoints(struct process *process, enum breakpoint_owner owner)
{
	if (!process->dead)
		space_remove_every_int3(process->space, owner);
}
