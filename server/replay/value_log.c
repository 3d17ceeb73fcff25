#include "server/replay/value_log.h"

#include <errno.h>
#include <stdatomic.h>
#include <zlib.h>

#include "base/temporary.h"
#include "server/process/xsave.h"

#define BLOCK_BYTES (256 << 10)
/* The program waits while a snapshot is compressed, so zstd is told to hurry. */
#define LEVEL_FOR_EVENTS 1
#define LEVEL_FOR_SNAPSHOTS (-4)
/* A time does not compress, so an event gets one only if this many cycles have passed. */
#define STAMP_INTERVAL 200000

#define COPY_JOB UINT32_MAX
/* Each file in the backlog holds a descriptor, and this weight allows it a few dozen. */
#define COPY_JOB_WEIGHT (256 << 10)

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
	case VALUE_ANSWER:
		return record->size == sizeof(struct value_answer);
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
	int failure = atomic_exchange(&writer->failure, ECANCELED);
	backlog_settle(&writer->backlog);
	cleanup_close(&writer->file.fd);
	cleanup_close(&writer->older.fd);
	buffer_deinit(&writer->block);
	vector_deinit(&writer->new_pieces);
	*writer = (struct value_writer){.file.fd = -1, .older.fd = -1, .failure = failure};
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

bool value_writer_has_news(struct value_writer *writer)
{
	return backlog_is_busy(&writer->backlog) || writer->block.size;
}

void value_writer_flush(struct value_writer *writer)
{
	backlog_settle(&writer->backlog);
	if (writer->block.size)
		write_block(writer);
}

static uint64_t stamp(struct value_writer *writer, uint64_t now)
{
	return now < writer->stamped + STAMP_INTERVAL ? 0 : (writer->stamped = now);
}

static void append(struct value_writer *writer, struct value_record record, const void *data)
{
	static const uint64_t padding;
	if (record.kind == VALUE_EVENT) {
		writer->open_event = ((const struct value_event *)data)->position.ticks + 1;
		record.address = stamp(writer, record.address);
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

static void make_room(struct value_writer *writer)
{
	if (writer->block.size + writer->repeated_bytes >= BLOCK_BYTES)
		write_block(writer);
}

/* `key` tells the bytes of a VALUE_WRITE from all others. If the file has them already, this writes
 * a repeat and returns true. If not, `record` must be appended next. */
static bool append_repeat(struct value_writer *writer, struct value_record record, struct bytes key)
{
	struct stored_piece piece;
	if (!writer->repeats || record.size < VALUE_LEAST_REPEAT)
		return false;
	if (!repeat_table_find(writer->repeats, key, &piece)) {
		piece.place = (struct value_repeat){writer->about.log, writer->block.size,
						    writer->about.sequence};
		vector_push(&writer->new_pieces, piece);
		return false;
	}
	writer->repeated_bytes += record.size;
	append(writer,
	       (struct value_record){VALUE_REPEAT, record.tid, record.address, sizeof(piece.place)},
	       &piece.place);
	return true;
}

static void write_record(struct value_writer *writer, struct value_record record, const void *data)
{
	make_room(writer);
	if (record.kind != VALUE_WRITE ||
	    !append_repeat(writer, record, (struct bytes){data, record.size}))
		append(writer, record, data);
}

/* What tells one version of a file from another. */
struct file_version {
	uint64_t device, inode, size;
	struct timespec modified, changed;
};

/* In the backlog, this follows a record of the kind COPY_JOB. */
struct copy_job {
	struct range range;
	uint64_t offset;
	struct file_version version;
	int64_t fd;
};

/* The kernel changes a file's time before it changes the bytes. */
static bool read_piece(const struct copy_job *job, uint64_t offset, void *bytes, size_t size)
{
	struct stat status;
	return pread((int)job->fd, bytes, size, (off_t)offset) == (ssize_t)size &&
	       fstat((int)job->fd, &status) == 0 &&
	       !memcmp(&status.st_mtim, &job->version.modified, sizeof(status.st_mtim));
}

/* A file is cut into pieces at the same offsets wherever it is mapped, so that they repeat. A piece
 * is known by where it is from, so a repeat is not even read. */
static void copy_file(struct value_writer *writer, const struct copy_job *job)
{
	uint8_t bytes[VALUE_LOG_PIECE];
	struct {
		struct file_version version;
		uint64_t offset, size;
	} key = {job->version, job->offset};
	for (address_t at = job->range.begin; at < job->range.end && !writer->failure;
	     at += key.size, key.offset += key.size) {
		key.size = MIN(job->range.end - at, VALUE_LOG_PIECE - key.offset % VALUE_LOG_PIECE);
		struct value_record record = {VALUE_WRITE, 0, at, key.size};
		make_room(writer);
		size_t new_pieces = writer->new_pieces.count;
		if (append_repeat(writer, record, (struct bytes){(void *)&key, sizeof(key)}))
			continue;
		if (read_piece(job, key.offset, bytes, key.size)) {
			append(writer, record, bytes);
		} else {
			writer->new_pieces.count = new_pieces;
			writer->failure = ESTALE;
		}
	}
	close((int)job->fd);
}

static void work_off(void *context, struct bytes jobs)
{
	struct value_writer *writer = context;
	for (size_t at = 0; at < jobs.size;) {
		const struct value_record *record = (const void *)(jobs.data + at);
		if (record->kind == COPY_JOB)
			copy_file(writer, (const void *)(record + 1));
		else if (!writer->failure)
			write_record(writer, *record, record + 1);
		at += sizeof(*record) + align_up(record->size, sizeof(uint64_t));
	}
}

static void put_off(struct value_writer *writer, struct value_record record, const void *data,
		    size_t extra_weight)
{
	backlog_add(&writer->backlog, work_off, writer,
		    (struct bytes){(void *)&record, sizeof(record)},
		    (struct bytes){data, record.size}, extra_weight);
}

void value_write(struct value_writer *writer, struct value_record record, const void *data)
{
	writer->events += record.kind == VALUE_EVENT;
	if (record.kind == VALUE_EVENT && !record.address)
		record.address = trace_now();
	if (backlog_is_busy(&writer->backlog))
		put_off(writer, record, data, 0);
	else if (!writer->failure)
		write_record(writer, record, data);
}

void value_write_file(struct value_writer *writer, struct range range, int fd, uint64_t offset,
		      const struct stat *status)
{
	uint64_t in_file = MAX((uint64_t)status->st_size, offset) - offset;
	struct copy_job job = {
		range_sized(range.begin, MIN(range.end - range.begin, in_file)),
		offset,
		{status->st_dev, status->st_ino, status->st_size, status->st_mtim, status->st_ctim},
		fd};
	put_off(writer, (struct value_record){COPY_JOB, .size = sizeof(job)}, &job,
		COPY_JOB_WEIGHT);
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
