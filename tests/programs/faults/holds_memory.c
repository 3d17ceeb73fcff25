/* Maps memory that is awkward to save, as argv[1] says. Page 0 holds 11, which this process wrote
 * or read, page 100 holds 22, which only a child touched, and nobody touches the rest. It prints
 * how many pages exist, waits for a line, prints that again, and ends as argv[2] says. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096
#define PAGES 16384
#define SIZE ((size_t)PAGES * PAGE)

char *memory;

static void *serve_faults(void *argument)
{
	static char page[PAGE] __attribute__((aligned(PAGE))) = {11};
	int faults = (int)(long)argument;
	for (struct uffd_msg fault; read(faults, &fault, sizeof(fault)) > 0;)
		ioctl(faults, UFFDIO_COPY,
		      &(struct uffdio_copy){fault.arg.pagefault.address & -PAGE, (long)page, PAGE});
	return NULL;
}

static void intercept_faults(void)
{
	pthread_t thread;
	long faults = syscall(SYS_userfaultfd, 0);
	if (ioctl(faults, UFFDIO_API, &(struct uffdio_api){UFFD_API}) ||
	    ioctl(faults, UFFDIO_REGISTER,
		  &(struct uffdio_register){{(long)memory, SIZE}, UFFDIO_REGISTER_MODE_MISSING})) {
		puts("no userfaultfd");
		exit(0);
	}
	pthread_create(&thread, NULL, serve_faults, (void *)faults);
}

static char *map(const char *kind)
{
	if (strstr(kind, "sysv")) {
		int id = shmget(IPC_PRIVATE, SIZE, SHM_NORESERVE | 0600);
		char *segment = shmat(id, NULL, 0);
		shmctl(id, IPC_RMID, NULL);
		return segment;
	}
	int fd = strstr(kind, "memfd")   ? memfd_create("held", 0)
		 : strstr(kind, "tmpfs") ? open("/dev/shm", O_TMPFILE | O_RDWR, 0600)
					 : -1;
	if (fd >= 0 && ftruncate(fd, SIZE))
		abort();
	return mmap(NULL, SIZE, PROT_READ | PROT_WRITE,
		    MAP_NORESERVE | (fd < 0 ? MAP_ANONYMOUS : 0) |
			    (strstr(kind, "private") ? MAP_PRIVATE : MAP_SHARED),
		    fd, 0);
}

static void count_pages(void)
{
	static unsigned char resident[PAGES];
	int count = 0;
	mincore(memory, SIZE, resident);
	for (int i = 0; i < PAGES; i++)
		count += resident[i] & 1;
	printf("%d pages\n", count);
}

int main(int argc, char **argv)
{
	setvbuf(stdout, NULL, _IOLBF, 0);
	memory = map(argv[1]);
	madvise(memory, SIZE, MADV_NOHUGEPAGE);
	if (!fork()) {
		memory[100 * PAGE] = 22;
		_exit(0);
	}
	wait(NULL);
	if (strstr(argv[1], "userfaultfd"))
		intercept_faults();
	memory[0] = 11;
	count_pages();
	getchar();
	count_pages();
	if (!strcmp(argv[2], "crash"))
		*(volatile int *)0 = 1;
	return 1;
}
