/* Finds where a call's arguments and result are passed, by the calling conventions of x86-64. */
#pragma once

#include "server/probe/compile/types.h"

#define PLAN_MAX_PARAMETERS 32

enum calling_convention {
	CONVENTION_SYSTEM_V,
	CONVENTION_MICROSOFT, /* ms_abi */
	CONVENTION_UNKNOWN,
};

struct passed_place {
	uint8_t registers[2]; /* one for each eight bytes, unless the value is on the stack */
	bool on_stack;
	bool is_empty;   /* nothing is passed, as for a class with no members */
	bool indirect;   /* what is passed is a pointer to the value */
	uint64_t offset; /* on the stack: in bytes, above the return address */
};

struct call_plan {
	enum calling_convention convention;
	size_t count; /* 0 unless the parameters' places are certain */
	struct planned_parameter {
		const void *die; /* the `addr` of its DIE */
		struct passed_place place;
	} parameters[PLAN_MAX_PARAMETERS];
	/* The function may be an unoptimized one of Microsoft's convention, whose prologue stores
	 * its parameters in the caller's frame. This is set only if `count` is 0. */
	bool may_be_homed;
};

/* Makes the plan for the outermost function of a scope that has debug information. */
void convention_plan(const struct scope *scope, struct call_plan *plan);
/* Finds where a result of this type is as its function returns. Returns false if that is unknown.
 */
bool convention_find_result(enum calling_convention convention, struct type type,
			    struct passed_place *place);
