/* Writes the call graph for Graphviz: a node for each function, and counts on the edges. */
#include <inttypes.h>

#include "decoder/calls/totals.h"
#include "decoder/export/formats.h"

struct dot_edge {
	uint32_t caller;
	uint32_t callee;
	uint64_t calls;
};

struct dot_graph {
	struct totals totals;
	VECTOR(uint32_t) stack; /* the ids of the labels of the open calls */
	VECTOR(struct dot_edge) edges;
	struct map edge_index;
};

static void take(void *context, struct call_event *event)
{
	struct dot_graph *graph = context;
	totals_take(&graph->totals, event);
	if (event->kind != CALL_ENTER)
		return;
	uint32_t callee = event->call->label->id;
	graph->stack.count = event->depth;
	vector_push(&graph->stack, callee);
	if (!event->depth)
		return;
	uint32_t caller = graph->stack.items[event->depth - 1];
	uint64_t key = (uint64_t)caller << 32 | callee;
	uint64_t index = map_get(&graph->edge_index, key);
	if (!index) {
		vector_push(&graph->edges, (struct dot_edge){caller, callee});
		map_put(&graph->edge_index, key, index = graph->edges.count);
	}
	graph->edges.items[index - 1].calls += !event->call->continued;
}

/* Appends `before`, an opening quote and the escaped words. Graphviz reads entities inside a quoted
 * string too. */
static void append_quoted(struct buffer *text, const char *before, const char *words)
{
	buffer_printf(text, "%s\"", before);
	for (; *words; words++) {
		if (*words == '"' || *words == '\\')
			buffer_append_byte(text, '\\');
		buffer_append_byte(text, *words);
		if (*words == '&')
			buffer_append_text(text, "amp;");
	}
}

/* The more time a function has itself, the deeper its colour. */
static void append_node(const struct view *view, struct buffer *text, const struct total *row,
			uint64_t peak)
{
	append_quoted(text, "\t", row->call.label->text);
	append_quoted(text, "\" [label=", row->call.label->text);
	buffer_append_text(text, "\\ntotal ");
	view_append_cost(view, text, row->total);
	buffer_append_text(text, "\\nself ");
	view_append_cost(view, text, row->self);
	buffer_printf(text, "\", fillcolor=\"%s %.3f 1\"];\n",
		      row->call.function->module->system ? "0.56" : "0.07",
		      0.08 + 0.62 * (double)view_measure(view, row->self) / (double)peak);
}

static void write_graph(const struct view *view, const struct dot_graph *graph)
{
	const struct total *rows = graph->totals.rows.items;
	CLEANUP(buffer_deinit) struct buffer text = {0};
	AUTO_FREE char *program = view_program_name(view);
	append_quoted(&text, "digraph ", program);
	buffer_append_text(
		&text, "\" {\n\trankdir=LR;\n"
		       "\tnode [shape=box, style=\"filled,rounded\", fontname=\"sans-serif\"];\n"
		       "\tedge [fontname=\"sans-serif\"];\n");
	uint64_t peak = 1;
	vector_each(row, &graph->totals.rows)
		peak = MAX(peak, view_measure(view, row->self));
	vector_each(row, &graph->totals.rows)
		if (row->thread)
			append_node(view, &text, row, peak);
	vector_each(edge, &graph->edges) {
		append_quoted(&text, "\t", rows[edge->caller].call.label->text);
		append_quoted(&text, "\" -> ", rows[edge->callee].call.label->text);
		buffer_printf(&text, "\" [label=\"%" PRIu64 "\"];\n", edge->calls);
	}
	buffer_append_text(&text, "}\n");
	view_flush(view, &text);
}

struct error *export_dot(struct view *view)
{
	struct dot_graph graph = {.totals = {TOTALS_BY_FUNCTION, view->timed}};
	view_read_calls(view, (struct call_sink){take, &graph}, 0);
	if (view_goes_on(view))
		write_graph(view, &graph);
	totals_deinit(&graph.totals);
	vector_deinit(&graph.stack);
	vector_deinit(&graph.edges);
	map_deinit(&graph.edge_index);
	return NULL;
}
