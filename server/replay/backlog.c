#include "server/replay/backlog.h"

#include "base/lock.h"
#include "base/worker.h"

#define MOST_WEIGHT (16 << 20)

/* The buffer of the jobs that are done is used again, since fresh pages cost more than the work. */
static bool take_jobs(struct backlog *backlog, struct buffer *jobs)
{
	WITH_LOCKED(&backlog->lock);
	struct buffer done = *jobs;
	done.size = 0;
	*jobs = backlog->jobs;
	backlog->jobs = done;
	backlog->weight = 0;
	backlog->ran_dry = !jobs->size;
	if (backlog->ran_dry)
		buffer_deinit(&backlog->jobs);
	pthread_cond_broadcast(&backlog->changed);
	return jobs->size;
}

static void *work_off(void *argument)
{
	struct backlog *backlog = argument;
	CLEANUP(buffer_deinit) struct buffer jobs = {0};
	while (take_jobs(backlog, &jobs))
		backlog->work(backlog->context, bytes_of(&jobs));
	return NULL;
}

/* With no thread to be had, the work is done at once. */
static void start(struct backlog *backlog)
{
	backlog->has_thread = !worker_start(&backlog->thread, 0, work_off, backlog);
	if (!backlog->has_thread)
		work_off(backlog);
}

void backlog_add(struct backlog *backlog, backlog_fn *work, void *context, struct bytes head,
		 struct bytes rest, size_t extra_weight)
{
	static const uint64_t padding;
	pthread_mutex_lock(&backlog->lock);
	while (backlog->weight > MOST_WEIGHT)
		pthread_cond_wait(&backlog->changed, &backlog->lock);
	buffer_append(&backlog->jobs, head.data, head.size);
	buffer_append(&backlog->jobs, rest.data, rest.size);
	buffer_append(&backlog->jobs, &padding, -rest.size % sizeof(padding));
	backlog->weight += head.size + rest.size + extra_weight;
	bool is_running = backlog->has_thread && !backlog->ran_dry;
	pthread_mutex_unlock(&backlog->lock);
	if (is_running)
		return;
	backlog_settle(backlog);
	backlog->work = work;
	backlog->context = context;
	backlog->ran_dry = false;
	start(backlog);
}

bool backlog_is_busy(struct backlog *backlog)
{
	if (!backlog->has_thread)
		return false;
	pthread_mutex_lock(&backlog->lock);
	bool ran_dry = backlog->ran_dry;
	pthread_mutex_unlock(&backlog->lock);
	if (ran_dry)
		backlog_settle(backlog);
	return !ran_dry;
}

void backlog_settle(struct backlog *backlog)
{
	if (!backlog->has_thread)
		return;
	pthread_join(backlog->thread, NULL);
	backlog->has_thread = false;
}
