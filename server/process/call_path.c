#include "server/process/call_path.h"

#include <fcntl.h>
#include <limits.h>

char *thread_path_of_call(struct thread *thread, const struct syscall *call)
{
	const struct syscall_info *info = syscall_info(call->number);
	int directory = info->directory_argument
				? (int)syscall_argument(call, info->directory_argument)
				: AT_FDCWD;
	char name[PATH_MAX + 1] = {0};
	pid_t tid = thread_tid(thread);
	process_read(thread_process(thread), syscall_argument(call, info->path_argument), name,
		     PATH_MAX);
	if (name[0] == '/')
		return xasprintf("/proc/%d/root%s", tid, name);
	if (directory == AT_FDCWD)
		return xasprintf("/proc/%d/cwd/%s", tid, name);
	return xasprintf("/proc/%d/fd/%d%s%s", tid, directory, name[0] ? "/" : "", name);
}
