#include "decoder/calls/last_calls.h"

#include "base/sorted.h"

/* Without a filter, this much stored history is read, from its end. */
#define TAIL_BYTES (UINT64_C(16) << 20)
#define MIN_SUBTREE_LINES 6
#define MIN_RECURSION 3
#define MAX_OPEN_LINES 64
#define LONGEST_CALL 8 /* in bytes */

struct folded_call {
	struct last_call line;
	/* Calls have the same shape if they have the same site and the same calls inside. */
	uint64_t shape;
	uint64_t inside; /* the part of the shape that does not depend on the call itself */
	uint64_t serial;
	size_t size; /* in lines, its own included; set once the call is finished */
	bool lost_children;
	VECTOR(struct folded_call *) children; /* finished ones, oldest first */
};

struct call_stamp {
	uint64_t serial; /* Calls with a lower serial began before `time`. */
	uint64_t time;
};

struct call_folder {
	struct last_calls *result;
	struct call_reader *reader;
	struct symbols *symbols;
	const core_frames *real;
	size_t limit;
	VECTOR(struct folded_call *) open; /* the first stands for the thread */
	uint64_t serial;
	VECTOR(struct call_stamp) stamps;
};

static void free_children(struct folded_call *node);

static void free_node(struct folded_call *node)
{
	free_children(node);
	free(node);
}

static void free_children(struct folded_call *node)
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

static void drop_oldest_child(struct folded_call *node)
{
	free_node(node->children.items[0]);
	vector_remove(&node->children, 0);
	node->lost_children = true;
}

/* A call that began before the history is known by its return address, and so has the last byte of
 * its instruction for a site. */
static bool is_alike(const struct folded_call *earlier, const struct folded_call *later)
{
	const struct call *first = &earlier->line.call, *second = &later->line.call;
	return earlier->shape == later->shape ||
	       (first->start == CALL_EARLIER && first->label == second->label &&
		earlier->inside == later->inside &&
		first->site.address - second->site.address < LONGEST_CALL);
}

/* Adds a finished call to its parent, and folds into it an earlier call of the same shape. */
static void adopt(const struct call_folder *folder, struct folded_call *parent,
		  struct folded_call *child)
{
	for (size_t i = parent->children.count; i-- > 0;) {
		struct folded_call *earlier = parent->children.items[i];
		if (is_alike(earlier, child)) {
			child->line.count += earlier->line.count;
			free_node(earlier);
			vector_remove(&parent->children, i);
			break;
		}
	}
	if (parent->children.count > folder->limit)
		drop_oldest_child(parent);
	vector_push(&parent->children, child);
}

static size_t height(const struct folded_call *node)
{
	size_t tallest = 0;
	vector_each(child, &node->children) {
		size_t levels = 1 + height(*child);
		tallest = MAX(tallest, levels);
	}
	return tallest;
}

/* Keeps `levels` of calls below the node. */
static void prune(struct folded_call *node, size_t levels)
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

/* Works out the shape of a call that has finished, and prunes the call to the room that it may
 * take. */
static void complete(const struct call_folder *folder, struct folded_call *node)
{
	uint64_t inside = 0;
	node->size = 1;
	vector_each(child, &node->children) {
		inside += (*child)->shape;
		node->size += (*child)->size;
	}
	node->inside = mix(inside, node->line.end);
	node->shape = mix(call_identity(&node->line.call), node->inside);
	size_t room = MAX(folder->limit / 2, MIN_SUBTREE_LINES);
	for (size_t levels; node->size > room && (levels = height(node)) > 1;)
		prune(node, levels - 1);
	while (node->size > room) {
		drop_oldest_child(node);
		node->size--;
	}
}

static struct folded_call *new_node(struct call_folder *folder, struct last_call line)
{
	struct folded_call *node = xmalloc(sizeof(*node));
	*node = (struct folded_call){line, .serial = folder->serial++, .size = 1};
	node->line.count = 1;
	return node;
}

static struct folded_call *innermost(const struct call_folder *folder)
{
	return folder->open.items[folder->open.count - 1];
}

/* Returns the node of a call that goes on. That is the node in which the call was suspended, if it
 * is still there and stands for no other call. */
static struct folded_call *continue_node(struct call_folder *folder, const struct call *call)
{
	struct folded_call *parent = innermost(folder);
	struct folded_call *node = new_node(folder, (struct last_call){LAST_CALL, *call});
	node->line.count = 0;
	for (size_t i = parent->children.count; call->serial && i-- > 0;) {
		struct folded_call *earlier = parent->children.items[i];
		if (earlier->line.end != CALL_SUSPENDED ||
		    earlier->line.call.serial != call->serial)
			continue;
		if (earlier->line.count > 1) {
			earlier->line.count--;
			node->line.count++;
			break;
		}
		free_node(node);
		vector_remove(&parent->children, i);
		earlier->line.end = CALL_RETURNED;
		return earlier;
	}
	return node;
}

static void take_leave(struct call_folder *folder, const struct call_event *event)
{
	struct folded_call *node = folder->open.items[--folder->open.count];
	struct folded_call *parent = innermost(folder);
	node->line.end = event->end;
	node->line.call.serial = event->call->serial;
	if (node->line.call.label != parent->line.call.label) {
		complete(folder, node);
		adopt(folder, parent, node);
		return;
	}
	parent->line.recursion = MAX(parent->line.recursion, node->line.recursion + 1);
	vector_each(child, &node->children)
		adopt(folder, parent, *child);
	node->children.count = 0;
	free_node(node);
}

static void add_stamp(struct call_folder *folder, uint64_t time)
{
	if (!folder->stamps.count ||
	    folder->stamps.items[folder->stamps.count - 1].serial != folder->serial)
		vector_push(&folder->stamps, (struct call_stamp){folder->serial, time});
}

static void take_stop(struct call_folder *folder, const struct call_event *event)
{
	struct last_calls *result = folder->result;
	add_stamp(folder, event->at.time);
	result->pc = event->item->begin;
	result->place = *event->place;
	result->instructions = event->at.spent.instructions;
	const struct core_thread *state = event->thread->state;
	core_frames in_core = {0};
	if (folder->real && state && state->registers.rip == result->pc)
		in_core = core_stack_unwind(folder->symbols, event->thread);
	call_frames frames = call_reader_open_calls(
		folder->reader, folder->real && !state ? folder->real : &in_core);
	vector_each(frame, &frames)
		if (!frame->silent)
			vector_push(&result->stack, frame->call);
	vector_deinit(&frames);
	vector_deinit(&in_core);
}

static void take(void *context, struct call_event *event)
{
	struct call_folder *folder = context;
	if (event->kind == CALL_ENTER) {
		struct folded_call *node =
			event->call->continued
				? continue_node(folder, event->call)
				: new_node(folder, (struct last_call){LAST_CALL, *event->call});
		vector_push(&folder->open, node);
	} else if (event->kind == CALL_LEAVE && event->end != CALL_UNFINISHED) {
		take_leave(folder, event);
	} else if (event->kind == CALL_GAP) {
		struct folded_call *gap =
			new_node(folder, (struct last_call){LAST_GAP, .gap = event->item->gap});
		gap->shape = mix(2, event->item->gap);
		adopt(folder, innermost(folder), gap);
	} else if (event->kind == CALL_SYSCALL) {
		add_stamp(folder, event->at.time);
	} else if (event->kind == CALL_STOP) {
		take_stop(folder, event);
	}
}

static void add_line(const struct call_folder *folder, const struct folded_call *node,
		     uint32_t depth)
{
	struct last_call line = node->line;
	line.depth = depth;
	size_t stamp = COUNT_UP_TO(&folder->stamps, node->serial);
	line.time = stamp < folder->stamps.count ? folder->stamps.items[stamp].time : 0;
	vector_push(&folder->result->lines, line);
}

static void add_children(const struct call_folder *folder, const struct folded_call *node,
			 uint32_t depth)
{
	if (node->lost_children)
		vector_push(&folder->result->lines,
			    (struct last_call){LAST_EARLIER, .depth = depth});
	vector_each(child, &node->children) {
		add_line(folder, *child, depth);
		add_children(folder, *child, depth + 1);
	}
}

/* Marks the open calls to leave out: runs of those that are repeated both further out and further
 * in, and then whatever else makes too many. */
static void choose_open_calls(const struct call_folder *folder, bool *folded)
{
	size_t count = folder->open.count;
	CLEANUP(map_deinit) struct map last = {0};
	CLEANUP(map_deinit) struct map seen = {0};
	for (size_t i = 1; i < count; i++)
		map_put(&last, call_identity(&folder->open.items[i]->line.call), i);
	for (size_t i = 1, run = 0; i < count; i++) {
		uint64_t identity = call_identity(&folder->open.items[i]->line.call);
		run = map_get(&seen, identity) && map_get(&last, identity) > i ? run + 1 : 0;
		map_put(&seen, identity, i);
		for (size_t j = 0; run >= MIN_RECURSION && j < MIN_RECURSION; j++)
			folded[i - j] = true;
	}
	size_t room = MAX(folder->limit, MAX_OPEN_LINES);
	for (size_t i = count, kept = 0; i-- > MIN_RECURSION + 1;)
		folded[i] = folded[i] || ++kept > room;
}

/* Keeps the newest finished calls that fit, whole. */
static void choose_finished_calls(const struct call_folder *folder, const bool *folded)
{
	size_t room = folder->limit;
	for (size_t i = folder->open.count; i-- > 0;) {
		struct folded_call *node = folder->open.items[i];
		size_t kept = 0;
		for (; !folded[i] && kept < node->children.count && room; kept++) {
			size_t size = node->children.items[node->children.count - 1 - kept]->size;
			room -= MIN(room, size);
		}
		while (node->children.count > kept)
			drop_oldest_child(node);
	}
}

static void add_lines(const struct call_folder *folder)
{
	AUTO_FREE bool *folded = xcalloc(folder->open.count, sizeof(*folded));
	choose_open_calls(folder, folded);
	choose_finished_calls(folder, folded);
	struct last_calls *result = folder->result;
	uint32_t depth = 0;
	for (size_t i = 0; i < folder->open.count; i++) {
		struct folded_call *node = folder->open.items[i];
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
			add_line(folder, node, depth++);
		add_children(folder, node, depth);
	}
}

void last_calls_read(struct last_calls *calls, struct symbols *symbols,
		     const struct trace_thread *thread, const struct call_rules *rules,
		     size_t limit, const core_frames *real)
{
	*calls = (struct last_calls){0};
	struct call_folder folder = {calls, .symbols = symbols, .real = real, .limit = limit};
	struct folded_call *root = new_node(&folder, (struct last_call){0});
	vector_push(&folder.open, root);
	struct call_source source = {
		symbols, thread, rules,
		call_rules_choose(rules) ? 0 : trace_tail_piece(thread, TAIL_BYTES)};
	folder.reader = call_reader_open(&source, (struct call_sink){take, &folder});
	call_reader_advance(folder.reader, SIZE_MAX);
	call_reader_close(&folder.reader);
	add_lines(&folder);
	vector_each(node, &folder.open)
		free_node(*node);
	vector_deinit(&folder.open);
	vector_deinit(&folder.stamps);
}

void last_calls_deinit(struct last_calls *calls)
{
	vector_deinit(&calls->lines);
	vector_deinit(&calls->stack);
}
