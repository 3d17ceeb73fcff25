/* One client's connection, as packets. Writes block; reads do not. */
#pragma once

#include "proto/packet.h"
#include "server/rsp/transport/endpoint.h"

struct link {
	struct connection connection; /* `in` is -1 while there is no client */
	int abort_fd; /* when this is readable, a write that waits breaks the link; may be -1 */
	bool acknowledges;
	bool broken; /* the client has gone */
	struct packet_scanner scanner;
	struct buffer input;
	size_t scanned;
	struct buffer last_reply; /* framed, in case the client asks for it again */
	struct buffer frame;
};

/* Takes ownership of the descriptors. */
void link_init(struct link *link, struct connection connection);
void link_deinit(struct link *link);

/* Call when `in` is readable, and then link_next until it gives PACKET_INCOMPLETE. */
void link_fill(struct link *link);
/* Deals with acknowledgements itself. The payload is in the scanner. */
enum packet_token link_next(struct link *link);

void link_send(struct link *link, const struct buffer *payload);
void link_notify(struct link *link, const struct buffer *payload);

/* Writes everything, waiting if it must. Returns false on failure. */
bool write_fully(int fd, const void *bytes, size_t size);
