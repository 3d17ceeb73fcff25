#include "server/process/modules.h"

#include <sys/mman.h>

#include "server/process/internal.h"

#define RECORDER_FILE "/memfd:trstub"

static const code_maps no_modules;

bool owned_by_recorder(struct process *process, const struct mapping *mapping)
{
	return process_maps_ours(process, mapping->range) ||
	       !strncmp(mapping->name, RECORDER_FILE, strlen(RECORDER_FILE));
}

static size_t read_process_memory(void *process, address_t address, void *bytes, size_t size)
{
	return process_read(process, address, bytes, size);
}

pid_t process_live_tid(const struct process *process)
{
	const struct thread *thread = process_next_thread(process, NULL);
	return thread ? thread_tid(thread) : process_pid(process);
}

/* The entry of `known` for the very same mapping, or NULL. Both lists are sorted, so `*next` only
 * moves forward. */
static const struct code_map *find_same(const code_maps *known, size_t *next,
					const struct code_map *map)
{
	while (*next < known->count && known->items[*next].range.begin < map->range.begin)
		++*next;
	const struct code_map *old = *next < known->count ? &known->items[*next] : NULL;
	bool same = old && old->serial && old->range.begin == map->range.begin &&
		    old->range.end == map->range.end && old->offset == map->offset &&
		    old->inode == map->inode && old->protection == map->protection &&
		    !strcmp(old->path, map->path);
	return same ? old : NULL;
}

/* Build ids and serials are taken from `known` where it has them. If it is NULL, no build id is
 * read. */
static void read_code(code_maps *maps, struct process *process, struct range within,
		      const code_maps *known)
{
	CLEANUP(buffer_deinit) struct buffer text = {0};
	error_free(process_read_maps(process, &text));
	struct mapping header = {0}; /* the latest mapping that holds the start of a file */
	struct mapping mapping;
	size_t next = 0;
	for (char *line = buffer_text(&text); proc_next_mapping(&line, &mapping);) {
		bool vdso = !strcmp(mapping.name, "[vdso]");
		if (mapping.offset == 0 && (mapping.inode || vdso))
			header = mapping;
		if (!mapping.executable || !range_overlaps(mapping.range, within) ||
		    owned_by_recorder(process, &mapping))
			continue;
		struct code_map map = {.range = mapping.range,
				       .offset = mapping.offset,
				       .inode = mapping.inode,
				       .protection = PROT_EXEC |
						     (mapping.readable ? PROT_READ : 0) |
						     (mapping.writable ? PROT_WRITE : 0),
				       .path = xstrdup(mapping.name)};
		const struct code_map *old = known ? find_same(known, &next, &map) : NULL;
		if (old) {
			map.build_id = old->build_id;
			map.serial = old->serial;
		} else if (known && (vdso || (mapping.inode && mapping.inode == header.inode))) {
			map.build_id =
				build_id_read(read_process_memory, process, header.range.begin);
		}
		vector_push(maps, map);
	}
}

void code_maps_read(code_maps *maps, struct process *process, struct range within, bool identify)
{
	read_code(maps, process, within, identify ? &no_modules : NULL);
}

const code_maps *process_modules(struct process *process)
{
	if (!process->space)
		return &no_modules;
	code_maps now = {0}, *modules = &process->space->modules;
	read_code(&now, process, ALL_ADDRESSES, modules);
	vector_each(map, &now)
		if (!map->serial)
			map->serial = ++process->tracer->module_serials;
	code_maps_deinit(modules);
	*modules = now;
	return modules;
}

void process_forget_modules(struct process *process, struct range range)
{
	if (!process->space)
		return;
	vector_each(map, &process->space->modules)
		if (range_overlaps(map->range, range))
			map->serial = 0;
}

void code_maps_deinit(code_maps *maps)
{
	vector_each(map, maps)
		free(map->path);
	vector_deinit(maps);
}
