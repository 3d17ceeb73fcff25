/* The code that is mapped in a process, without the recorder's own mappings.
 *
 * Each address space owns one list of it, which process_modules brings up to date. A mapping keeps
 * its serial for as long as it stays the same, and a new one gets a higher serial than any before.
 * So a user learns what came by remembering the highest serial that it has seen, and what went by
 * looking in the list for the mappings that it has kept.
 *
 * These functions are for the tracer's thread. Any other thread, and any user that needs mappings
 * of data too, calls mapping_list_read in proc.h. */
#pragma once

#include "decoder/format/build_id.h"
#include "decoder/symbols/checksums.h"
#include "server/process/proc.h"
#include "server/process/tracer.h"

#define ALL_ADDRESSES ((struct range){0, UINT64_MAX})

/* An executable mapping. */
struct code_map {
	struct range range;
	uint64_t offset;
	uint64_t inode;      /* 0 for anonymous memory */
	uint32_t protection; /* PROT_READ and the like */
	char *path;          /* owned; may be a name such as "[vdso]", or empty */
	struct build_id build_id;
	struct file_checksums checksums; /* only of a file with no build id */
	bool copied; /* The memory holds a copy of the file's code, which may have been changed. */
	uint64_t serial; /* 0 in a list from code_maps_read */
};

typedef VECTOR(struct code_map) code_maps;

/* Reads the process's maps, and returns its space's list, lowest address first. Only mappings that
 * are new cost a read of their build ids. The list is borrowed until the next call for that space.
 * A process that is gone has an empty list. */
const code_maps *process_modules(struct process *process);
/* Makes whatever is next found in the range count as new. The maps alone cannot tell a library from
 * one that was rebuilt and loaded in its place, so call this on seeing the range unmapped. */
void process_forget_modules(struct process *process, struct range range);

/* Appends the executable mappings that now overlap a range to a list that the caller owns. Their
 * build ids are read only with `identify`. */
void code_maps_read(code_maps *maps, struct process *process, struct range within, bool identify);
void code_maps_deinit(code_maps *maps);

/* Does as mapping_list_read, with the text that process_read_maps gives. */
struct error *process_list_mappings(struct process *process, struct mapping_list *list) MUST_CHECK;

/* Whether the mapping is of a file, which a later reader can look for. */
static inline bool code_map_is_file(const struct code_map *map)
{
	return map->inode && map->path[0] == '/';
}

/* Whether this recorder, or one that was killed earlier, made the mapping. */
bool owned_by_recorder(struct process *process, const struct mapping *mapping);
/* The id of a live thread, through which to read /proc: a leader that has exited shows nothing. */
pid_t process_live_tid(const struct process *process);
