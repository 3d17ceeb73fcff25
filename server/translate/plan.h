/* Choosing the path that a fragment will follow. */
#pragma once

#include "server/translate/cache.h"
#include "server/translate/decode_cache.h"
#include "server/translate/operation.h"
#include "server/translate/profile.h"

#define PLAN_MAX_OPERATIONS FRAGMENT_MAX_SEGMENTS
#define PLAN_STACK_REACH 0x5000

enum plan_kind {
	PLAN_NEEDED, /* a thread waits for the path, which falls through a few conditional branches
		      */
	PLAN_TRACE,  /* the code is hot: go where the profile says, through calls and returns too */
};

/* A plan starts zeroed, and is used over and over. Its owner frees `decoded`. */
struct plan {
	struct decode_cache *decoded; /* made on first use, since many processes never need it */
	enum plan_kind kind;
	struct operation operations[PLAN_MAX_OPERATIONS];
	size_t count;
	struct path_segment segments[PLAN_MAX_OPERATIONS];
	uint8_t code[PATH_MAX_BYTES];
	struct path path;  /* over the two arrays above */
	bool checked;      /* the code can change unannounced; the path is then one segment */
	bool fixed;        /* all of the code is from files that do not change */
	bool near_rseq;    /* the code may hold a restartable sequence that is not yet known */
	uint8_t key;       /* as in struct code_area */
	bool trusts_stack; /* the path is right only if rsp starts PLAN_STACK_REACH or more from it
			    */
};

/* Whether any byte of a path is at an address that is a key of the map. */
bool path_covers_key(const struct path *path, const struct map *addresses);

/* Returns false if the first instruction must run natively. */
bool plan_path(struct plan *plan, struct cache *cache, const struct branch_profile *profile,
	       address_t pc, enum plan_kind kind);
