/* Running one native instruction without the program noticing. */
#include <sys/syscall.h>

#include "server/process/internal.h"
#include "server/process/proc.h"

static bool is_repeated_string(const ZydisDecodedInstruction *decoded)
{
	uint8_t opcode = decoded->opcode;
	bool string = (opcode >= 0xa4 && opcode <= 0xaf) || (opcode >= 0x6c && opcode <= 0x6f);
	if (!string || decoded->encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY ||
	    decoded->opcode_map != ZYDIS_OPCODE_MAP_DEFAULT)
		return false;
	for (int i = 0; i < decoded->raw.prefix_count; i++)
		if ((decoded->raw.prefixes[i].value & 0xfe) == 0xf2)
			return true;
	return false;
}

void thread_read_step(struct thread *thread, struct step *step)
{
	*step = (struct step){.restart = restart_is_pending(thread)};
	address_t pc = thread_registers(thread)->rip - (step->restart ? SYSCALL_BYTES : 0);
	size_t size = process_read(thread->process, pc, step->code, sizeof(step->code));
	uprobes_read_step(thread, step, pc, &size);
	ZydisDecodedInstruction decoded;
	if (insn_decode_raw(&step->insn, &decoded, pc, step->code, size)) {
		step->mnemonic = decoded.mnemonic;
		step->repeats = is_repeated_string(&decoded);
	} else {
		step->insn = (struct insn){.address = pc};
	}
}

static bool is_system_call(const struct step *step)
{
	return step->insn.class == INSN_SYSCALL || step->mnemonic == ZYDIS_MNEMONIC_SYSENTER ||
	       (step->mnemonic == ZYDIS_MNEMONIC_INT && step->code[step->insn.length - 1] == 0x80);
}

static bool raises_trap(const struct step *step)
{
	return step->mnemonic == ZYDIS_MNEMONIC_INT3 || step->mnemonic == ZYDIS_MNEMONIC_INT1 ||
	       step->mnemonic == ZYDIS_MNEMONIC_INT;
}

bool step_begin(struct thread *thread)
{
	const struct driver *driver = thread->process->tracer->driver;
	const struct step *step = &thread->step;
	thread_read_step(thread, &thread->step);
	if (thread->driven && !driver->will_step(thread, step))
		return false;

	/* A single step would leave the trap flag in r11, and in a new thread. */
	bool breaks = space_has_int3(thread->process->space, step->insn.address);
	if (is_system_call(step) && !breaks) {
		transfer_rewind(thread);
		thread_move(thread, PTRACE_SYSCALL, 0, MOTION_SYSCALL);
		return true;
	}

	/* A trap while SIGTRAP is blocked makes the kernel unblock it and reset its handler, even
	 * though the program never gets the signal. So we unblock it for the step, unless the
	 * program's own trap is due, which must still have that effect. */
	thread->own_trap_flag = thread_registers(thread)->eflags & FLAG_TRAP;
	uint64_t mask = thread_signal_mask(thread);
	thread->trap_unblocked = mask & SIGNAL_BIT(SIGTRAP) && !thread->own_trap_flag &&
				 (breaks || !raises_trap(step));
	if (thread->trap_unblocked)
		thread_set_signal_mask(thread, mask & ~SIGNAL_BIT(SIGTRAP));
	if (!thread->stepped_last)
		thread->trap_ignored =
			proc_status_number(thread->tid, "SigIgn", 16) & SIGNAL_BIT(SIGTRAP);
	thread_move(thread, PTRACE_SINGLESTEP, 0, MOTION_STEP);
	return true;
}

/* Any trap makes the kernel change an ignored SIGTRAP to its default. Only a call by the program
 * can change it back, so we inject one. */
void step_repair_trap_action(struct thread *thread)
{
	struct {
		uint64_t handler, flags, restorer, mask;
	} action = {0};
	const uint64_t somewhere = thread_registers(thread)->rsp;
	if (!thread->trap_ignored || !thread_is_64_bit(thread) ||
	    !thread_may_call(thread, SYS_rt_sigaction,
			     (const uint64_t[6]){SIGTRAP, 0, somewhere, sizeof(action.mask)}) ||
	    !thread_may_call(thread, SYS_rt_sigaction,
			     (const uint64_t[6]){SIGTRAP, somewhere, 0, sizeof(action.mask)}))
		return;
	address_t copy = thread_write_scratch(thread, &action, sizeof(action));
	struct error *error =
		thread_inject(thread, NULL, SYS_rt_sigaction,
			      (const uint64_t[6]){SIGTRAP, 0, copy, sizeof(action.mask)});
	if (!error && process_read(thread->process, copy, &action, sizeof(action)) &&
	    !action.handler) {
		action.handler = (uintptr_t)SIG_IGN;
		copy = thread_write_scratch(thread, &action, sizeof(action));
		error = thread_inject(thread, NULL, SYS_rt_sigaction,
				      (const uint64_t[6]){SIGTRAP, copy, 0, sizeof(action.mask)});
	}
	error_free(error);
}

bool step_end(struct thread *thread, bool holds_signal)
{
	if (!thread->trap_unblocked)
		return true;
	thread->trap_unblocked = false;
	thread_set_signal_mask(thread, thread_signal_mask(thread) | SIGNAL_BIT(SIGTRAP));
	if (!holds_signal || thread->siginfo.si_signo != SIGTRAP)
		return true;
	/* Unblocking lets a pending SIGTRAP of the program's through. We keep that signal until the
	 * step's own trap has come, and then make it pending again. */
	if (thread->siginfo.si_code <= 0) {
		thread->waiting_trap = thread->siginfo;
		return false;
	}
	if (thread->waiting_trap.si_signo)
		thread_resend(thread, &thread->waiting_trap);
	thread->waiting_trap.si_signo = 0;
	return true;
}

/* pushf stores the trap flag that stepping set, and a later popf would turn it on for the
 * program. */
static void hide_pushed_trap_flag(struct thread *thread)
{
	int fd = thread->process->space->memory_fd;
	off_t high_byte = (off_t)thread_registers(thread)->rsp + 1;
	uint8_t byte;
	if (pread(fd, &byte, 1, high_byte) != 1)
		return;
	byte &= ~(FLAG_TRAP >> 8);
	if (pwrite(fd, &byte, 1, high_byte) != 1)
		notice("cannot hide the trap flag from thread %d", thread->tid);
}

void step_finish(struct thread *thread)
{
	const struct step *step = &thread->step;
	uprobes_finish_step(thread);
	bool pushed_flags =
		step->mnemonic == ZYDIS_MNEMONIC_PUSHFQ || step->mnemonic == ZYDIS_MNEMONIC_PUSHF;
	bool popped_flags =
		step->mnemonic == ZYDIS_MNEMONIC_POPFQ || step->mnemonic == ZYDIS_MNEMONIC_POPF;
	if (pushed_flags && !thread->own_trap_flag)
		hide_pushed_trap_flag(thread);
	if (popped_flags) {
		/* After stepping a popf the kernel takes any trap flag for the program's, even one
		 * that it sets itself for the next step. Any other kind of resume ends that. */
		thread->needs_plain_resume = true;
	}
	bool unfinished = step->repeats && thread_registers(thread)->rip == step->insn.address;
	if (thread->driven && !unfinished)
		NOTIFY(thread->process->tracer, stepped, thread, step);
}

void step_report(struct thread *thread)
{
	address_t pc = thread_registers(thread)->rip;
	if (thread->resume.step && (!range_contains(thread->resume.range, pc) ||
				    space_breaks_at(thread->process->space, pc)))
		thread_post(thread, (struct event){.kind = EVENT_STEPPED});
}
