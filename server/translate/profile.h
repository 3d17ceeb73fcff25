/* Which way branches go, learnt from samples of the rings at no further cost to the program. The
 * profile only guides the layout of traces, so a stale or torn sample is harmless. */
#pragma once

#include "server/translate/cache.h"

struct branch_counts {
	uint32_t total;
	uint32_t taken;   /* or, for an indirect branch, how far `target` is ahead of the rest */
	address_t target; /* the likeliest */
};

/* What a fragment appends to the ring for a trail (trail.h). */
struct trail_step {
	uint32_t : 1;
	uint32_t tag : 23;
	uint32_t passed : 8; /* how many of its conditional branches were not taken */
	uint32_t target;     /* the low half, if it then left by an indirect branch */
};

/* A zeroed profile is empty. */
struct branch_profile {
	struct map index; /* the address after a branch -> 1 + its place in `counts` */
	VECTOR(struct branch_counts) counts;
	VECTOR(uint32_t) hot; /* fragments that deserve a trace */
};

void profile_deinit(struct branch_profile *profile);
/* Counts the branches in consecutive words of a ring, and adds to `hot`. Returns how many of the
 * words named fragments that could still be improved. */
size_t profile_sample(struct branch_profile *profile, struct cache *cache, const uint32_t *words,
		      size_t count);

/* profile_bias and profile_target return false if too little is known. A branch is named by the
 * address after it, and shares are from 0 to 1. */
bool profile_bias(const struct branch_profile *profile, address_t branch, double *taken);
bool profile_target(const struct branch_profile *profile, address_t branch, address_t *target,
		    double *share);
