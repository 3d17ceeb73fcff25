/* GDB's x86-64 registers, over the two blocks in which Linux keeps them. Nothing here touches a
 * process, so it serves live threads and saved ones alike. */
#pragma once

#include <sys/user.h>

#include "base/vector.h"
#include "server/process/xsave.h"

enum {
	REGISTER_RBP = 6,
	REGISTER_RSP = 7,
	REGISTER_RIP = 16
};

#define REGISTER_MAX_SIZE 32
/* What GDB assumes of a stub that sends no description: up to gs_base, 560 bytes. */
#define REGISTERS_UNDESCRIBED 60

/* The bit of `known` for a field of struct user_regs_struct. */
#define GENERAL_BIT(field) (UINT32_C(1) << (offsetof(struct user_regs_struct, field) / 8))
#define GENERAL_ALL UINT32_MAX

/* One thread's values. */
struct registers {
	struct user_regs_struct general;
	uint32_t known;       /* which fields of `general` hold a value */
	struct buffer xstate; /* through xsave_fill_unused; empty if not known */
};

enum register_feature {
	FEATURE_CORE,
	FEATURE_SSE,
	FEATURE_LINUX,
	FEATURE_SEGMENTS,
	FEATURE_AVX,
	FEATURE_MPX,
	FEATURE_AVX512,
	FEATURE_PKEYS,
};

#define REGISTER_GENERAL (-1)

struct register_info {
	char name[12];
	enum register_feature feature;
	const char *type;  /* in the description */
	const char *group; /* or NULL */
	uint16_t size;     /* in GDB */
	uint16_t position; /* in a `g` packet */
	int source;        /* an xsave_component, or REGISTER_GENERAL */
	uint16_t offset;   /* in the source */
	uint16_t width;    /* in the source */
};

/* The registers of one CPU, in the order of their numbers. */
struct register_set {
	struct xsave_layout layout;
	VECTOR(struct register_info) all;
};

void register_set_init(struct register_set *set, const struct xsave_layout *layout);
void register_set_deinit(struct register_set *set);
/* Appends target.xml. */
void register_set_describe(const struct register_set *set, struct buffer *xml);

void registers_deinit(struct registers *registers);
/* Both move the register's `size` bytes, and return false if the thread has no such value. */
bool registers_get(const struct register_set *set, const struct registers *registers, size_t number,
		   uint8_t *value);
bool registers_set(const struct register_set *set, struct registers *registers, size_t number,
		   const uint8_t *value);
