#include "decoder/format/block_reader.h"

#include "decoder/flow/block_log_record.h"
#include "decoder/format/varint.h"
#include "decoder/format/word_graph.h"

#define TIME_WORDS 3

/* Gives each stall the time of the stamp that follows it. */
static void read_stalls(struct stored_blocks *blocks, struct reader *stalls)
{
	const struct bytes times = blocks->streams.times;
	const uint8_t *next = times.data;
	uint64_t time = blocks->streams.first_time;
	for (bool first = true; reader_left(stalls); first = false) {
		uint64_t between = varint_read(stalls);
		if (between > times.size || (!first && !between))
			return;
		next = varint_add_up(next, times.data + times.size, between + first, &time);
		if (!next)
			return;
		vector_push(&blocks->stalls, (struct stall){time, varint_read(stalls)});
	}
}

static const uint32_t *read_words(struct stored_blocks *blocks, const struct chunk_history *history,
				  struct reader *body)
{
	const size_t count = history->word_count;
	if (count > STORED_MAX_WORDS)
		reader_fail(body, "too many words");
	if (!history->graph_bytes || !count)
		return (const void *)reader_bytes(body, count * sizeof(uint32_t));
	const struct bytes ranks = {reader_bytes(body, count - 1), count - 1};
	const struct bytes graph = {reader_bytes(body, history->graph_bytes), history->graph_bytes};
	if (body->failure)
		return NULL;
	vector_reserve(&blocks->decoded, count);
	if (!word_graph_decode(graph, ranks, blocks->decoded.items))
		reader_fail(body, "its graph of words makes no sense");
	return blocks->decoded.items;
}

struct error *stored_blocks_load(struct stored_blocks *blocks, const struct trace *trace,
				 const struct trace_piece *piece)
{
	const struct chunk_history *history = &piece->history;
	blocks->words.count = blocks->stalls.count = 0;
	TRY(trace_read_body(trace, &piece->body, &blocks->body));
	struct reader body = reader_over(blocks->body.data, blocks->body.size);
	const uint32_t *words = read_words(blocks, history, &body);
	const uint8_t *times = reader_bytes(&body, history->time_bytes);
	TRY(error_wrap(reader_check(&body, "a chunk of history"), "%s", trace->name));
	blocks->streams = (struct block_streams){
		words, history->word_count, {times, history->time_bytes}, history->first_time};
	read_stalls(blocks, &body);
	return NULL;
}

struct error *stored_blocks_load_words(struct stored_blocks *blocks, const struct trace *trace,
				       const struct trace_piece *piece)
{
	const struct chunk_history *history = &piece->history;
	const uint64_t size = history->graph_bytes ? history->word_count - 1 + history->graph_bytes
						   : history->word_count * sizeof(uint32_t);
	blocks->words.count = blocks->stalls.count = 0;
	TRY(trace_read_body_start(trace, &piece->body, size, &blocks->body));
	struct reader body = reader_over(blocks->body.data, blocks->body.size);
	const uint32_t *words = read_words(blocks, history, &body);
	if (history->time_bytes > piece->body.header.body_size - body.offset)
		reader_fail(&body, "its times are cut short");
	TRY(error_wrap(reader_check(&body, "a chunk of history"), "%s", trace->name));
	blocks->streams = (struct block_streams){words, history->word_count, {blocks->body.data}};
	return NULL;
}

static uint32_t *put_time(uint32_t *out, uint64_t time)
{
	*out++ = record_head(RECORD_TIME) | (time & 0xffffff);
	*out++ = RECORD_MORE | (time >> 24 & 0xffffff);
	*out++ = RECORD_TIME_END | time >> 48;
	return out;
}

void stored_blocks_expand(struct stored_blocks *blocks, struct block_cursor from, size_t end)
{
	const struct block_streams *streams = &blocks->streams;
	struct reader times = reader_over(streams->times.data + from.time_offset,
					  streams->times.size - from.time_offset);
	size_t count = end - from.word;
	blocks->words.count = 0;
	vector_reserve(&blocks->words, count + TIME_WORDS * MIN(count, times.size));
	uint32_t *out = blocks->words.items;
	for (size_t i = from.word; i < end; i++) {
		uint32_t word = streams->words[i];
		*out++ = stored_is_timed(word) ? word & ~STORED_TIMED : word;
		if (stored_is_timed(word) && times.offset < times.size && !times.failure)
			out = put_time(out, from.time += varint_read(&times));
	}
	blocks->words.count = out - blocks->words.items;
}

struct error *stored_blocks_read(struct stored_blocks *blocks, const struct trace *trace,
				 const struct trace_piece *piece)
{
	TRY(stored_blocks_load(blocks, trace, piece));
	stored_blocks_expand(blocks, (struct block_cursor){.time = blocks->streams.first_time},
			     blocks->streams.count);
	return NULL;
}

void stored_blocks_deinit(struct stored_blocks *blocks)
{
	vector_deinit(&blocks->words);
	vector_deinit(&blocks->stalls);
	vector_deinit(&blocks->decoded);
	buffer_deinit(&blocks->body);
}
