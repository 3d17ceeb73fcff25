/* The probed addresses of one address space, which are its points, and each thread's state between
 * hits.
 *
 * Under a recorder that translates, routines run as inline code, and a thread reports an
 * EVENT_BREAKPOINT only when they need the stub. Under the other recorders each point is a real
 * breakpoint. Either way, the stub then runs the whole point itself. */
#pragma once

#include "base/map.h"
#include "server/probe/compile/routine.h"
#include "server/process/driver.h"

/* A routine at one point. */
struct probe_binding {
	const struct routine *routine;
	uint64_t bias;  /* what the routine's file is loaded at, above its own addresses */
	bool returning; /* calls that the routine opened return here */
};

typedef VECTOR(struct probe_binding) binding_list;

/* One arrival of a thread at a point. */
struct arrival {
	address_t pc;
	address_t sp;
	address_t signal_frame;
};

/* Only the tracer's thread changes the points, and holds the translator's lock if they are
 * `inlined`. */
struct points {
	struct space *space;
	bool inlined;
	enum breakpoint_owner owner; /* of their breakpoints; OWNER_PROBES at first */
	struct map lists;            /* an address, to its binding_list */
	struct map go_frames;        /* a hash of a goroutine_call and a routine, to its frame */
	/* Arrivals whose routines had run when a signal handler made the thread call something
	 * first, as Go does to preempt a goroutine. Any thread may come back to one, so until then
	 * the stub runs the point. */
	VECTOR(struct arrival) preempted;

	/* The state of the table of frame keys that inline code reads; see inline_layout.h. */
	size_t keys_published;
	bool keys_are_stale;
};

struct probe_thread {
	struct thread *thread;
	struct points *points;
	/* Takes hits that inline code has made. The program can have overwritten them. */
	void (*take)(struct probe_thread *probed, const uint8_t *hits, size_t size);
	struct buffer gathered;   /* hits that wait for `take`, under the translator's lock */
	_Atomic bool wants_drain; /* many hits wait */

	/* The translator's thread calls this as it answers the thread. It may be NULL. */
	void (*served)(struct probe_thread *probed);
	struct range own_code; /* the code in which the thread waits for an answer */

	VECTOR(struct frame) frames; /* the lowest on the stack is last */
	address_t stack;             /* an address in the thread's own stack */

	/* The routines at `done.pc` have run, and its instruction has not yet. */
	struct arrival done;
	uint64_t waiting_since; /* the time at which the stub was given the point, or 0 */
	VECTOR(struct arrival) interrupted; /* what `done` was when signal handlers began */

	/* What the stub's last run of a point found out, for inline code to know next time. */
	VECTOR(address_t) readable;
	VECTOR(uint64_t) keys;
};

static inline const binding_list *points_at(const struct points *points, address_t address)
{
	return points ? (const binding_list *)(uintptr_t)map_get(&points->lists, address) : NULL;
}

/* `parent` is NULL, or what the space was forked from. */
void points_init(struct points *points, struct space *space, bool inlined,
		 const struct points *parent);
void points_deinit(struct points *points);
bool points_have(const struct points *points, address_t address, struct probe_binding binding);
void points_add(struct points *points, struct process *process, address_t address,
		struct probe_binding binding);
/* Drops all that has to do with code that has been unmapped. */
void points_forget(struct points *points, struct process *process, struct range code);
/* Brings a point's breakpoint or inline code up to date, after its routines have changed. */
void points_refresh(const struct points *points, struct process *process, address_t address);

void points_note_preempted(struct points *points, struct process *process, struct arrival arrival);
/* Returns whether the arrival is a preempted one that goes on, and forgets it if so. */
bool points_take_preempted(struct points *points, struct process *process, struct arrival arrival);

/* NULL for a thread without probes. */
struct probe_thread *probe_thread_of(struct thread *thread);
void probe_thread_attach(struct probe_thread *probed, struct thread *thread, struct points *points);
void probe_thread_detach(struct probe_thread *probed);
/* Hands over the hits that a running thread has made so far. */
void probe_thread_drain(struct probe_thread *probed);
