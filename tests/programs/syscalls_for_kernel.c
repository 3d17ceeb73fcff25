/* Makes system calls whose work in the kernel is known. */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static int ends[2];

static void send_byte(void)
{
	if (write(ends[1], "x", 1) != 1)
		abort();
}

static void *send_from_thread(void *unused)
{
	send_byte();
	return unused;
}

static void slurp(const char *path, size_t size)
{
	char bytes[256];
	int fd = open(path, O_RDONLY);
	if (read(fd, bytes, size) < 0)
		abort();
	close(fd);
}

static void touch(char *page)
{
	*page = 1;
}

static void replace(const char *program)
{
	execl(program, program, "nothing", NULL);
}

int main(int argc, char **argv)
{
	const char *job = argc > 1 ? argv[1] : "";
	if (pipe(ends) < 0)
		return 1;
	for (int i = 0; !strcmp(job, "pipe") && i < 100; i++)
		send_byte();
	if (!strcmp(job, "pipe") || !strcmp(job, "read")) {
		slurp("alpha.txt", 11);
		slurp("beta.txt", 222);
		touch(mmap(NULL, 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	}
	if (!strcmp(job, "family")) {
		pthread_t thread;
		pthread_create(&thread, NULL, send_from_thread, NULL);
		pthread_join(thread, NULL);
		if (fork() == 0)
			replace(argv[0]);
		wait(NULL);
		touch(mmap(NULL, 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	}
	return 0;
}
