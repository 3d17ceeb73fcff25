#include "server/translate/relocation.h"

#include <string.h>

static void add_64(uint8_t *site, uint64_t change)
{
	uint64_t value;
	memcpy(&value, site, sizeof(value));
	value += change;
	memcpy(site, &value, sizeof(value));
}

/* Returns whether the sum fits, as a signed number. */
static bool add_32(uint8_t *site, uint64_t change)
{
	int32_t value;
	memcpy(&value, site, sizeof(value));
	int64_t sum = (int64_t)(value + change);
	value = (int32_t)sum;
	memcpy(site, &value, sizeof(value));
	return value == sum;
}

static void move_guess(uint8_t *site, uint64_t change)
{
	struct guess_halves halves;
	memcpy(&halves.low, site, sizeof(halves.low));
	memcpy(&halves.high, site + GUESS_HIGH_OFFSET, sizeof(halves.high));
	halves = guess_halves((-(uint64_t)halves.high << 32) - halves.low + change);
	memcpy(site, &halves.low, sizeof(halves.low));
	memcpy(site + GUESS_HIGH_OFFSET, &halves.high, sizeof(halves.high));
}

/* `end` is the place just after the distance. */
static void move_lookup(uint8_t *site, cache_offset end, const struct movement *moved)
{
	uint32_t distance;
	memcpy(&distance, site, sizeof(distance));
	cache_offset entry = end - (cache_offset)moved->code + distance;
	distance =
		lookup_entry((entry - REGION_LOOKUP) / sizeof(cache_address) + moved->module) - end;
	memcpy(site, &distance, sizeof(distance));
}

bool relocate(uint8_t *code, cache_offset place, const struct relocation *relocations, size_t count,
	      const struct movement *moved)
{
	for (size_t i = 0; i < count; i++) {
		uint8_t *site = code + relocations[i].site;
		switch ((enum relocation_kind)relocations[i].kind) {
		case RELOCATE_ADDRESS:
			add_64(site, moved->module);
			break;
		case RELOCATE_NEGATED:
			add_64(site, -moved->module);
			break;
		case RELOCATE_GUESS:
			move_guess(site, moved->module);
			break;
		case RELOCATE_TO_PROGRAM:
			if (!add_32(site, moved->module - moved->region - moved->code))
				return false;
			break;
		case RELOCATE_REGION:
			add_64(site, moved->region);
			break;
		case RELOCATE_REGION_IN_WORDS:
			add_64(site, (int64_t)moved->region / 8);
			break;
		case RELOCATE_TO_REGION:
			add_32(site, -moved->code);
			break;
		case RELOCATE_TO_LOOKUP:
			move_lookup(site, place + relocations[i].site + sizeof(uint32_t), moved);
			break;
		case RELOCATE_TAG:
			add_32(site, moved->tag << 1);
			break;
		case RELOCATION_KINDS:
			return false;
		}
	}
	return true;
}
