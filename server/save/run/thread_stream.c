#include "server/save/run/thread_stream.h"

#include "decoder/flow/block_log_record.h"

/* At most this many words are held back. A storm of signals makes records without end, and enters
 * no path. */
#define MAX_HELD_WORDS 4096

static struct shared_paths *find_paths(const struct stream_set *set, const struct path_table *table)
{
	vector_each(paths, &set->tables)
		if (paths->table == table)
			return paths;
	return NULL;
}

void stream_set_forget_ids(struct stream_set *set, const struct path_table *table)
{
	struct shared_paths *paths = find_paths(set, table);
	if (paths)
		path_writer_forget_ids(paths->writer);
}

static void open_blocks(struct thread_stream *stream, const struct path_table *table)
{
	struct stream_set *set = stream->set;
	if (!find_paths(set, table))
		vector_push(&set->tables,
			    (struct shared_paths){table, path_writer_create(set->writer)});
	struct shared_paths *paths = find_paths(set, table);
	paths->users++;
	stream->table = table;
	stream->blocks = block_writer_create(paths->writer, stream->tid);
}

static void write_words(struct thread_stream *stream, const struct path_table *table,
			const uint32_t *words, size_t count)
{
	if (!count)
		return;
	if (!stream->blocks)
		open_blocks(stream, table);
	block_writer_append(stream->blocks, table, words, count);
	stream->pending = true;
}

static void write_held(struct thread_stream *stream, const struct path_table *table, address_t pc)
{
	write_words(stream, table, stream->held.items, stream->held.count);
	stream->held.count = 0;
	stream->pc = pc;
}

void thread_stream_write_held(struct thread_stream *stream, const struct path_table *table)
{
	if (stream->held.count)
		write_held(stream, table, 0);
}

/* Returns the pc of the seal with which the held words end, or 0. */
static address_t sealed_at(const struct thread_stream *stream)
{
	size_t count = stream->held.count;
	const struct block_log log = block_log_over(stream->held.items, count, 0);
	struct record last;
	return count >= RECORD_WORDS && record_decode(&log, count - RECORD_WORDS, &last) &&
			       last.type == RECORD_SEAL
		       ? last.value
		       : 0;
}

void thread_stream_append(struct thread_stream *stream, const struct path_table *table,
			  const uint32_t *words, size_t count)
{
	stream->hardware = false;
	size_t last = count;
	while (last && !block_log_entered(words[last - 1]))
		last--;
	if (last--) {
		struct path path;
		bool known = path_table_get(table, block_log_entered(words[last]), &path);
		write_held(stream, table, known ? path.start : 0);
		write_words(stream, table, words, last);
		vector_append(&stream->held, words + last, count - last);
		if (stream->after_call)
			write_held(stream, table, stream->after_call);
		stream->after_call = 0;
	} else {
		vector_append(&stream->held, words, count);
	}
	address_t seal = sealed_at(stream);
	if (seal || stream->held.count > MAX_HELD_WORDS)
		write_held(stream, table, seal);
}

static void end_piece(struct thread_stream *stream)
{
	/* What the held word says of the path before it has to stay in that path's piece. */
	uint32_t whole = block_log_leave_word(BLOCK_LOG_WHOLE);
	if (stream->held.count && block_log_entered(stream->held.items[0]) &&
	    stream->held.items[0] & 1)
		block_writer_append(stream->blocks, NULL, &whole, 1);
	block_writer_flush(stream->blocks, stream->pc);
	stream->pending = false;
}

void thread_stream_flush(struct thread_stream *stream)
{
	if (stream->pending && stream->pc)
		end_piece(stream);
}

void thread_stream_close(struct thread_stream *stream)
{
	if (!stream->blocks)
		return;
	if (stream->pending)
		end_piece(stream);
	block_writer_close(stream->blocks, 0);
	stream->blocks = NULL;
	struct stream_set *set = stream->set;
	struct shared_paths *paths = find_paths(set, stream->table);
	if (--paths->users)
		return;
	path_writer_destroy(paths->writer);
	*paths = set->tables.items[--set->tables.count];
}

static void hold_event(struct thread_stream *stream, enum record_type type, uint32_t detail)
{
	uint32_t words[RECORD_WORDS];
	record_encode((struct record){type, detail, stream->pc}, words);
	vector_append(&stream->held, words, RECORD_WORDS);
	stream->after_call = 0;
}

void thread_stream_exec(struct thread_stream *stream)
{
	thread_stream_close(stream);
	stream->held.count = 0;
	if (!stream->hardware)
		hold_event(stream, RECORD_EXEC, 0);
}

void thread_stream_gap(struct thread_stream *stream)
{
	if (stream->pc)
		hold_event(stream, RECORD_GAP, FLOW_GAP_UNRECORDED);
}

void thread_stream_deinit(struct thread_stream *stream)
{
	thread_stream_close(stream);
	vector_deinit(&stream->held);
}
