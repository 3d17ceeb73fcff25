/* Splits a kernel probe between the kernel and trstub. The kernel fetches each value that the probe
 * names into a record. What is left of the probe's expressions is compiled as for a tracepoint, and
 * runs on that record. */
#pragma once

#include "server/probe/compile/value.h"
#include "server/probe/kernel/kprobe_value.h"

/* A return's expressions find the record that was made at the entry at this made-up address. */
#define ENTRY_RECORD 0x20000

/* One field of a record. */
struct kprobe_fetch {
	char *name;
	char *text;      /* as kprobe_events takes it, with its type */
	bool at_entry;   /* it is in the entry's record, for a probe at a return */
	uint16_t offset; /* in the record; the user sets this once the kernel has laid that out */
};

/* A leaf is one use of a fetch in the expressions. */
struct kprobe_leaf {
	size_t fetch;
	/* The kernel leaves a number that it cannot read as it was, but gives a string that it
	 * cannot read a size of 0. So a string at the same address is the witness of a fault. */
	size_t witness; /* the index of that fetch, or SIZE_MAX */
	bool is_string;
	int64_t addend;
	struct value value;
	char *choices; /* of an enum, or NULL */
};

struct kprobe_plan {
	const struct kprobe_scope *scope;
	/* The probe, in which each leaf is a NODE_SPECIAL whose number is the leaf's index. */
	struct probe_text text;
	VECTOR(struct kprobe_fetch) fetches;
	VECTOR(struct kprobe_leaf) leaves;
};

/* Call kprobe_plan_deinit after a failure too. */
struct error *kprobe_plan_make(struct kprobe_plan *plan, const struct kprobe_scope *scope)
	MUST_CHECK;
void kprobe_plan_deinit(struct kprobe_plan *plan);
/* Compiles the expressions, once the fetches have their offsets. */
struct error *kprobe_plan_compile(const struct kprobe_plan *plan, struct routine *routine)
	MUST_CHECK;
/* Returns as much of the condition as the kernel can test itself, in the language of its filters,
 * or NULL. The filter passes every hit that the condition does. The caller frees it. */
char *kprobe_plan_filter(const struct kprobe_plan *plan);
