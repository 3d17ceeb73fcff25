#include "server/probe/arming.h"

struct armed_space *armed_space_create(struct space *space, bool inlined,
				       const struct armed_space *parent)
{
	struct armed_space *armed = xcalloc(1, sizeof(*armed));
	points_init(&armed->points, space, inlined, parent ? &parent->points : NULL);
	if (parent)
		vector_append(&armed->placements, parent->placements.items,
			      parent->placements.count);
	return armed;
}

void armed_space_destroy(struct armed_space *armed)
{
	if (!armed)
		return;
	points_deinit(&armed->points);
	vector_deinit(&armed->placements);
	unwinder_destroy(&armed->unwinder);
	free(armed);
}

void arming_open_files(struct catalog *catalog, struct process *process)
{
	CLEANUP(code_maps_deinit) code_maps code = {0};
	code_maps_read(&code, process, ALL_ADDRESSES, true);
	vector_each(map, &code)
		if (code_map_is_file(map))
			catalog_open(catalog, process, map);
}

static void change_semaphore(struct process *process, const struct placement *placement,
			     const struct routine *routine, int change)
{
	address_t address = routine->semaphore + placement->bias;
	uint16_t count;
	if (!routine->semaphore ||
	    process_read(process, address, &count, sizeof(count)) != sizeof(count))
		return;
	count += change;
	error_report(process_write(process, address, &count, sizeof(count)));
}

static struct placement placement_of(struct catalog *catalog, struct process *process,
				     const struct code_map *map)
{
	struct placement placement = {catalog_open(catalog, process, map), map->range};
	if (placement.file->binary)
		placement.bias = module_bias(&placement.file->binary->module,
					     &(struct trace_mapping){map->range, map->offset});
	return placement;
}

/* A program may have changed the protection of part of a mapping since, and so split it. */
static bool is_same(const struct placement *a, const struct placement *b)
{
	return a->file == b->file && a->bias == b->bias && range_overlaps(a->code, b->code);
}

static void arm_placement(struct armed_space *armed, struct placement *placement,
			  struct process *process)
{
	const routine_list *routines = &placement->file->armed;
	for (; placement->armed < routines->count; placement->armed++) {
		const struct routine *routine = routines->items[placement->armed];
		address_t address = routine->address + placement->bias;
		if (!range_contains(placement->code, address))
			continue;
		points_add(&armed->points, process, address,
			   (struct probe_binding){routine, placement->bias});
		change_semaphore(process, placement, routine, 1);
	}
}

void armed_space_update(struct armed_space *armed, struct catalog *catalog, struct process *process)
{
	CLEANUP(code_maps_deinit) code_maps code = {0};
	__typeof__(armed->placements) now = {0};
	code_maps_read(&code, process, ALL_ADDRESSES, true);
	vector_each(map, &code)
		if (code_map_is_file(map))
			vector_push(&now, placement_of(catalog, process, map));
	error_report(catalog_plan(catalog));
	unwinder_destroy(&armed->unwinder);
	for (size_t i = armed->placements.count; i-- > 0;) {
		bool stays = false;
		for (size_t j = now.count; j-- > 0;) {
			if (is_same(&armed->placements.items[i], &now.items[j])) {
				vector_remove(&now, j);
				stays = true;
			}
		}
		if (!stays) {
			points_forget(&armed->points, process, armed->placements.items[i].code);
			vector_remove(&armed->placements, i);
		}
	}
	vector_append(&armed->placements, now.items, now.count);
	vector_deinit(&now);
	vector_each(placement, &armed->placements)
		arm_placement(armed, placement, process);
}

void armed_space_release(struct armed_space *armed, struct process *process)
{
	vector_each(placement, &armed->placements) {
		for (size_t i = 0; i < placement->armed; i++) {
			const struct routine *routine = placement->file->armed.items[i];
			if (range_contains(placement->code, routine->address + placement->bias))
				change_semaphore(process, placement, routine, -1);
		}
	}
	armed->placements.count = 0;
}

bool armed_space_is_system(const struct armed_space *armed, address_t address)
{
	vector_each(placement, &armed->placements)
		if (range_contains(placement->code, address))
			return placement->file->binary && placement->file->binary->module.system;
	return false;
}
