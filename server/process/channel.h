/* The descriptor that a thread's system call moves bytes through, as seen from outside the program.
 * Nothing here takes anything from it: neither bytes, nor a socket's error. Nothing
 * allocates memory. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#include "server/process/tracer.h"
#include "server/process/transfer_call.h"

/* Which reasons a call can have to move only some of its bytes. */
enum channel_kind {
	/* Never a signal. A write to a file or to a descriptor with O_NONBLOCK does not wait in a
	 * way that one could end, and a message moves whole or not at all. Some uses of sendfile
	 * are put here too, since nothing can be known of them. */
	CHANNEL_UNBROKEN,
	/* A signal, or something that a second call meets again with no harm done. A terminal
	 * counts as a pipe. */
	CHANNEL_PIPE,
	/* A signal, a timeout, or an error that a second call would take from the socket. */
	CHANNEL_STREAM,
	CHANNEL_UNKNOWN, /* The kernel does not let us look. */
};

/* The fields after `kind` are for a CHANNEL_STREAM. */
struct channel {
	int fd; /* our copy of the descriptor, or -1 */
	bool receives;
	enum channel_kind kind;
	uint64_t timeout; /* in ns, or 0 for none */
	bool renews;      /* The timeout starts again whenever bytes move. */
};

enum stream_state {
	STREAM_WOULD_BLOCK,
	STREAM_READY,
	STREAM_ENDED, /* A call that was still waiting would now return its count. */
};

/* Looks at the descriptor of the stopped thread's call, which must be one of transfer_call.h. */
struct channel channel_open(struct thread *thread, const struct syscall *call);
void channel_close(struct channel *channel);
enum stream_state channel_state(const struct channel *channel);

/* The next two look at the descriptor that is the first argument of the stopped thread's call. */

/* Reads an option. Returns false if the descriptor is no socket that we can look at. */
bool channel_option(struct thread *thread, int option, void *value, socklen_t size);
/* Whether it is /dev/zero or the like, which fills any buffer unless a signal comes. */
bool channel_is_endless(struct thread *thread);

/* Returns false if a descriptor of the thread's is sure to be a CHANNEL_UNBROKEN, or has
 * O_NONBLOCK. Any thread of ours may call this. */
bool channel_may_break(pid_t tid, int fd, bool sends_file);
