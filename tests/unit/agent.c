/* Tests the interpreter of agent expressions, and its printf. */
#include "proto/agent.h"

#include <stdio.h>
#include <string.h>

#include "proto/fields.h"
#include "tests/unit/unit.h"

static const char memory[] = "\x01\x02\x03\x84text";
#define BASE 0x10

static size_t read_memory(void *context, address_t address, void *bytes, size_t size)
{
	(void)context;
	if (address - BASE >= sizeof(memory))
		return 0;
	size = MIN(size, sizeof(memory) - (address - BASE));
	memcpy(bytes, memory + (address - BASE), size);
	return size;
}

static bool read_register(void *context, unsigned number, uint64_t *value)
{
	(void)context;
	*value = 100 + number;
	return number < 16;
}

static const struct agent_host reader_only = {NULL, read_register, read_memory};

static struct error *run(const char *hex, uint64_t *result)
{
	CLEANUP(buffer_deinit) struct buffer code = {0};
	for (struct reader text = reader_over(hex, strlen(hex)); reader_left(&text);) {
		field_hex_bytes(&text, &code, SIZE_MAX);
		field_accept(&text, " ");
	}
	return agent_run(&code, &reader_only, result);
}

TEST(operations_give_what_the_manual_says)
{
	const struct {
		const char *code;
		int64_t value;
	} cases[] = {
		{"2207 2202 03 27", 5},       /* 7 - 2 */
		{"22f9 1608 2202 05 27", -3}, /* -7 / 2 */
		{"22f9 1608 2202 07 27", -1}, /* -7 % 2 */
		{"22f9 1608 2201 0a 27", -4}, /* -7 >> 1 */
		{"22f9 1608 223c 0b 27", 15}, /* the same, unsigned, by 60 */
		{"2201 2240 09 27", 0},       /* 1 << 64 */
		{"22ff 1608 2200 14 27", 1},  /* -1 < 0 */
		{"22ff 1608 2200 15 27", 0},  /* the same, unsigned */
		{"258000000000000000 22ff 1608 05 27", INT64_MIN},
		{"231234 2a08 27", 0x34},
		{"2210 19 1620 27", (int32_t)0x84030201},
		{"260005 27", 105},
		{"2201 2202 2203 33 03 03 27", 4},  /* rot: 3 - (1 - 2) */
		{"2201 2202 2b 03 27", 1},          /* swap */
		{"2209 2202 3201 27", 9},           /* pick */
		{"2201 200008 2205 27 2206 27", 6}, /* if_goto */
		{"2200 200008 2205 27 2206 27", 5},
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		uint64_t value = 0;
		assert_null(run(cases[i].code, &value));
		assert_int_equal(value, cases[i].value);
	}
}

TEST(bad_code_is_an_error_that_says_why)
{
	const char *const cases[][2] = {
		{"210000", "too many steps"},
		{"2201 210000", "stack overflow"},
		{"02 27", "stack underflow"},
		{"27", "stack underflow"},
		{"2201 3205 27", "stack underflow"},
		{"2201", "unexpected end"},
		{"21ffff", "leaves the code"},
		{"2201 2200 06 27", "divide by zero"},
		{"2200 17 27", "cannot read memory at 0x0"},
		{"2600ff 27", "unknown register"},
		{"2c0001 27", "unknown trace state variable"},
		{"2210 0d04 27", "only a tracepoint"},
		{"1b 27", "unknown operation"},
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		uint64_t value = 0;
		struct error *error = run(cases[i][0], &value);
		assert_non_null(strstr(error ? error->message : "", cases[i][1]));
		error_free(error);
	}
}

static struct error *format(const char *text, uint64_t value, struct buffer *output)
{
	struct agent_host host = reader_only;
	host.output = output;
	return agent_printf(&host, reader_over(text, strlen(text)), &value, 1);
}

#define LIKE_LIBC(text, type)                                                                      \
	for (int64_t value = -300; value <= 300; value += 100) {                                   \
		char expected[64];                                                                 \
		snprintf(expected, sizeof(expected), text, (type)value);                           \
		check_format(text, value, expected);                                               \
	}

static void check_format(const char *text, uint64_t value, const char *expected)
{
	CLEANUP(buffer_deinit) struct buffer output = {0};
	assert_null(format(text, value, &output));
	assert_string_equal(buffer_text(&output), expected);
}

TEST(printf_agrees_with_the_c_library)
{
	LIKE_LIBC("%+07d|", int)
	LIKE_LIBC("% -7.4ld|", long)
	LIKE_LIBC("%#010x", int)
	LIKE_LIBC("%#.0o", int)
	LIKE_LIBC("%hhd %%", signed char)
	LIKE_LIBC("%22zu", size_t)
	check_format("%6.3s\\101\\n", BASE + 4, "   texA\n");
	check_format("%s", 1, "<cannot read 0x1>");
}

TEST(printf_refuses_what_it_cannot_do_safely)
{
	const char *const formats[] = {"%n", "%d %d", "%f", "%*d", "%"};
	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		CLEANUP(buffer_deinit) struct buffer output = {0};
		struct error *error = format(formats[i], 1, &output);
		assert_non_null(error);
		error_free(error);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(operations_give_what_the_manual_says),
		cmocka_unit_test(bad_code_is_an_error_that_says_why),
		cmocka_unit_test(printf_agrees_with_the_c_library),
		cmocka_unit_test(printf_refuses_what_it_cannot_do_safely),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
