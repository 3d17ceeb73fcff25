/* The time at each packet of a PT stream. libipt tells it only while it decodes, and by then it has
 * read ahead. */
#pragma once

#include "base/buffer.h"
#include "decoder/flow/pt_packets.h"

/* To make a clock, set `origin`, set `time` as in struct hardware_piece's `near_time`, and zero the
 * other fields. */
struct pt_clock {
	const struct pt_origin *origin;
	uint64_t time; /* a whole TSC, which is never later than the true one */
	bool known;    /* a TSC packet has come */

	/* MTC packets count the ticks of a slower clock, the crystal. A TMA packet aligns the two.
	 */
	bool aligned;
	struct pt_packet_tma alignment; /* the TMA packet that would go with `time` */
	uint64_t base;                  /* the TSC at the tick of the crystal that the TMA gave */
	uint64_t crystal_ticks;         /* since then */
	uint32_t crystal;               /* the low bits of the crystal's count */
	unsigned crystal_bits;          /* how many of those are known */
};

/* Takes the next packet, of any type. */
void pt_clock_take(struct pt_clock *clock, const struct pt_packet *packet);
/* Returns the times of the first and the last packet that have one, or zeros if none has. */
struct range pt_time_span(struct bytes packets, const struct pt_origin *origin, uint64_t near_time);
