#include "server/process/fatal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>

#include "server/process/internal.h"
#include "server/process/proc.h"

#define STAT_IGNORED 33 /* the number of a field; the caught signals come next */
#define STAT_MOST_BYTES 1280

static uint64_t number_after(struct buffer *text, const char *label, int base)
{
	const char *found = strstr(buffer_text(text), label);
	return found ? strtoull(found + strlen(label), NULL, base) : 0;
}

/* Reads a thread's `stat` file. The last one stays open, since signals tend to come in numbers. */
static void read_stat(struct thread *thread, char *text, size_t size)
{
	struct tracer *tracer = thread->process->tracer;
	ssize_t got =
		tracer->stat_tid == thread->tid ? pread(tracer->stat_fd, text, size - 1, 0) : 0;
	if (got <= 0) {
		char name[32];
		snprintf(name, sizeof(name), "task/%d/stat", thread->tid);
		cleanup_close(&tracer->stat_fd);
		tracer->stat_fd = proc_open(thread->tid, name, O_RDONLY);
		tracer->stat_tid = thread->tid;
		got = pread(tracer->stat_fd, text, size - 1, 0);
	}
	text[MAX(got, 0)] = '\0';
}

/* `stat` is much quicker to read than `status`, but has only the first 31 signals. The thread's
 * name, its second field, may hold anything. */
enum disposition signal_disposition(struct thread *thread, int number)
{
	uint64_t ignored = 0, caught = 0;
	if (number < FIRST_QUEUED_SIGNAL) {
		char text[STAT_MOST_BYTES];
		read_stat(thread, text, sizeof(text));
		char *field = strrchr(text, ')');
		for (int i = 2; field && i < STAT_IGNORED; i++)
			field = strchr(field + 1, ' ');
		ignored = field ? strtoull(field, &field, 10) : 0;
		caught = field ? strtoull(field, NULL, 10) : 0;
	} else {
		CLEANUP(buffer_deinit) struct buffer status = {0};
		error_free(proc_read(thread->tid, "status", &status));
		ignored = number_after(&status, "\nSigIgn:", 16);
		caught = number_after(&status, "\nSigCgt:", 16);
	}
	if (caught & SIGNAL_BIT(number))
		return DISPOSITION_CAUGHT;
	return ignored & SIGNAL_BIT(number) ? DISPOSITION_IGNORED : DISPOSITION_DEFAULT;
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
