#include "server/replay/shortcut.h"

#include <errno.h>
#include <sys/mman.h>

#include "base/temporary.h"

struct error *shortcut_create(struct shortcut **shortcut)
{
	AUTO_CLOSE int fd = -1;
	TRY(temporary_open(&fd));
	void *shared = mmap(NULL, sizeof(**shortcut), PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (shared == MAP_FAILED)
		return error_errno(errno, "cannot share memory with the replayer");
	*shortcut = shared;
	(*shortcut)->fd = fd;
	fd = -1;
	return NULL;
}

void shortcut_destroy(struct shortcut *shortcut)
{
	if (!shortcut)
		return;
	close(shortcut->fd);
	munmap(shortcut, sizeof(*shortcut));
}

void shortcut_withdraw(struct shortcut *shortcut, int fd)
{
	(void)!ftruncate(fd, 0); /* It only frees the disk. */
	shortcut->ticks = 0;
}
