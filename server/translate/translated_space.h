/* The translator of one address space, and each thread's part in it.
 *
 * While any thread of a space is recorded, all of them run translated: otherwise one could unmap or
 * change code unseen. The cache is opened when a thread first enters, and can be closed at any
 * stop. All of this runs on the tracer's thread, and takes the atlas's lock itself. */
#pragma once

#include "server/translate/syscalls.h"
#include "server/translate/translator_thread.h"

#define NO_SEAT UINT32_MAX

struct engine {
	struct space *space;
	struct map breaks;
	uint64_t ring_bytes;
	struct range avoid;   /* which the program took from us */
	bool no_tsc;          /* the program has made rdtsc fault */
	bool calls_in_place;  /* a seccomp filter looks at the address of each system call */
	bool code_written;    /* its memory has been opened for writing, through /proc */
	const char *obstacle; /* why it must give up before any thread enters again */
	bool steering;        /* its threads are steered, unless it has given up */
	bool given_up;

	/* While `mailbox` is not NULL: */
	struct cache cache;
	struct translator *translator;
	struct mailbox *mailbox;
	struct tracer_policy published;
	bool published_points;
	uint64_t opened_ticks; /* the TSC and the clock at one moment, to convert between them */
	uint64_t opened_nanoseconds;
	uint64_t room_made; /* the clock when it was last opened, grown or flushed */
};

struct runner {
	uint32_t seat;
	uint64_t gs_base; /* the program's, while the thread is in the cache */
	bool step_next;   /* the next instruction must run natively */
	struct sandbox *sandbox;
	bool inside;                /* between enter and leave */
	struct engine *call_engine; /* not NULL while it steps this system call there: */
	struct syscall call;
	struct sandbox *next_sandbox; /* if that succeeds */
};

/* Both are made on first use. */
struct engine *engine_of(struct space *space);
struct runner *runner_of(struct thread *thread);
void engine_destroy(struct space *space);
void runner_destroy(struct thread *thread);

static inline struct engine *engine_of_thread(const struct thread *thread)
{
	return engine_of(process_space(thread_process(thread)));
}

/* Gives a paused thread all that it needs to enter: the cache, room in it, and a seat. It may pause
 * the other threads. */
struct error *engine_prepare(struct engine *engine, struct thread *thread) MUST_CHECK;
bool engine_is_prepared(struct engine *engine, struct thread *thread);
/* Opens a forked child's cache as a copy of its parent's. If that fails, or would take too much
 * memory, it just starts cold. */
void engine_inherit(struct thread *child, struct engine *parent);
/* Takes now what a seccomp filter is about to forbid asking for: room, and perhaps seats. */
void engine_stock_up(struct engine *engine, struct thread *thread, bool seats);
void engine_release_seat(struct engine *engine, struct thread *thread);

/* These pause every thread of the space. */
/* Takes the cache out of the program. */
void engine_close(struct engine *engine);
/* Closes it, and lets the threads run natively until the next exec, with a notice. */
void engine_give_up(struct engine *engine, struct thread *thread, struct error *cause);
