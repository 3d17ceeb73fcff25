#include "server/replay/value_log.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/uio.h>
#include <zlib.h>
#include <zstd.h>

#include "base/alloc.h"
#include "base/temporary.h"

#define BLOCK_BYTES (256 << 10)

uint64_t value_check_call(const struct syscall *call)
{
	return crc32_z(0, (const void *)call, sizeof(*call));
}

/* The general registers come first in the structure. The flags are left out, since CPUs leave some
 * of them undefined. */
uint64_t value_check_registers(const struct user_regs_struct *registers)
{
	return crc32_z(0, (const void *)registers, offsetof(struct user_regs_struct, orig_rax))
		       << 32 ^
	       registers->rsp;
}

struct error *value_writer_init(struct value_writer *writer)
{
	*writer = (struct value_writer){.fd = -1};
	return temporary_open(&writer->fd);
}

void value_writer_deinit(struct value_writer *writer)
{
	cleanup_close(&writer->fd);
	buffer_deinit(&writer->block);
	writer->fd = -1;
}

void value_write(struct value_writer *writer, struct value_record record, const void *data)
{
	static const uint64_t padding;
	buffer_append(&writer->block, &record, sizeof(record));
	buffer_append(&writer->block, data, record.size);
	buffer_append(&writer->block, &padding, -record.size % sizeof(padding));
	if (writer->block.size >= BLOCK_BYTES)
		value_writer_flush(writer);
}

void value_writer_flush(struct value_writer *writer)
{
	size_t bound = ZSTD_compressBound(writer->block.size), records = writer->block.size;
	writer->block.size = 0;
	if (!records || writer->failure)
		return;
	AUTO_FREE uint8_t *frame = xmalloc(bound);
	size_t result = ZSTD_compress(frame, bound, writer->block.data, records, 1);
	uint32_t size = ZSTD_isError(result) ? 0 : result;
	const struct iovec parts[] = {{&size, sizeof(size)}, {frame, size}};
	ssize_t written = size ? pwritev(writer->fd, parts, 2, (off_t)writer->written) : 0;
	if (written == (ssize_t)(sizeof(size) + size))
		writer->written += written;
	else
		writer->failure = written < 0 ? errno : size ? ENOSPC : ENOMEM;
}

static bool load(struct value_reader *reader, uint64_t block)
{
	uint32_t size;
	if (reader->records.size && reader->loaded == block)
		return true;
	if (pread(reader->fd, &size, sizeof(size), (off_t)block) != sizeof(size))
		return false;
	AUTO_FREE uint8_t *frame = xmalloc(size);
	if (pread(reader->fd, frame, size, (off_t)(block + sizeof(size))) != size)
		return false;
	const size_t most = BLOCK_BYTES + 2 * VALUE_LOG_PIECE;
	reader->records.size = 0;
	size_t got = ZSTD_decompress(buffer_reserve(&reader->records, most), most, frame, size);
	reader->records.size = ZSTD_isError(got) ? 0 : got;
	reader->loaded = block;
	reader->next = block + sizeof(size) + size;
	return reader->records.size;
}

const struct value_record *value_read(struct value_reader *reader, struct value_cursor *cursor)
{
	if (!load(reader, cursor->block))
		return NULL;
	const struct value_record *record = (const void *)(reader->records.data + cursor->offset);
	cursor->offset += sizeof(*record) + align_up(record->size, sizeof(uint64_t));
	if (cursor->offset >= reader->records.size)
		*cursor = (struct value_cursor){reader->next};
	return record;
}
