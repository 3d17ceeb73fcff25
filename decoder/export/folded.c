/* Writes a line for each stack: its names joined by semicolons, and its self cost. */
#include <inttypes.h>

#include "decoder/export/formats.h"
#include "decoder/views/common/gather.h"

static void write_below(const struct view *view, const struct call_tree *tree, uint32_t parent,
			struct buffer *stack)
{
	const struct call_node *nodes = tree->nodes.items;
	size_t length = stack->size;
	for (uint32_t node = nodes[parent].first_child; node && !ferror(view->out);
	     node = nodes[node].next_sibling) {
		stack->size = length;
		buffer_append_text(stack, parent ? ";" : "");
		/* Rust has semicolons in the types of arrays, and the format has no escape. */
		for (const char *next = nodes[node].call.label->text; *next; next++)
			buffer_append_byte(stack, *next == ';' ? ':' : *next);
		uint64_t self = view_amount(view, view_measure(view, call_tree_self(tree, node)));
		if (self)
			fprintf(view->out, "%s %" PRIu64 "\n", buffer_text(stack), self);
		write_below(view, tree, node, stack);
	}
}

struct error *export_folded(struct view *view)
{
	CLEANUP(call_tree_deinit) struct call_tree tree;
	CLEANUP(buffer_deinit) struct buffer stack = {0};
	gather_tree(view, &tree);
	if (view_goes_on(view))
		write_below(view, &tree, 0, &stack);
	return NULL;
}
