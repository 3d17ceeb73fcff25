#include "server/save/run/run_output.h"

#include "base/lock.h"

/* A batch is full at this many bytes of history. The tracer handles no stops while it filters a
 * batch, so the size bounds how long the program waits. */
#define BATCH_BYTES (UINT64_C(4) << 20)

struct run_output {
	pthread_mutex_t lock;
	struct trace_writer *file;
	struct stream_set set; /* writes to `file`, or with a filter to `batch` */
	VECTOR(struct thread_stream *) streams;
	bool muted;

	struct record_filter *filter; /* or NULL */
	struct buffer batch;
	uint64_t batch_bytes; /* before compression */
	bool filtering;
	pthread_cond_t filtered;
};

struct run_output *run_output_create(int fd, const struct record_filter_rules *rules)
{
	struct run_output *output = xcalloc(1, sizeof(*output));
	pthread_mutex_init(&output->lock, NULL);
	pthread_cond_init(&output->filtered, NULL);
	output->file = trace_writer_to_fd(fd);
	output->set.writer = rules ? trace_writer_to_buffer(&output->batch) : output->file;
	output->filter = rules ? record_filter_create(output->file, rules) : NULL;
	return output;
}

struct error *run_output_finish(struct run_output *output)
{
	if (output->filter) {
		record_filter_finish(output->filter);
		error_free(trace_writer_finish(output->set.writer));
	}
	struct error *error = trace_writer_finish(output->file);
	buffer_deinit(&output->batch);
	vector_deinit(&output->set.tables);
	vector_deinit(&output->streams);
	pthread_cond_destroy(&output->filtered);
	pthread_mutex_destroy(&output->lock);
	free(output);
	return error;
}

int run_output_failure(struct run_output *output)
{
	return trace_writer_failure(output->file);
}

/* Counts history towards the batch, and waits if the batch is full while the previous one is being
 * filtered. Waiting for the tracer's thread is safe only while that thread is in the filter:
 * anywhere else it may need a lock that the caller holds. */
static void count_for_filter(struct run_output *output, size_t size)
{
	while (output->filtering && output->batch_bytes >= BATCH_BYTES)
		pthread_cond_wait(&output->filtered, &output->lock);
	output->batch_bytes += output->filter ? size : 0;
	if (output->batch_bytes >= BATCH_BYTES && !output->filtering)
		kill(getpid(), SIGCHLD); /* wakes the tracer */
}

void run_output_words(struct run_output *output, struct thread_stream *stream,
		      const struct path_table *table, const uint32_t *words, size_t count)
{
	WITH_LOCKED(&output->lock);
	if (output->muted)
		return;
	count_for_filter(output, count * sizeof(*words));
	thread_stream_append(stream, table, words, count);
}

void run_output_sweeping(struct run_output *output, const struct path_table *table)
{
	WITH_LOCKED(&output->lock);
	vector_each(stream, &output->streams)
		if ((*stream)->table == table)
			thread_stream_write_held(*stream, table);
	stream_set_forget_ids(&output->set, table);
}

void run_output_piece(struct run_output *output, const struct chunk *chunk)
{
	WITH_LOCKED(&output->lock);
	if (output->muted && chunk->type != CHUNK_MAP)
		return;
	count_for_filter(output, chunk->body.size + 1);
	if (output->filter && chunk->type == CHUNK_MAP)
		record_filter_describe(output->filter, chunk);
	else
		trace_write(output->set.writer, chunk);
}

static void describe(void *context, const struct chunk *chunk)
{
	struct run_output *output = context;
	WITH_LOCKED(&output->lock);
	if (output->filter)
		record_filter_describe(output->filter, chunk);
	else
		trace_write(output->file, chunk);
}

struct chunk_sink run_output_descriptions(struct run_output *output)
{
	return (struct chunk_sink){describe, output};
}

void run_output_mute(struct run_output *output, bool muted)
{
	WITH_LOCKED(&output->lock);
	vector_each(stream, &output->streams)
		if (output->muted && !muted)
			thread_stream_gap(*stream);
	output->muted = muted;
}

struct thread_stream *run_output_open_stream(struct run_output *output, pid_t tid)
{
	struct thread_stream *stream = xmalloc(sizeof(*stream));
	*stream = (struct thread_stream){&output->set, tid};
	WITH_LOCKED(&output->lock);
	vector_push(&output->streams, stream);
	return stream;
}

bool run_output_has_pending(struct run_output *output, const struct thread_stream *stream)
{
	WITH_LOCKED(&output->lock);
	return stream->pending;
}

bool run_output_is_full(struct run_output *output)
{
	if (!output->filter)
		return false;
	WITH_LOCKED(&output->lock);
	return output->batch_bytes >= BATCH_BYTES;
}

static struct buffer take_batch(struct run_output *output)
{
	WITH_LOCKED(&output->lock);
	if (!output->batch_bytes)
		return (struct buffer){0};
	vector_each(stream, &output->streams)
		thread_stream_close(*stream);
	trace_write(output->set.writer,
		    &(struct chunk){CHUNK_RECORDING,
				    .recording = *record_filter_recording(output->filter)});
	error_free(trace_writer_finish(output->set.writer));
	struct buffer batch = output->batch;
	output->batch = (struct buffer){0};
	output->set.writer = trace_writer_to_buffer(&output->batch);
	output->batch_bytes = 0;
	output->filtering = true;
	return batch;
}

void run_output_filter_batch(struct run_output *output)
{
	CLEANUP(buffer_deinit) struct buffer batch = take_batch(output);
	if (!batch.size)
		return;
	record_filter_take(output->filter, bytes_of(&batch));
	WITH_LOCKED(&output->lock);
	output->filtering = false;
	pthread_cond_broadcast(&output->filtered);
}

void run_output_flush_stream(struct run_output *output, struct thread_stream *stream)
{
	WITH_LOCKED(&output->lock);
	thread_stream_flush(stream);
}

void run_output_exec_stream(struct run_output *output, struct thread_stream *stream)
{
	run_output_filter_batch(output);
	WITH_LOCKED(&output->lock);
	thread_stream_exec(stream);
	if (output->filter) /* the filter hears of the exec from the CHUNK_PROCESS */
		stream->held.count = 0;
}

void run_output_close_stream(struct run_output *output, struct thread_stream *stream)
{
	run_output_filter_batch(output);
	WITH_LOCKED(&output->lock);
	thread_stream_deinit(stream);
	vector_each(each, &output->streams) {
		if (*each == stream) {
			*each = output->streams.items[--output->streams.count];
			break;
		}
	}
	free(stream);
}
