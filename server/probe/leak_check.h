/* The stub's own table of the heap of one address space, under --leaks. leak_check.c keeps it, and
 * reports misuse under `trstub run`. lost_blocks.c searches the memory as a process ends. */
#pragma once

#include "decoder/hits/allocations.h"
#include "server/probe/probe_space.h"

#define EXIT_WORDS 7 /* how many fields a SITE_EXIT has */
#define RED_ZONE_BYTES 128
#define FAULT_STACK_WORDS 80

/* A hit that waits until the earlier hits of other threads have been taken too. */
struct pending_hit {
	uint64_t time;
	const struct hit_site *site;
	pid_t tid;
	uint64_t hit[sizeof(struct raw_hit) / sizeof(uint64_t) + EXIT_WORDS];
};

/* What remains of one call of mmap. The kernel's list cannot serve, as it joins neighbours. */
struct mapped_range {
	struct range range;
	uint64_t time;
	address_t caller;
};

struct ended_stack {
	address_t top;            /* the thread's first stack pointer */
	address_t thread_pointer; /* its thread-local variables lie just below this address */
	uint64_t time;
};

/* A thread's state at a bad access to memory. */
struct bad_access {
	uint64_t time; /* 0 if there has been none */
	address_t address;
	bool has_address; /* The CPU gives none for an address that is not canonical. */
	struct user_regs_struct registers;
	uint64_t stack[FAULT_STACK_WORDS];
};

struct leak_check {
	struct allocations allocations;
	VECTOR(struct pending_hit) waiting;
	VECTOR(struct bad_release) found; /* the latest double releases */
	struct bad_access fault;          /* the latest */
	bool ended;                       /* the process has begun to exit */

	bool is_whole;  /* the table has every allocation since the program started */
	bool has_calls; /* the process has allocated or released, and not only inherited */
	VECTOR(struct mapped_range) mapped;
	VECTOR(struct ended_stack) ended_stacks;
	pid_t exit_tid;                  /* the thread that has called exit, or 0 */
	uint64_t exit_words[EXIT_WORDS]; /* its stack pointer then, and its registers */
};

typedef VECTOR(address_t) address_vector;

/* A forked process starts with a copy of its parent's table. `parent` may be NULL. */
struct leak_check *leak_check_create(const struct leak_check *parent, bool is_whole);
void leak_check_destroy(struct leak_check *leak_check);
void leak_check_take(struct leak_check *leak_check, const struct hit_site *site,
		     const struct raw_hit *hit, pid_t tid);
bool leak_check_is_full(const struct leak_check *leak_check);
/* Applies the waiting hits up to `time`, in order. Every thread's hits up to then must have been
 * taken. */
void leak_check_catch_up(struct leak_check *leak_check, uint64_t time);
/* Notes that a thread is ending, so that what it left on its stack, and in its thread-local
 * variables, keeps no block reachable. */
void leak_check_end_stack(struct leak_check *leak_check, address_t top, address_t thread_pointer);
/* Notes the state of a thread that is about to get a signal, if the signal is for a bad access. */
void leak_check_note_signal(struct leak_check *leak_check, struct thread *thread);

/* The following functions are about `space->leak_check`, which must have caught up. */

void leak_check_report_releases(const struct probe_space *space);
/* Reports the freed block that the latest bad access came from, if there is one. */
void leak_check_report_fault(const struct probe_space *space, struct process *process);
/* Appends the live blocks that no chain of pointers leads to. The process is paused, and ending.
 * Returns false if its memory cannot be searched. */
bool lost_blocks_find(const struct probe_space *space, struct process *process,
		      address_vector *lost);
