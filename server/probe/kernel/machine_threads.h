/* Lists the threads of the machine from /proc. The kernel's events say nothing of which process an
 * older thread belongs to, or which program it runs. */
#pragma once

#include "decoder/kernel/ring_log.h"

/* The facts last only for the call. */
typedef void machine_thread_fn(void *context, const struct ring_task_facts *facts);

void machine_threads_of(pid_t pid, machine_thread_fn *take, void *context);
void machine_threads_all(machine_thread_fn *take, void *context);
