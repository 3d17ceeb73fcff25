/* Handles the signals that are sent to trstub while it stands in for a program. The sender means
 * them for the program, so they are passed on. The exception is a signal of which the program has
 * had its own copy, as it has from the terminal or from a kill of the whole process group. */
#pragma once

#include "server/process/tracer.h"

struct relay {
	struct tracer *tracer;
	pid_t pid; /* 0 while there is no program to pass signals to */
	int fd;    /* readable when relay_receive has work */
	struct {
		pid_t sender;      /* who sent the copy that trstub holds */
		uint64_t due;      /* when to pass that copy on, in ns; 0 if none is held */
		pid_t seen_sender; /* who sent the last copy that the program got */
		uint64_t seen;     /* when the program got it, in ns */
	} signals[NSIG];
	sigset_t handled;
	sigset_t reserved; /* the signals that are for trstub itself */
	sigset_t received; /* the reserved signals that have come */
	bool terminated;   /* trstub has had SIGTERM */
	bool told_to_stop; /* job control has told trstub to stop */
};

/* Blocks the signals that the relay handles, and so must come after tracer_create. The caller sets
 * `pid` once it is known, and closes `fd`. */
struct error *relay_init(struct relay *relay, struct tracer *tracer) MUST_CHECK;
/* Keeps a signal for trstub itself. */
void relay_reserve(struct relay *relay, int number);
/* Returns a reserved signal that relay_receive has read and this function has not returned yet, or
 * 0. */
int relay_take(struct relay *relay);
/* Returns the signals that relay_observe need not see, as a mask for tracer_policy's
 * pass_signals. */
uint64_t relay_unobserved_signals(void);
/* Takes note of an EVENT_SIGNAL or an EVENT_JOB_STOPPED. When the program is stopped, trstub may
 * stop here too. */
void relay_observe(struct relay *relay, const struct event *event);
/* Reads new signals, and passes on those that are due. Returns how long poll may wait, in ms, or -1
 * for no limit. */
int relay_receive(struct relay *relay);

/* Ends as a process with this wait status did: returns its exit status, or dies of its signal. */
int relay_end_like(int status);
