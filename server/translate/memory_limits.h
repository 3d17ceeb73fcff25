/* The kernel's limits on a process's memory, against which the translator's mappings count too: on
 * address space, on locked memory, and on the number of mappings. */
#pragma once

#include <sys/resource.h>

#include "server/process/syscall_table.h"
#include "server/process/tracer.h"

/* RLIMIT_AS as the program has set it, if we have raised it since. Fork and exec keep the limit. */
struct address_limit {
	bool raised;
	struct rlimit own;
};

/* Gives a process that is to run natively its own limit back. */
void memory_limits_restore(struct process *process);
/* The RLIMIT_AS of the thread's process. */
rlim_t memory_limits_on_addresses(const struct thread *thread);
/* A thread that steps a call has entered it, or has returned from it. */
void memory_limits_entered_call(struct thread *thread, const struct syscall *call);
void memory_limits_call_returned(struct thread *thread, const struct syscall *call);
/* Acts on the result of the call that a paused thread has just made. If only our mappings have made
 * it fail, the limit is raised or they are taken out, and the call is made again. This may pause
 * the other threads. */
void memory_limits_after_call(struct thread *thread, const struct syscall *call);
