#include "base/shortage.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/lock.h"

/* A block of the reserve is small enough to come from the heap. A block that malloc maps separately
 * goes back to the kernel when it is freed, and may not be had again. Only the blocks' headers are
 * ever touched. */
#define BLOCK_BYTES ((size_t)120 << 10)
/* The headroom is address space that is held back so that work which has begun can finish. Opening
 * a code cache takes half of the least headroom. */
#define LEAST_HEADROOM ((size_t)8 << 20)
#define MOST_HEADROOM ((size_t)256 << 20)

/* There is one reserve for the whole process, because the limits apply to the whole process. */
static struct {
	pthread_mutex_t lock;
	void *blocks[16];
	size_t block_count;
	void *headroom; /* never touched */
	size_t headroom_bytes;
	int fds[8];
	size_t fd_count;
	const char *_Atomic reached;
} reserve = {PTHREAD_MUTEX_INITIALIZER};

static void *map_untouched(size_t bytes)
{
	return mmap(NULL, bytes, PROT_READ | PROT_WRITE,
		    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

/* Grows the headroom to `bytes`, or leaves it as it is if the kernel refuses. */
static void widen_headroom(size_t bytes)
{
	if (bytes <= reserve.headroom_bytes)
		return;
	void *room = reserve.headroom_bytes ? mremap(reserve.headroom, reserve.headroom_bytes,
						     bytes, MREMAP_MAYMOVE)
					    : map_untouched(bytes);
	if (room == MAP_FAILED)
		return;
	reserve.headroom = room;
	reserve.headroom_bytes = bytes;
}

bool shortage_prepare(void)
{
	WITH_LOCKED(&reserve.lock);
	for (void *block;
	     reserve.block_count < ARRAY_SIZE(reserve.blocks) && (block = malloc(BLOCK_BYTES));)
		reserve.blocks[reserve.block_count++] = block;
	for (int fd; reserve.fd_count < ARRAY_SIZE(reserve.fds) &&
		     (fd = open("/", O_PATH | O_CLOEXEC)) >= 0;)
		reserve.fds[reserve.fd_count++] = fd;
	widen_headroom(LEAST_HEADROOM);
	return reserve.headroom_bytes && reserve.block_count == ARRAY_SIZE(reserve.blocks);
}

static void drop_headroom(void)
{
	if (reserve.headroom_bytes)
		munmap(reserve.headroom, reserve.headroom_bytes);
	reserve.headroom_bytes = 0;
}

/* Caps the headroom at a quarter of the process's limits, since the headroom counts against them
 * too. */
static size_t most_headroom(void)
{
	struct rlimit space = {RLIM_INFINITY}, data = {RLIM_INFINITY};
	getrlimit(RLIMIT_AS, &space);
	getrlimit(RLIMIT_DATA, &data);
	return MIN(MOST_HEADROOM, MIN(space.rlim_cur, data.rlim_cur) / 4);
}

/* The allocation that fails is most often a table that doubles, and other tables of its size are
 * then about to double as well. So the headroom is four times the largest block. */
void shortage_note_large(size_t size)
{
	WITH_LOCKED(&reserve.lock);
	if (reserve.block_count && size > reserve.headroom_bytes / 4)
		widen_headroom(4 * MIN(size, most_headroom() / 4));
}

/* Frees both the memory and the descriptors, because detaching from a process takes some of each.
 * The result is true also if another thread ran out, and spent the reserve, a moment ago. */
static bool spend(const char *what)
{
	WITH_LOCKED(&reserve.lock);
	if (reserve.block_count || reserve.fd_count) {
		drop_headroom();
		mallopt(M_TRIM_THRESHOLD, -1);
		while (reserve.block_count)
			free(reserve.blocks[--reserve.block_count]);
		while (reserve.fd_count)
			close(reserve.fds[--reserve.fd_count]);
		reserve.reached = what;
		kill(getpid(), SIGCHLD);
	}
	return reserve.reached;
}

bool shortage_spend_memory(void)
{
	return spend("memory");
}

void shortage_foresee(void)
{
	pthread_mutex_lock(&reserve.lock);
	bool held = reserve.block_count;
	pthread_mutex_unlock(&reserve.lock);
	if (!held)
		return;
	void *room = map_untouched(LEAST_HEADROOM);
	if (room == MAP_FAILED)
		spend("memory");
	else
		munmap(room, LEAST_HEADROOM);
}

const char *shortage_reached(void)
{
	return reserve.reached;
}

int shortage_open(const char *path, int flags, unsigned mode)
{
	int fd = open(path, flags, mode);
	if (fd >= 0 || (errno != EMFILE && errno != ENFILE))
		return fd;
	spend("descriptors");
	return open(path, flags, mode);
}
