/* The code cache of one address space: its fragments, and the links between them.
 *
 * An exit of a fragment jumps to its target's fragment if there is one, and otherwise to a stub
 * that asks the translator. Indirect branches arrive at fragments of their own, which are chained
 * from the lookup table, and each of which first checks that it is the one wanted.
 *
 * Threads run the code while it changes, so every change to reachable code is one aligned store,
 * and a fragment that is dropped stays whole until the cache is flushed. Indexes count from 1, and
 * 0 means none. Every function here needs the space's lock. */
#pragma once

#include "server/translate/code_watch.h"
#include "server/translate/fragment.h"
#include "server/translate/program_code.h"
#include "server/translate/region.h"

#define USUAL_FRAGMENTS ((size_t)4096) /* in a short run */

/* A program address that some exit leads to, or that has a fragment for direct branches. */
struct destination {
	uint32_t fragment;
	uint32_t first_exit;
};

/* An element of the list of fragments that have code from one page of the program. */
struct page_link {
	uint32_t fragment;
	uint32_t next;
};

/* The translator's clients, oldest first. */
struct client_list {
	const struct translator_client *items[MAX_CLIENTS];
	size_t count;
};

/* What the emitted code may assume. It is fixed while the cache is open. */
struct emit_options {
	bool bmi2;
	bool quick_loop;      /* `loop` costs no more than jrcxz */
	bool gs_instructions; /* the kernel allows rdgsbase and wrgsbase */
	bool has_tsc;         /* rdtsc does not fault */
	/* The clients ask for the fields below; see struct translator_client. */
	bool drains_ring;
	bool leaves_trail;
	bool needs_workspace;
	bool watches_brk;
	bool watches_syscalls;
	uint32_t wait_word;
};

/* Space for fragments, taken from the cache a piece at a time. Traces have an arena of their own,
 * so that hot code lies together. */
struct arena {
	cache_offset free;
	cache_offset end;
	VECTOR(uint32_t) fragments; /* in address order */
};

/* A restartable sequence of the program's. */
struct rseq_section {
	struct range range;
	address_t abort;
	address_t descriptor;
	uint32_t signature;
};

struct cache {
	struct tracer *tracer;
	struct space *space;
	struct shared_region region;
	struct program_code program;
	struct code_watch watch;
	struct emit_options options;
	const struct client_list *clients;
	/* One huge page is quicker to get than the small ones for the lookup table alone, though it
	 * takes more memory. */
	bool starts_huge;
	const struct map *breaks; /* addresses that must be stepped natively */

	cache_offset free;      /* all below this belongs to an arena or to stubs */
	struct arena arenas[2]; /* for cold code, and for traces */
	VECTOR(struct fragment) fragments;
	VECTOR(struct fragment_exit) exits;
	VECTOR(struct installed_image *) images; /* see cache_image.h */
	struct buffer fragment_dormant;          /* a byte for each fragment, 0 if it is awake */
	struct buffer exit_dormant;              /* a bool for each exit */
	VECTOR(struct mark) marks;
	VECTOR(struct path_segment) segments;
	VECTOR(struct page_link) page_links;
	VECTOR(cache_offset) stub_blocks;
	VECTOR(uint32_t) tagged;   /* the fragment that has each tag */
	uint32_t *first_indirects; /* the lookup table, as indexes of fragments */
	VECTOR(struct rseq_section) sections;
	struct map destination_at; /* address -> a struct destination, packed */
	struct map page_lists; /* page -> the first link of the fragments that have code from it */
	size_t dropped;        /* fragments that are no longer live */
	cache_offset wanted_end; /* unless it is 0, nothing is added until the cache has been asked
				    to grow so far */
	uint64_t installed;      /* fragments, since a client last reset this count */
	uint64_t reused;         /* as `installed`, for those that came from the store */
	bool wants_flush;        /* a client may set this, to free what it keeps for fragments */
	bool may_run_little;     /* it was forked from a program that was under way */
	bool addresses_are_limited; /* the process has an RLIMIT_AS */
};

/* cache_init and cache_init_as_copy need the fields from `tracer` to `breaks` to be set. */
void cache_init(struct cache *cache);
void cache_init_as_copy(struct cache *cache, struct cache *parent);
void cache_deinit(struct cache *cache);
/* Forgets every fragment. No thread may be in the cache, unless it has been evicted. */
void cache_flush(struct cache *cache);

bool cache_has_room(const struct cache *cache);
/* Returns where the next fragment of this kind will go, with room for it and for its exits. */
cache_offset cache_next_place(struct cache *cache, bool trace);
/* Copies a draft that was made for that place into the cache, in place of any other fragment for
 * its address, and links it. Returns its index. */
uint32_t cache_install(struct cache *cache, const struct draft *draft);
void cache_drop(struct cache *cache, uint32_t index);
/* Drops each fragment that has code from the range. */
void cache_invalidate(struct cache *cache, struct range range);
/* As cache_invalidate, for a range whose mappings have changed too. */
void cache_forget_mappings(struct cache *cache, struct range range);

/* Returns the live fragment for a program address, or 0. */
uint32_t cache_find(const struct cache *cache, address_t pc, bool indirect);
/* Whether cache_find would find one. This is quicker, since it wakes no dormant fragment. */
bool cache_has(const struct cache *cache, address_t pc, bool indirect);
/* Starts fetching the memory that finding or linking to that address will need. */
void cache_prefetch(const struct cache *cache, address_t pc, bool indirect);
/* Returns the fragment that lies at a place in the cache, or 0. */
uint32_t cache_fragment_at(const struct cache *cache, cache_offset offset);
/* Returns the exit whose stub lies at a place in the cache, or 0. */
uint32_t cache_stub_at(const struct cache *cache, cache_offset offset);

/* Waking a dormant fragment changes nothing that it means, so it counts as reading the cache. It
 * may move the marks and the segments, but no fragment and no exit. */
void cache_wake_fragment(const struct cache *cache, uint32_t index);
void cache_wake_exit(const struct cache *cache, uint32_t index);

/* Counts a sighting of a fragment in a sample. Waking each that shows up would cost more than their
 * traces gain, so this is false for a dormant one until it has been seen often. */
bool cache_is_worth_a_look(struct cache *cache, uint32_t index);

static inline struct fragment *cache_fragment(const struct cache *cache, uint32_t index)
{
	if (cache->fragment_dormant.data[index])
		cache_wake_fragment(cache, index);
	return &cache->fragments.items[index];
}

static inline struct fragment_exit *cache_exit(const struct cache *cache, uint32_t index)
{
	if (cache->exit_dormant.data[index])
		cache_wake_exit(cache, index);
	return &cache->exits.items[index];
}
