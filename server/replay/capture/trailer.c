/* Saving a log in a core. It goes after the memory and not in a note, since GDB reads notes whole.
 */
#include <errno.h>
#include <fcntl.h>

#include "base/clock.h"
#include "server/process/modules.h"
#include "server/replay/capture/internal.h"
#include "server/replay/cpu.h"

#define COPY_BYTES (256 << 10)
/* A core shows the first of the panics that come this soon before the last one. */
#define PIN_NANOSECONDS (UINT64_C(10) * NANOSECONDS_PER_SECOND)

void trailer_unpin(struct capture *capture)
{
	struct kept_log *pinned = &capture->snapshots.pinned;
	if (pinned->last_mark) {
		cleanup_close(&pinned->older.fd);
		cleanup_close(&pinned->file.fd);
	}
	*pinned = (struct kept_log){0};
}

static struct value_file duplicate(struct value_file file)
{
	int fd = fcntl(file.fd, F_DUPFD_CLOEXEC, 0);
	return (struct value_file){fd, fd < 0 ? 0 : file.size};
}

/* A program may run on for long after a panic or a caught fault. Only one pair of files is kept, so
 * that the disk stays bounded. */
void trailer_pin_marked(struct capture *capture)
{
	struct kept_log marks = capture->snapshots.marks, *pinned = &capture->snapshots.pinned;
	capture->snapshots.marks = (struct kept_log){0};
	if (!marks.last_mark ||
	    (pinned->last_mark && marks.mark_time < pinned->mark_time + PIN_NANOSECONDS))
		return;
	trailer_unpin(capture);
	value_writer_flush(&capture->log);
	*pinned = marks;
	pinned->older = duplicate(capture->log.older);
	pinned->file = duplicate(capture->log.file);
	pinned->sequence = capture->log.about.sequence;
}

static struct error *copy_file(struct value_file file, int fd)
{
	AUTO_FREE uint8_t *bytes = xmalloc(COPY_BYTES);
	for (uint64_t at = 0; at < file.size; at += COPY_BYTES) {
		size_t size = MIN(file.size - at, COPY_BYTES);
		if (pread(file.fd, bytes, size, (off_t)at) != (ssize_t)size)
			return error_errno(errno, "cannot read the log of values");
		TRY(bytes_write_fd((struct bytes){bytes, size}, fd));
	}
	return NULL;
}

static void append_chunk(void *buffer, const struct chunk *chunk)
{
	chunk_encode(chunk, 1, buffer);
}

/* A log is no way round what keeps memory out of a core. */
static bool may_be_saved(const struct capture *capture, const struct process *process)
{
	AUTO_CLOSE int smaps = proc_open(process_live_tid(process), "smaps", O_RDONLY);
	if (capture->snapshots.holds_undumpable)
		notice("the core has no values, since the log holds memory that is marked "
		       "MADV_DONTDUMP");
	return smaps >= 0 && !capture->snapshots.holds_undumpable;
}

struct error *capture_save(struct process *process, uint64_t mark, int fd, uint64_t *size)
{
	struct capture *capture = space_layers(process_space(process))->capture;
	if (!capture_is_on(capture) || capture->pid != process_pid(process))
		return NULL;
	error_free(capture_reach_present(process, &(void *){NULL}));
	WITH_LOCKED(&capture->lock);
	const struct value_writer *log = &capture->log;
	if (!capture_is_on(capture) || !log->file.size || log->failure ||
	    !may_be_saved(capture, process))
		return NULL;
	struct kept_log kept = capture->snapshots.pinned;
	if (!kept.file.size || mark < kept.first_mark || mark > kept.last_mark)
		kept = (struct kept_log){log->older, log->file, log->about.sequence};
	TRY(copy_file(kept.older, fd));
	TRY(copy_file(kept.file, fd));
	CLEANUP(buffer_deinit) struct buffer rest = {0};
	chunk_for_cpu((struct chunk_sink){append_chunk, &rest});
	if (mark)
		append_chunk(&rest, &(struct chunk){CHUNK_VALUES,
						    .values = {capture->pid, log->about.log,
							       kept.sequence, VALUES_STOP, mark}});
	trailer_encode_footer(kept.older.size + kept.file.size + rest.size, &rest);
	*size += kept.older.size + kept.file.size + rest.size;
	return bytes_write_fd(bytes_of(&rest), fd);
}
