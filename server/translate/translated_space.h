/* The translator of one address space, and each thread's part in it.
 *
 * While any thread of a space is recorded, all of them run translated: otherwise one could unmap or
 * change code unseen. The cache is opened when a thread first enters, and can be closed at any
 * stop. All of this runs on the tracer's thread, and takes the atlas's lock itself. */
#pragma once

#include "server/translate/syscalls.h"
#include "server/translate/translator_thread.h"

#define NO_SLOT UINT32_MAX

struct translated_space {
	struct space *space;
	struct map breaks;
	uint64_t ring_bytes;
	struct range avoid;   /* which the program took from us */
	bool no_tsc;          /* the program has made rdtsc fault */
	bool calls_in_place;  /* a seccomp filter looks at the address of each system call */
	bool code_written;    /* its memory has been opened for writing, through /proc */
	const char *obstacle; /* why it must give up before any thread enters again */
	bool driving;         /* its threads are steered, unless it has given up */
	bool given_up;

	/* While `mailbox` is not NULL: */
	struct cache cache;
	struct fragment_builder *builder;
	struct translator_thread *worker;
	struct tracer_policy published;
	bool published_points;
	uint64_t opened_ticks; /* the TSC and the clock at one moment, to convert between them */
	uint64_t opened_nanoseconds;
	uint64_t room_made; /* the clock when it was last opened, grown or flushed */
};

struct translated_thread {
	uint32_t slot;
	uint64_t gs_base; /* the program's, while the thread is in the cache */
	bool step_next;   /* the next instruction must run natively */
	struct seccomp_filters *filters;
	bool inside;                         /* between enter and leave */
	struct translated_space *call_space; /* not NULL while it steps this system call there: */
	struct syscall call;
	struct seccomp_filters *next_filters; /* if that succeeds */
};

/* Both are made on first use. */
struct translated_space *translated_space_of(struct space *space);
struct translated_thread *translated_thread_of(struct thread *thread);
void translated_space_destroy(struct space *space);
void translated_thread_destroy(struct thread *thread);

static inline struct translated_space *translated_space_of_thread(const struct thread *thread)
{
	return translated_space_of(process_space(thread_process(thread)));
}

/* Gives a paused thread all that it needs to enter: the cache, room in it, and a seat. It may pause
 * the other threads. */
struct error *translated_space_prepare(struct translated_space *translated, struct thread *thread)
	MUST_CHECK;
bool translated_space_is_prepared(struct translated_space *translated, struct thread *thread);
/* Opens a forked child's cache as a copy of its parent's. If that fails, or would take too much
 * memory, it just starts cold. */
void translated_space_inherit(struct thread *child, struct translated_space *parent);
/* Takes now what a seccomp filter is about to forbid asking for: room, and perhaps seats. */
void translated_space_reserve(struct translated_space *translated, struct thread *thread,
			      bool slots);
void translated_space_release_slot(struct translated_space *translated, struct thread *thread);

/* These pause every thread of the space. */
/* Takes the cache out of the program. */
void translated_space_close(struct translated_space *translated);
/* Closes it, and lets the threads run natively until the next exec, with a notice. */
void translated_space_give_up(struct translated_space *translated, struct thread *thread,
			      struct error *cause);
