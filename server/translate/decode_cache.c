#include "server/translate/decode_cache.h"

#include <string.h>

#define LONGEST_HEAD 7

static uint64_t key_of(uint64_t bytes, unsigned length, bool changing)
{
	return bytes << (64 - 8 * length) | length << 1 | changing;
}

static struct memo_entry *entry_of(struct memo *memo, uint64_t key)
{
	return &memo->entries[(key ^ key >> 29) * UINT64_C(0x9e3779b97f4a7c15) >> (64 - MEMO_BITS)];
}

/* No head begins another, so whichever matches is the right one. */
bool memo_decode(struct memo *memo, struct traits *traits, const uint8_t *code, size_t size,
		 bool changing)
{
	uint64_t bytes;
	if (size < INSN_MAX_BYTES)
		return traits_decode(traits, code, size, changing);
	memcpy(&bytes, code, sizeof(bytes));
	uint8_t *lengths = &memo->head_lengths[(uint16_t)bytes];
	for (unsigned left = *lengths | 1 << 1; left;) {
		unsigned length = 31 - __builtin_clz(left);
		uint64_t key = key_of(bytes, length, changing);
		const struct memo_entry *entry = entry_of(memo, key);
		if (entry->key == key) {
			*traits = entry->traits;
			return true;
		}
		left ^= 1 << length;
	}
	if (!traits_decode(traits, code, size, changing))
		return false;
	if (traits->head <= LONGEST_HEAD) {
		uint64_t key = key_of(bytes, traits->head, changing);
		*entry_of(memo, key) = (struct memo_entry){key, *traits};
		*lengths |= 1 << traits->head;
	}
	return true;
}
