#include "decoder/format/source.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "decoder/format/expand.h"

/* The files of /proc, /sys and the like pass for regular, but reading one can wait, take messages
 * or drive a device. */
static bool is_kernel_interface(const char *path)
{
	struct statfs system;
	return statfs(path, &system) == 0 &&
	       (system.f_type == PROC_SUPER_MAGIC || system.f_type == SYSFS_MAGIC ||
		system.f_type == TRACEFS_MAGIC || system.f_type == DEBUGFS_MAGIC);
}

const char *irregular_file_kind(const char *path)
{
	struct stat status;
	if (stat(path, &status) != 0)
		return NULL;
	switch (status.st_mode & S_IFMT) {
	case S_IFREG:
		return is_kernel_interface(path) ? "an interface of the kernel" : NULL;
	case S_IFDIR:
		return "a directory";
	case S_IFIFO:
		return "a pipe";
	case S_IFSOCK:
		return "a socket";
	default:
		return "a device";
	}
}

struct error *open_regular_file(const char *path, int *fd)
{
	/* Look first: merely opening a device can have effects. */
	const char *kind = irregular_file_kind(path);
	*fd = -1;
	if (kind)
		return error_new("%s is %s, not a regular file", path, kind);
	*fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	return *fd < 0 ? error_errno(errno, "cannot open %s", path) : NULL;
}

struct source source_over(const void *data, size_t size)
{
	return (struct source){.fd = -1, .data = data, .size = size};
}

void source_close(struct source *source)
{
	if (source->fd >= 0)
		close(source->fd);
	*source = source_over(NULL, 0);
}

size_t source_read(const struct source *source, uint64_t offset, void *bytes, size_t size)
{
	if (offset >= source->size || !size)
		return 0;
	size = MIN(size, source->size - offset);
	if (source->fd < 0) {
		memcpy(bytes, source->data + offset, size);
		return size;
	}
	size_t done = 0;
	while (done < size) {
		ssize_t count = pread(source->fd, (char *)bytes + done, size - done,
				      (off_t)(offset + done));
		if (count > 0)
			done += count;
		else if (count == 0 || errno != EINTR)
			break;
	}
	return done;
}

struct error *source_open(struct source *source, const char *path)
{
	*source = source_over(NULL, 0);
	TRY(open_regular_file(path, &source->fd));
	struct stat status;
	source->size = fstat(source->fd, &status) == 0 ? status.st_size : 0;
	struct error *error = source_expand(source, path);
	if (error)
		source_close(source);
	return error_wrap(error, "cannot decompress %s", path);
}
