/* Restartable sequences.
 *
 * The kernel aborts a critical section if it preempts a thread whose pc is inside, and a translated
 * thread's pc never is. So each of a section's instructions becomes a tiny section of its own in
 * the cache. It swaps its own descriptor into the thread's rseq_cs. The kernel clears that field
 * when it preempts a thread outside the section named there, so finding it clear means that the
 * thread has been preempted since the instruction before, and must abort too.
 *
 * A section is found when the instruction that takes its descriptor's address is translated, or
 * else when a thread asks for the stub with the descriptor in its rseq_cs. Every function here
 * needs the space's lock. */
#pragma once

#include "server/translate/emit.h"

/* Notes the section, if this instruction takes the address of a descriptor. */
void rseq_discover(struct cache *cache, const struct operation *operation);
/* Notes the section that a thread had in its rseq_cs as it asked for the stub. */
void rseq_discover_in_use(struct cache *cache, struct thread_context *context);
/* Whether a page of code has the signature that usually comes before an abort handler. */
bool rseq_may_be_in_page(const uint8_t *page);
/* The section in which the instruction must be guarded, or NULL. A guarded instruction makes a path
 * by itself. */
const struct rseq_section *rseq_guards(const struct cache *cache,
				       const struct operation *operation);
/* Whether a path has code from a known section. */
bool rseq_overlaps(const struct cache *cache, const struct path *path);
/* Whether an instruction takes the address of a known section's descriptor. Each process must
 * translate such an instruction for itself, or it would not find the section. */
bool rseq_is_named_by(const struct cache *cache, const struct operation *operation);
/* Where a thread that was preempted at `pc` goes on. */
address_t rseq_after_preemption(const struct cache *cache, address_t pc);
/* Forgets the sections in a range that has been unmapped. */
void rseq_forget(struct cache *cache, struct range range);

/* What rseq_emit_abort needs to know of the guard before it. */
struct rseq_guard {
	uint8_t *descriptor_site;
	uint8_t *abort_site;
	uint16_t begin;
	uint16_t end;
};

/* Emits the instruction as a section of its own. For a branch, it emits only the test before it. */
struct rseq_guard rseq_emit_guarded(struct emitter *emitter, const struct operation *operation,
				    const struct rseq_section *section);
/* Emits the descriptor, and the handler that takes an aborted thread back to the instruction's
 * start. `unfinished` is as in the mark before the instruction. */
void rseq_emit_abort(struct emitter *emitter, const struct operation *operation,
		     const struct rseq_section *section, struct rseq_guard guard,
		     uint8_t unfinished);

/* The struct rseq that a stopped thread has registered, or an empty range. This needs no lock. */
struct range rseq_area(pid_t tid);
/* The context's thread is about to call rseq with these arguments, from the cache. */
void rseq_note_call(const struct cache *cache, struct thread_context *context, address_t area,
		    int flags);
/* Asks the kernel where the context's stopped thread has its struct rseq. */
void rseq_find_area(const struct cache *cache, struct thread_context *context, pid_t tid);
/* The context's thread is about to enter the cache at `pc`, or has left it there. */
void rseq_enter(const struct cache *cache, struct thread_context *context, address_t pc);
void rseq_leave(struct cache *cache, struct thread_context *context, address_t pc);
