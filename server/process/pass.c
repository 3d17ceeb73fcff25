/* Taking a thread past a breakpoint that stays in place for the others. */
#include "server/process/internal.h"

void thread_pass_breakpoint(struct thread *thread)
{
	thread->passing = true;
	thread->passing_at = thread_registers(thread)->rip;
}

bool pass_is_due(struct thread *thread)
{
	if (thread->passing && thread_registers(thread)->rip != thread->passing_at)
		thread->passing = false;
	return thread->passing;
}

/* Blocks every signal but those that the instruction itself can raise, and returns the ones that it
 * blocked. A handler that ran first would return to the breakpoint, and one arrival would count
 * twice. */
static uint64_t hold_signals(struct thread *thread)
{
	uint64_t mask = thread_signal_mask(thread);
	thread_set_signal_mask(thread, mask | ~INSTRUCTION_SIGNALS);
	return ~mask & ~INSTRUCTION_SIGNALS;
}

/* The wait for the step is short, since a system call is only entered. Nothing is resumed
 * meanwhile, so no other thread runs while the int3 is out. A `rep` instruction needs one pass_step
 * for each round. */
bool pass_step(struct thread *thread)
{
	struct process *process = thread->process;
	struct space *space = process->space;
	address_t address = thread->passing_at;
	if (space_has_int3(space, address))
		space_pause(space);
	if (thread->stage != THREAD_ALIVE || process->space != space ||
	    thread->stopped_at == STOPPED_AT_EXIT)
		return false;

	uint64_t held = hold_signals(thread);
	space->users++; /* The process may be killed during the step. */
	uint64_t saved = space_lift_int3(space, address);
	bool moved = step_begin(thread);
	while (thread->stage == THREAD_ALIVE && thread->motion != MOTION_NONE &&
	       wait_and_dispatch(process->tracer, true))
		;
	space_restore_int3(space, address, saved);
	space_unuse(space);
	if (thread->stage != THREAD_ALIVE)
		return true;
	/* A fault unblocks its own signal, so the old mask cannot simply be put back. */
	thread_set_signal_mask(thread, thread_signal_mask(thread) & ~held);
	/* A thread that is still at the address has either jumped to itself or not run yet. */
	bool branched = thread->step.insn.class != INSN_PLAIN &&
			thread->stopped_at == STOPPED_AT_SIGNAL &&
			thread->siginfo.si_signo == SIGTRAP;
	thread->passing = !branched && thread_registers(thread)->rip == address;
	return moved;
}
