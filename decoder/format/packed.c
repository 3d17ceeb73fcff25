#include "decoder/format/packed.h"

#include <errno.h>
#include <sys/mman.h>

/* A few bytes of zstd can claim any size, and no real file compresses this well. */
#define MOST_GROWTH 1000
#define FREE_BYTES (UINT64_C(64) << 20)

const struct trace_file *packed_find(const struct trace *trace, const char *path,
				     struct bytes build_id, enum file_role role)
{
	for (size_t i = 0; trace && i < trace->files.count; i++) {
		const struct chunk_file *about = &trace->files.items[i].about;
		if (about->role == role && about->offset == about->size &&
		    !strcmp(about->path, path) && about->build_id.size == build_id.size &&
		    (!build_id.size || !memcmp(about->build_id.data, build_id.data, build_id.size)))
			return &trace->files.items[i];
	}
	return NULL;
}

static struct error *unpack(const struct trace *trace, const struct trace_file *file, int fd)
{
	CLEANUP(buffer_deinit) struct buffer bytes = {0};
	if (fd < 0)
		return error_errno(errno, "cannot make a file in memory");
	if (file->about.size > FREE_BYTES + MOST_GROWTH * trace->source.size)
		return error_new("its size is past the limit");
	vector_each(part, &file->parts) {
		TRY(trace_read_body(trace, part, &bytes));
		TRY(bytes_write_fd(bytes_of(&bytes), fd));
	}
	lseek(fd, 0, SEEK_SET);
	return NULL;
}

int packed_open(const struct trace *trace, const struct trace_file *file)
{
	int fd = file ? memfd_create("packed", MFD_CLOEXEC) : -1;
	if (!file || !error_report(error_wrap(unpack(trace, file, fd), "cannot unpack %s",
					      file->about.name)))
		return fd;
	cleanup_close(&fd);
	return -1;
}
