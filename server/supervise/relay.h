/* Signals sent to trstub while it stands in for a program. Whoever started it means them for the
 * program, so they are passed on, unless the program has had its own copy, as it has from the
 * terminal or from a kill of the whole process group. */
#pragma once

#include "server/process/tracer.h"

struct relay {
	struct tracer *tracer;
	pid_t pid; /* 0 while there is no program to pass signals to */
	int fd;    /* readable when relay_receive has work */
	struct {
		pid_t sender;      /* of the copy that we hold */
		uint64_t due;      /* when to pass it on, in ns; 0 if we hold none */
		pid_t seen_sender; /* of the last copy that the program got */
		uint64_t seen;     /* when it did */
	} signals[NSIG];
	sigset_t handled;
	sigset_t reserved; /* for trstub itself */
	sigset_t received; /* of those */
	bool told_to_stop; /* by job control */
};

/* Blocks the signals that it handles. Call it after tracer_create. Set `pid` once it is known. */
struct error *relay_init(struct relay *relay, struct tracer *tracer) MUST_CHECK;
void relay_deinit(struct relay *relay);
/* Keeps a signal for trstub itself. */
void relay_reserve(struct relay *relay, int number);
/* A reserved signal that relay_receive has read since the last call, or 0. */
int relay_take(struct relay *relay);
/* As tracer_policy's pass_signals: those that relay_observe need not see. */
uint64_t relay_unobserved_signals(void);
/* Takes note of an EVENT_SIGNAL or EVENT_JOB_STOPPED. At the second it may stop trstub too. */
void relay_observe(struct relay *relay, const struct event *event);
/* Reads new signals, and passes on those that are due. Returns how long poll may wait, in ms. */
int relay_receive(struct relay *relay);

/* Ends as a process with this wait status did: returns its exit status, or dies of its signal. */
int relay_end_like(int status);
