/* The types of the running kernel, from its BTF, through libbpf. */
#pragma once

#include "base/nearest.h"
#include "base/vector.h"

/* A type is named by the BTF that holds it, and its number there. */
struct kernel_type {
	enum {
		KERNEL_TYPE_RAW, /* no type is known */
		KERNEL_TYPE_INTEGER,
		KERNEL_TYPE_POINTER,
		KERNEL_TYPE_ARRAY,
		KERNEL_TYPE_STRUCT,
		KERNEL_TYPE_OTHER,
	} kind;
	uint64_t size; /* in bytes */
	bool is_signed;
	bool is_char;
	bool is_bool;
	bool is_enum;
	bool is_function;
	const char *name; /* may be empty */
	const struct btf *btf;
	uint32_t id;
};

/* A member of a structure, or a parameter of a function. */
struct kernel_member {
	const char *name;
	struct kernel_type type;
	uint64_t bit_offset;
	unsigned bit_size; /* 0 unless it is a bit field */
	char *declared;    /* of a parameter: its type, much as C writes it */
};

typedef VECTOR(struct kernel_member) kernel_member_list;

struct kernel_types;

struct kernel_types *kernel_types_open(void);
void kernel_types_close(struct kernel_types **types);
/* Returns why there are no types at all, or NULL if there are. */
const char *kernel_types_lack(const struct kernel_types *types);
/* Finds a function of `module`, or with NULL of the kernel itself. Returns false if BTF lacks it.
 */
bool kernel_types_function(struct kernel_types *types, const char *module, const char *name,
			   kernel_member_list *parameters, struct kernel_type *result);
/* The next two functions look in the module of the last kernel_types_function too. */
bool kernel_types_named(const struct kernel_types *types, const char *name,
			struct kernel_type *type);
bool kernel_types_enumerator(const struct kernel_types *types, const char *name, int64_t *value);

/* Returns what a pointer points to, or what an array holds. */
struct kernel_type kernel_type_target(const struct kernel_type *type);
/* Appends the members of a structure, with those of its unnamed members in their place. */
void kernel_type_members(const struct kernel_type *type, kernel_member_list *members);
/* Returns an enum's names in the form of site_field's `choices`. The caller frees the text. */
char *kernel_type_choices(const struct kernel_type *type);
void kernel_member_list_deinit(kernel_member_list *members);
