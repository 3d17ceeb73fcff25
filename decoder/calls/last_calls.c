#include "decoder/calls/last_calls.h"

#include "base/sorted.h"

/* How much history is read, from its end. */
#define TAIL_BYTES (UINT64_C(16) << 20)
#define MIN_SUBTREE_LINES 6
#define MIN_RECURSION 3
#define MAX_OPEN_LINES 64

struct node {
	struct last_call line;
	uint64_t shape;
	uint64_t serial;
	size_t size; /* lines, its own included; set once it is finished */
	bool lost_children;
	VECTOR(struct node *) children; /* finished ones, oldest first */
};

struct stamp {
	uint64_t serial; /* calls before this one began before `time` */
	uint64_t time;
};

struct builder {
	struct last_calls *result;
	struct call_reader *reader;
	size_t limit;
	VECTOR(struct node *) open; /* the first stands for the thread */
	uint64_t serial;
	VECTOR(struct stamp) stamps;
};

static void free_children(struct node *node);

static void free_node(struct node *node)
{
	free_children(node);
	free(node);
}

static void free_children(struct node *node)
{
	vector_each(child, &node->children)
		free_node(*child);
	vector_deinit(&node->children);
}

static uint64_t mix(uint64_t hash, uint64_t value)
{
	hash = (hash ^ value) * UINT64_C(0x9e3779b97f4a7c15);
	return hash ^ hash >> 29;
}

static uint64_t call_identity(const struct call *call)
{
	return mix(mix(mix(1, (uintptr_t)call->label), call->site.address),
		   (uintptr_t)call->inlined);
}

static void drop_oldest_child(struct node *node)
{
	free_node(node->children.items[0]);
	vector_remove(&node->children, 0);
	node->lost_children = true;
}

static void adopt(const struct builder *builder, struct node *parent, struct node *child)
{
	for (size_t i = parent->children.count; i-- > 0;) {
		struct node *twin = parent->children.items[i];
		if (twin->shape == child->shape) {
			child->line.count += twin->line.count;
			free_node(twin);
			vector_remove(&parent->children, i);
			break;
		}
	}
	if (parent->children.count > builder->limit)
		drop_oldest_child(parent);
	vector_push(&parent->children, child);
}

static size_t height(const struct node *node)
{
	size_t tallest = 0;
	vector_each(child, &node->children) {
		size_t levels = 1 + height(*child);
		tallest = MAX(tallest, levels);
	}
	return tallest;
}

/* Keeps `levels` of calls below the node. */
static void prune(struct node *node, size_t levels)
{
	if (!levels) {
		node->line.pruned |= node->children.count > 0;
		node->lost_children = false;
		free_children(node);
	}
	node->size = 1;
	vector_each(child, &node->children) {
		prune(*child, levels - 1);
		node->size += (*child)->size;
	}
}

static void complete(const struct builder *builder, struct node *node)
{
	uint64_t inside = 0;
	node->size = 1;
	vector_each(child, &node->children) {
		inside += (*child)->shape;
		node->size += (*child)->size;
	}
	node->shape = mix(mix(call_identity(&node->line.call), inside), node->line.unwound);
	size_t room = MAX(builder->limit / 2, MIN_SUBTREE_LINES);
	for (size_t levels; node->size > room && (levels = height(node)) > 1;)
		prune(node, levels - 1);
	while (node->size > room) {
		drop_oldest_child(node);
		node->size--;
	}
}

static struct node *new_node(struct builder *builder, struct last_call line)
{
	struct node *node = xmalloc(sizeof(*node));
	*node = (struct node){line, .serial = builder->serial++, .size = 1};
	node->line.count = 1;
	return node;
}

static struct node *innermost(const struct builder *builder)
{
	return builder->open.items[builder->open.count - 1];
}

static void take_leave(struct builder *builder, const struct call_event *event)
{
	struct node *node = builder->open.items[--builder->open.count];
	struct node *parent = innermost(builder);
	node->line.unwound = event->end == CALL_UNWOUND;
	if (node->line.call.label != parent->line.call.label) {
		complete(builder, node);
		adopt(builder, parent, node);
		return;
	}
	parent->line.recursion = MAX(parent->line.recursion, node->line.recursion + 1);
	vector_each(child, &node->children)
		adopt(builder, parent, *child);
	node->children.count = 0;
	free_node(node);
}

static void add_stamp(struct builder *builder, uint64_t time)
{
	if (!builder->stamps.count ||
	    builder->stamps.items[builder->stamps.count - 1].serial != builder->serial)
		vector_push(&builder->stamps, (struct stamp){builder->serial, time});
}

static void take_stop(struct builder *builder, const struct call_event *event)
{
	struct last_calls *result = builder->result;
	add_stamp(builder, event->at.time);
	result->pc = event->item->begin;
	result->place = *event->place;
	result->instructions = event->at.spent.instructions;
	vector_each(frame, &call_reader_stack(builder->reader)->frames)
		if (!frame->silent)
			vector_push(&result->stack, frame->call);
}

static void take(void *context, struct call_event *event)
{
	struct builder *builder = context;
	if (event->kind == CALL_ENTER) {
		struct node *node = new_node(builder, (struct last_call){LAST_CALL, *event->call});
		vector_push(&builder->open, node);
	} else if (event->kind == CALL_LEAVE && event->end != CALL_UNFINISHED) {
		take_leave(builder, event);
	} else if (event->kind == CALL_GAP) {
		struct node *gap =
			new_node(builder, (struct last_call){LAST_GAP, .gap = event->item->gap});
		gap->shape = mix(2, event->item->gap);
		adopt(builder, innermost(builder), gap);
	} else if (event->kind == CALL_SYSCALL) {
		add_stamp(builder, event->at.time);
	} else if (event->kind == CALL_STOP) {
		take_stop(builder, event);
	}
}

static void add_line(const struct builder *builder, const struct node *node, uint32_t depth)
{
	struct last_call line = node->line;
	line.depth = depth;
	size_t stamp = COUNT_UP_TO(&builder->stamps, node->serial);
	line.time = stamp < builder->stamps.count ? builder->stamps.items[stamp].time : 0;
	vector_push(&builder->result->lines, line);
}

static void add_children(const struct builder *builder, const struct node *node, uint32_t depth)
{
	if (node->lost_children)
		vector_push(&builder->result->lines,
			    (struct last_call){LAST_EARLIER, .depth = depth});
	vector_each(child, &node->children) {
		add_line(builder, *child, depth);
		add_children(builder, *child, depth + 1);
	}
}

/* Marks the open calls to leave out: runs of those that are repeated both further out and further
 * in, and then whatever else makes too many. */
static void choose_open_calls(const struct builder *builder, bool *folded)
{
	size_t count = builder->open.count;
	CLEANUP(map_deinit) struct map last = {0};
	CLEANUP(map_deinit) struct map seen = {0};
	for (size_t i = 1; i < count; i++)
		map_put(&last, call_identity(&builder->open.items[i]->line.call), i);
	for (size_t i = 1, run = 0; i < count; i++) {
		uint64_t identity = call_identity(&builder->open.items[i]->line.call);
		run = map_get(&seen, identity) && map_get(&last, identity) > i ? run + 1 : 0;
		map_put(&seen, identity, i);
		for (size_t j = 0; run >= MIN_RECURSION && j < MIN_RECURSION; j++)
			folded[i - j] = true;
	}
	size_t room = MAX(builder->limit, MAX_OPEN_LINES);
	for (size_t i = count, kept = 0; i-- > MIN_RECURSION + 1;)
		folded[i] = folded[i] || ++kept > room;
}

/* Keeps the newest finished calls that fit, whole. */
static void choose_finished_calls(const struct builder *builder, const bool *folded)
{
	size_t room = builder->limit;
	for (size_t i = builder->open.count; i-- > 0;) {
		struct node *node = builder->open.items[i];
		size_t kept = 0;
		for (; !folded[i] && kept < node->children.count && room; kept++) {
			size_t size = node->children.items[node->children.count - 1 - kept]->size;
			room -= MIN(room, size);
		}
		while (node->children.count > kept)
			drop_oldest_child(node);
	}
}

static void add_lines(const struct builder *builder)
{
	AUTO_FREE bool *folded = xcalloc(builder->open.count, sizeof(*folded));
	choose_open_calls(builder, folded);
	choose_finished_calls(builder, folded);
	struct last_calls *result = builder->result;
	uint32_t depth = 0;
	for (size_t i = 0; i < builder->open.count; i++) {
		struct node *node = builder->open.items[i];
		if (folded[i]) {
			if (!folded[i - 1])
				vector_push(&result->lines,
					    (struct last_call){LAST_RECURSION, node->line.call,
							       .depth = depth++, .open = true});
			result->lines.items[result->lines.count - 1].count++;
			continue;
		}
		node->line.open = true;
		if (i > 0)
			add_line(builder, node, depth++);
		add_children(builder, node, depth);
	}
}

void last_calls_read(struct last_calls *calls, struct symbols *symbols,
		     const struct trace_thread *thread, const struct call_rules *rules,
		     size_t limit)
{
	*calls = (struct last_calls){0};
	struct builder builder = {calls, .limit = limit};
	struct node *root = new_node(&builder, (struct last_call){0});
	vector_push(&builder.open, root);
	struct call_source source = {symbols, thread, rules, trace_tail_piece(thread, TAIL_BYTES)};
	builder.reader = call_reader_open(&source, (struct call_sink){take, &builder});
	call_reader_advance(builder.reader, SIZE_MAX);
	call_reader_close(&builder.reader);
	add_lines(&builder);
	vector_each(node, &builder.open)
		free_node(*node);
	vector_deinit(&builder.open);
	vector_deinit(&builder.stamps);
}

void last_calls_deinit(struct last_calls *calls)
{
	vector_deinit(&calls->lines);
	vector_deinit(&calls->stack);
}
