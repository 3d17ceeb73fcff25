#include "decoder/calls/call_parts.h"

static void give(struct held_call *held, struct call_sink sink)
{
	held->leave.call = &held->call;
	held->leave.values = NULL;
	sink.take(sink.context, &held->leave);
}

static void add_part(struct held_call *held, const struct call_event *leave)
{
	cost_add(&held->leave.total, leave->total);
	cost_add(&held->leave.self, leave->self);
	held->leave.at = leave->at;
	held->leave.end = leave->end;
}

/* Gives the inlined calls that are at least `depth` deep, in the order in which they were left. */
static void give_inlined(struct call_parts *parts, uint32_t depth, struct call_sink sink)
{
	size_t first = parts->inlined.count;
	while (first && parts->inlined.items[first - 1].leave.depth >= depth)
		first--;
	for (size_t i = first; i < parts->inlined.count; i++)
		give(&parts->inlined.items[i], sink);
	parts->inlined.count = first;
}

static void take_inlined(struct call_parts *parts, struct call_event *leave, struct call_sink sink)
{
	struct held_call part = {*leave, *leave->call};
	for (size_t i = parts->inlined.count; i-- > 0;) {
		struct held_call *held = &parts->inlined.items[i];
		if (held->call.inlined != part.call.inlined || held->leave.depth != leave->depth)
			continue;
		if (part.call.continued) {
			add_part(held, leave);
			part = *held;
		} else {
			give(held, sink);
		}
		vector_remove(&parts->inlined, i);
		break;
	}
	if (!part.call.continued)
		vector_push(&parts->inlined, part);
}

void call_parts_take(struct call_parts *parts, struct call_event *leave, struct call_sink sink)
{
	const struct call *call = leave->call;
	if (call->inlined) {
		take_inlined(parts, leave, sink);
		return;
	}
	give_inlined(parts, leave->depth + 1, sink);
	uint64_t key = (uint64_t)leave->thread->index << 32 | call->serial;
	if (!call->continued && leave->end != CALL_SUSPENDED) {
		sink.take(sink.context, leave);
	} else if (!call->continued) {
		struct held_call first = {*leave, *call};
		free((void *)(uintptr_t)map_get(&parts->suspended, key));
		map_put(&parts->suspended, key, (uintptr_t)xmemdup(&first, sizeof(first)));
	} else if (map_get(&parts->suspended, key)) {
		struct held_call *held = (void *)(uintptr_t)map_get(&parts->suspended, key);
		add_part(held, leave);
		if (leave->end == CALL_SUSPENDED)
			return;
		give(held, sink);
		map_remove(&parts->suspended, key);
		free(held);
	}
}

void call_parts_finish(struct call_parts *parts, struct call_sink sink)
{
	give_inlined(parts, 0, sink);
	for (size_t i = 0; i < parts->suspended.capacity; i++) {
		AUTO_FREE struct held_call *held =
			(void *)(uintptr_t)parts->suspended.slots[i].value;
		if (held)
			give(held, sink);
	}
	vector_deinit(&parts->inlined);
	map_deinit(&parts->suspended);
}
