#include "decoder/calls/call_tree.h"

void call_tree_init(struct call_tree *tree)
{
	*tree = (struct call_tree){0};
	vector_push(&tree->nodes, (struct call_node){.calls = 1});
}

struct call_tree call_tree_copy(const struct call_tree *tree)
{
	struct call_tree copy = {.children = map_copy(&tree->children), tree->current, tree->cut};
	vector_append(&copy.nodes, tree->nodes.items, tree->nodes.count);
	return copy;
}

void call_tree_deinit(struct call_tree *tree)
{
	vector_deinit(&tree->nodes);
	map_deinit(&tree->children);
}

/* Returns the child of a node for a call, and adds the child if it is new. */
static uint32_t call_tree_child(struct call_tree *tree, uint32_t parent, const struct call *call)
{
	uint64_t key = (uint64_t)parent << 32 | call->label->id;
	uint32_t child = map_get(&tree->children, key);
	if (child)
		return child;
	child = tree->nodes.count;
	vector_push(&tree->nodes, (struct call_node){*call, parent});
	map_put(&tree->children, key, child);
	struct call_node *above = &tree->nodes.items[parent];
	*(above->last_child ? &tree->nodes.items[above->last_child].next_sibling
			    : &above->first_child) = child;
	above->last_child = child;
	return child;
}

void call_tree_take(void *context, struct call_event *event)
{
	struct call_tree *tree = context;
	if (event->depth >= CALL_TREE_MAX_DEPTH) {
		if (event->kind == CALL_ENTER && !tree->cut)
			notice("calls past the limit of %d levels count towards their callers "
			       "here; `trview report` has them",
			       CALL_TREE_MAX_DEPTH);
		tree->cut |= event->kind == CALL_ENTER;
		return;
	}
	if (event->kind == CALL_ENTER) {
		tree->current = call_tree_child(tree, tree->current, event->call);
	} else if (event->kind == CALL_LEAVE) {
		struct call_node *node = &tree->nodes.items[tree->current];
		node->calls += event->call->continued ? 0 : event->count;
		cost_add(&node->total, event->total);
		tree->current = node->parent;
		if (!tree->current)
			cost_add(&tree->nodes.items[0].total, event->total);
	}
}

void call_tree_graft(struct call_tree *tree, uint32_t to, const struct call_tree *other,
		     uint32_t from)
{
	const struct call_node *nodes = other->nodes.items;
	if (from) {
		if (!to)
			cost_add(&tree->nodes.items[0].total, nodes[from].total);
		to = call_tree_child(tree, to, &nodes[from].call);
		tree->nodes.items[to].calls += nodes[from].calls;
		cost_add(&tree->nodes.items[to].total, nodes[from].total);
	}
	for (uint32_t child = nodes[from].first_child; child; child = nodes[child].next_sibling)
		call_tree_graft(tree, to, other, child);
}

struct cost call_tree_self(const struct call_tree *tree, uint32_t node)
{
	const struct call_node *nodes = tree->nodes.items;
	struct cost self = nodes[node].total;
	for (uint32_t child = nodes[node].first_child; child; child = nodes[child].next_sibling)
		self = cost_since(self, nodes[child].total);
	return self;
}
