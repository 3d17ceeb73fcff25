/* The packet table, and the request that a handler is given. Each family of packets has a file in
 * this folder, and lists its rows there. */
#pragma once

#include "server/rsp/session/session.h"

/* A handler reads all its fields and calls field_end before it acts. If it returns an error, the
 * client gets an error reply in place of `reply`. */
struct request {
	struct session *session;
	struct reader *fields; /* what follows the packet's name */
	struct buffer *reply;  /* "OK" is sent if this is left empty */
	int variant;           /* from the packet's row */
	bool unsupported;      /* send the empty reply */
	bool unanswered;       /* send nothing now */
};

enum packet_flag {
	/* A packet whose capability the target lacks is not offered, and gets the empty reply. */
	PACKET_NEEDS_RUN = 1 << 0,
	PACKET_NEEDS_WRITE = 1 << 1,
	PACKET_NEEDS_LAUNCH = 1 << 2,
	PACKET_WRITES = 1 << 3,     /* gets an error if the target cannot be written */
	PACKET_XML = 1 << 4,        /* offered only to a client that can parse XML */
	PACKET_ERROR_TEXT = 1 << 5, /* every GDB takes "E.text" in reply */
	PACKET_CONNECTING = 1 << 6, /* GDB sends it between `?` and acting on the answer */
	/* The packet is a qXfer read. Its handler gets the annex in `fields`, and appends the whole
	 * document to `reply`. The dispatcher keeps the document and sends the pieces asked for. */
	PACKET_DOCUMENT = 1 << 7,
	PACKET_NOT_KEPT = 1 << 8,        /* the document is made anew for each piece */
	PACKET_NEEDS_BACKWARDS = 1 << 9, /* as the first three, for a target that runs backwards */
	PACKET_INSPECTS =
		1 << 10, /* reads the memory or the registers of the thread that Hg chose */
	PACKET_SURVEYS =
		1 << 11, /* GDB sends it for each thread in turn, and leaves Hg on the last */
};

struct packet {
	const char *name; /* NULL ends a family */
	struct error *(*handle)(struct request *request);
	unsigned flags;
	const char *offers;   /* what it adds to qSupported, or NULL */
	unsigned disabled_by; /* a set of enum disabled_packet */
	int variant;          /* tells apart the rows that share a handler */
};

extern const struct packet breakpoint_packets[];
extern const struct packet btrace_packets[];
extern const struct packet event_packets[];
extern const struct packet file_packets[];
extern const struct packet library_packets[];
extern const struct packet memory_packets[];
extern const struct packet monitor_packets[];
extern const struct packet object_packets[];
extern const struct packet osdata_packets[];
extern const struct packet past_packets[];
extern const struct packet process_packets[];
extern const struct packet register_packets[];
extern const struct packet resume_packets[];
extern const struct packet thread_db_packets[];
extern const struct packet thread_packets[];
extern const struct packet trace_frame_packets[];
extern const struct packet trace_packets[];

/* Runs the handler for a packet's payload, and sends the reply. */
void packets_dispatch(struct session *session, const struct buffer *payload);

/* Reads ":0" or ":1", which must end the packet. */
struct error *request_flag(struct request *request, bool *flag) MUST_CHECK;
