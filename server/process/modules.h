/* A process's mappings, without the recorder's own. */
#pragma once

#include "decoder/format/build_id.h"
#include "server/process/proc.h"
#include "server/process/tracer.h"

#define ALL_ADDRESSES ((struct range){0, UINT64_MAX})

/* An executable mapping. */
struct code_map {
	struct range range;
	uint64_t offset;
	uint64_t inode;
	uint32_t protection;
	char *path; /* owned; may be a name such as "[vdso]", or empty */
	struct build_id build_id;
};

typedef VECTOR(struct code_map) code_maps;

bool owned_by_recorder(struct process *process, const struct mapping *mapping);

/* Appends the executable mappings that overlap a range, without their build ids unless `identify`.
 * A process that is gone has none. */
void code_maps_read(code_maps *maps, struct process *process, struct range within, bool identify);
void code_maps_deinit(code_maps *maps);

/* Whether it maps a file, which a later reader can look for. */
static inline bool code_map_is_file(const struct code_map *map)
{
	return map->inode && map->path[0] == '/';
}
/* The id of a live thread, through which to read /proc: a leader that has exited shows nothing. */
pid_t process_live_tid(const struct process *process);
