/* Preloaded into trstub, this makes every file seem an hour older than it is. It also writes a byte
 * to the file `reads` each time that trstub reads the code of kept.c from a process, to compare it.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

__attribute__((constructor)) static void leave_the_program_alone(void)
{
	unsetenv("LD_PRELOAD");
}

time_t time(time_t *result)
{
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	if (result)
		*result = now.tv_sec + 3600;
	return now.tv_sec + 3600;
}

ssize_t process_vm_readv(pid_t pid, const struct iovec *here, unsigned long count,
			 const struct iovec *there, unsigned long its_count, unsigned long flags)
{
	ssize_t got = syscall(SYS_process_vm_readv, pid, here, count, there, its_count, flags);
	if (got > 0 && memmem(here->iov_base, here->iov_len, "\x33\x22\x11\xc3", 4)) {
		int fd = open("reads", O_WRONLY | O_CREAT | O_APPEND, 0600);
		if (write(fd, "r", 1) != 1)
			abort();
		close(fd);
	}
	return got;
}
