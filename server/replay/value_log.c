#include "server/replay/value_log.h"

#include <errno.h>
#include <zlib.h>

#include "base/temporary.h"
#include "server/process/xsave.h"

#define BLOCK_BYTES (256 << 10)
/* The program waits while a snapshot is compressed, so zstd is told to hurry. */
#define LEVEL_FOR_EVENTS 1
#define LEVEL_FOR_SNAPSHOTS (-4)
/* A time does not compress, so an event gets one only if this many cycles have passed. */
#define STAMP_INTERVAL 200000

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

bool value_record_is_sound(const struct value_record *record)
{
	const void *data = record + 1;
	switch ((enum value_record_kind)record->kind) {
	case VALUE_EVENT:
		return record->tid > 0 && record->size == sizeof(struct value_event);
	case VALUE_EVENT_END:
	case VALUE_THREAD_END:
		return !record->size;
	case VALUE_RESULT:
		return record->size == sizeof(struct value_result);
	case VALUE_REGISTERS:
		return record->tid > 0 && record->size == sizeof(struct user_regs_struct);
	case VALUE_XSTATE:
		return record->size >= XSAVE_LEGACY_SIZE;
	case VALUE_SIGNAL:
		return record->size == sizeof(siginfo_t) &&
		       (unsigned)((const siginfo_t *)data)->si_signo - 1 < NSIG - 1;
	case VALUE_WRITE:
		return record->size <= VALUE_LOG_PIECE;
	case VALUE_REPEAT:
		return record->size == sizeof(struct value_repeat);
	case VALUE_NAME:
		return record->size > sizeof(struct value_name) &&
		       !((const char *)data)[record->size - 1] &&
		       !strchr(((const struct value_name *)data)->text, '\n');
	case VALUE_MAP:
	case VALUE_PROTECT:
	case VALUE_DISCARD:
	case VALUE_UNMAP:
	case VALUE_SHARE:
		return record->size == sizeof(struct value_pages);
	}
	return false;
}

struct error *value_writer_init(struct value_writer *writer, pid_t pid, uint32_t log,
				struct chunk_sink sink)
{
	*writer = VALUE_WRITER_CLOSED;
	writer->sink = sink;
	writer->about = (struct chunk_values){pid, log};
	value_writer_begin_snapshot(writer);
	return sink.take ? NULL : temporary_open(&writer->file.fd);
}

void value_writer_deinit(struct value_writer *writer)
{
	cleanup_close(&writer->file.fd);
	cleanup_close(&writer->older.fd);
	buffer_deinit(&writer->block);
	vector_deinit(&writer->new_pieces);
	*writer = (struct value_writer){.file.fd = -1, .older.fd = -1, .failure = writer->failure};
}

static void write_block(struct value_writer *writer)
{
	writer->about.time = trace_now();
	struct chunk chunk = {CHUNK_VALUES, .values = writer->about,
			      .body = bytes_of(&writer->block)};
	writer->about.sequence++;
	writer->about.flags &= ~VALUES_BEGIN_SNAPSHOT;
	writer->block.size = writer->repeated_bytes = 0;
	if (writer->sink.take)
		chunk_sink_take(writer->sink, &chunk);
	if (writer->repeats)
		repeat_table_add(writer->repeats, &writer->new_pieces);
	if (writer->sink.take || writer->failure)
		return;
	CLEANUP(buffer_deinit) struct buffer bytes = {0};
	chunk_encode(&chunk,
		     chunk.values.flags & VALUES_IN_SNAPSHOT ? LEVEL_FOR_SNAPSHOTS
							     : LEVEL_FOR_EVENTS,
		     &bytes);
	struct error *error = bytes_write_fd(bytes_of(&bytes), writer->file.fd);
	if (error)
		writer->failure = error->number ?: ENOSPC;
	else
		writer->file.size += bytes.size;
	error_free(error);
}

void value_writer_flush(struct value_writer *writer)
{
	if (writer->block.size)
		write_block(writer);
}

static uint64_t stamp(struct value_writer *writer, uint64_t now)
{
	return now < writer->stamped + STAMP_INTERVAL ? 0 : (writer->stamped = now);
}

/* Returns whether the file has these bytes already. If not, they are about to be the next record's.
 */
static bool is_repeat(struct value_writer *writer, struct bytes bytes, struct stored_piece *piece)
{
	if (!writer->repeats || bytes.size < VALUE_LEAST_REPEAT)
		return false;
	if (repeat_table_find(writer->repeats, bytes, piece)) {
		writer->repeated_bytes += bytes.size;
		return true;
	}
	piece->place = (struct value_repeat){writer->about.log, writer->block.size,
					     writer->about.sequence};
	vector_push(&writer->new_pieces, *piece);
	return false;
}

void value_write(struct value_writer *writer, struct value_record record, const void *data)
{
	static const uint64_t padding;
	if (writer->block.size + writer->repeated_bytes >= BLOCK_BYTES)
		write_block(writer);
	struct stored_piece piece;
	if (record.kind == VALUE_WRITE &&
	    is_repeat(writer, (struct bytes){data, record.size}, &piece)) {
		record = (struct value_record){VALUE_REPEAT, record.tid, record.address,
					       sizeof(piece.place)};
		data = &piece.place;
	}
	if (record.kind == VALUE_EVENT) {
		writer->open_event = ((const struct value_event *)data)->position.ticks + 1;
		record.address = stamp(writer, record.address ?: trace_now());
	}
	buffer_append(&writer->block, &record, sizeof(record));
	buffer_append(&writer->block, data, record.size);
	buffer_append(&writer->block, &padding, -record.size % sizeof(padding));
	if (record.kind != VALUE_EVENT_END)
		return;
	writer->about.ticks = writer->open_event;
	writer->open_event = 0;
	if (writer->about.flags & VALUES_IN_SNAPSHOT) {
		writer->about.flags |= VALUES_END_SNAPSHOT;
		write_block(writer);
		writer->about.flags = 0;
	}
}

void value_writer_begin_snapshot(struct value_writer *writer)
{
	value_writer_flush(writer);
	writer->about.flags = VALUES_BEGIN_SNAPSHOT | VALUES_IN_SNAPSHOT;
}

struct error *value_writer_roll(struct value_writer *writer)
{
	int fd = -1;
	TRY(temporary_open(&fd));
	value_writer_flush(writer);
	if (writer->repeats) /* The new file must be of use when the older one has gone. */
		repeat_table_deinit(writer->repeats);
	cleanup_close(&writer->older.fd);
	writer->older = writer->file;
	writer->file = (struct value_file){fd};
	return NULL;
}

void value_writer_stop_at(struct value_writer *writer, uint64_t ticks)
{
	value_writer_flush(writer);
	writer->about.flags = VALUES_STOP;
	writer->about.ticks = ticks;
	write_block(writer);
}

void value_writer_explain_end(struct value_writer *writer, const char *reason)
{
	value_writer_flush(writer);
	writer->about.ended = reason;
	write_block(writer);
	writer->about.ended = NULL;
}
