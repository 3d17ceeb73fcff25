/* A tree of calls, merged by the path that led to them. Its size follows the number of different
 * paths. */
#pragma once

#include "decoder/calls/call.h"

/* Calls that are deeper than this count as their caller's own cost. */
#define CALL_TREE_MAX_DEPTH 1024

/* Nodes are named by index. Node 0 is the root, which stands for all threads; as a child or a
 * sibling, 0 means none. A parent comes before its children. */
struct call_node {
	struct call call; /* one of the calls that were merged */
	uint32_t parent;
	uint32_t first_child; /* in the order in which they first ran */
	uint32_t last_child;
	uint32_t next_sibling;
	uint64_t calls;
	struct cost total;
};

struct call_tree {
	VECTOR(struct call_node) nodes;
	struct map children; /* by parent and label */
	uint32_t current;
	bool cut; /* Some call was deeper than CALL_TREE_MAX_DEPTH. */
};

void call_tree_init(struct call_tree *tree);
struct call_tree call_tree_copy(const struct call_tree *tree);
void call_tree_deinit(struct call_tree *tree);
/* call_tree_take is a sink, whose context is the tree. */
void call_tree_take(void *context, struct call_event *event);
/* Merges the node `from` of `other`, with all below it, into the children of `to`. If `from` is the
 * root, its children are merged. */
void call_tree_graft(struct call_tree *tree, uint32_t to, const struct call_tree *other,
		     uint32_t from);
/* Returns a node's total less the totals of its children. */
struct cost call_tree_self(const struct call_tree *tree, uint32_t node);
