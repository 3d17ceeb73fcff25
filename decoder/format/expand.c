#include "decoder/format/expand.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>

#include "base/alloc.h"
#include "base/temporary.h"
#include "base/units.h"

#define PIECE_BYTES ((size_t)128 * 1024)
#define GZIP_MAGIC 0x8b1f
/* `zstd --long=31` needs a window this large. Only the part of the window that has been filled
 * takes memory. */
#define MAX_WINDOW_LOG 31
/* These limits keep a small file from filling the disk. Zeros, of which cores are full, take no
 * space and do not count. gzip cannot exceed this ratio by much. */
#define MAX_RATIO 1000
#define ALWAYS_ALLOWED (UINT64_C(256) << 20)

struct expansion {
	const struct source *packed;
	struct source plain;
	uint64_t written;
	bool damaged;
	uint8_t piece[PIECE_BYTES];
};

static struct error *cannot_write(int number)
{
	return error_errno(number, "cannot write a temporary file (set TMPDIR)");
}

/* Appends the first `size` bytes of self->piece to the file, or leaves a hole if they are all
 * zeros. */
static struct error *append_piece(struct expansion *self, size_t size)
{
	off_t offset = (off_t)self->plain.size;
	self->plain.size += size;
	if (!size || (!self->piece[0] && memcmp(self->piece, self->piece + 1, size - 1) == 0))
		return NULL;
	self->written += size;
	if (self->written > ALWAYS_ALLOWED && self->written / MAX_RATIO > self->packed->size)
		return error_new("it expands over %d times, to more than %s; if that is right, "
				 "decompress it first",
				 MAX_RATIO, units_format_size(ALWAYS_ALLOWED).text);
	ssize_t count = pwrite(self->plain.fd, self->piece, size, offset);
	return count == (ssize_t)size ? NULL : cannot_write(count < 0 ? errno : ENOSPC);
}

static void free_context(ZSTD_DCtx **context)
{
	ZSTD_freeDCtx(*context);
}

static struct error *expand_zstd(struct expansion *self)
{
	CLEANUP(free_context) ZSTD_DCtx *context = ZSTD_createDCtx();
	if (!context)
		return error_errno(ENOMEM, "cannot start zstd");
	ZSTD_DCtx_setParameter(context, ZSTD_d_windowLogMax, MAX_WINDOW_LOG);
	AUTO_FREE uint8_t *input = xmalloc(PIECE_BYTES);
	ZSTD_inBuffer in = {.src = input};
	for (uint64_t offset = 0;;) {
		if (in.pos == in.size) {
			in.size = source_read(self->packed, offset, input, PIECE_BYTES);
			in.pos = 0;
			offset += in.size;
		}
		ZSTD_outBuffer out = {.dst = self->piece, .size = PIECE_BYTES};
		size_t left_in_frame = ZSTD_decompressStream(context, &out, &in);
		if (!in.size && !out.pos)
			return NULL;
		self->damaged = left_in_frame;
		if (ZSTD_isError(left_in_frame))
			return NULL;
		TRY(append_piece(self, out.pos));
	}
}

static struct error *expand_gzip(struct expansion *self)
{
	gzFile file = gzdopen(fcntl(self->packed->fd, F_DUPFD_CLOEXEC, 0), "rb");
	if (!file)
		return error_errno(errno, "cannot start zlib");
	/* A read that meets damage gives nothing, so each read is short. */
	const unsigned step = 16384;
	struct error *error = NULL;
	int count = 0;
	while (!error && (count = gzread(file, self->piece, step)) > 0)
		error = append_piece(self, count);
	self->damaged = gzclose(file) != Z_OK || count < 0;
	return error;
}

struct error *source_expand(struct source *source, const char *name)
{
	uint32_t magic = 0;
	source_read(source, 0, &magic, sizeof(magic));
	/* pzstd starts with a frame to be skipped. */
	bool zstd = magic == ZSTD_MAGICNUMBER ||
		    (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
	if (!zstd && (uint16_t)magic != GZIP_MAGIC)
		return NULL;
	int fd;
	TRY(temporary_open(&fd));

	AUTO_FREE struct expansion *self = xcalloc(1, sizeof(*self));
	self->packed = source;
	self->plain.fd = fd;
	struct error *error = zstd ? expand_zstd(self) : expand_gzip(self);
	source_close(source);
	*source = self->plain;
	TRY(error);
	if (self->damaged && !source->size)
		return error_new("it is damaged or cut short at its start");
	if (self->damaged)
		notice("%s: the compressed data is damaged or cut short; %s of it can be read",
		       name, units_format_size(source->size).text);
	return ftruncate(fd, (off_t)source->size) == 0 ? NULL : cannot_write(errno);
}
