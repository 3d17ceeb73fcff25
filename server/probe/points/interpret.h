/* Runs routines in the stub. The interpreter defines what a routine means: inline code handles the
 * common cases, and leaves all others to the interpreter. */
#pragma once

#include "proto/agent.h"
#include "server/probe/points/points.h"

/* Returns whether the routine's condition holds, and if so makes the hit. */
bool interpret_routine(const struct routine *routine, const struct agent_host *host,
		       struct buffer *hit);

/* A hit that the stub makes is a struct raw_hit in a buffer. */
static inline struct raw_hit *hit_in(const struct buffer *hit)
{
	return (struct raw_hit *)hit->data;
}

void hit_begin(struct buffer *hit, uint32_t site, uint64_t time);
void hit_append_word(struct buffer *hit, uint64_t word);
void hit_append_counted(struct buffer *hit, const void *bytes, size_t size, uint64_t flags);
void hit_mark_fault(struct buffer *hit, size_t field);

typedef void hit_fn(struct probe_thread *probed, const struct routine *routine, struct buffer *hit);

/* Runs the point at the pc of a halted thread, and calls `take` for each routine whose condition
 * holds. */
void interpret_point(struct probe_thread *probed, hit_fn *take);
/* Makes a point of the address to which a call of the binding's function will return. Returns
 * false if there can be no code at that address. */
bool watch_return(struct points *points, struct process *process, struct probe_binding binding,
		  address_t address);
/* Reads only memory that the program itself could read, and returns how many bytes it got. */
size_t read_as_program(struct thread *thread, address_t address, void *bytes, size_t size);
