#include "server/record/thread_choice.h"

#include <fnmatch.h>
#include <stdio.h>
#include <time.h>

#include "base/clock.h"
#include "base/map.h"
#include "server/process/proc.h"

#define REVIEW_PERIOD (NANOSECONDS_PER_SECOND / 100)
#define PROBATION_REVIEWS 100

enum pick {
	PICK_NONE,
	PICK_ON,
	PICK_OFF
};

struct thread_choice {
	struct tracer *tracer;
	struct recording *recording;
	const char *glob;
	struct map sizes;     /* pid to 1 + the size asked for, if recording was asked for */
	struct map picks;     /* tid to enum pick */
	struct map probation; /* tid to the reviews that it has left */
	uint64_t next_review;
	timer_t timer; /* raises SIGCHLD, which wakes whoever waits for the tracer */
	bool has_timer;
};

struct thread_choice *thread_choice_create(struct tracer *tracer, struct recording *recording,
					   const char *glob)
{
	struct thread_choice *choice = xmalloc(sizeof(*choice));
	*choice = (struct thread_choice){tracer, recording, glob};
	struct sigevent wake = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCHLD};
	choice->has_timer = glob && timer_create(CLOCK_MONOTONIC, &wake, &choice->timer) == 0;
	return choice;
}

void thread_choice_destroy(struct thread_choice *choice)
{
	if (!choice)
		return;
	if (choice->has_timer)
		timer_delete(choice->timer);
	map_deinit(&choice->sizes);
	map_deinit(&choice->picks);
	map_deinit(&choice->probation);
	free(choice);
}

static bool matches(const char *globs, pid_t tid)
{
	CLEANUP(buffer_deinit) struct buffer name = {0};
	error_free(proc_read(tid, "comm", &name));
	name.size -= name.size > 0;
	char id[16];
	snprintf(id, sizeof(id), "%d", tid);
	AUTO_FREE char *list = xstrdup(globs);
	for (char *rest = list, *glob; (glob = strsep(&rest, ","));)
		if (!fnmatch(glob, id, 0) || !fnmatch(glob, buffer_text(&name), 0))
			return true;
	return false;
}

bool thread_choice_includes(const struct thread_choice *choice, const struct thread *thread)
{
	enum pick pick = map_get(&choice->picks, thread_tid(thread));
	if (pick != PICK_NONE)
		return pick == PICK_ON;
	return !choice->glob || matches(choice->glob, thread_tid(thread));
}

static uint64_t asked_size(const struct thread_choice *choice, const struct thread *thread)
{
	return map_get(&choice->sizes, process_pid(thread_process(thread)));
}

struct error *thread_choice_start(struct thread_choice *choice, struct thread *thread,
				  uint64_t size)
{
	if (size || !asked_size(choice, thread))
		map_put(&choice->sizes, process_pid(thread_process(thread)), 1 + size);
	if (!thread_choice_includes(choice, thread)) {
		if (map_get(&choice->picks, thread_tid(thread)))
			return NULL;
		/* The thread may be about to name itself, as a program's first thread does. */
		map_put(&choice->probation, thread_tid(thread), PROBATION_REVIEWS);
	}
	return recording_start(choice->recording, thread, size);
}

void thread_choice_stop(struct thread_choice *choice, struct thread *thread)
{
	map_remove(&choice->sizes, process_pid(thread_process(thread)));
	map_remove(&choice->picks, thread_tid(thread));
	recording_stop(choice->recording, thread);
}

struct error *thread_choice_pick(struct thread_choice *choice, const char *glob, bool on,
				 struct buffer *text)
{
	bool any = false;
	for (struct thread *thread = NULL; (thread = tracer_next_thread(choice->tracer, thread));) {
		if (!matches(glob, thread_tid(thread)))
			continue;
		if (on)
			TRY(recording_start(choice->recording, thread,
					    MAX(asked_size(choice, thread), 1) - 1));
		else
			recording_stop(choice->recording, thread);
		map_put(&choice->picks, thread_tid(thread), on ? PICK_ON : PICK_OFF);
		buffer_printf(text, "%s thread %d.\n", on ? "Recording" : "Not recording",
			      thread_tid(thread));
		any = true;
	}
	return any ? NULL
		   : error_new("No thread has the id or name '%s'. The id is what follows the dot "
			       "in 'info threads'.",
			       glob);
}

static void review_thread(struct thread_choice *choice, struct thread *thread)
{
	pid_t tid = thread_tid(thread);
	uint64_t asked = asked_size(choice, thread);
	uint64_t left = map_get(&choice->probation, tid);
	if (!asked || !thread_is_resumed(thread))
		return;
	if (left > 1)
		map_put(&choice->probation, tid, left - 1);
	else
		map_remove(&choice->probation, tid);
	if (left)
		return;
	if (!thread_choice_includes(choice, thread))
		recording_stop(choice->recording, thread);
	else if (!recording_size(thread))
		error_report(recording_start(choice->recording, thread, asked - 1));
}

/* With many threads reviews grow rarer, so that they take a twentieth of the time at most. */
static void review_if_due(struct thread_choice *choice)
{
	uint64_t now = clock_nanoseconds();
	if (now < choice->next_review || !choice->sizes.count ||
	    !tracer_any_resumed(choice->tracer))
		return;
	for (struct thread *thread = NULL; (thread = tracer_next_thread(choice->tracer, thread));)
		review_thread(choice, thread);
	choice->next_review = now + MAX(REVIEW_PERIOD, 20 * (clock_nanoseconds() - now));
	struct itimerspec when = {
		.it_value = {(time_t)(choice->next_review / NANOSECONDS_PER_SECOND),
			     (long)(choice->next_review % NANOSECONDS_PER_SECOND)}};
	timer_settime(choice->timer, TIMER_ABSTIME, &when, NULL);
}

static void note_birth(struct thread_choice *choice, pid_t parent, pid_t tid)
{
	struct thread *thread = tracer_find_thread(choice->tracer, tid);
	uint64_t asked = map_get(&choice->sizes, parent);
	if (!thread || !asked)
		return;
	map_put(&choice->probation, tid, PROBATION_REVIEWS); /* even if its first name matches */
	error_report(thread_choice_start(choice, thread, asked - 1));
}

bool thread_choice_next_event(struct thread_choice *choice, struct event *event)
{
	bool choosing = choice->glob || choice->picks.count;
	tracer_policy(choice->tracer)->thread_events |= choosing;
	if (choice->has_timer)
		review_if_due(choice);
	if (!tracer_next_event(choice->tracer, event))
		return false;
	if (event->kind == EVENT_EXITED)
		map_remove(&choice->sizes, event->pid);
	if (event->kind == EVENT_EXITED || event->kind == EVENT_THREAD_EXITED) {
		map_remove(&choice->picks, event->tid);
		map_remove(&choice->probation, event->tid);
	} else if (choosing && (event->child || event->kind == EVENT_THREAD_CREATED)) {
		note_birth(choice, event->pid, event->child ?: event->tid);
	}
	return true;
}
