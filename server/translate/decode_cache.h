/* A cache of decoded instructions. Decoding is half the cost of translating, and programs use the
 * same few thousand instructions over and over with other constants. Everything in struct insn_info
 * is decided by an instruction's head, the bytes before its displacement and immediates, so the
 * head is the key. */
#pragma once

#include "server/translate/insn_info.h"

#define DECODE_CACHE_BITS 13

struct decode_cache_entry {
	uint64_t key; /* the head and its length; 0 if empty */
	struct insn_info info;
};

/* A zeroed cache is empty. */
struct decode_cache {
	uint8_t head_lengths[1 << 16]; /* by the first two bytes: a bit for each length seen */
	struct decode_cache_entry entries[1 << DECODE_CACHE_BITS];
};

/* As insn_info_decode. */
bool decode_cache_get(struct decode_cache *decoded, struct insn_info *info, const uint8_t *code,
		      size_t size, bool changing);
