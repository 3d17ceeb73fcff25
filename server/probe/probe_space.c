#include "server/probe/probe_space.h"

#include "server/process/stand_in.h"

struct probe_space *probe_space_create(struct space *address_space, bool inlined,
				       const struct probe_space *parent)
{
	struct probe_space *space = xcalloc(1, sizeof(*space));
	points_init(&space->points, address_space, inlined, parent ? &parent->points : NULL);
	if (parent)
		vector_append(&space->loaded_files, parent->loaded_files.items,
			      parent->loaded_files.count);
	return space;
}

void probe_space_destroy(struct probe_space *space)
{
	if (!space)
		return;
	points_deinit(&space->points);
	vector_deinit(&space->loaded_files);
	unwinder_destroy(&space->unwinder);
	free(space);
}

void probed_files_open_mapped(struct probed_files *files, struct process *process)
{
	const code_maps *code = process_modules(process);
	vector_each(map, code)
		if (code_map_is_file(map))
			probed_files_open(files, process, map);
}

static void change_semaphore(struct process *process, const struct loaded_file *loaded,
			     const struct routine *routine, int change)
{
	address_t address = routine->semaphore + loaded->bias;
	uint16_t count;
	if (!routine->semaphore ||
	    process_read(process, address, &count, sizeof(count)) != sizeof(count))
		return;
	if (process_stand_in(process)) { /* The program would go another way than it did. */
		notice("%s may never be hit: the program tests whether it is in use, and a replay "
		       "cannot change the answer",
		       routine->probe->label);
		return;
	}
	count += change;
	error_report(process_write(process, address, &count, sizeof(count)));
}

static struct loaded_file describe_mapping(struct probed_files *files, struct process *process,
					   const struct code_map *map)
{
	struct loaded_file loaded = {probed_files_open(files, process, map), map->range};
	if (loaded.file->binary)
		loaded.bias = module_bias(&loaded.file->binary->module,
					  &(struct trace_mapping){map->range, map->offset});
	return loaded;
}

/* A program may have changed the protection of part of a mapping since, and so split it. */
static bool is_same(const struct loaded_file *a, const struct loaded_file *b)
{
	return a->file == b->file && a->bias == b->bias && range_overlaps(a->code, b->code);
}

static void bind_routines(struct probe_space *space, struct loaded_file *loaded,
			  struct process *process)
{
	const routine_list *routines = &loaded->file->placed_routines;
	for (; loaded->bound < routines->count; loaded->bound++) {
		const struct routine *routine = routines->items[loaded->bound];
		address_t address = routine->address + loaded->bias;
		if (!range_contains(loaded->code, address))
			continue;
		points_add(&space->points, process, address,
			   (struct probe_binding){routine, loaded->bias});
		change_semaphore(process, loaded, routine, 1);
	}
}

void probe_space_update(struct probe_space *space, struct probed_files *files,
			struct process *process)
{
	__typeof__(space->loaded_files) now = {0};
	const code_maps *code = process_modules(process);
	vector_each(map, code)
		if (code_map_is_file(map))
			vector_push(&now, describe_mapping(files, process, map));
	error_report(probed_files_compile(files));
	unwinder_destroy(&space->unwinder);
	for (size_t i = space->loaded_files.count; i-- > 0;) {
		bool stays = false;
		for (size_t j = now.count; j-- > 0;) {
			if (is_same(&space->loaded_files.items[i], &now.items[j])) {
				vector_remove(&now, j);
				stays = true;
			}
		}
		if (!stays) {
			points_forget(&space->points, process, space->loaded_files.items[i].code);
			vector_remove(&space->loaded_files, i);
		}
	}
	vector_append(&space->loaded_files, now.items, now.count);
	vector_deinit(&now);
	vector_each(loaded, &space->loaded_files)
		bind_routines(space, loaded, process);
}

void probe_space_release(struct probe_space *space, struct process *process)
{
	vector_each(loaded, &space->loaded_files) {
		for (size_t i = 0; i < loaded->bound; i++) {
			const struct routine *routine = loaded->file->placed_routines.items[i];
			if (range_contains(loaded->code, routine->address + loaded->bias))
				change_semaphore(process, loaded, routine, -1);
		}
	}
	space->loaded_files.count = 0;
}

bool probe_space_is_system(const struct probe_space *space, address_t address)
{
	vector_each(loaded, &space->loaded_files)
		if (range_contains(loaded->code, address))
			return loaded->file->binary && loaded->file->binary->module.system;
	return false;
}
