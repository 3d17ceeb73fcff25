#include "decoder/format/block_reader.h"

#include "decoder/flow/block_log_record.h"
#include "decoder/format/block_chunk.h"
#include "decoder/format/varint.h"

#define TIME_WORDS 3

/* Returns how many more times come before the next stall. */
static uint64_t next_stall(struct reader *stalls)
{
	return reader_left(stalls) ? varint_read(stalls) : UINT64_MAX;
}

static uint32_t *put_time(uint32_t *out, uint64_t time)
{
	*out++ = record_head(RECORD_TIME) | (time & 0xffffff);
	*out++ = RECORD_MORE | (time >> 24 & 0xffffff);
	*out++ = RECORD_MORE | time >> 48;
	return out;
}

struct error *stored_blocks_read(struct stored_blocks *blocks, const struct trace *trace,
				 const struct trace_piece *piece)
{
	const struct chunk_history *history = &piece->history;
	blocks->words.count = blocks->stalls.count = 0;
	TRY(trace_read_body(trace, &piece->body, &blocks->body));
	struct reader body = reader_over(blocks->body.data, blocks->body.size);
	size_t count = history->word_count;
	const uint32_t *words = (const void *)reader_bytes(&body, count * sizeof(uint32_t));
	const uint8_t *time_bytes = reader_bytes(&body, history->time_bytes);
	if (count > STORED_MAX_WORDS)
		reader_fail(&body, "too many words");
	TRY(error_wrap(reader_check(&body, "a chunk of history"), "%s", trace->name));

	struct reader times = reader_over(time_bytes, history->time_bytes);
	vector_reserve(&blocks->words, count + TIME_WORDS * MIN(count, times.size));
	uint32_t *out = blocks->words.items;
	uint64_t time = history->first_time;
	uint64_t until_stall = next_stall(&body);
	for (size_t i = 0; i < count; i++) {
		bool timed = words[i] >> 30 == STORED_TIMED >> 30;
		*out++ = timed ? words[i] & ~STORED_TIMED : words[i];
		if (!timed || times.offset == times.size || times.failure)
			continue;
		time += varint_read(&times);
		out = put_time(out, time);
		if (until_stall == 0) {
			vector_push(&blocks->stalls, (struct stall){time, varint_read(&body)});
			until_stall = next_stall(&body);
		}
		until_stall--;
	}
	blocks->words.count = out - blocks->words.items;
	return NULL;
}

void stored_blocks_deinit(struct stored_blocks *blocks)
{
	vector_deinit(&blocks->words);
	vector_deinit(&blocks->stalls);
	buffer_deinit(&blocks->body);
}
