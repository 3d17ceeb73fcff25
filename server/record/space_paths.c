#include "server/record/space_paths.h"

#include "server/record/logger.h"

#define GROWTH_BEFORE_SWEEP (32 << 20)

struct atlas *atlas_of(struct space *space)
{
	void **data = space_driver_data(space);
	if (!*data) {
		struct atlas *atlas = xcalloc(1, sizeof(*atlas));
		pthread_mutex_init(&atlas->lock, NULL);
		*data = atlas;
	}
	return *data;
}

void atlas_destroy(struct space *space)
{
	struct atlas *atlas = atlas_of(space);
	pthread_mutex_destroy(&atlas->lock);
	path_table_deinit(&atlas->paths);
	map_deinit(&atlas->steps);
	free(atlas);
	*space_driver_data(space) = NULL;
}

path_id atlas_step_path(struct atlas *atlas, const struct step *step)
{
	const struct insn *insn = &step->insn;
	struct path path;
	path_id id = (path_id)map_get(&atlas->steps, insn->address);
	if (id && path_table_get(&atlas->paths, id, &path) && path.size == insn->length &&
	    memcmp(path.code, step->code, path.size) == 0)
		return id;

	struct path_segment segment = {insn->address, insn->length};
	path = (struct path){.segments = &segment,
			     .segment_count = 1,
			     .code = step->code,
			     .size = insn->length,
			     .start = insn->address};
	id = path_table_add(&atlas->paths, &path);
	map_put(&atlas->steps, insn->address, id);
	return id;
}

static size_t table_bytes(const struct path_table *paths)
{
	size_t live = paths->entries.count - paths->free_ids.count;
	return paths->code.count + live * sizeof(struct path_entry) +
	       paths->segments.count * sizeof(struct path_segment);
}

bool atlas_wants_sweep(const struct atlas *atlas)
{
	return table_bytes(&atlas->paths) > 2 * atlas->kept_bytes + GROWTH_BEFORE_SWEEP;
}

void atlas_sweep(struct space *space)
{
	struct atlas *atlas = atlas_of(space);
	size_t limit = atlas->paths.entries.count + 1;
	AUTO_FREE bool *keep = xcalloc(limit, sizeof(*keep));
	struct sink *sink = NULL;
	for (struct thread *thread = NULL; (thread = space_next_thread(space, thread));) {
		logger_mark_paths(thread, keep, limit);
		sink_hand_over(thread, &atlas->paths);
		sink = sink_of(thread);
	}
	if (sink && sink->sweeping)
		sink->sweeping(sink, &atlas->paths);
	path_table_sweep(&atlas->paths, keep);
	map_deinit(&atlas->steps);
	atlas->kept_bytes = table_bytes(&atlas->paths);
}
