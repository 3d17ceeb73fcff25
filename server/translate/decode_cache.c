#include "server/translate/decode_cache.h"

#include <string.h>

#define LONGEST_HEAD 7

static uint64_t key_of(uint64_t bytes, unsigned length, bool changing)
{
	return bytes << (64 - 8 * length) | length << 1 | changing;
}

static struct decode_cache_entry *entry_of(struct decode_cache *decoded, uint64_t key)
{
	return &decoded->entries[(key ^ key >> 29) * UINT64_C(0x9e3779b97f4a7c15) >>
				 (64 - DECODE_CACHE_BITS)];
}

/* No head is a prefix of another, so whichever length matches is the right one. */
bool decode_cache_get(struct decode_cache *decoded, struct insn_info *info, const uint8_t *code,
		      size_t size, bool changing)
{
	uint64_t bytes;
	if (size < INSN_MAX_BYTES)
		return insn_info_decode(info, code, size, changing);
	memcpy(&bytes, code, sizeof(bytes));
	uint8_t *lengths = &decoded->head_lengths[(uint16_t)bytes];
	for (unsigned left = *lengths | 1 << 1; left;) {
		unsigned length = 31 - __builtin_clz(left);
		uint64_t key = key_of(bytes, length, changing);
		const struct decode_cache_entry *entry = entry_of(decoded, key);
		if (entry->key == key) {
			*info = entry->info;
			return true;
		}
		left ^= 1 << length;
	}
	if (!insn_info_decode(info, code, size, changing))
		return false;
	if (info->head <= LONGEST_HEAD) {
		uint64_t key = key_of(bytes, info->head, changing);
		*entry_of(decoded, key) = (struct decode_cache_entry){key, *info};
		*lengths |= 1 << info->head;
	}
	return true;
}
