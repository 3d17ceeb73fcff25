/* The option parser, and the parsers of sizes and times. */
#include "base/options.h"

#include "base/units.h"
#include "tests/unit/unit.h"

struct test_settings {
	bool all;
	uint64_t depth;
	uint64_t time;
	word_list names;
};

static const struct option_spec specs[] = {
	{"all", 'a', NULL, option_set, offsetof(struct test_settings, all), "", "OPTIONS_TEST_ALL"},
	{"depth", 'D', "N", option_count, offsetof(struct test_settings, depth), "",
	 "OPTIONS_TEST_DEPTH"},
	{"time", 't', "T", option_time, offsetof(struct test_settings, time), ""},
	{"name", 'F', "NAME", option_list, offsetof(struct test_settings, names), ""},
	{0},
};
static const struct option_group groups[] = {{NULL, specs}, {0}};

/* Expects the settings and operands, or the error, as text. */
static void check(enum option_order order, const char *line, const char *expected)
{
	AUTO_FREE char *copy = xstrdup(line);
	char *words[16] = {0};
	char *rest = copy;
	for (size_t i = 0; rest; i++)
		words[i] = strsep(&rest, " ");
	struct test_settings settings = {0};
	word_list operands = {0};
	bool help = false;
	struct error *error = options_parse(groups, order, words, &settings, &operands, &help);
	CLEANUP(buffer_deinit) struct buffer text = {0};
	buffer_printf(&text, "%d %d %d %zu:", settings.all, (int)settings.depth, (int)settings.time,
		      settings.names.count);
	vector_each(operand, &operands)
		buffer_printf(&text, " %s", *operand);
	assert_string_equal(error ? error->message : help ? "help" : buffer_text(&text), expected);
	error_free(error);
	options_release(groups, &settings);
	vector_deinit(&operands);
}

TEST(the_usual_spellings_work)
{
	check(OPTIONS_ANYWHERE, "x -aD3 --time=2us - -F -f --name g -- -a", "1 3 2000 2: x - -a");
	check(OPTIONS_FIRST, "--depth 0x10 x -a --help", "0 16 0 0: x -a --help");
	check(OPTIONS_FORWARD, "-ex go --all --batch -- --all", "1 0 0 0: -ex go --batch -- --all");
	check(OPTIONS_ANYWHERE, "x --help --bad", "help");
}

TEST(mistakes_name_the_option)
{
	check(OPTIONS_ANYWHERE, "--detph 1", "unknown option --detph; did you mean --depth?");
	check(OPTIONS_ANYWHERE, "-az", "unknown option -z");
	check(OPTIONS_ANYWHERE, "-D", "-D: needs a value (N)");
	check(OPTIONS_ANYWHERE, "--all=1", "--all: takes no value");
	check(OPTIONS_ANYWHERE, "--depth -1", "--depth: '-1' is not a whole number");
}

TEST(the_command_line_overrides_the_environment)
{
	setenv("OPTIONS_TEST_DEPTH", "5", 1);
	setenv("OPTIONS_TEST_ALL", "0", 1);
	check(OPTIONS_ANYWHERE, "x", "0 5 0 0: x");
	setenv("OPTIONS_TEST_ALL", "1", 1);
	check(OPTIONS_ANYWHERE, "-D6", "1 6 0 0:");
	unsetenv("OPTIONS_TEST_DEPTH");
	unsetenv("OPTIONS_TEST_ALL");
}

static uint64_t parsed(struct error *(*parse)(const char *, uint64_t *), const char *text)
{
	uint64_t value = 0;
	struct error *error = parse(text, &value);
	value = error ? UINT64_MAX : value;
	error_free(error);
	return value;
}

TEST(sizes_and_times_as_people_type_them)
{
	const char *const eight[] = {"8M", "8MiB", "8mb", "8 MB", "8192k", "8388608", "0x800000"};
	for (size_t i = 0; i < ARRAY_SIZE(eight); i++)
		assert_int_equal(parsed(units_parse_size, eight[i]), 8 << 20);
	const char *const bad[] = {"", "M", "-1", "8X", "1.2.3", "0.1", "99999999T", "8 m b"};
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_int_equal(parsed(units_parse_size, bad[i]), UINT64_MAX);
	assert_int_equal(parsed(units_parse_size, "1.5k"), 1536);
	assert_int_equal(parsed(units_parse_time, "1.5s"), 1500000000);
	assert_int_equal(parsed(units_parse_time, ".1ms"), 100000);
	assert_int_equal(parsed(units_parse_time, "0"), 0);
	assert_int_equal(parsed(units_parse_time, "10"), UINT64_MAX);
	assert_string_equal(units_format_size(3 << 19).text, "1.5 MiB");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_usual_spellings_work),
		cmocka_unit_test(mistakes_name_the_option),
		cmocka_unit_test(the_command_line_overrides_the_environment),
		cmocka_unit_test(sizes_and_times_as_people_type_them),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
