/* Intel PT packets without the code: finding sync points, and listing. */
#pragma once

#include <intel-pt.h>
#include <stdio.h>

#include "decoder/flow/hardware.h"

/* Returns libipt's configuration for these packets, which it borrows. */
struct pt_config pt_configure(const uint8_t *packets, size_t size, const struct pt_origin *origin);
/* Returns the CPU whose workarounds for errata suit the origin: its own if libipt knows that, and
 * otherwise an older one with the errata that later CPUs have kept. If GDB is told of a CPU that
 * libipt does not know, it decodes nothing. */
struct pt_cpu pt_errata_cpu(const struct pt_origin *origin);

/* A TSC packet holds only the low 56 bits of the counter. Returns the whole time that ends in those
 * bits and is closest to `near`. */
uint64_t pt_widen_time(uint64_t tsc, uint64_t near);
/* Applies a packet's address to the last one. Returns false if it has none. */
bool pt_update_ip(address_t *ip, const struct pt_packet_ip *packet);
/* Returns the shortest form of an address that follows `*last_ip`, which it then replaces. */
struct pt_packet_ip pt_compress_ip(address_t *last_ip, address_t ip);

/* A walk goes through packets from the first PSB on, and after damage from the next PSB. */
struct pt_walk {
	const uint8_t *packets;
	size_t size;
	size_t offset;
	struct pt_packet_decoder *decoder;
	bool after_damage; /* the latest pt_walk_next passed some */
};

struct pt_walk pt_walk_over(const uint8_t *packets, size_t size);
/* Returns false at the end. */
bool pt_walk_next(struct pt_walk *walk, struct pt_packet *packet);
void pt_walk_deinit(struct pt_walk *walk);

/* Returns the offset of the first PSB from `offset` on, or `size` if there is none. */
size_t pt_find_sync(const uint8_t *packets, size_t size, size_t offset);
/* Finds the first PSB from `offset` on that says where the thread stands, and so can separate two
 * pieces that decode by themselves. Returns its offset and stores the pc, or returns `size`. */
size_t pt_find_cut(const uint8_t *packets, size_t size, size_t offset, address_t *pc);

/* Prints a line for each packet from the first PSB on, and for each stretch that makes no sense.
 * Returns the number of packets. */
uint64_t pt_list_packets(const uint8_t *packets, size_t size, const struct pt_origin *origin,
			 FILE *out);
