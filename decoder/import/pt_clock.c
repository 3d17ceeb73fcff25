#include "decoder/import/pt_clock.h"

#define MTC_BITS 8
#define TMA_BITS 16

static void take_mtc(struct pt_clock *clock, uint8_t payload)
{
	const struct pt_origin *origin = clock->origin;
	unsigned period = origin->mtc_period & 0xf;
	uint32_t crystal = (uint32_t)payload << period;
	unsigned bits = MIN(clock->crystal_bits, period + MTC_BITS);
	clock->crystal_ticks += (crystal - clock->crystal) & ((UINT32_C(1) << bits) - 1);
	clock->crystal = crystal;
	clock->crystal_bits = period + MTC_BITS;
	clock->alignment = (struct pt_packet_tma){.ctc = (uint16_t)crystal};
	clock->time = clock->base + clock->crystal_ticks * origin->tsc_art_numerator /
					    origin->tsc_art_denominator;
}

void pt_clock_take(struct pt_clock *clock, const struct pt_packet *packet)
{
	if (packet->type == ppt_tsc) {
		clock->time = pt_widen_time(packet->payload.tsc.tsc, clock->time);
		clock->known = true;
		clock->aligned = false;
	} else if (packet->type == ppt_tma && clock->known && clock->origin->tsc_art_denominator) {
		clock->aligned = true;
		clock->alignment = packet->payload.tma;
		clock->base = clock->time - clock->alignment.fc;
		clock->crystal_ticks = 0;
		clock->crystal = clock->alignment.ctc;
		clock->crystal_bits = TMA_BITS;
	} else if (packet->type == ppt_mtc && clock->aligned) {
		take_mtc(clock, packet->payload.mtc.ctc);
	}
}

struct range pt_time_span(struct bytes packets, const struct pt_origin *origin, uint64_t near_time)
{
	struct pt_clock clock = {origin, near_time};
	struct range span = {0};
	CLEANUP(pt_walk_deinit) struct pt_walk walk = pt_walk_over(packets.data, packets.size);
	for (struct pt_packet packet; pt_walk_next(&walk, &packet);) {
		pt_clock_take(&clock, &packet);
		if (clock.known)
			span = (struct range){span.begin ?: clock.time, MAX(span.end, clock.time)};
	}
	return span;
}
