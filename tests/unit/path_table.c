/* The path table: adding paths, sweeping them and using their ids again. */
#include "decoder/flow/path_table.h"

#include "tests/unit/unit.h"

static path_id add(struct path_table *table, address_t address, const char *code)
{
	struct path_segment segment = {address, strlen(code)};
	struct path path = {&segment, (const uint8_t *)code, 1, segment.size, address};
	path_id expected = path_table_next_id(table);
	assert_int_equal(path_table_add(table, &path), expected);
	return expected;
}

static void expect(const struct path_table *table, path_id id, address_t address, const char *code)
{
	struct path path;
	assert_true(path_table_get(table, id, &path));
	assert_int_equal(path.start, address);
	assert_int_equal(path.segments[0].address, address);
	assert_int_equal(path.size, strlen(code));
	assert_memory_equal(path.code, code, path.size);
}

TEST(unknown_ids_name_nothing)
{
	CLEANUP(path_table_deinit) struct path_table table = {0};
	struct path path;
	assert_false(path_table_get(&table, 1, &path));
	assert_int_equal(add(&table, 0x1000, "a"), 1);
	assert_false(path_table_get(&table, 0, &path));
	assert_false(path_table_get(&table, 2, &path));
}

TEST(a_sweep_frees_ids_and_memory_and_spares_a_copy)
{
	CLEANUP(path_table_deinit) struct path_table table = {0};
	add(&table, 0x1000, "one");
	add(&table, 0x2000, "two");
	add(&table, 0x3000, "three");
	CLEANUP(path_table_deinit) struct path_table copy = path_table_copy(&table);

	path_table_sweep(&table, (bool[]){false, false, true, false});
	struct path path;
	assert_false(path_table_get(&table, 1, &path));
	assert_int_equal(table.code.count, strlen("two"));
	assert_int_equal(add(&table, 0x4000, "four"), 1);
	assert_int_equal(add(&table, 0x5000, "five"), 3);
	assert_int_equal(add(&table, 0x6000, "six"), 4);
	expect(&table, 1, 0x4000, "four");
	expect(&table, 2, 0x2000, "two");
	expect(&copy, 1, 0x1000, "one");
	expect(&copy, 3, 0x3000, "three");
}

TEST(a_table_is_added_under_consecutive_ids)
{
	CLEANUP(path_table_deinit) struct path_table table = {0};
	CLEANUP(path_table_deinit) struct path_table module = {0};
	add(&module, 0x10, "first");
	add(&module, 0x20, "second");
	add(&table, 0x1000, "one");
	assert_int_equal(path_table_add_all(&table, &module, 0x2000), 2);
	assert_int_equal(path_table_add_all(&table, &module, 0x3000), 4);
	expect(&table, 3, 0x2020, "second");

	path_table_sweep(&table, (bool[]){false, false, true, false, false, true});
	assert_int_equal(path_table_add_all(&table, &module, 0x4000), 3);
	assert_int_equal(path_table_add_all(&table, &module, 0x5000), 6);
	assert_int_equal(add(&table, 0x6000, "six"), 1);
	expect(&table, 2, 0x2010, "first");
	expect(&table, 4, 0x4020, "second");
	expect(&table, 5, 0x3020, "second");
	expect(&table, 6, 0x5010, "first");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(unknown_ids_name_nothing),
		cmocka_unit_test(a_sweep_frees_ids_and_memory_and_spares_a_copy),
		cmocka_unit_test(a_table_is_added_under_consecutive_ids),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
