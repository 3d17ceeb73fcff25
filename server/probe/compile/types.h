/* The types of values in probe expressions, from DWARF or from none. */
#pragma once

#include "base/nearest.h"
#include "server/probe/compile/binary.h"

enum type_kind {
	TYPE_RAW, /* a register or a raw fetch: 64 bits that may be anything */
	TYPE_INTEGER,
	TYPE_FLOAT,
	TYPE_POINTER,
	TYPE_ARRAY,
	TYPE_STRUCT,
	TYPE_FUNCTION,
	TYPE_VOID,
};

struct type {
	enum type_kind kind;
	uint64_t size; /* 0 if unknown */
	bool is_signed;
	enum field_format format; /* how it is shown unless the user says */
	Dwarf_Die die;            /* its `addr` is NULL if there is none */
	unsigned dimension;       /* of an array: how many have been indexed */
	bool is_address_of;       /* a pointer to `die`, and not of that type itself */
	bool is_reference;
	uint8_t element_size; /* of an array or a pointer with no DIE */
};

struct member {
	struct type type;
	uint64_t bit_offset;
	unsigned bit_size; /* 0 unless it is a bit field */
};

static inline struct type type_raw(void)
{
	return (struct type){TYPE_RAW, 8, .is_signed = true, .format = FORMAT_HEX};
}

static inline struct type type_integer(unsigned size, bool is_signed)
{
	return (struct type){TYPE_INTEGER, size, is_signed,
			     is_signed ? FORMAT_SIGNED : FORMAT_UNSIGNED};
}

static inline bool type_is_scalar(const struct type *type)
{
	return type->kind <= TYPE_POINTER && type->size && type->size <= 8;
}

/* The type of a variable or member, or what a function returns. */
struct type type_of(Dwarf_Die *die);
/* What a pointer points to, or an array holds. */
struct type type_target(const struct type *type);
struct type type_pointer_to(const struct type *type);
/* Swaps a structure that is only declared here for its definition in another unit, if any. */
void type_complete(struct type *type, struct binary *binary);

/* A pointer to the type with this name. `binary` may be NULL, which leaves C's integers. */
bool type_pointer_named(struct binary *binary, const char *name, struct type *pointer);

struct member type_member_at(Dwarf_Die *die);
/* Looks in base classes and unnamed members too, and offers the other names to `nearest`. */
bool type_find_member(const struct type *type, const char *name, struct member *member,
		      struct nearest *nearest);
/* The number that says which variant a Rust enum holds, with the variants' names as its choices. */
bool type_find_tag(const struct type *type, struct member *tag);
/* As in struct site_field; the caller frees it. */
char *type_choices(const struct type *type);
/* Appends the type of a variable, much as C writes it. */
void type_append_name(struct buffer *text, Dwarf_Die *variable);
