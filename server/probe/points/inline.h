/* Probes as inline code. probe_layout.h says how that works. Without probes, none of these does
 * anything. */
#pragma once

#include "server/probe/points/points.h"
#include "server/translate/emit.h"
#include "server/translate/syscalls.h"

/* These need the atlas's lock. */

/* A fragment may only start at such an address. */
static inline bool probe_is_at(const struct cache *cache, address_t pc)
{
	return points_at(cache->space_paths->points, pc);
}

/* Emits the point at the fragment's start. Returns the jump to take when the stub must run it; the
 * program's state there is as before. */
uint8_t *probe_emit(struct emitter *emitter);
/* For a stop with STATE_PROBING: restores all but rax and rcx, and returns the flags. */
uint16_t probe_restore(const struct cache *cache, const struct thread_context *context,
		       struct user_regs_struct *registers);
/* Readies the seat of a thread that is about to enter a fragment, and says where it goes in; or 0
 * if it must take a native step. */
address_t probe_enter(struct cache *cache, struct thread_slot *slot, uint32_t fragment);
/* Takes the hits and frames of a thread that has left the cache at `cache_pc`, and is now native.
 * `began` says that nothing of its fragment's path has run, and `undone` that a branch has been
 * taken back. Returns whether it asks for the stub. */
bool probe_leave(const struct cache *cache, struct thread_slot *slot, address_t cache_pc,
		 bool began, bool undone);
/* For a thread that waits at an EXIT_PROBE. If that is for want of room, this sets its hits aside
 * for the tracer's thread, and returns true: it can then enter the fragment again. */
bool probe_make_room(const struct cache *cache, struct thread_slot *slot);
/* The translator is about to answer a seat. */
void probe_serving(const struct thread_slot *slot);
/* A system call is about to be made, and may make memory unreadable. */
void probe_will_call(const struct cache *cache, const struct syscall *call);

/* These take the lock if they need it. */

/* Returns true, with an event posted, if the thread is at a point that has not run. */
bool probe_intercepts(struct thread *thread, const struct step *step);
/* As in struct driver. */
void probe_stepped(struct thread *thread, const struct step *step);
void probe_entered_handler(struct thread *thread, int signal);
void probe_returned(struct thread *thread);
/* As probe_thread_drain. */
void probe_drain(struct thread *thread);
