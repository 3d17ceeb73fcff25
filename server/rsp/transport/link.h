/* A link turns one client's connection into packets. Writes block, and reads do not. */
#pragma once

#include "proto/packet.h"
#include "server/rsp/transport/endpoint.h"

struct link {
	struct connection connection; /* `in` is -1 while there is no client */
	/* When this descriptor is readable, a write that would wait breaks the link. It may be
	 * -1. */
	int abort_fd;
	bool acknowledges; /* false after QStartNoAckMode */
	bool broken;       /* the client has gone */
	struct packet_scanner scanner;
	struct buffer input;
	size_t scanned;           /* bytes of `input` that the scanner has taken */
	struct buffer last_reply; /* framed, in case the client asks for it again */
	struct buffer frame;      /* the last notification, framed */
};

/* Takes ownership of the descriptors. */
void link_init(struct link *link, struct connection connection);
void link_deinit(struct link *link);

/* Reads from the connection, which must be readable. Call link_next afterwards until it returns
 * PACKET_INCOMPLETE. */
void link_fill(struct link *link);
/* Returns the next token, and sends any acknowledgement or repeated reply that it calls for. A
 * packet's payload is in link->scanner. */
enum packet_token link_next(struct link *link);

/* link_send sends a reply, and link_notify a notification. A failure sets link->broken. */
void link_send(struct link *link, const struct buffer *payload);
void link_notify(struct link *link, const struct buffer *payload);

/* Writes everything, waiting if it must. Returns false on failure. */
bool write_fully(int fd, const void *bytes, size_t size);
