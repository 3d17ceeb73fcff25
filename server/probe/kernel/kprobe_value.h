/* Finds the values that a kernel probe names, as chains of the kernel's own fetches. The kernel can
 * start from a register and follow pointers at fixed offsets, and can do nothing else. */
#pragma once

#include "decoder/kernel/kallsyms.h"
#include "server/probe/compile/syntax.h"
#include "server/probe/kernel/kernel_types.h"

/* The kernel takes at most 63 bytes for a fetch, so a longer one is refused there. */
#define KPROBE_FETCH_BYTES 128

struct kprobe_value {
	char base[KPROBE_FETCH_BYTES]; /* a fetch, such as +16(%di) */
	enum {
		KPROBE_IS_BASE,   /* the value is the base plus `offset` */
		KPROBE_IN_MEMORY, /* it lies at that address */
		KPROBE_IS_NAME,   /* it is the thread's name */
	} place;
	int64_t offset;
	unsigned bit_offset; /* below 8 */
	unsigned bit_size;   /* 0 unless it is a bit field */
	struct kernel_type type;
	struct kernel_type target; /* of a pointer or an array */
	bool needs_entry;          /* the base can be had only as the function is entered */
	bool is_result;
};

/* A scope is the place that a probe's names are looked up for. */
struct kprobe_scope {
	const struct probe_text *text;
	const kallsyms *symbols;
	struct kernel_types *types;
	const char *function;
	bool at_return;
	bool inside; /* the probe is past the function's entry */
	bool typed;  /* BTF describes the function */
	kernel_member_list parameters;
	struct kernel_type result;
};

/* Returns the expression that a name in the condition stands for, or else the node itself. */
const struct syntax_node *kprobe_unalias(const struct kprobe_scope *scope,
					 const struct syntax_node *node);
/* Returns whether an expression is a number that is known now, and gives that number. */
bool kprobe_constant(const struct kprobe_scope *scope, const struct syntax_node *node,
		     int64_t *number);
/* Returns whether an expression is for the kernel to fetch, and not for trstub to work out. */
bool kprobe_is_fetched(const struct kprobe_scope *scope, const struct syntax_node *node);
struct error *kprobe_value_find(const struct kprobe_scope *scope, const struct syntax_node *node,
				struct kprobe_value *value) MUST_CHECK;
/* Returns false for a parameter that is a structure of more than one word. */
bool kprobe_value_of_parameter(const struct kprobe_scope *scope, size_t index,
			       struct kprobe_value *value);
/* Narrows a structure or an array to one of its parts. */
void kprobe_value_select(struct kprobe_value *value, const struct kernel_member *member);
/* Replaces a pointer or a number with what is at that address. An array stays where it is. */
void kprobe_value_follow(struct kprobe_value *value);
