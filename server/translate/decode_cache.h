/* Decoding is half the cost of translating, and programs use the same few thousand instructions
 * over and over with other constants. All that matters here is decided by an instruction's head,
 * the bytes before its displacement and immediates, so what was learnt of one head is kept. */
#pragma once

#include "server/translate/insn_info.h"

#define MEMO_BITS 13

struct memo_entry {
	uint64_t key; /* the head and its length; 0 if empty */
	struct traits traits;
};

/* A zeroed one is empty. */
struct memo {
	uint8_t head_lengths[1 << 16]; /* by the first two bytes: a bit for each length seen */
	struct memo_entry entries[1 << MEMO_BITS];
};

/* As traits_decode. */
bool memo_decode(struct memo *memo, struct traits *traits, const uint8_t *code, size_t size,
		 bool changing);
