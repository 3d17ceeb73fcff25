#include "decoder/format/word_graph.h"

#include "decoder/format/varint.h"

void word_graph_deinit(struct word_graph *graph)
{
	map_deinit(&graph->node_numbers);
	vector_deinit(&graph->nodes);
	vector_deinit(&graph->edges);
}

void word_graph_clear(struct word_graph *graph)
{
	map_deinit(&graph->node_numbers);
	map_reserve(&graph->node_numbers, graph->nodes.count);
	graph->nodes.count = graph->edges.count = 0;
	graph->overflowed = false;
}

static uint32_t node_for(struct word_graph *graph, uint32_t word)
{
	uint32_t node = *map_claim(&graph->node_numbers, word, graph->nodes.count + 1) - 1;
	if (node == graph->nodes.count)
		vector_push(&graph->nodes, (struct word_node){word});
	return node;
}

uint8_t word_graph_rank(struct word_graph *graph, uint32_t word, uint32_t next)
{
	if (graph->overflowed)
		return 0;
	uint32_t from = node_for(graph, word), last = 0;
	unsigned rank = 0;
	for (uint32_t edge = graph->nodes.items[from].first_edge; edge; rank++) {
		if (graph->edges.items[edge - 1].word == next)
			return rank;
		last = edge;
		edge = graph->edges.items[edge - 1].next;
	}
	graph->overflowed = rank == WORD_GRAPH_RANKS || graph->edges.count == WORD_GRAPH_MAX_EDGES;
	uint32_t to = node_for(graph, next);
	vector_push(&graph->edges, (struct word_edge){next, to});
	struct word_node *node = &graph->nodes.items[from];
	*(last ? &graph->edges.items[last - 1].next : &node->first_edge) = graph->edges.count;
	node->edge_count++;
	return rank;
}

/* The first word's node is stored as node 0, and so trades places with that. */
static uint32_t trade(uint32_t node, uint32_t first)
{
	return node == first ? 0 : node ?: first;
}

void word_graph_encode(struct word_graph *graph, uint32_t first, struct buffer *out)
{
	const uint32_t start = node_for(graph, first);
	varint_append(out, graph->nodes.count);
	for (uint32_t i = 0; i < graph->nodes.count; i++) {
		const struct word_node *node = &graph->nodes.items[trade(i, start)];
		buffer_append(out, &node->word, sizeof(node->word));
		varint_append(out, node->edge_count);
	}
	for (uint32_t i = 0; i < graph->nodes.count; i++)
		for (uint32_t edge = graph->nodes.items[trade(i, start)].first_edge; edge;
		     edge = graph->edges.items[edge - 1].next)
			varint_append(out, trade(graph->edges.items[edge - 1].node, start));
}

/* A node, or an edge to it. Each word costs one load, of the edge that its rank picks. */
struct word_step {
	uint32_t first_edge;
	uint32_t word;
};

bool word_graph_decode(struct bytes stored, struct bytes ranks, uint32_t *words)
{
	struct reader reader = reader_over(stored.data, stored.size);
	uint64_t node_count = varint_read(&reader), edge_count = 0;
	if (!node_count || node_count > WORD_GRAPH_MAX_EDGES + 1)
		return false;
	AUTO_FREE struct word_step *nodes = xreallocarray(NULL, node_count, sizeof(*nodes));
	for (size_t i = 0; i < node_count; i++) {
		nodes[i] = (struct word_step){edge_count, reader_number(&reader, sizeof(uint32_t))};
		uint64_t added = varint_read(&reader);
		if (added > WORD_GRAPH_MAX_EDGES - edge_count)
			return false;
		edge_count += added;
	}
	AUTO_FREE struct word_step *edges = xcalloc(edge_count + WORD_GRAPH_RANKS, sizeof(*edges));
	for (size_t i = 0; i < edge_count; i++) {
		uint64_t node = varint_read(&reader);
		if (node >= node_count)
			return false;
		edges[i] = nodes[node];
	}
	if (reader.failure)
		return false;

	const struct word_step *step = &nodes[0];
	words[0] = step->word;
	for (size_t i = 0; i < ranks.size; i++) {
		const struct word_step *of_rank = edges + ranks.data[i];
		step = of_rank + step->first_edge;
		words[i + 1] = step->word;
	}
	return true;
}
