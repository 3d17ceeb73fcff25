/* Recording only chosen threads: those that match --threads, or that the user picks by hand.
 *
 * A thread is born with its creator's name, and nothing tells a tracer when it takes another. So a
 * new thread is recorded on probation, and keeps its whole history if it comes to match in its
 * first second of running. After that, names are looked at every few milliseconds. */
#pragma once

#include "server/record/recording.h"

struct thread_choice;

/* `glob` is borrowed. It is one pattern or several with commas between them, or NULL to choose all
 * threads. */
struct thread_choice *thread_choice_create(struct tracer *tracer, struct recording *recording,
					   const char *glob);
void thread_choice_destroy(struct thread_choice *choice);

/* thread_choice_start and thread_choice_stop work like recording_start and recording_stop, except
 * that a thread which is not chosen is recorded only on probation. */
struct error *thread_choice_start(struct thread_choice *choice, struct thread *thread,
				  uint64_t size) MUST_CHECK;
void thread_choice_stop(struct thread_choice *choice, struct thread *thread);
/* Starts or stops recording the threads that match `glob` now, whatever their names become later.
 * Appends a line to `text` for each. */
struct error *thread_choice_pick(struct thread_choice *choice, const char *glob, bool on,
				 struct buffer *text) MUST_CHECK;

/* Use this in place of tracer_next_event, so that new threads and new names are noticed. It may
 * turn on the policy's thread events. */
bool thread_choice_next_event(struct thread_choice *choice, struct event *event);
/* Returns whether a thread is chosen. One that is only on probation is not, and its history is not
 * to be shown. */
bool thread_choice_includes(const struct thread_choice *choice, const struct thread *thread);
