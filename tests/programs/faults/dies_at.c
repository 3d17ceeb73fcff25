/* A library to preload into trstub, which kills it just before its Nth call of ptrace or pwrite.
 * Those are the calls that change a traced process. DIE_AT gives N. */
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static long calls_left;
static pid_t stub;

__attribute__((constructor)) static void start(void)
{
	calls_left = atol(getenv("DIE_AT"));
	stub = getpid();
}

static void count(void)
{
	if (getpid() == stub && !--calls_left)
		raise(SIGKILL);
}

long ptrace(int request, pid_t tid, void *address, void *data)
{
	const int peek_user = 3;
	long word;
	count();
	if (request > peek_user)
		return syscall(SYS_ptrace, request, tid, address, data);
	return syscall(SYS_ptrace, request, tid, address, &word) < 0 ? -1 : word;
}

ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset)
{
	count();
	return syscall(SYS_pwrite64, fd, bytes, size, offset);
}
