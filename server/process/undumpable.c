/* The children of a process that has made itself undumpable.
 *
 * Without CAP_SYS_PTRACE, not even its tracer may open such a process's memory. We opened the
 * parent's before it made that choice, but a forked child is born with it. So the child is made
 * dumpable for as long as the opening takes, before it has run any instruction. */
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "server/process/internal.h"
#include "server/process/proc.h"

/* Returns whether the call succeeded. The child has the seccomp filters of its parent. */
static bool call_prctl(struct thread *parent, struct thread *child, uint64_t *result, int option,
		       uint64_t value)
{
	const uint64_t arguments[6] = {option, value};
	return thread_may_call(parent, SYS_prctl, arguments) &&
	       !error_report(thread_inject(child, result, SYS_prctl, arguments));
}

void undumpable_open_child(struct thread *parent, struct thread *child)
{
	struct space *space = child->process->space, *original = parent->process->space;
	if (space->memory_fd >= 0 || original->memory_fd < 0 || !thread_is_64_bit(parent) ||
	    error_report(space_find_syscall_site(original)))
		return;
	space->syscall_site = original->syscall_site;
	/* The setting may also be 2, which only the kernel could put back. */
	uint64_t setting;
	if (!thread_may_call(parent, SYS_prctl, (const uint64_t[6]){PR_SET_DUMPABLE, 0}) ||
	    !call_prctl(parent, child, &setting, PR_GET_DUMPABLE, 0) || setting != 0 ||
	    !call_prctl(parent, child, NULL, PR_SET_DUMPABLE, 1))
		return;
	cleanup_close(&space->maps_fd);
	space->memory_fd = proc_open(child->tid, "mem", O_RDWR);
	space->maps_fd = proc_open(child->tid, "maps", O_RDONLY);
	call_prctl(parent, child, NULL, PR_SET_DUMPABLE, 0);
}
