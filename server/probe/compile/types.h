/* The types of the values in probe expressions, which come from DWARF or are made up without it. */
#pragma once

#include "base/nearest.h"
#include "server/probe/compile/binary.h"

enum type_kind {
	TYPE_RAW, /* a register or a raw fetch: 64 bits that may be anything */
	TYPE_INTEGER,
	TYPE_FLOAT,
	TYPE_POINTER,
	TYPE_COMPLEX,
	TYPE_ARRAY,
	TYPE_STRUCT,
	TYPE_FUNCTION,
	TYPE_VOID,
};

struct type {
	enum type_kind kind;
	uint64_t size; /* in bytes; 0 if unknown */
	bool is_signed;
	enum field_format format; /* how a value is shown unless the user chooses */
	Dwarf_Die die;            /* `die.addr` is NULL if the type has no DIE */
	unsigned dimension;       /* how many of an array's dimensions have been indexed */
	bool is_address_of;       /* the type is a pointer to what `die` describes */
	bool is_reference;
	uint8_t element_size; /* in bytes, for an array or a pointer with no DIE */
};

struct member {
	struct type type;
	uint64_t bit_offset;
	unsigned bit_size; /* 0 unless the member is a bit field */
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

/* Returns the type of a variable or a member, or the type that a function returns. */
struct type type_of(Dwarf_Die *die);
/* Returns the type that a pointer points to, or that an array holds. */
struct type type_target(const struct type *type);
struct type type_pointer_to(const struct type *type);
/* Replaces a structure that is only declared with its definition, if another unit has one. */
void type_complete(struct type *type, struct binary *binary);

/* Makes a pointer to the type with this name. If `binary` is NULL, only C's integer types are
 * known. */
bool type_pointer_named(struct binary *binary, const char *name, struct type *pointer);

struct member type_member_at(Dwarf_Die *die);
/* Finds a member, in base classes and unnamed members too. The other members' names are offered to
 * `nearest`. */
bool type_find_member(const struct type *type, const char *name, struct member *member,
		      struct nearest *nearest);
/* Finds the member that says which variant a Rust enum holds. The choices of its type are the
 * variants' names. */
bool type_find_tag(const struct type *type, struct member *tag);
/* Returns an enum's names in the form of site_field's `choices`. The caller frees the text. */
char *type_choices(const struct type *type);
/* Appends the type of a variable, much as C writes it. */
void type_append_name(struct buffer *text, Dwarf_Die *variable);
