/* Turns a busy thread's words into ranks (word_graph.h) and a summary (block_summary.h) as they
 * come. Recording waits on this, so each word costs one look into one table. The table is keyed by
 * the recorder's own ids, and only the graph has the numbers of the trace. */
#pragma once

#include "decoder/format/block_summary.h"
#include "decoder/format/word_graph.h"

struct word_ranker_user {
	/* `number` returns a stored word with the number of its path in place of the id. */
	uint32_t (*number)(void *context, uint32_t word);
	void *context;
	struct block_counter *counter; /* which takes numbers */
};

/* These are the words that have come since the last were taken, and all of the chunk's times. */
struct ranker_input {
	uint32_t *words; /* ENTERs and LEAVEs, with room for two more */
	size_t count;    /* at least 1 */
	uint32_t next;   /* the ENTER that follows them, which has no time yet */
	struct bytes times;
	uint64_t first_time, last_time;
};

struct word_ranker;

struct word_ranker *word_ranker_create(struct word_ranker_user user);
void word_ranker_destroy(struct word_ranker *ranker);

/* How many of the chunk's words have been taken. */
size_t word_ranker_count(const struct word_ranker *ranker);
/* Whether it has refused words because there were too many different ones. */
bool word_ranker_is_full(const struct word_ranker *ranker);

/* Takes all the words but the last, which must come first in the next input. Returns false, and
 * takes none, if they do not fit the graph or make no sense. Only word_ranker_give_back can follow
 * that. */
bool word_ranker_take(struct word_ranker *ranker, const struct ranker_input *input);
/* Stores the words that have been taken, with the numbers of the trace, and then one more. */
void word_ranker_give_back(struct word_ranker *ranker, uint32_t *words);

struct ranked_chunk {
	struct buffer body; /* the ranks and then the graph */
	uint32_t first_word;
	size_t word_count, graph_bytes;
	const tallies *summary; /* lasts until more words are taken */
};

/* Takes the chunk's last word, which must be the whole of the input, and starts the next chunk. It
 * fails as word_ranker_take does. */
bool word_ranker_finish(struct word_ranker *ranker, const struct ranker_input *input,
			struct ranked_chunk *chunk);
