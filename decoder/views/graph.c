/* trview graph: calls merged by path, drawn as a tree or written as JSON. */
#include <inttypes.h>

#include "base/printable.h"
#include "decoder/views/commands.h"
#include "decoder/views/common/gather.h"
#include "decoder/views/output/columns.h"
#include "decoder/views/output/json.h"

struct graph_settings {
	struct view_options view;
	const char *fields;
	const char *sort;
};

enum {
	TOTAL,
	SELF,
	INSTRUCTIONS,
	ADDRESS,
	MODULE,
	CALLS,
	COLUMNS
};

static const struct column columns[] = {
	[TOTAL] = {"total", "TOTAL TIME", "TOTAL INSN"},
	[SELF] = {"self", "SELF TIME", "SELF INSN"},
	[INSTRUCTIONS] = {"insns", "INSNS", .alias = "instructions"},
	[ADDRESS] = {"addr", "ADDRESS"},
	[MODULE] = {"module", "MODULE"},
	[CALLS] = {"calls", "CALLS", .alias = "call"},
	{0},
};

typedef VECTOR(uint32_t) node_list;

struct graph_drawing {
	const struct view *view;
	uint32_t chosen;
	unsigned order; /* a column, or COLUMNS for the order of first calls */
	const struct call_tree *tree;
	const char *root_name;
	struct buffer branches; /* what stands before a name at this depth */
	struct json json;       /* json.text also holds the output when that is plain text. */
};

static const struct call_node *node_at(const struct graph_drawing *drawing, uint32_t node)
{
	return &drawing->tree->nodes.items[node];
}

static const char *name_of(const struct graph_drawing *drawing, uint32_t node)
{
	return node ? node_at(drawing, node)->call.label->text : drawing->root_name;
}

static uint64_t value_of(const struct graph_drawing *drawing, uint32_t node, unsigned column)
{
	const struct view *view = drawing->view;
	const struct call_node *at = node_at(drawing, node);
	if (column == TOTAL || column == SELF)
		return view_amount(view,
				   view_measure(view, column == SELF
							      ? call_tree_self(drawing->tree, node)
							      : at->total));
	if (column == ADDRESS)
		return node ? at->call.function->range.begin : 0;
	return column == INSTRUCTIONS ? at->total.instructions : at->calls;
}

static int compare_nodes(const void *left, const void *right, void *context)
{
	const struct graph_drawing *drawing = context;
	uint32_t a = *(const uint32_t *)left;
	uint32_t b = *(const uint32_t *)right;
	uint64_t first = value_of(drawing, a, drawing->order);
	uint64_t second = value_of(drawing, b, drawing->order);
	return first != second ? (first < second) - (first > second) : (a > b) - (a < b);
}

static void sort_nodes(struct graph_drawing *drawing, node_list *nodes)
{
	if (drawing->order != COLUMNS && nodes->count)
		qsort_r(nodes->items, nodes->count, sizeof(*nodes->items), compare_nodes, drawing);
}

static node_list children_of(struct graph_drawing *drawing, uint32_t node)
{
	node_list children = {0};
	for (uint32_t child = node_at(drawing, node)->first_child; child;
	     child = node_at(drawing, child)->next_sibling)
		vector_push(&children, child);
	sort_nodes(drawing, &children);
	return children;
}

/* `node` is NULL for a line between two calls. */
static void start_line(struct graph_drawing *drawing, const uint32_t *node)
{
	struct buffer *text = &drawing->json.text;
	CLEANUP(buffer_deinit) struct buffer cell = {0};
	for (unsigned column = 0; column < COLUMNS; column++, cell.size = 0) {
		if (!(drawing->chosen & COLUMN_BIT(column)))
			continue;
		if (node && column <= SELF)
			view_append_amount(drawing->view, &cell, value_of(drawing, *node, column));
		else if (node && column == MODULE)
			buffer_append_text(
				&cell,
				*node ? node_at(drawing, *node)->call.function->module->name : "");
		else if (node)
			buffer_printf(&cell, column == ADDRESS ? "%" PRIx64 : "%" PRIu64,
				      value_of(drawing, *node, column));
		buffer_printf(text, "%12s", buffer_text(&cell));
	}
	buffer_printf(text, "%s%s", drawing->chosen ? " : " : "", buffer_text(&drawing->branches));
}

/* An only child goes straight below its parent; several hang from a line. */
static void draw_node(struct graph_drawing *drawing, uint32_t node, const char *hook,
		      const char *below)
{
	struct buffer *text = &drawing->json.text;
	start_line(drawing, &node);
	buffer_printf(text, "%s(%" PRIu64 ") %s", hook, node_at(drawing, node)->calls,
		      name_of(drawing, node));
	struct source_line line = {0};
	if (node && drawing->view->options->srcline)
		line = call_line(&node_at(drawing, node)->call);
	buffer_append_text(text, line.file ? " [from " : "");
	source_line_append(text, line);
	buffer_append_text(text, line.file ? "]\n" : "\n");
	view_flush(drawing->view, text);

	size_t depth = drawing->branches.size;
	buffer_append_text(&drawing->branches, below);
	node_list children = children_of(drawing, node);
	for (size_t i = 0; i < children.count && !ferror(drawing->view->out); i++) {
		bool last = i + 1 == children.count;
		bool only = children.count == 1;
		draw_node(drawing, children.items[i], only ? "" : " +-",
			  only   ? ""
			  : last ? "   "
				 : " | ");
		if (!last) {
			start_line(drawing, NULL);
			buffer_append_text(text, " |\n");
		}
	}
	vector_deinit(&children);
	drawing->branches.size = depth;
}

static void put_node(struct graph_drawing *drawing, const char *key, uint32_t node)
{
	struct json *json = &drawing->json;
	json_open(json, key, '{');
	json_text(json, "name", name_of(drawing, node));
	json_number(json, "calls", node_at(drawing, node)->calls);
	for (unsigned column = TOTAL; column <= INSTRUCTIONS; column++)
		json_number(json, columns[column].name, value_of(drawing, node, column));
	json_open(json, "children", '[');
	node_list children = children_of(drawing, node);
	vector_each(child, &children)
		put_node(drawing, NULL, *child);
	vector_deinit(&children);
	json_close(json, ']');
	json_close(json, '}');
	view_flush(drawing->view, &json->text);
}

/* Writes the names from the outermost call down to a node, and returns the node's depth. */
static unsigned write_path(struct graph_drawing *drawing, uint32_t node, bool as_json)
{
	uint32_t parent = node_at(drawing, node)->parent;
	unsigned depth = parent ? write_path(drawing, parent, as_json) + 1 : 0;
	if (as_json)
		json_text(&drawing->json, NULL, name_of(drawing, node));
	else
		buffer_printf(&drawing->json.text, "   [%u] %s\n", depth, name_of(drawing, node));
	return depth;
}

static void draw_callers(struct graph_drawing *drawing, const node_list *found)
{
	struct buffer *text = &drawing->json.text;
	buffer_append_text(text, "=============== BACKTRACE ===============\n");
	vector_each(node, found) {
		buffer_printf(text, " backtrace #%td: hit %" PRIu64 ", %s ", node - found->items,
			      node_at(drawing, *node)->calls,
			      drawing->view->timed ? "time" : "instructions");
		view_append_amount(drawing->view, text, value_of(drawing, *node, TOTAL));
		buffer_append_byte(text, '\n');
		write_path(drawing, *node, false);
		buffer_append_byte(text, '\n');
	}
}

static void put_callers(struct graph_drawing *drawing, const node_list *found)
{
	struct json *json = &drawing->json;
	json_open(json, "callers", '[');
	vector_each(node, found) {
		json_open(json, NULL, '{');
		json_number(json, "calls", node_at(drawing, *node)->calls);
		json_number(json, "total", value_of(drawing, *node, TOTAL));
		json_open(json, "path", '[');
		write_path(drawing, *node, true);
		json_close(json, ']');
		json_close(json, '}');
	}
	json_close(json, ']');
}

/* Finds the outermost calls below a node that match. */
static void find_calls(const struct call_tree *tree, uint32_t node, const pattern_list *pattern,
		       node_list *found)
{
	const struct call_node *nodes = tree->nodes.items;
	for (uint32_t child = nodes[node].first_child; child; child = nodes[child].next_sibling) {
		if (call_is_named(&nodes[child].call, pattern))
			vector_push(found, child);
		else
			find_calls(tree, child, pattern, found);
	}
}

static void draw_heading(struct graph_drawing *drawing)
{
	struct buffer *text = &drawing->json.text;
	buffer_append_text(text, "========== FUNCTION CALL GRAPH ==========\n");
	size_t start = text->size;
	for (unsigned column = 0; column < COLUMNS; column++)
		if (drawing->chosen & COLUMN_BIT(column))
			buffer_printf(text, "%12s",
				      column_heading(&columns[column], drawing->view->timed));
	buffer_append_text(text, "   FUNCTION\n");
	text->data[start] = '#';
}

static void draw(struct graph_drawing *drawing, node_list *found, bool as_json)
{
	CLEANUP(call_tree_deinit) struct call_tree merged;
	call_tree_init(&merged);
	vector_each(node, found)
		call_tree_graft(&merged, 0, drawing->tree, *node);
	unsigned order = drawing->order;
	drawing->order = order == COLUMNS ? TOTAL : order;
	sort_nodes(drawing, found);
	drawing->order = order;
	if (as_json) {
		json_open(&drawing->json, NULL, '{');
		json_text(&drawing->json, "unit", drawing->view->timed ? "ns" : "instructions");
	} else {
		buffer_printf(&drawing->json.text, "# Function Call Graph for '%s'\n",
			      drawing->root_name);
	}
	uint32_t root = 0;
	const struct call_tree *whole = drawing->tree;
	if (found->count) {
		(as_json ? put_callers : draw_callers)(drawing, found);
		drawing->tree = &merged;
		root = !merged.nodes.items[1].next_sibling;
	}
	if (as_json) {
		put_node(drawing, "graph", root);
		json_close(&drawing->json, '}');
	} else {
		draw_heading(drawing);
		draw_node(drawing, root, "", "");
	}
	view_flush(drawing->view, &drawing->json.text);
	drawing->tree = whole;
}

static struct error *show(struct view *view, const void *context)
{
	const struct graph_settings *settings = context;
	AUTO_FREE char *name = view->operand ? printable(view->operand) : view_program_name(view);
	struct graph_drawing drawing = {view, COLUMN_BIT(TOTAL), COLUMNS, .root_name = name};
	TRY(columns_choose(columns, settings->fields, &drawing.chosen));
	if (settings->sort)
		TRY(columns_find(columns, settings->sort, &drawing.order));
	CLEANUP(call_tree_deinit) struct call_tree tree;
	gather_tree(view, &tree);
	if (!view_goes_on(view))
		return NULL;
	drawing.tree = &tree;
	node_list found = {0};
	find_calls(&tree, 0, &view->named, &found);
	if (view->operand && !found.count)
		return view_no_calls(view, name);
	draw(&drawing, &found, settings->view.json);
	vector_deinit(&found);
	buffer_deinit(&drawing.branches);
	json_deinit(&drawing.json);
	return NULL;
}

VIEW_DEFINE_RUN(run, VIEW_HISTORY | VIEW_OPERAND, show)

static const struct option_spec specs[] = {
	{"output-fields", 'f', "COLUMN,...", option_text, offsetof(struct graph_settings, fields),
	 "the columns, or with + more of them, or none: total, self, insns, addr, module and "
	 "calls"},
	{"sort", 's', "COLUMN", option_text, offsetof(struct graph_settings, sort),
	 "sort callees by this, and not by their first call"},
	VIEW_ON_CPU_OPTION,
	VIEW_JSON_OPTION,
	{0},
};

const struct command graph_command = {
	.name = "graph",
	.usage = "[OPTION...] [FILE] [FUNC]",
	.summary = "calls merged by path; with FUNC, its callers and callees",
	.groups = VIEW_GROUPS(specs),
	.settings_size = sizeof(struct graph_settings),
	.run = run,
};
