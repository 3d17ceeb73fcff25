#include "server/record/space_paths.h"

#include "server/record/logger.h"

#define GROWTH_BEFORE_SWEEP (32 << 20)

struct space_paths *space_paths_of(struct space *space)
{
	struct space_paths **data = &space_layers(space)->paths;
	if (!*data) {
		struct space_paths *paths = xcalloc(1, sizeof(*paths));
		pthread_mutex_init(&paths->lock, NULL);
		*data = paths;
	}
	return *data;
}

void space_paths_destroy(struct space *space)
{
	struct space_paths *paths = space_paths_of(space);
	pthread_mutex_destroy(&paths->lock);
	path_table_deinit(&paths->table);
	map_deinit(&paths->steps);
	free(paths);
	space_layers(space)->paths = NULL;
}

path_id space_paths_step_path(struct space_paths *paths, const struct step *step)
{
	const struct insn *insn = &step->insn;
	struct path path;
	path_id id = (path_id)map_get(&paths->steps, insn->address);
	if (id && path_table_get(&paths->table, id, &path) && path.size == insn->length &&
	    memcmp(path.code, step->code, path.size) == 0)
		return id;

	struct path_segment segment = {insn->address, insn->length};
	path = (struct path){.segments = &segment,
			     .segment_count = 1,
			     .code = step->code,
			     .size = insn->length,
			     .start = insn->address};
	id = path_table_add(&paths->table, &path);
	map_put(&paths->steps, insn->address, id);
	return id;
}

static size_t table_bytes(const struct path_table *table)
{
	size_t live = table->entries.count - table->free_ids.count;
	return table->code.count + live * sizeof(struct path_entry) +
	       table->segments.count * sizeof(struct path_segment);
}

bool space_paths_wants_sweep(const struct space_paths *paths)
{
	return table_bytes(&paths->table) > 2 * paths->kept_bytes + GROWTH_BEFORE_SWEEP;
}

void space_paths_sweep(struct space *space)
{
	struct space_paths *paths = space_paths_of(space);
	size_t limit = paths->table.entries.count + 1;
	AUTO_FREE bool *keep = xcalloc(limit, sizeof(*keep));
	struct sink *sink = NULL;
	for (struct thread *thread = NULL; (thread = space_next_thread(space, thread));) {
		logger_mark_paths(thread, keep, limit);
		sink_hand_over(thread, &paths->table);
		sink = sink_of(thread);
	}
	if (sink && sink->sweeping)
		sink->sweeping(sink, &paths->table);
	path_table_sweep(&paths->table, keep);
	map_deinit(&paths->steps);
	paths->kept_bytes = table_bytes(&paths->table);
}
