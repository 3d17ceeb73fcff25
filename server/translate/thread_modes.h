/* Settings of a thread under which translated code would not work. A thread may have turned one on
 * before we met it, so each is both asked for and watched for. */
#pragma once

#include "server/process/observer.h"
#include "server/process/syscall_table.h"

/* These two return why no thread of the process can run translated, or NULL: as a stopped thread is
 * now, or once a call has succeeded. */
const char *thread_modes_obstacle(struct thread *thread);
const char *thread_modes_changed_by(const struct syscall *call);

/* Finds out the settings of a thread that is about to enter the cache for the first time. This may
 * pause the other threads. */
void thread_modes_discover(struct thread *thread);
/* Returns why a stopped thread must be stepped for now, or NULL. */
const char *thread_modes_need_steps(struct thread *thread);
/* Follows the settings through a native step, and says so if the process takes many that only the
 * translator needs. */
void thread_modes_stepped(struct thread *thread, const struct step *step);
