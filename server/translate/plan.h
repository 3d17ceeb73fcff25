/* Choosing the path that a fragment will follow. */
#pragma once

#include "server/translate/cache.h"
#include "server/translate/decode_cache.h"
#include "server/translate/operation.h"
#include "server/translate/profile.h"

#define PLAN_MAX_OPERATIONS 256

/* It starts zeroed, and is used over and over. */
struct plan {
	struct decode_cache decoded;
	struct operation operations[PLAN_MAX_OPERATIONS];
	size_t count;
	struct path_segment segments[PLAN_MAX_OPERATIONS];
	uint8_t code[PATH_MAX_BYTES];
	struct path path; /* over the two arrays above */
	bool checked;     /* the code can change unannounced; the path is then one segment */
	bool fixed;       /* all of it is from files that do not change */
};

enum plan_kind {
	PLAN_NEEDED, /* a thread waits for it: fall through a few conditional branches */
	PLAN_AHEAD,  /* the same, on a guess, and so only in fixed code that is known already */
	PLAN_TRACE,  /* hot code: go where the profile says, through calls and returns too */
};

/* Returns false if the first instruction must run natively. */
bool plan_path(struct plan *plan, struct cache *cache, const struct branch_profile *profile,
	       address_t pc, enum plan_kind kind);
