/* A wrong prefetch changes nothing that a program could show, so its relocation is tested here. */
#include <string.h>

#include "server/translate/relocation.h"
#include "tests/unit/unit.h"

TEST(a_distance_to_the_lookup_table_follows_the_code_and_the_module)
{
	const struct relocation relocation = {3, RELOCATE_TO_LOOKUP};
	const uint64_t modules[] = {0, 0x5000, UINT64_C(0x7f123456f000), -UINT64_C(0x1000)};
	const cache_offset places[] = {REGION_END, 0, REGION_RUNTIME + 8, 0x1234560};
	address_t address = 0x401ffe;
	cache_offset place = REGION_RUNTIME;
	uint8_t code[7];
	uint32_t distance = lookup_entry(address) - (place + sizeof(code));
	memcpy(code + relocation.site, &distance, sizeof(distance));
	for (size_t i = 0; i < ARRAY_SIZE(modules); i++) {
		struct movement moved = {modules[i], 0x10000000, (uint64_t)places[i] - place};
		address += modules[i];
		place = places[i];
		assert_true(relocate(code, place, &relocation, 1, &moved));
		memcpy(&distance, code + relocation.site, sizeof(distance));
		assert_int_equal((cache_offset)(place + sizeof(code) + distance),
				 REGION_LOOKUP + 8 * (address & 0xffff));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_distance_to_the_lookup_table_follows_the_code_and_the_module),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
