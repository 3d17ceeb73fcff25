/* The framing of GDB's remote protocol: $payload#checksum, acknowledgements and the interrupt. */
#pragma once

#include "base/buffer.h"
#include "base/reader.h"

/* The longest payload, in bytes, that the stub takes or sends. */
#define PACKET_MAX_SIZE 0x20000

enum packet_token {
	PACKET_INCOMPLETE, /* the input is used up */
	PACKET_PAYLOAD,
	PACKET_BAD_CHECKSUM, /* the scanner holds the payload all the same */
	PACKET_TOO_LONG,
	PACKET_RESEND,    /* '-' */
	PACKET_INTERRUPT, /* Ctrl-C */
	PACKET_NOISE,     /* a byte that belongs to no packet */
};

/* A zeroed scanner is between packets. Its owner frees `payload`. */
struct packet_scanner {
	enum {
		SCAN_BETWEEN,
		SCAN_PAYLOAD,
		SCAN_CHECKSUM_HIGH,
		SCAN_CHECKSUM_LOW
	} state;
	struct buffer payload; /* still escaped; valid until the next scan */
	bool overflowed;
	uint8_t sum;
	int checksum_high;
};

/* Takes bytes until a token is complete. A packet may be split anywhere between calls. */
enum packet_token packet_scan(struct packet_scanner *scanner, struct reader *input);

/* Returns the first `limit` bytes as text for a message. The caller frees the text. */
char *packet_printable(const struct buffer *payload, size_t limit);

/* Appends a framed packet, with run-length encoding. `lead` is '$', or '%' for a notification. */
void packet_frame(struct buffer *frame, char lead, const uint8_t *payload, size_t size);
