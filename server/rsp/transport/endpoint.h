/* An endpoint is the place where clients reach the stub, which the command line calls COMM: stdio,
 * TCP, a unix socket or a serial line. */
#pragma once

#include "server/rsp/transport/users.h"

#define ENDPOINT_MAX_LISTENERS 4

enum endpoint_kind {
	ENDPOINT_STDIO,
	ENDPOINT_TCP,
	ENDPOINT_UNIX,
	ENDPOINT_DEVICE
};

struct endpoint {
	enum endpoint_kind kind;
	char *path; /* of a unix socket or a device */
	int port;
	int listeners[ENDPOINT_MAX_LISTENERS]; /* a host name may have several addresses */
	size_t listener_count;
	struct allowed_users users; /* who is served on loopback */
};

/* The descriptors from which a client's bytes are read, and to which replies are written. */
struct connection {
	int in;
	int out;
};

/* Says whether a word of the command line is a COMM, and so not a program. */
bool endpoint_is_named(const char *word);
/* Binds the address at once, so that one in use is found out before any program starts.
 * `more_users` are the values of --allow-user. */
struct error *endpoint_open(struct endpoint *endpoint, const char *name,
			    const word_list *more_users) MUST_CHECK;
/* Closes the listeners, and removes a unix socket's file. It is safe to call this twice. */
void endpoint_close(struct endpoint *endpoint);

/* Prints the line that scripts wait for before they connect. */
void endpoint_announce(const struct endpoint *endpoint);
/* Accepts a client from the listener with that index, which must be readable. On an endpoint with
 * no listeners it opens stdio or the serial line. connection->in stays -1 if the client has already
 * gone, or is refused. The caller closes both descriptors. */
struct error *endpoint_connect(struct endpoint *endpoint, size_t listener, bool quiet,
			       struct connection *connection) MUST_CHECK;
