#include "server/replay/play/verify.h"

#include <elf.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/wait.h>

#include "base/range_set.h"
#include "server/replay/play/service.h"

/* A thread's struct rseq lies among its thread-local variables, or in the block that describes it.
 */
#define RSEQ_REACH (64 << 10)
#define RSEQ_BYTES sizeof(struct rseq_words)
#define MOST_CPUS 8192

struct verifier {
	const struct saved_log *log;
	struct replayer *replayer;
	struct value_reader reader;
	range_set shared;       /* has been shared with others at some time, so a replay lacks it */
	range_set near_threads; /* may hold a struct rseq */
	range_set rewritten; /* a later record of the snapshot being read has these pages again */
};

static void note_record(struct verifier *self, const struct value_record *record)
{
	const struct value_pages *pages = (const void *)(record + 1);
	const struct user_regs_struct *registers = (const void *)(record + 1);
	if (record->kind == VALUE_SHARE)
		range_set_add(&self->shared, range_sized(record->address, pages->bytes));
	if (record->kind == VALUE_REGISTERS && registers->fs_base > RSEQ_REACH)
		range_set_add(&self->near_threads,
			      range_sized(registers->fs_base - RSEQ_REACH, 2 * RSEQ_REACH));
}

struct rseq_words {
	int32_t cpu_id_start, cpu_id; /* negative until the thread has run with the structure */
	uint64_t rseq_cs;
	uint32_t flags, node_id, mm_cid, padding;
};

static bool has_cpu_numbers(const struct rseq_words *words)
{
	return (words->cpu_id_start == words->cpu_id || words->cpu_id < 0) && words->cpu_id >= -2 &&
	       words->cpu_id < MOST_CPUS && (words->node_id | words->mm_cid) < MOST_CPUS;
}

/* The kernel writes a CPU's number into a struct rseq whenever the thread moves, and the log has it
 * only where the program reads it. */
static bool is_stale_rseq(const struct verifier *self, address_t address, const uint8_t *saved,
			  const uint8_t *replayed)
{
	struct rseq_words a, b;
	memcpy(&a, saved, sizeof(a));
	memcpy(&b, replayed, sizeof(b));
	return range_set_overlaps(&self->near_threads, range_sized(address, 1)) &&
	       has_cpu_numbers(&a) && has_cpu_numbers(&b) && a.rseq_cs == b.rseq_cs &&
	       a.flags == b.flags && a.padding == b.padding;
}

/* Compares a page or less, which is shared as a whole or not at all. */
static struct error *compare_page(const struct verifier *self, address_t address,
				  struct bytes saved, const uint8_t *replayed)
{
	if (!memcmp(saved.data, replayed, saved.size))
		return NULL;
	for (size_t at = 0; at < saved.size; at++) {
		size_t start = align_down(at, RSEQ_BYTES);
		if (saved.data[at] != replayed[at] &&
		    (start + RSEQ_BYTES > saved.size ||
		     !is_stale_rseq(self, address + start, saved.data + start, replayed + start)))
			return error_new("the byte at 0x%" PRIx64
					 " is 0x%02x, and 0x%02x in the replay",
					 address + at, saved.data[at], replayed[at]);
	}
	return NULL;
}

/* `saved` has at most VALUE_LOG_PIECE bytes. */
static struct error *compare(const struct verifier *self, address_t address, struct bytes saved)
{
	uint8_t replayed[VALUE_LOG_PIECE];
	for (size_t at = 0, known = 0; at < saved.size; at += PAGE_BYTES) {
		struct bytes page = {saved.data + at, MIN(saved.size - at, PAGE_BYTES)};
		struct range range = range_sized(address + at, page.size);
		if (range_set_overlaps(&self->shared, range) ||
		    range_set_overlaps(&self->rewritten, range))
			continue;
		if (known < at + page.size)
			known = at + replayer_read_memory(self->replayer, address + at,
							  replayed + at, saved.size - at);
		if (known >= at + page.size)
			TRY(compare_page(self, address + at, page, replayed + at));
		else if (!self->log->omits_memory)
			return error_new("the replay has no memory at 0x%" PRIx64, address + known);
	}
	return NULL;
}

/* A snapshot may have a file's bytes, and then the pages in which the program has changed them. */
static void find_rewritten(struct verifier *self, struct value_cursor cursor)
{
	AUTO_VECTOR range_set written = {0};
	for (const struct value_record *record;
	     (record = value_read(&self->reader, &cursor)) && record->kind != VALUE_EVENT_END;) {
		struct range range = range_sized(record->address, record->size);
		if (record->kind != VALUE_WRITE || record->size <= RSEQ_BYTES)
			continue;
		if (range_set_overlaps(&written, range))
			range_set_add(&self->rewritten, range_set_first_in(&written, range));
		range_set_add(&written, range);
	}
}

static struct error *compare_snapshot(struct verifier *self, const struct value_snapshot *snapshot)
{
	struct value_cursor cursor = {snapshot->block};
	const struct value_record *record;
	find_rewritten(self, cursor);
	while ((record = value_read(&self->reader, &cursor)) && record->kind != VALUE_EVENT_END) {
		if (record->kind != VALUE_WRITE)
			continue;
		TRY(compare(self, record->address,
			    (struct bytes){(const void *)(record + 1), record->size}));
		range_set_remove(&self->rewritten, range_sized(record->address, record->size));
	}
	return record ? NULL : error_new("that is damaged");
}

/* A core may have terabytes of holes, for memory that nothing has touched. */
static struct error *compare_segment(const struct verifier *self,
				     const struct core_segment *segment)
{
	const struct source *source = &self->log->trace->source;
	uint64_t stored = MIN(segment->stored.size, segment->range.end - segment->range.begin);
	uint8_t bytes[VALUE_LOG_PIECE];
	for (uint64_t at = 0; at < stored; at += sizeof(bytes)) {
		off_t data = lseek(source->fd, (off_t)(segment->stored.offset + at), SEEK_DATA);
		if (data < 0 && errno == ENXIO)
			break;
		if (data >= 0)
			at = align_down(data - segment->stored.offset, PAGE_BYTES);
		size_t size = at < stored ? source_read(source, segment->stored.offset + at, bytes,
							MIN(stored - at, sizeof(bytes)))
					  : 0;
		if (!size)
			break;
		TRY(compare(self, segment->range.begin + at, (struct bytes){bytes, size}));
	}
	return NULL;
}

static struct error *move(const struct verifier *self, struct past_move how)
{
	struct past_stop stop;
	AUTO_VECTOR past_threads threads = {0};
	replayer_begin_move(self->replayer, how, &(struct past_stops){0});
	return replayer_end_move(self->replayer, &stop, &threads);
}

static struct error *replay(struct verifier *self)
{
	const struct saved_log *log = self->log;
	struct value_cursor cursor = {log->snapshots.items[0].block};
	for (const struct value_record *record; (record = value_read(&self->reader, &cursor));)
		note_record(self, record);
	for (size_t i = 1; i < log->snapshots.count; i++) {
		const struct value_snapshot *snapshot = &log->snapshots.items[i];
		TRY(move(self, (struct past_move){.goal = GOAL_POSITION, {snapshot->ticks}}));
		TRY(error_wrap(compare_snapshot(self, snapshot),
			       "the replay does not arrive at snapshot %zu", i + 1));
	}
	TRY(move(self, (struct past_move){.from_present = true}));
	/* A core that shows an earlier moment has the memory of a later one. */
	const struct elf_core *core = log->is_last && !log->is_stopped ? log->trace->core : NULL;
	for (size_t i = 0; core && i < core->segments.count; i++)
		if (core->segments.items[i].flags & PF_W)
			TRY(error_wrap(compare_segment(self, &core->segments.items[i]),
				       "the replay does not arrive at the core's memory"));
	return NULL;
}

struct error *verify_log(const struct saved_log *log)
{
	struct saved_log from_start = *log;
	from_start.snapshots.count = 1;
	struct verifier self = {log, .reader = {log->trace->source.fd, log}};
	TRY(replayer_start(log->trace->source.fd, &from_start, (struct replay_cache){0},
			   &self.replayer));
	struct error *error = replay(&self);
	pid_t replayer = replayer_id(self.replayer);
	replayer_stop(self.replayer);
	waitpid(replayer, NULL, 0);
	buffer_deinit(&self.reader.records);
	vector_deinit(&self.shared);
	vector_deinit(&self.near_threads);
	vector_deinit(&self.rewritten);
	return error;
}
