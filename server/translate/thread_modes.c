#include "server/translate/thread_modes.h"

#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "server/translate/insn_info.h"
#include "server/translate/protection_keys.h"
#include "server/translate/translated_space.h"

#define FLAG_TRAP 0x100
#define FLAG_ALIGNMENT_CHECK 0x40000
#define ARCH_ENABLE_SHADOW_STACK 0x5001
#define NOTE_SHADOW_STACK 0x204
#define GET_DISPATCH_CONFIGURATION 0x4211
#define RED_ZONE 128
/* This many steps take a good part of a second. */
#define MANY_STEPS 5000

static const char shadow_stack[] = "it has a shadow stack";
static const char dispatch[] = "it intercepts its own system calls by their address";

/* The kernel has the register only while the thread has a shadow stack. */
const char *thread_modes_obstacle(struct thread *thread)
{
	uint64_t pointer, configuration[4] = {PR_SYS_DISPATCH_OFF};
	if (ptrace(PTRACE_GETREGSET, thread_tid(thread), NOTE_SHADOW_STACK,
		   &(struct iovec){&pointer, sizeof(pointer)}) == 0)
		return shadow_stack;
	ptrace(GET_DISPATCH_CONFIGURATION, thread_tid(thread), sizeof(configuration),
	       configuration);
	return configuration[0] != PR_SYS_DISPATCH_OFF ? dispatch : NULL;
}

const char *thread_modes_changed_by(const struct syscall *call)
{
	int option = (int)call->arguments[0];
	if (call->number == SYS_arch_prctl && option == ARCH_ENABLE_SHADOW_STACK)
		return shadow_stack;
	if (call->number == SYS_prctl && option == PR_SET_SYSCALL_USER_DISPATCH &&
	    call->arguments[1] != PR_SYS_DISPATCH_OFF)
		return dispatch;
	return NULL;
}

/* Only the thread itself can ask. The answer goes below its red zone, and is then written over. */
static bool tsc_faults(struct thread *thread)
{
	int fd = space_memory_fd(process_space(thread_process(thread))), old, mode = PR_TSC_ENABLE;
	off_t place = (off_t)(thread_registers(thread)->rsp - RED_ZONE - sizeof(mode));
	if (pread(fd, &old, sizeof(old), place) != sizeof(old))
		return false;
	struct error *error = seccomp_inject(translated_thread_of(thread)->filters, thread, NULL,
					     SYS_prctl, (const uint64_t[6]){PR_GET_TSC, place});
	bool answered = !error && pread(fd, &mode, sizeof(mode), place) == sizeof(mode) &&
			pwrite(fd, &old, sizeof(old), place) == sizeof(old);
	error_free(error);
	return answered && mode == PR_TSC_SIGSEGV;
}

void thread_modes_discover(struct thread *thread)
{
	struct translated_space *translated = translated_space_of_thread(thread);
	struct translated_thread *state = translated_thread_of(thread);
	state->modes_are_known = true;
	state->may_deny_our_key = protection_keys_deny_ours(thread);
	if (!translated->worker)
		translated->locks_future |= proc_status_number(thread_tid(thread), "VmLck", 10) > 0;
	if (tsc_faults(thread))
		translated_space_use_tsc(translated, false);
}

/* With any of these, our own instructions would trap. */
const char *thread_modes_need_steps(struct thread *thread)
{
	if (thread_registers(thread)->eflags & FLAG_TRAP)
		return "it has set the trap flag";
	if (thread_registers(thread)->eflags & FLAG_ALIGNMENT_CHECK)
		return "it has set the alignment-check flag";
	if (translated_thread_of(thread)->may_deny_our_key && protection_keys_deny_ours(thread))
		return "it denies itself the memory with protection key 0";
	return NULL;
}

static const char *why_stepped(struct thread *thread, const struct step *step)
{
	struct insn_info info;
	if (step->uprobe)
		return "the kernel has uprobes in it";
	if (!insn_info_decode(&info, step->code, step->insn.length, false) || info.native)
		return "it runs instructions that cannot be translated";
	return thread_modes_need_steps(thread);
}

void thread_modes_stepped(struct thread *thread, const struct step *step)
{
	struct translated_space *translated = translated_space_of_thread(thread);
	if (step->mnemonic == ZYDIS_MNEMONIC_WRPKRU && thread_registers(thread)->rax & 3)
		translated_thread_of(thread)->may_deny_our_key = true;
	if (translated->slow_steps == MANY_STEPS)
		return;
	const char *why = step->insn.class != INSN_SYSCALL ? why_stepped(thread, step)
			  : translated->calls_in_place
				  ? "its seccomp filter looks at where each call is made"
				  : NULL;
	if (why && ++translated->slow_steps == MANY_STEPS)
		notice("process %d is often stepped, and so runs slowly: %s",
		       process_pid(thread_process(thread)), why);
}
