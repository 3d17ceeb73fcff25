/* The file that a thread names in a system call. */
#pragma once

#include "server/process/syscall_table.h"
#include "server/process/tracer.h"

/* Returns a path under /proc by which we reach the file that the call opens or executes. The caller
 * frees it. */
char *thread_path_of_call(struct thread *thread, const struct syscall *call);
