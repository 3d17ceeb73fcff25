/* A short form for a chunk's words. Each word of a block log is followed by only a few others. So
 * the chunk stores once, as a graph, which words follow which, and then for each word after the
 * first a byte: its rank among those that follow the word before. zstd takes half the time on those
 * bytes that it would on the words, and makes half as much of them. */
#pragma once

#include "base/buffer.h"
#include "base/map.h"
#include "base/vector.h"

/* A larger graph would take more room than it saves. */
#define WORD_GRAPH_MAX_EDGES 4096
#define WORD_GRAPH_RANKS 256

/* A zeroed graph is empty. */
struct word_graph {
	struct map node_numbers; /* a word -> 1 + its place in `nodes` */
	VECTOR(struct word_node {
		uint32_t word;
		uint32_t first_edge; /* 1 + a place in `edges`, or 0 */
		uint32_t edge_count;
	})
	nodes;
	VECTOR(struct word_edge {
		uint32_t word; /* that it leads to */
		uint32_t node;
		uint32_t next; /* as `first_edge` */
	})
	edges;
	bool overflowed; /* It lacks some pair of words, and the ranks mean nothing. */
};

void word_graph_deinit(struct word_graph *graph);
void word_graph_clear(struct word_graph *graph);
/* Returns the rank of `next` after `word`, and adds the pair if it is new. */
uint8_t word_graph_rank(struct word_graph *graph, uint32_t word, uint32_t next);
/* Appends the stored form, for a chunk that starts with `first`. */
void word_graph_encode(struct word_graph *graph, uint32_t first, struct buffer *out);

/* Makes one word more than there are ranks. Returns false if the stored graph makes no sense. A
 * rank that its word lacks gives some other word. */
bool word_graph_decode(struct bytes stored, struct bytes ranks, uint32_t *words);
