#include "server/process/modules.h"

#include <sys/mman.h>

#define RECORDER_FILE "/memfd:trstub"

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

void code_maps_read(code_maps *maps, struct process *process, struct range within, bool identify)
{
	CLEANUP(buffer_deinit) struct buffer text = {0};
	error_free(process_read_maps(process, &text));
	struct mapping header = {0}; /* the latest to hold the start of a file */
	struct mapping mapping;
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
		if (identify && (vdso || (mapping.inode && mapping.inode == header.inode)))
			map.build_id =
				build_id_read(read_process_memory, process, header.range.begin);
		vector_push(maps, map);
	}
}

void code_maps_deinit(code_maps *maps)
{
	vector_each(map, maps)
		free(map->path);
	vector_deinit(maps);
}
