/* A process that replays a program stands in for it. Its memory is all anonymous, and it makes none
 * of the program's system calls. So the layers above, which would ask /proc or watch a call being
 * made, are told instead what the program had and did. */
#pragma once

#include "server/process/observer.h"
#include "server/process/proc.h"

struct trace;

/* Its owner puts a stand_in at process_layers(process)->stand_in. */
struct stand_in {
	const struct trace *trace; /* which describes the program, and may hold its files */
	const char *sysroot;       /* where else to look for them, or NULL */
	const char *program;       /* the path that it had */
	bool is_midway;            /* the replay begins after the program did, as an attach does */
	/* Replaces the text of the process's own maps file with the program's. */
	void (*rename_maps)(struct stand_in *self, struct buffer *text);
	/* Returns where the module of a path is on this machine, or NULL. */
	const char *(*locate)(struct stand_in *self, const char *path);
};

/* Returns NULL for a process that is itself. */
static inline struct stand_in *process_stand_in(const struct process *process)
{
	return process_layers(process)->stand_in;
}

/* Returns the inode that a stand-in's maps show for a path. */
uint64_t stand_in_inode(const char *path);

/* These tell observers that a stopped thread has moved, although it is the caller who changes its
 * registers. The first comes before that, and one of the others after it. */
void thread_pretend_to_move(struct thread *thread);
/* The thread has run the instruction. If that was a system call, it has returned too. */
void thread_pretend_step(struct thread *thread, const struct step *step);
void thread_pretend_handler(struct thread *thread, int signal);
/* The thread goes on at its pc with no branch, as when it is put back into a rep instruction. */
void thread_pretend_return(struct thread *thread);
