#include "server/save/run/run_output.h"

#include <pthread.h>
#include <signal.h>

/* Of history that waits for the sieve. The program's stops wait while that much goes through. */
#define BATCH_BYTES (UINT64_C(4) << 20)

struct spool {
	pthread_mutex_t lock;
	struct trace_writer *file;
	struct loom loom; /* over `file`, or over `batch` */
	VECTOR(struct strand *) strands;
	bool muted;

	struct record_filter *sieve; /* or NULL */
	struct buffer batch;
	uint64_t batch_bytes; /* before compression */
	bool sifting;
	pthread_cond_t sifted;
};

static struct spool *lock(struct spool *spool)
{
	pthread_mutex_lock(&spool->lock);
	return spool;
}

static void unlock(struct spool **spool)
{
	pthread_mutex_unlock(&(*spool)->lock);
}

#define WITH_LOCKED(spool) CLEANUP(unlock) struct spool *locked_ = lock(spool)

struct spool *spool_create(int fd, const struct record_filter_rules *filter)
{
	struct spool *spool = xcalloc(1, sizeof(*spool));
	pthread_mutex_init(&spool->lock, NULL);
	pthread_cond_init(&spool->sifted, NULL);
	spool->file = trace_writer_to_fd(fd);
	spool->loom.writer = filter ? trace_writer_to_buffer(&spool->batch) : spool->file;
	spool->sieve = filter ? record_filter_create(spool->file, filter) : NULL;
	return spool;
}

struct error *spool_finish(struct spool *spool)
{
	if (spool->sieve) {
		record_filter_finish(spool->sieve);
		error_free(trace_writer_finish(spool->loom.writer));
	}
	struct error *error = trace_writer_finish(spool->file);
	buffer_deinit(&spool->batch);
	vector_deinit(&spool->loom.tables);
	vector_deinit(&spool->strands);
	pthread_cond_destroy(&spool->sifted);
	pthread_mutex_destroy(&spool->lock);
	free(spool);
	return error;
}

int spool_failure(struct spool *spool)
{
	return trace_writer_failure(spool->file);
}

/* Waiting for the tracer's thread is safe only while that is in the sieve: anywhere else it may
 * need a lock that the caller holds. */
static void count_for_sieve(struct spool *spool, size_t size)
{
	while (spool->sifting && spool->batch_bytes >= BATCH_BYTES)
		pthread_cond_wait(&spool->sifted, &spool->lock);
	spool->batch_bytes += spool->sieve ? size : 0;
	if (spool->batch_bytes >= BATCH_BYTES && !spool->sifting)
		kill(getpid(), SIGCHLD); /* which wakes the tracer */
}

void spool_words(struct spool *spool, struct strand *strand, const struct path_table *table,
		 const uint32_t *words, size_t count)
{
	WITH_LOCKED(spool);
	if (spool->muted)
		return;
	count_for_sieve(spool, count * sizeof(*words));
	strand_append(strand, table, words, count);
}

void spool_sweeping(struct spool *spool, const struct path_table *table)
{
	WITH_LOCKED(spool);
	vector_each(strand, &spool->strands)
		if ((*strand)->table == table)
			strand_let_go(*strand, table);
	loom_forget_ids(&spool->loom, table);
}

void spool_piece(struct spool *spool, const struct chunk *chunk)
{
	WITH_LOCKED(spool);
	if (spool->muted && chunk->type != CHUNK_MAP)
		return;
	count_for_sieve(spool, chunk->body.size + 1);
	if (spool->sieve && chunk->type == CHUNK_MAP)
		record_filter_describe(spool->sieve, chunk);
	else
		trace_write(spool->loom.writer, chunk);
}

static void describe(void *context, const struct chunk *chunk)
{
	struct spool *spool = context;
	WITH_LOCKED(spool);
	if (spool->sieve)
		record_filter_describe(spool->sieve, chunk);
	else
		trace_write(spool->file, chunk);
}

struct chunk_sink spool_descriptions(struct spool *spool)
{
	return (struct chunk_sink){describe, spool};
}

void spool_mute(struct spool *spool, bool muted)
{
	WITH_LOCKED(spool);
	vector_each(strand, &spool->strands)
		if (spool->muted && !muted)
			strand_gap(*strand);
	spool->muted = muted;
}

struct strand *spool_open_strand(struct spool *spool, pid_t tid)
{
	struct strand *strand = xmalloc(sizeof(*strand));
	*strand = (struct strand){&spool->loom, tid};
	WITH_LOCKED(spool);
	vector_push(&spool->strands, strand);
	return strand;
}

bool spool_has_news(struct spool *spool, const struct strand *strand)
{
	WITH_LOCKED(spool);
	return strand->pending;
}

bool spool_is_full(struct spool *spool)
{
	if (!spool->sieve)
		return false;
	WITH_LOCKED(spool);
	return spool->batch_bytes >= BATCH_BYTES;
}

static struct buffer take_batch(struct spool *spool)
{
	WITH_LOCKED(spool);
	if (!spool->batch_bytes)
		return (struct buffer){0};
	vector_each(strand, &spool->strands)
		strand_close(*strand);
	trace_write(spool->loom.writer,
		    &(struct chunk){CHUNK_RECORDING,
				    .recording = *record_filter_recording(spool->sieve)});
	error_free(trace_writer_finish(spool->loom.writer));
	struct buffer batch = spool->batch;
	spool->batch = (struct buffer){0};
	spool->loom.writer = trace_writer_to_buffer(&spool->batch);
	spool->batch_bytes = 0;
	spool->sifting = true;
	return batch;
}

void spool_sift(struct spool *spool)
{
	CLEANUP(buffer_deinit) struct buffer batch = take_batch(spool);
	if (!batch.size)
		return;
	record_filter_take(spool->sieve, bytes_of(&batch));
	WITH_LOCKED(spool);
	spool->sifting = false;
	pthread_cond_broadcast(&spool->sifted);
}

void spool_flush_strand(struct spool *spool, struct strand *strand)
{
	WITH_LOCKED(spool);
	strand_flush(strand);
}

void spool_exec_strand(struct spool *spool, struct strand *strand)
{
	spool_sift(spool);
	WITH_LOCKED(spool);
	strand_exec(strand);
	if (spool->sieve) /* it hears of the exec from the CHUNK_PROCESS */
		strand->held.count = 0;
}

void spool_close_strand(struct spool *spool, struct strand *strand)
{
	spool_sift(spool);
	WITH_LOCKED(spool);
	strand_deinit(strand);
	vector_each(each, &spool->strands) {
		if (*each == strand) {
			*each = spool->strands.items[--spool->strands.count];
			break;
		}
	}
	free(strand);
}
