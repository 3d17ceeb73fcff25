#include "server/process/fatal.h"

#include <errno.h>
#include <sys/resource.h>

#include "server/process/internal.h"
#include "server/process/proc.h"

static uint64_t number_after(struct buffer *text, const char *label, int base)
{
	const char *found = strstr(buffer_text(text), label);
	return found ? strtoull(found + strlen(label), NULL, base) : 0;
}

enum disposition signal_disposition(pid_t tid, int number)
{
	CLEANUP(buffer_deinit) struct buffer status = {0};
	error_free(proc_read(tid, "status", &status));
	if (number_after(&status, "\nSigCgt:", 16) & SIGNAL_BIT(number))
		return DISPOSITION_CAUGHT;
	return number_after(&status, "\nSigIgn:", 16) & SIGNAL_BIT(number) ? DISPOSITION_IGNORED
									   : DISPOSITION_DEFAULT;
}

bool thread_was_waiting(struct thread *thread)
{
	const struct user_regs_struct *registers = thread_registers(thread);
	return (int64_t)registers->orig_rax >= 0 &&
	       ((int64_t)registers->rax == -EINTR || restart_is_code(registers->rax));
}

/* When core_pattern is a pipe, the kernel honours no limit except one of exactly one byte. That
 * limit is also too small for a file. */
void forbid_kernel_core(pid_t pid)
{
	struct rlimit limit;
	if (prlimit(pid, RLIMIT_CORE, NULL, &limit) < 0)
		return;
	limit.rlim_cur = MIN(1, limit.rlim_max);
	prlimit(pid, RLIMIT_CORE, &limit, NULL);
}

uint64_t oom_kills_so_far(void)
{
	CLEANUP(buffer_deinit) struct buffer counts = {0};
	error_free(buffer_read_file(&counts, "/proc/vmstat"));
	return number_after(&counts, "\noom_kill ", 10);
}
