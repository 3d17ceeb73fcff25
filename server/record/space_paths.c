#include "server/record/space_paths.h"

#include "server/record/logger.h"

#define GROWTH_BEFORE_SWEEP (32 << 20)

struct space_paths *space_paths_of(struct space *space)
{
	struct space_paths **data = &space_layers(space)->paths;
	if (!*data) {
		struct space_paths *space_paths = xcalloc(1, sizeof(*space_paths));
		pthread_mutex_init(&space_paths->lock, NULL);
		*data = space_paths;
	}
	return *data;
}

void space_paths_destroy(struct space *space)
{
	struct space_paths *space_paths = space_paths_of(space);
	pthread_mutex_destroy(&space_paths->lock);
	path_table_deinit(&space_paths->paths);
	map_deinit(&space_paths->steps);
	free(space_paths);
	space_layers(space)->paths = NULL;
}

path_id space_paths_step_path(struct space_paths *space_paths, const struct step *step)
{
	const struct insn *insn = &step->insn;
	struct path path;
	path_id id = (path_id)map_get(&space_paths->steps, insn->address);
	if (id && path_table_get(&space_paths->paths, id, &path) && path.size == insn->length &&
	    memcmp(path.code, step->code, path.size) == 0)
		return id;

	struct path_segment segment = {insn->address, insn->length};
	path = (struct path){.segments = &segment,
			     .segment_count = 1,
			     .code = step->code,
			     .size = insn->length,
			     .start = insn->address};
	id = path_table_add(&space_paths->paths, &path);
	map_put(&space_paths->steps, insn->address, id);
	return id;
}

static size_t table_bytes(const struct path_table *paths)
{
	size_t live = paths->entries.count - paths->free_ids.count;
	return paths->code.count + live * sizeof(struct path_entry) +
	       paths->segments.count * sizeof(struct path_segment);
}

bool space_paths_wants_sweep(const struct space_paths *space_paths)
{
	return table_bytes(&space_paths->paths) > 2 * space_paths->kept_bytes + GROWTH_BEFORE_SWEEP;
}

void space_paths_sweep(struct space *space)
{
	struct space_paths *space_paths = space_paths_of(space);
	size_t limit = space_paths->paths.entries.count + 1;
	AUTO_FREE bool *keep = xcalloc(limit, sizeof(*keep));
	struct sink *sink = NULL;
	for (struct thread *thread = NULL; (thread = space_next_thread(space, thread));) {
		logger_mark_paths(thread, keep, limit);
		sink_hand_over(thread, &space_paths->paths);
		sink = sink_of(thread);
	}
	if (sink && sink->sweeping)
		sink->sweeping(sink, &space_paths->paths);
	path_table_sweep(&space_paths->paths, keep);
	map_deinit(&space_paths->steps);
	space_paths->kept_bytes = table_bytes(&space_paths->paths);
}
