/* COMM, the place where clients reach us: stdio, TCP, a unix socket or a serial line. */
#pragma once

#include "base/error.h"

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
};

struct connection {
	int in;
	int out;
};

/* Whether a word of the command line is a COMM, and so not a program. */
bool endpoint_is_named(const char *word);
/* Takes the address, so that one in use is found out before any program starts. */
struct error *endpoint_open(struct endpoint *endpoint, const char *name) MUST_CHECK;
/* Also removes a unix socket. May be called twice. */
void endpoint_close(struct endpoint *endpoint);

/* Prints the line that scripts wait for before they connect. */
void endpoint_announce(const struct endpoint *endpoint);
/* Takes a client from a listener that is readable, or, on an endpoint with no listeners, opens the
 * line itself. Leaves `in` at -1 if the client has already gone. The caller closes both. */
struct error *endpoint_connect(struct endpoint *endpoint, size_t listener, bool quiet,
			       struct connection *connection) MUST_CHECK;
