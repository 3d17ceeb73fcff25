/* The code cache of one address space: its fragments, and the links between them.
 *
 * A fragment is the translation of one path. It is entered at its start only, logs its path's id,
 * and leaves through one of its exits or by an indirect branch. An exit jumps to its target's
 * fragment if there is one, and otherwise to a stub that asks the translator. Indirect branches
 * arrive at fragments of their own, landings, which are chained from the lookup table and check
 * that they are the one wanted.
 *
 * Threads run the code while it changes, so every change to reachable code is one aligned store,
 * and a fragment that is dropped stays whole until the cache is flushed. Indexes count from 1, and
 * 0 is none. Everything here needs the atlas's lock. */
#pragma once

#include "server/record/space_paths.h"
#include "server/translate/program_code.h"
#include "server/translate/region.h"

#define FRAGMENT_MAX_BYTES 32768
#define FRAGMENT_MAX_EXITS 64
#define NO_REGISTER 0xff

/* Where the program stands when a thread is at some instruction of a fragment. */
enum mark_place {
	MARK_OUTSIDE, /* at the path's start, which is not yet logged */
	MARK_LOOKUP,  /* the same, at the address in rax, after an indirect branch */
	MARK_AT,      /* `offset` bytes into the path */
	MARK_COPIED,  /* the same, plus however far it is past the mark */
	MARK_MIDWAY, /* as MARK_AT, with part of that instruction done in a way that leaves no trace
		      */
	MARK_EXITING,  /* it has run `offset` bytes, and is at the target of `exit` */
	MARK_BRANCHED, /* it has run `offset` bytes, and is at the address in rax */
};

/* What differs from the program's registers, beyond r11 being in the context. */
enum mark_state {
	STATE_PROGRAM_R11 = 1, /* r11 is the program's, and the log pointer is in the context */
	STATE_ROTATED = 2,     /* r11 is in the middle of a fold */
	STATE_RAX_SPILLED = 4, /* at SPILL_SECOND */
	STATE_FLAGS_IN_AX = 8,
	STATE_SPILLED_AHEAD = 16, /* the spills are one word further on */
	STATE_AFTER_SYSCALL = 32, /* rcx should be the pc */
	STATE_IN_CONTEXT = 64,    /* so are rax, rcx, the log pointer and, as rdx, `spilled` */
	STATE_PROBING = 128,      /* the flags and the other registers are in the workspace */
};

/* It holds from `code` up to the next mark. Where a jump of the program's needs no code, two marks
 * share a place: the first stands before the jump, and the last after it. */
struct mark {
	uint16_t code; /* from the fragment's start */
	uint16_t offset;
	uint8_t place;
	uint8_t state;
	uint8_t spilled; /* the register at SPILL_FIRST, or NO_REGISTER */
	uint8_t exit;    /* among the fragment's, from 0 */
};

enum exit_kind {
	EXIT_BRANCH,
	EXIT_STALE,   /* the fragment found its code changed; the target is its own start */
	EXIT_SYSCALL, /* it is about to make a call that the stub must look at; the same target */
	EXIT_EINTR,   /* its call gave that, though no handler ran: the thread must be stopped */
	EXIT_PROBE,   /* the stub must run its probe; the same target */
	EXIT_FULL,    /* the ring must be drained; the same target */
};

struct fragment_exit {
	address_t target;
	cache_offset site; /* the jump's displacement, for an EXIT_BRANCH */
	uint32_t fragment;
	uint32_t next;   /* with the same target */
	uint16_t offset; /* bytes of the path that ran */
	uint8_t kind;
	bool folds : 1;
	bool conditional : 1; /* it is a conditional branch, taken */
};

struct fragment {
	address_t start;
	path_id path;
	cache_offset code;
	uint32_t first_mark;
	uint32_t first_exit;
	uint32_t next_indirect; /* in its chain */
	uint32_t heat;          /* times seen in samples of the rings */
	uint16_t size;
	uint16_t mark_count;
	/* These four are from `code`. */
	uint16_t entry; /* for a jump that needs no fold; the others use `folding_entry` */
	uint16_t folding_entry;
	uint16_t chain_site; /* a landing's jump to the next in its chain */
	uint16_t cleared;    /* where a system call goes on once the stub has looked */
	uint16_t call_end;   /* if its path is one segment and ends in a call, its size */
	uint16_t committed;  /* if it starts with a probe: from here on, that has run */
	uint16_t past_probe; /* a way in that leaves the probe out, or 0 */
	uint8_t exit_count;
	bool indirect;
	bool live;
	bool trace;
	bool final; /* it will not be translated again as a trace */
};

/* An address that something jumps to. */
struct destination {
	uint32_t fragments[2]; /* indexed by `landing` */
	uint32_t first_exit;
};

struct page_link {
	uint32_t fragment;
	uint32_t next;
};

/* What the emitted code may assume. */
struct emit_options {
	bool bmi2;
	bool gs_instructions; /* the kernel allows rdgsbase and wrgsbase */
	bool stamps;          /* rdtsc does not fault */
	bool whole;           /* rings are drained when half full, and never wrap */
	bool timed_calls;     /* calls and returns are stamped as well as system calls */
};

/* Space for fragments, taken from the cache a piece at a time. Traces have their own, so that hot
 * code lies together. */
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
	struct shared_region region;
	struct space_paths *space_paths;
	struct program_code program;
	struct emit_options options;
	const struct map *breaks; /* addresses that must be stepped natively */

	cache_offset free;      /* all below it belongs to a shelf or to stubs */
	cache_offset huge_end;  /* code below it is on huge pages, if the kernel allows */
	struct arena arenas[2]; /* for cold code, and for traces */
	VECTOR(struct fragment) fragments;
	VECTOR(struct fragment_exit) exits;
	VECTOR(struct mark) marks;
	VECTOR(struct destination) destinations;
	VECTOR(struct page_link) page_links;
	VECTOR(cache_offset) stub_blocks;
	VECTOR(uint32_t) path_fragments; /* by path id */
	uint32_t *first_indirects;       /* the lookup table, as fragments */
	VECTOR(struct rseq_section) sections;
	struct map destination_at;
	struct map page_lists; /* page -> the first link of the fragments that have code from it */
	uint64_t translated;   /* fragments, since the count was last taken */
};

/* Both start from a cache whose region, atlas, source, dialect and breaks are set. */
void cache_init(struct cache *cache);
void cache_init_as_copy(struct cache *cache, const struct cache *parent);
void cache_deinit(struct cache *cache);
/* Forgets every fragment. No thread may be in the cache. */
void cache_flush(struct cache *cache);

bool cache_has_room(const struct cache *cache);
/* Readies room for a fragment and its exits, and returns where it goes. */
cache_offset cache_prepare(struct cache *cache, bool trace);
/* Makes the stub of an exit that has just been added, and returns where it is. */
cache_offset cache_make_stub(struct cache *cache, uint32_t exit);
/* Adds an emitted fragment, in place of any other for its address, and links it. */
uint32_t cache_add(struct cache *cache, const struct fragment *fragment);
void cache_drop(struct cache *cache, uint32_t index);
/* Drops each fragment that has code from the range. */
void cache_invalidate(struct cache *cache, struct range range);
/* The same, when the mappings themselves have changed. */
void cache_forget_mappings(struct cache *cache, struct range range);

/* The live fragment for an address, or 0. */
uint32_t cache_find(const struct cache *cache, address_t pc, bool indirect);
/* What holds a place in the cache, or 0. */
uint32_t cache_fragment_at(const struct cache *cache, cache_offset offset);
uint32_t cache_stub_at(const struct cache *cache, cache_offset offset);

static inline struct fragment *cache_fragment(const struct cache *cache, uint32_t index)
{
	return &cache->fragments.items[index];
}

static inline struct fragment_exit *cache_exit(const struct cache *cache, uint32_t index)
{
	return &cache->exits.items[index];
}

/* Where a thread with all of its own registers but r11 goes in. */
static inline address_t cache_way_in(const struct cache *cache, uint32_t index)
{
	const struct fragment *fragment = cache_fragment(cache, index);
	return cache->region.base + fragment->code + fragment->folding_entry;
}
