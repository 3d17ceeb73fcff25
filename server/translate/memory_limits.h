/* The kernel's limits on a process's memory, against which the translator's mappings count too: on
 * address space, on locked memory, and on the number of mappings. */
#pragma once

#include <sys/resource.h>

#include "server/process/syscall_table.h"
#include "server/process/tracer.h"

struct space;

/* A process has its own RLIMIT_AS even if it shares its memory. Fork and exec keep the limit. */
void memory_limits_inherit(struct process *child, struct process *parent);
void memory_limits_forget(struct process *process);
/* Gives its own limit back to a paused process that is to run natively, or to each of a space. */
void memory_limits_restore(struct process *process);
void memory_limits_restore_all(struct space *space);
/* Sets the RLIMIT_AS of each process of the space to its own plus our mappings, and `coming` bytes
 * that we are about to map. A stack grows with no call that could be made again, so this is needed
 * whenever our mappings change. */
void memory_limits_adjust(struct space *space, uint64_t coming);
/* Whether any process of the space has an RLIMIT_AS. */
bool memory_limits_on_addresses(const struct space *space);
/* A thread that steps a call has entered it, or has returned from it. */
void memory_limits_entered_call(struct thread *thread, const struct syscall *call);
void memory_limits_call_returned(struct thread *thread, const struct syscall *call);
/* Acts on the result of the call that a paused thread has just made. If only our mappings have made
 * it fail, the limit is raised or they are taken out, and the call is made again. This may pause
 * the other threads. */
void memory_limits_after_call(struct thread *thread, const struct syscall *call);
