/* Instructions that Zydis may not know. The bytes are from Intel's manual of extensions. */
#include <string.h>

#include "server/translate/insn_info.h"
#include "tests/unit/unit.h"

struct sample {
	const char *text;
	const char *code;
	size_t length;
	bool rip_relative;
	bool names_r11;
};

#define SAMPLE(text, code, ...)                                                                    \
	{                                                                                          \
		text, code, sizeof(code) - 1, __VA_ARGS__                                          \
	}

static const struct sample samples[] = {
	SAMPLE("vpmadd52luq ymm1, ymm2, ymm3", "\xc4\xe2\xed\xb4\xcb"),
	SAMPLE("vpmadd52huq xmm1, xmm2, [rip+1]", "\xc4\xe2\xe9\xb5\x0d\1\0\0\0", true),
	SAMPLE("vsha512msg1 ymm1, xmm2", "\xc4\xe2\x7f\xcc\xca"),
	SAMPLE("vsha512rnds2 ymm1, ymm2, xmm3", "\xc4\xe2\x6f\xcb\xcb"),
	SAMPLE("vsm4key4 xmm1, xmm2, [r11+rax*4+8]", "\xc4\xc2\x6a\xda\x4c\x83\x08", false, true),
	SAMPLE("vsm4rnds4 zmm1, zmm2, [rip+1]", "\x62\xf2\x6f\x48\xda\x0d\1\0\0\0", true),
	SAMPLE("vsm3rnds2 xmm1, xmm2, [rip+1], 7", "\xc4\xe3\x69\xde\x0d\1\0\0\0\7", true),
	SAMPLE("cmpbexadd fs:[rdi], rax, r11", "\x64\xc4\xe2\xa1\xe6\x07", false, true),
	SAMPLE("cmpzxadd [rip+1], edi, esi", "\xc4\xe2\x49\xe4\x3d\1\0\0\0", true),
	SAMPLE("aadd [rax], r11", "\x4c\x0f\x38\xfc\x18", false, true),
	SAMPLE("axor [rip+1], eax", "\xf3\x0f\x38\xfc\x05\1\0\0\0", true),
	SAMPLE("vminmaxps zmm1{k1}, zmm2, [rax+64]{1to16}, 3", "\x62\xf3\x6d\x59\x52\x48\x10\3"),
	SAMPLE("vaddbf16 zmm1, zmm2, zmm3", "\x62\xf5\x6d\x48\x58\xcb"),
};

TEST(newer_instructions_can_be_translated)
{
	for (const struct sample *sample = samples; sample < samples + ARRAY_SIZE(samples);
	     sample++) {
		uint8_t code[INSN_MAX_BYTES] = {0};
		struct insn_info info;
		print_message("%s\n", sample->text);
		memcpy(code, sample->code, sample->length);
		assert_false(insn_info_decode(&info, code, sample->length - 1, false));
		assert_true(insn_info_decode(&info, code, sizeof(code), false));
		assert_int_equal(info.length, sample->length);
		assert_int_equal(info.class, INSN_PLAIN);
		assert_false(info.native);
		assert_int_equal(info.rip_relative, sample->rip_relative);
		assert_int_equal(info.reads_r11, sample->names_r11);
	}
}

TEST(a_borrowed_register_is_no_operand)
{
	struct insn_info info; /* cmpzxadd [rip+1], edi, esi */
	assert_true(
		insn_info_decode(&info, (const uint8_t *)"\xc4\xe2\x49\xe4\x3d\1\0\0\0", 9, true));
	assert_int_equal(info.spare, REGISTER_RBP);
	assert_true(info.ends_path);
}

TEST(other_bytes_are_no_instruction)
{
	struct insn insn;
	const uint8_t codes[][INSN_MAX_BYTES] = {{0x06}, {0x0f, 0x04}, {0xc4, 0xff}, {0xff, 0xff}};
	for (size_t i = 0; i < ARRAY_SIZE(codes); i++)
		assert_false(insn_decode(&insn, 0, codes[i], INSN_MAX_BYTES));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(newer_instructions_can_be_translated),
		cmocka_unit_test(a_borrowed_register_is_no_operand),
		cmocka_unit_test(other_bytes_are_no_instruction),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
