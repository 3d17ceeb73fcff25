/* Mounts a FUSE file system on the folder argv[1], serves it from a thread, maps its one file, and
 * crashes. Page 0 of `memory` holds 11, and the program has touched no other. */
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define SIZE (1 << 20)

char *memory;
static int device;

static void reply(const struct fuse_in_header *request, int error, void *body, size_t size)
{
	struct fuse_out_header head = {sizeof(head) + size, -error, request->unique};
	writev(device, (struct iovec[]){{&head, sizeof(head)}, {body, size}}, 2);
}

static void *serve(void *unused)
{
	static char bytes[1 << 17], zeros[SIZE];
	const struct fuse_in_header *request = (void *)bytes;
	struct fuse_entry_out entry = {2, .entry_valid = 999, .attr_valid = 999,
				       .attr = {2, SIZE, .mode = S_IFREG | 0644, .nlink = 1}};
	struct fuse_init_out init = {FUSE_KERNEL_VERSION, 31, .max_write = 4096};
	while (read(device, bytes, sizeof(bytes)) > 0)
		if (request->opcode == FUSE_INIT)
			reply(request, 0, &init, sizeof(init));
		else if (request->opcode == FUSE_LOOKUP)
			reply(request, 0, &entry, sizeof(entry));
		else if (request->opcode == FUSE_READ)
			reply(request, 0, zeros, ((struct fuse_read_in *)(request + 1))->size);
		else if (request->opcode == FUSE_OPEN)
			reply(request, 0, &(struct fuse_open_out){0}, sizeof(struct fuse_open_out));
		else
			reply(request, ENOSYS, NULL, 0);
	return unused;
}

int main(int argc, char **argv)
{
	char options[99];
	pthread_t thread;
	device = open("/dev/fuse", O_RDWR);
	snprintf(options, sizeof(options), "fd=%d,rootmode=40000,user_id=0,group_id=0", device);
	if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
	    mount("own", argv[1], "fuse", 0, options))
		return 77;
	pthread_create(&thread, NULL, serve, NULL);
	int file = openat(open(argv[1], O_PATH), "file", O_RDONLY);
	memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
	close(file);
	memory[0] = 11;
	*(volatile int *)0 = 1;
}
