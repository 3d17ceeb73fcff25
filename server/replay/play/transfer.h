/* Finding where one instruction took the bytes that it wrote.
 *
 * The common moves are known by their form. There are hundreds of shuffles, blends and conditional
 * moves, so for those the CPU is asked: a copy of the replay runs the instruction with some input
 * bytes changed, and the output shows whether it came from them. */
#pragma once

#include "server/replay/play/operands.h"
#include "server/replay/play/player.h"

struct data_transfer {
	struct storage to;
	/* Of the same size. It is STORAGE_NONE if the bytes were computed, and is `to` itself if
	 * the instruction left them as they were. */
	struct storage from;
};

/* Explains the instruction at which the current thread stands, which is the last to have written
 * `sought`. If the bytes have several sources, the transfer has only those of the first. */
struct error *transfer_find(struct player *player, const struct operands *operands,
			    struct storage sought, struct data_transfer *transfer) MUST_CHECK;
