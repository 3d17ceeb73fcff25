/* What the kernel does about signals that end a process. */
#pragma once

#include "server/process/tracer.h"

#define SIGNAL_BIT(number) (UINT64_C(1) << ((number)-1))
#define FIRST_QUEUED_SIGNAL 32
/* An instruction can raise the signals in this set. */
#define INSTRUCTION_SIGNALS                                                                        \
	(SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGFPE) |      \
	 SIGNAL_BIT(SIGTRAP) | SIGNAL_BIT(SIGSYS))
/* The signals in this set tell of a bug, whoever sends them. */
#define FAULT_SIGNALS (INSTRUCTION_SIGNALS | SIGNAL_BIT(SIGABRT))
#define CORE_DUMPING_SIGNALS                                                                       \
	(FAULT_SIGNALS | SIGNAL_BIT(SIGQUIT) | SIGNAL_BIT(SIGXCPU) | SIGNAL_BIT(SIGXFSZ))

static inline bool signal_is_fault(int number)
{
	return FAULT_SIGNALS & SIGNAL_BIT(number);
}

static inline bool signal_dumps_core(int number)
{
	return CORE_DUMPING_SIGNALS & SIGNAL_BIT(number);
}

enum disposition {
	DISPOSITION_DEFAULT,
	DISPOSITION_IGNORED,
	DISPOSITION_CAUGHT
};

/* The disposition of a signal that a thread is stopped for. A fault that was blocked or ignored has
 * the default one, since the kernel has reset it. */
enum disposition signal_disposition(struct thread *thread, int number);
/* Whether a paused thread was blocked in a system call. */
bool thread_was_waiting(struct thread *thread);
/* Keeps the kernel from dumping a process's core, whether to a file or to a program. */
void forbid_kernel_core(pid_t pid);
/* How many processes the OOM killer has ended on this machine. */
uint64_t oom_kills_so_far(void);
