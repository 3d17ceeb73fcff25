/* Maps GDB's x86-64 registers onto the two blocks in which Linux keeps them: struct
 * user_regs_struct and the XSAVE area. Nothing here touches a process, so the code serves live
 * threads and saved ones alike. */
#pragma once

#include <sys/user.h>

#include "base/vector.h"
#include "server/process/xsave.h"

/* GDB's numbers for the registers that a stop reply carries. */
enum {
	REGISTER_RBP = 6,
	REGISTER_RSP = 7,
	REGISTER_RIP = 16
};

#define REGISTER_MAX_SIZE 32 /* bytes */
/* If a stub sends no description, GDB assumes this many registers. They end with gs_base, and take
 * 560 bytes. */
#define REGISTERS_UNDESCRIBED 60

/* Gives the bit in registers.known for a field of struct user_regs_struct. */
#define GENERAL_BIT(field) (UINT32_C(1) << (offsetof(struct user_regs_struct, field) / 8))
#define GENERAL_ALL UINT32_MAX

/* The register values of one thread. registers_deinit frees `xstate`. */
struct registers {
	struct user_regs_struct general;
	uint32_t known;       /* which fields of `general` hold a value */
	struct buffer xstate; /* the XSAVE area, after xsave_fill_unused; empty if not known */
};

/* The groups of registers that a target description names. */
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

/* Describes one register. Sizes and offsets are in bytes. */
struct register_info {
	char name[12];
	enum register_feature feature;
	const char *type;  /* its type in target.xml */
	const char *group; /* its group in target.xml, or NULL */
	uint16_t size;     /* as GDB sees it */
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
/* registers_get and registers_set copy the register's `size` bytes, and return false if the thread
 * has no value for it. `number` must be below set->all.count. */
bool registers_get(const struct register_set *set, const struct registers *registers, size_t number,
		   uint8_t *value);
bool registers_set(const struct register_set *set, struct registers *registers, size_t number,
		   const uint8_t *value);
