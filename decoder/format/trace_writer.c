#include "decoder/format/trace_writer.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <x86intrin.h>
#define ZSTD_STATIC_LINKING_ONLY /* for the name of one parameter */
#include <zstd.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/vector.h"
#include "base/worker.h"

/* This many nanoseconds are enough to measure the counter's rate to a few parts in ten thousand. */
#define CALIBRATION_NS 200000
#define QUEUE_MAX_BYTES (UINT64_C(8) << 20)
#define HUFFMAN_ALWAYS 1 /* its name differs between releases of zstd */
#define COMPRESSION_MIN_BYTES 64
/* Huffman coding takes a bit or more for each rank. Where repeats did no better than that, this
 * many chunks go without a search for them, which takes as long again. */
#define UNSEARCHED_CHUNKS 15

/* These are zstd's parameters of the same names, or 0 for those that go with the level. */
struct compression {
	int level, min_match, hash_log;
	bool plain_literals; /* there is no Huffman coding */
};

/* zstd looks less hard for repeats at a lower level. Those in a block log are long, and a table
 * that fits the CPU's first cache finds them. Times have few, and so Huffman coding alone does
 * nearly as well on them, in half the time. */
static const struct compression for_most = {1}, for_hits = {-7}, for_words = {-1, 7, 13},
				for_times = {-1000, 7, 6};
/* A log of values starts with copies of the program's files, for which a short run has to wait.
 * They shrink to about half, and this gets most of that at twice the speed. */
static const struct compression for_dense_values = {-3, .plain_literals = true};
#define DENSE_RATIO 4

/* A job is a chunk that waits to be compressed and written. */
struct write_job {
	enum chunk_type type;
	struct buffer fields;
	struct buffer body;
	size_t first_size;
	bool ranked; /* as in word_graph.h */
};

struct trace_writer {
	struct buffer *out; /* or else `fd` */
	int fd;
	atomic_int failure;
	uint32_t tables;
	struct chunk_clock first_clock;
	uint64_t next_clock_time;
	struct chunk_clock other_counter; /* from trace_writer_use_counter, or zeros */

	ZSTD_CCtx *compressor;
	struct buffer compressed;
	bool values_are_dense; /* the last chunk of values shrank less than DENSE_RATIO times */
	unsigned unsearched;   /* how many more chunks of ranks get Huffman coding alone */

	bool threaded;
	pthread_t thread;
	pthread_mutex_t lock; /* guards the fields below */
	pthread_cond_t changed;
	VECTOR(struct write_job) queue;
	size_t queued_bytes;
	bool finishing;
};

uint64_t trace_now(void)
{
	return __rdtsc();
}

static void output(struct trace_writer *writer, struct bytes bytes)
{
	if (writer->out) {
		buffer_append(writer->out, bytes.data, bytes.size);
		return;
	}
	for (size_t done = 0; done < bytes.size && !writer->failure;) {
		ssize_t count = write(writer->fd, bytes.data + done, bytes.size - done);
		if (count > 0)
			done += count;
		else if (count == 0 || errno != EINTR)
			writer->failure = count ? errno : ENOSPC;
	}
}

static bool compress_stream(struct trace_writer *writer, const uint8_t *data, size_t size,
			    struct compression how)
{
	if (!size)
		return true;
	size_t bound = ZSTD_compressBound(size);
	ZSTD_CCtx_setParameter(writer->compressor, ZSTD_c_compressionLevel, how.level);
	ZSTD_CCtx_setParameter(writer->compressor, ZSTD_c_minMatch, how.min_match);
	ZSTD_CCtx_setParameter(writer->compressor, ZSTD_c_hashLog, how.hash_log);
	ZSTD_CCtx_setParameter(writer->compressor, ZSTD_c_literalCompressionMode,
			       how.plain_literals ? 0 : HUFFMAN_ALWAYS);
	size_t made = ZSTD_compress2(writer->compressor, buffer_reserve(&writer->compressed, bound),
				     bound, data, size);
	if (ZSTD_isError(made))
		return false;
	writer->compressed.size += made;
	return true;
}

static bool compress_values(struct trace_writer *writer, const struct write_job *job)
{
	bool made = compress_stream(writer, job->body.data, job->first_size,
				    writer->values_are_dense ? for_dense_values : for_most);
	writer->values_are_dense = writer->compressed.size * DENSE_RATIO > job->first_size;
	return made;
}

static bool compress_first(struct trace_writer *writer, const struct write_job *job)
{
	if (job->type == CHUNK_VALUES)
		return compress_values(writer, job);
	if (job->ranked && writer->unsearched) {
		writer->unsearched--;
		return compress_stream(writer, job->body.data, job->first_size, for_times);
	}
	bool made = compress_stream(writer, job->body.data, job->first_size,
				    job->type == CHUNK_HITS     ? for_hits
				    : job->type == CHUNK_BLOCKS ? for_words
								: for_most);
	if (job->ranked && writer->compressed.size * CHAR_BIT > job->first_size)
		writer->unsearched = UNSEARCHED_CHUNKS;
	return made;
}

static bool compress_body(struct trace_writer *writer, const struct write_job *job)
{
	writer->compressed.size = 0;
	return writer->compressor && job->body.size >= COMPRESSION_MIN_BYTES &&
	       compress_first(writer, job) &&
	       compress_stream(writer, job->body.data + job->first_size,
			       job->body.size - job->first_size, for_times) &&
	       writer->compressed.size < job->body.size;
}

static void run_job(struct trace_writer *writer, struct write_job *job)
{
	bool compressed = compress_body(writer, job);
	struct bytes stored = bytes_of(compressed ? &writer->compressed : &job->body);
	struct chunk_header header = {.type = job->type,
				      .compressed = compressed,
				      .fields_size = job->fields.size,
				      .stored_size = stored.size,
				      .body_size = job->body.size,
				      .body_checksum = chunk_body_checksum(stored)};
	uint8_t bytes[CHUNK_HEADER_BYTES];
	chunk_encode_header(&header, bytes_of(&job->fields), bytes);
	output(writer, (struct bytes){bytes, sizeof(bytes)});
	output(writer, bytes_of(&job->fields));
	output(writer, stored);
	buffer_deinit(&job->fields);
	buffer_deinit(&job->body);
}

static size_t job_memory(const struct write_job *job)
{
	return sizeof(*job) + job->fields.capacity + job->body.capacity;
}

static void *run_queue(void *context)
{
	struct trace_writer *writer = context;
	WITH_LOCKED(&writer->lock);
	while (writer->queue.count || !writer->finishing) {
		if (!writer->queue.count) {
			pthread_cond_wait(&writer->changed, &writer->lock);
			continue;
		}
		struct write_job job = writer->queue.items[0];
		vector_remove(&writer->queue, 0);
		writer->queued_bytes -= job_memory(&job);
		pthread_cond_broadcast(&writer->changed);
		pthread_mutex_unlock(&writer->lock);
		run_job(writer, &job);
		pthread_mutex_lock(&writer->lock);
	}
	return NULL;
}

static void submit(struct trace_writer *writer, const struct chunk *chunk, struct buffer body,
		   size_t first_size)
{
	struct write_job job = {.type = chunk->type,
				.body = body,
				.first_size = first_size,
				.ranked =
					chunk->type == CHUNK_BLOCKS && chunk->history.graph_bytes};
	chunk_encode_fields(chunk, &job.fields);
	assert(job.fields.size <= CHUNK_MAX_FIELDS && body.size <= CHUNK_MAX_BODY);
	if (!writer->threaded) {
		run_job(writer, &job);
		return;
	}
	WITH_LOCKED(&writer->lock);
	while (writer->queued_bytes > QUEUE_MAX_BYTES)
		pthread_cond_wait(&writer->changed, &writer->lock);
	vector_push(&writer->queue, job);
	writer->queued_bytes += job_memory(&job);
	pthread_cond_broadcast(&writer->changed);
}

/* Reads the clocks at one moment. It takes the tightest of a few tries, since we may lose the CPU
 * in the middle of one. */
static struct chunk_clock read_clocks(void)
{
	struct chunk_clock best = {.realtime_ns = clock_read(CLOCK_REALTIME)};
	uint64_t best_spread = UINT64_MAX;
	for (int i = 0; i < 4; i++) {
		uint64_t before = trace_now();
		uint64_t monotonic = clock_nanoseconds();
		uint64_t spread = trace_now() - before;
		if (spread < best_spread) {
			best_spread = spread;
			best.time = before + spread / 2;
			best.monotonic_ns = monotonic;
		}
	}
	return best;
}

static void write_clock(struct trace_writer *writer)
{
	const struct chunk_clock *first = &writer->first_clock;
	struct chunk_clock now;
	do
		now = read_clocks();
	while (now.monotonic_ns - first->monotonic_ns < CALIBRATION_NS);
	now.ticks_per_second = (unsigned __int128)(now.time - first->time) *
			       NANOSECONDS_PER_SECOND / (now.monotonic_ns - first->monotonic_ns);
	writer->next_clock_time = now.time + now.ticks_per_second;
	now.time = writer->other_counter.time ?: now.time;
	now.ticks_per_second = writer->other_counter.ticks_per_second ?: now.ticks_per_second;
	submit(writer, &(struct chunk){.type = CHUNK_CLOCK, .clock = now}, (struct buffer){0}, 0);
}

void trace_write_streams(struct trace_writer *writer, const struct chunk *chunk,
			 struct buffer *body, size_t first_size)
{
	submit(writer, chunk, *body, first_size);
	*body = (struct buffer){0};
	if (trace_now() >= writer->next_clock_time)
		write_clock(writer);
}

void trace_write(struct trace_writer *writer, const struct chunk *chunk)
{
	struct buffer body = {0};
	buffer_append(&body, chunk->body.data, chunk->body.size);
	trace_write_streams(writer, chunk, &body, body.size);
}

static struct trace_writer *create(struct buffer *out, int fd)
{
	struct trace_writer *writer = xcalloc(1, sizeof(*writer));
	writer->out = out;
	writer->fd = fd;
	writer->compressor = ZSTD_createCCtx();
	writer->first_clock = read_clocks();
	pthread_mutex_init(&writer->lock, NULL);
	pthread_cond_init(&writer->changed, NULL);
	const uint32_t version = TRACE_VERSION;
	output(writer, (struct bytes){(const uint8_t *)TRACE_MAGIC, TRACE_MAGIC_BYTES});
	output(writer, (struct bytes){(const uint8_t *)&version, sizeof(version)});
	return writer;
}

struct trace_writer *trace_writer_to_buffer(struct buffer *out)
{
	return create(out, -1);
}

struct trace_writer *trace_writer_to_fd(int fd)
{
	struct trace_writer *writer = create(NULL, fd);
	/* The thread takes no signals; SIGXFSZ and SIGPIPE then become errors of write. */
	writer->threaded = !worker_start(&writer->thread, 0, run_queue, writer);
	return writer;
}

void trace_writer_use_counter(struct trace_writer *writer, uint64_t time, uint64_t ticks_per_second)
{
	writer->other_counter = (struct chunk_clock){time, ticks_per_second};
}

uint32_t trace_writer_new_table(struct trace_writer *writer)
{
	return ++writer->tables;
}

int trace_writer_failure(struct trace_writer *writer)
{
	return writer->failure;
}

struct error *trace_writer_finish(struct trace_writer *writer)
{
	write_clock(writer);
	submit(writer, &(struct chunk){.type = CHUNK_END}, (struct buffer){0}, 0);
	if (writer->threaded) {
		pthread_mutex_lock(&writer->lock);
		writer->finishing = true;
		pthread_cond_broadcast(&writer->changed);
		pthread_mutex_unlock(&writer->lock);
		pthread_join(writer->thread, NULL);
	}
	int failure = writer->failure;
	pthread_mutex_destroy(&writer->lock);
	pthread_cond_destroy(&writer->changed);
	vector_deinit(&writer->queue);
	buffer_deinit(&writer->compressed);
	ZSTD_freeCCtx(writer->compressor);
	free(writer);
	return failure ? error_errno(failure, "cannot write the trace") : NULL;
}
