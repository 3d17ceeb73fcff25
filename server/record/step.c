/* The `step` recorder: every instruction runs natively, one at a time. It is slow, and simple
 * enough to be the oracle for the others. */
#include "server/record/logger.h"
#include "server/record/space_paths.h"

static struct error *start(struct thread *thread, uint64_t size)
{
	logger_start(thread, size);
	thread_set_driven(thread, true);
	return NULL;
}

static void stop(struct thread *thread)
{
	logger_stop(thread);
	thread_set_driven(thread, false);
}

static enum entry enter(struct thread *thread)
{
	struct space *space = process_space(thread_process(thread));
	struct space_paths *paths = space_paths_of(space);
	WITH_LOCKED(&paths->lock);
	if (space_paths_wants_sweep(paths))
		space_paths_sweep(space);
	return ENTRY_STEP;
}

const struct recorder step_recorder = {
	.name = "step",
	.capabilities = RECORDER_HAS_CLOCK | RECORDER_KEEPS_CODE,
	.default_size = 4 << 20, /* a word for each instruction */
	.start = start,
	.stop = stop,
	.read = logger_read,
	.driver = &(const struct driver){.enter = enter, .will_step = logger_will_step},
};
