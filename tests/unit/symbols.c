/* Tests of what decoder/symbols takes from the names of files and symbols. */
#include "decoder/symbols/elf_symbols.h"
#include "tests/unit/unit.h"

TEST(system_libraries_are_known_by_their_folder_or_name)
{
	assert_true(path_is_system_library("/usr/lib/x86_64-linux-gnu/libz.so.1"));
	assert_true(path_is_system_library("/lib64/libm.so.6"));
	assert_true(path_is_system_library("/opt/conda/lib/libstdc++.so.6"));
	assert_true(path_is_system_library("/nix/store/x/ld-linux-x86-64.so.2"));
	assert_true(path_is_system_library("[vdso]"));
}

TEST(a_folder_that_only_starts_like_the_systems_is_not_it)
{
	assert_false(path_is_system_library("/usr/libexec/x"));
	assert_false(path_is_system_library("/usr/libexec/x.so"));
	assert_false(path_is_system_library("/library/x"));
	assert_false(path_is_system_library("/library/x.so"));
	assert_false(path_is_system_library("/usr/lib/postgresql/bin/postgres"));
}

void suffixed(void) __asm__("sample.isra.0.part.1.cold");
void suffixed(void)
{
}

TEST(suffixes_say_what_a_symbol_is)
{
	struct module module = {.path = "/proc/self/exe", .name = xstrdup("self")};
	assert_null(module_open(&module, NULL, (struct bytes){0}));
	unsigned seen = 0;
	for (struct elf_symbol symbol = {0}; elf_symbol_next(&module, &symbol);) {
		if (!strcmp(symbol.text, "sample.isra.0.part.1.cold")) {
			assert_true(symbol.is_function && symbol.piece && symbol.clone);
			assert_int_equal(symbol.plain_length, strlen("sample"));
			assert_int_equal(symbol.parent_length, strlen("sample.isra.0.part.1"));
			seen++;
		} else if (!strcmp(symbol.text, "main")) {
			assert_true(symbol.is_function && !symbol.piece && !symbol.clone);
			seen++;
		} else if (!strncmp(symbol.text, "dwfl_begin@", strlen("dwfl_begin@"))) {
			assert_false(symbol.defined || symbol.is_function);
			assert_int_equal(symbol.plain_length, strlen("dwfl_begin"));
			seen++;
		}
	}
	assert_int_equal(seen, 3);
	module_close(&module);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(system_libraries_are_known_by_their_folder_or_name),
		cmocka_unit_test(a_folder_that_only_starts_like_the_systems_is_not_it),
		cmocka_unit_test(suffixes_say_what_a_symbol_is),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
