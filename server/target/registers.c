#include "server/target/registers.h"

#include <stdio.h>

/* Describes `count` registers that are named NAME<first>SUFFIX and onwards, and lie `stride` bytes
 * apart. With a count of 0 it describes one register, named NAME. */
struct register_run {
	enum register_feature feature;
	const char *name;
	const char *type;
	uint16_t size;
	int source;
	uint16_t offset;
	uint16_t width;
	const char *group;
	uint8_t count;
	uint8_t first;
	uint8_t stride;
	const char *suffix;
};

#define GENERAL(feature, name, type, size)                                                         \
	{                                                                                          \
		feature, #name, type, size, REGISTER_GENERAL,                                      \
			offsetof(struct user_regs_struct, name), 8                                 \
	}
#define INTEGER(name) GENERAL(FEATURE_CORE, name, "int64", 8)
#define SEGMENT(name) GENERAL(FEATURE_CORE, name, "int32", 4)
#define X87_CONTROL(name, offset, width)                                                           \
	{                                                                                          \
		FEATURE_CORE, name, "int", 4, XSAVE_X87, offset, width, "float"                    \
	}

enum {
	/* Offsets in the FXSAVE area. */
	X87_STATUS = 2,
	X87_TAGS = 4,
	X87_OPCODE = 6,
	X87_STACK = 32
};

/* clang-format off */
static const struct register_run runs[] = {
	INTEGER(rax), INTEGER(rbx), INTEGER(rcx), INTEGER(rdx), INTEGER(rsi), INTEGER(rdi),
	GENERAL(FEATURE_CORE, rbp, "data_ptr", 8),
	GENERAL(FEATURE_CORE, rsp, "data_ptr", 8),
	INTEGER(r8), INTEGER(r9), INTEGER(r10), INTEGER(r11),
	INTEGER(r12), INTEGER(r13), INTEGER(r14), INTEGER(r15),
	GENERAL(FEATURE_CORE, rip, "code_ptr", 8),
	GENERAL(FEATURE_CORE, eflags, "i386_eflags", 4),
	SEGMENT(cs), SEGMENT(ss), SEGMENT(ds), SEGMENT(es), SEGMENT(fs), SEGMENT(gs),
	{FEATURE_CORE, "st", "i387_ext", 10, XSAVE_X87, X87_STACK, 10, NULL, 8, 0, 16, ""},
	X87_CONTROL("fctrl", 0, 2), X87_CONTROL("fstat", X87_STATUS, 2),
	X87_CONTROL("ftag", X87_TAGS, 1),
	X87_CONTROL("fiseg", 12, 4), X87_CONTROL("fioff", 8, 4),
	X87_CONTROL("foseg", 20, 4), X87_CONTROL("fooff", 16, 4),
	X87_CONTROL("fop", X87_OPCODE, 2),
	{FEATURE_SSE, "xmm", "vec128", 16, XSAVE_SSE, 160, 16, NULL, 16, 0, 16, ""},
	{FEATURE_SSE, "mxcsr", "i386_mxcsr", 4, XSAVE_SSE, 24, 4, "vector"},
	GENERAL(FEATURE_LINUX, orig_rax, "int", 8),
	GENERAL(FEATURE_SEGMENTS, fs_base, "int", 8),
	GENERAL(FEATURE_SEGMENTS, gs_base, "int", 8),
	{FEATURE_AVX, "ymm", "uint128", 16, XSAVE_AVX, 0, 16, NULL, 16, 0, 16, "h"},
	{FEATURE_MPX, "bnd", "br128", 16, XSAVE_BOUNDS, 0, 16, NULL, 4, 0, 16, "raw"},
	{FEATURE_MPX, "bndcfgu", "cfgu", 8, XSAVE_BOUNDS_CONTROL, 0, 8},
	{FEATURE_MPX, "bndstatus", "status", 8, XSAVE_BOUNDS_CONTROL, 8, 8},
	{FEATURE_AVX512, "xmm", "vec128", 16, XSAVE_ZMM_HIGH, 0, 16, NULL, 16, 16, 64, ""},
	{FEATURE_AVX512, "ymm", "uint128", 16, XSAVE_ZMM_HIGH, 16, 16, NULL, 16, 16, 64, "h"},
	{FEATURE_AVX512, "k", "uint64", 8, XSAVE_OPMASK, 0, 8, NULL, 8, 0, 8, ""},
	{FEATURE_AVX512, "zmm", "v2ui128", 32, XSAVE_ZMM_UPPER, 0, 32, NULL, 16, 0, 32, "h"},
	{FEATURE_AVX512, "zmm", "v2ui128", 32, XSAVE_ZMM_HIGH, 32, 32, NULL, 16, 16, 64, "h"},
	{FEATURE_PKEYS, "pkru", "uint32", 4, XSAVE_PKRU, 0, 4},
};
/* clang-format on */

/* GDB rejects a feature that lacks any of its registers, so a feature is offered whole or not at
 * all. */
static bool has_feature(const struct xsave_layout *layout, enum register_feature feature)
{
	for (const struct register_run *run = runs; run < runs + ARRAY_SIZE(runs); run++)
		if (run->feature == feature && run->source > XSAVE_SSE &&
		    !(layout->features >> run->source & 1))
			return false;
	return true;
}

void register_set_init(struct register_set *set, const struct xsave_layout *layout)
{
	*set = (struct register_set){.layout = *layout};
	uint16_t position = 0;
	for (const struct register_run *run = runs; run < runs + ARRAY_SIZE(runs); run++) {
		for (int i = 0; i < MAX(run->count, 1) && has_feature(layout, run->feature); i++) {
			struct register_info info = {
				.feature = run->feature,
				.type = run->type,
				.group = run->group,
				.size = run->size,
				.position = position,
				.source = run->source,
				.offset = run->offset + i * run->stride,
				.width = run->width,
			};
			if (run->count)
				snprintf(info.name, sizeof(info.name), "%s%d%s", run->name,
					 run->first + i, run->suffix);
			else
				snprintf(info.name, sizeof(info.name), "%s", run->name);
			vector_push(&set->all, info);
			position += run->size;
		}
	}
}

void register_set_deinit(struct register_set *set)
{
	vector_deinit(&set->all);
}

void registers_deinit(struct registers *registers)
{
	buffer_deinit(&registers->xstate);
}

enum x87_tag {
	TAG_VALID,
	TAG_ZERO,
	TAG_SPECIAL,
	TAG_EMPTY
};

static enum x87_tag classify(const uint8_t *value)
{
	uint64_t significand;
	memcpy(&significand, value, sizeof(significand));
	unsigned exponent = (value[9] & 0x7f) << 8 | value[8];
	if (exponent == 0)
		return significand ? TAG_SPECIAL : TAG_ZERO;
	return exponent == 0x7fff || !(significand >> 63) ? TAG_SPECIAL : TAG_VALID;
}

/* Rebuilds the x87 tag word, since FXSAVE keeps only one bit of each two-bit tag. Tags are indexed
 * by physical register, and values by their place on the stack. */
static uint16_t expand_tags(const uint8_t *x87)
{
	unsigned top = x87[X87_STATUS + 1] >> 3 & 7;
	uint16_t tags = 0;
	for (unsigned i = 0; i < 8; i++) {
		const uint8_t *value = x87 + X87_STACK + (size_t)16 * ((i - top) & 7);
		tags |= (x87[X87_TAGS] >> i & 1 ? classify(value) : TAG_EMPTY) << 2 * i;
	}
	return tags;
}

static uint8_t abridge_tags(const uint8_t *tags)
{
	uint8_t bits = 0;
	for (unsigned i = 0; i < 8; i++)
		bits |= ((tags[i / 4] >> 2 * (i % 4) & 3) != TAG_EMPTY) << i;
	return bits;
}

static bool is_tag_word(const struct register_info *info)
{
	return info->source == XSAVE_X87 && info->offset == X87_TAGS;
}

/* Returns where the register is stored, or NULL if the thread has no value for it. */
static uint8_t *locate(const struct register_set *set, const struct registers *registers,
		       const struct register_info *info)
{
	if (info->source == REGISTER_GENERAL)
		return registers->known >> info->offset / 8 & 1
			       ? (uint8_t *)&registers->general + info->offset
			       : NULL;
	uint8_t *component = xsave_component(&set->layout, &registers->xstate, info->source);
	return component ? component + info->offset : NULL;
}

bool registers_get(const struct register_set *set, const struct registers *registers, size_t number,
		   uint8_t *value)
{
	const struct register_info *info = &set->all.items[number];
	const uint8_t *source = locate(set, registers, info);
	if (!source)
		return false;
	memset(value, 0, info->size);
	memcpy(value, source, MIN(info->size, info->width));
	if (is_tag_word(info)) {
		uint16_t tags = expand_tags(registers->xstate.data);
		memcpy(value, &tags, sizeof(tags));
	}
	return true;
}

bool registers_set(const struct register_set *set, struct registers *registers, size_t number,
		   const uint8_t *value)
{
	const struct register_info *info = &set->all.items[number];
	uint8_t *target = locate(set, registers, info);
	if (!target)
		return false;
	uint8_t stored[REGISTER_MAX_SIZE] = {0};
	memcpy(stored, value, info->size);
	if (is_tag_word(info))
		stored[0] = abridge_tags(value);
	if (info->source != REGISTER_GENERAL && memcmp(target, stored, info->width) != 0)
		xsave_mark_used(&registers->xstate, info->source);
	memcpy(target, stored, info->width);
	return true;
}
