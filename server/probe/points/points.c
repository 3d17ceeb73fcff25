#include "server/probe/points/points.h"

#include "server/probe/points/inline.h"

static binding_list *list_in(const struct map_slot *slot)
{
	return (binding_list *)(uintptr_t)slot->value;
}

static void lock(const struct points *points)
{
	if (points->inlined)
		pthread_mutex_lock(translator_lock(points->space));
}

static void unlock(const struct points *points)
{
	if (points->inlined)
		pthread_mutex_unlock(translator_lock(points->space));
}

void points_init(struct points *points, struct space *space, bool inlined,
		 const struct points *parent)
{
	*points = (struct points){space, inlined, OWNER_PROBES};
	for (size_t i = 0; parent && i < parent->lists.capacity; i++) {
		const struct map_slot *slot = &parent->lists.slots[i];
		if (!slot->value)
			continue;
		binding_list *copy = xcalloc(1, sizeof(*copy));
		vector_append(copy, list_in(slot)->items, list_in(slot)->count);
		map_put(&points->lists, slot->key, (uintptr_t)copy);
	}
	lock(points);
	if (inlined)
		space_layers(space)->points = points;
	unlock(points);
}

static void destroy_list(binding_list *list)
{
	if (list)
		vector_deinit(list);
	free(list);
}

void points_deinit(struct points *points)
{
	lock(points);
	if (points->inlined)
		space_layers(points->space)->points = NULL;
	unlock(points);
	for (size_t i = 0; i < points->lists.capacity; i++)
		destroy_list(list_in(&points->lists.slots[i]));
	map_deinit(&points->lists);
	map_each(void, frame, &points->go_frames)
		free(frame);
	map_deinit(&points->go_frames);
	vector_deinit(&points->preempted);
}

bool points_have(const struct points *points, address_t address, struct probe_binding binding)
{
	const binding_list *list = points_at(points, address);
	for (size_t i = 0; list && i < list->count; i++)
		if (list->items[i].routine == binding.routine &&
		    list->items[i].returning == binding.returning)
			return true;
	return false;
}

void points_refresh(const struct points *points, struct process *process, address_t address)
{
	if (points->inlined)
		translator_invalidate(points->space, range_sized(address, 1));
	else if (points_at(points, address))
		error_report(process_insert_breakpoint(process, points->owner, BREAKPOINT_SOFTWARE,
						       address, 1));
	else
		error_free(process_remove_breakpoint(process, points->owner, BREAKPOINT_SOFTWARE,
						     address, 1));
}

void points_add(struct points *points, struct process *process, address_t address,
		struct probe_binding binding)
{
	lock(points);
	binding_list *list = (binding_list *)points_at(points, address);
	if (!list) {
		list = xcalloc(1, sizeof(*list));
		map_put(&points->lists, address, (uintptr_t)list);
	}
	vector_push(list, binding);
	unlock(points);
	points_refresh(points, process, address);
}

void points_forget(struct points *points, struct process *process, struct range code)
{
	CLEANUP(map_deinit) struct map before = map_copy(&points->lists);
	for (const struct map_slot *slot = before.slots; slot < before.slots + before.capacity;
	     slot++) {
		binding_list *list = list_in(slot);
		if (!list)
			continue;
		size_t count = list->count;
		lock(points);
		for (size_t i = count; i-- > 0;)
			if (range_contains(code, slot->key) ||
			    range_contains(code,
					   list->items[i].routine->address + list->items[i].bias))
				vector_remove(list, i);
		bool changed = list->count != count;
		if (!list->count) {
			map_remove(&points->lists, slot->key);
			destroy_list(list);
		}
		unlock(points);
		if (changed)
			points_refresh(points, process, slot->key);
	}
	points->keys_are_stale = true;
}

void points_note_preempted(struct points *points, struct process *process, struct arrival arrival)
{
	lock(points);
	vector_push(&points->preempted, arrival);
	unlock(points);
	points_refresh(points, process, arrival.pc);
}

bool points_take_preempted(struct points *points, struct process *process, struct arrival arrival)
{
	for (size_t i = 0; i < points->preempted.count; i++) {
		const struct arrival *note = &points->preempted.items[i];
		if (note->pc != arrival.pc || note->sp != arrival.sp)
			continue;
		lock(points);
		vector_remove(&points->preempted, i);
		unlock(points);
		points_refresh(points, process, arrival.pc);
		return true;
	}
	return false;
}

struct probe_thread *probe_thread_of(struct thread *thread)
{
	return thread_layers(thread)->probes;
}

void probe_thread_attach(struct probe_thread *probed, struct thread *thread, struct points *points)
{
	if (points->inlined)
		inline_install(process_tracer(thread_process(thread)));
	probed->thread = thread;
	probed->points = points;
	probed->stack = thread_registers(thread)->rsp;
	thread_layers(thread)->probes = probed;
}

void probe_thread_detach(struct probe_thread *probed)
{
	thread_layers(probed->thread)->probes = NULL;
	vector_deinit(&probed->frames);
	vector_deinit(&probed->interrupted);
	vector_deinit(&probed->readable);
	vector_deinit(&probed->keys);
	buffer_deinit(&probed->gathered);
	probed->done = (struct arrival){0};
}
