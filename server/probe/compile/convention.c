/* Finds where a function leaves its result, by the x86-64 calling convention. */
#include "server/probe/compile/containers.h"

#define MAX_NESTING 16
#define REGISTER_BYTES 8
#define MOST_IN_REGISTERS 16

struct result_passing {
	bool in_memory;
	bool unknown;
	bool integer[2]; /* whether each eight bytes hold anything but floating-point numbers */
};

static bool copies(Dwarf_Die *method, Dwarf_Die *class)
{
	const char *name = die_name(method), *owner = die_name(class);
	if (!owner || strlen(name) != strcspn(owner, "<") ||
	    strncmp(name, owner, strlen(name)) != 0)
		return false;
	die_each(parameter, method)
	{
		if (dwarf_tag(&parameter) != DW_TAG_formal_parameter ||
		    dwarf_hasattr(&parameter, DW_AT_artificial))
			continue;
		struct type type = type_of(&parameter);
		return type.is_reference && type_target(&type).die.addr == class->addr;
	}
	return false;
}

/* Returns whether a member keeps its C++ class out of registers: a virtual function or base, or a
 * copy constructor or destructor that the user wrote. */
static bool forces_memory(Dwarf_Die *child, Dwarf_Die *class)
{
	if (die_number(child, DW_AT_virtuality, 0))
		return true;
	return dwarf_tag(child) == DW_TAG_subprogram && die_name(child) &&
	       !dwarf_hasattr(child, DW_AT_artificial) && !dwarf_hasattr(child, DW_AT_deleted) &&
	       die_number(child, DW_AT_defaulted, 0) != DW_DEFAULTED_in_class &&
	       (*die_name(child) == '~' || copies(child, class));
}

static void classify(struct result_passing *passing, struct type type, uint64_t offset,
		     unsigned depth)
{
	if (depth == MAX_NESTING || offset + type.size > MOST_IN_REGISTERS) {
		passing->unknown = true;
		return;
	}
	if (type.kind == TYPE_ARRAY) {
		struct type element = type_target(&type);
		for (uint64_t at = 0; element.size && at < type.size; at += element.size)
			classify(passing, element, offset + at, depth + 1);
	} else if (type.kind == TYPE_STRUCT) {
		passing->unknown |= dwarf_hasattr(&type.die, DW_AT_declaration);
		die_each(child, &type.die)
		{
			passing->in_memory |= forces_memory(&child, &type.die);
			if (!die_is_field(&child))
				continue;
			struct member member = type_member_at(&child);
			if (member.bit_size)
				member.type.size = 1;
			classify(passing, member.type, offset + member.bit_offset / 8, depth + 1);
		}
	} else if (!type_is_scalar(&type) || type.format == FORMAT_OPAQUE) {
		passing->unknown = true;
	} else {
		passing->in_memory |= offset % type.size != 0; /* The structure is packed. */
		passing->integer[offset / REGISTER_BYTES] |= type.kind != TYPE_FLOAT;
	}
}

/* Rust promises no calling convention, but it returns a slice as C would. */
static struct result_passing passing_of(struct type *type)
{
	struct result_passing passing = {.in_memory = type->size > MOST_IN_REGISTERS};
	bool is_container = container_of_type(type).kind;
	if (is_container && dwarf_hasattr(&type->die, DW_AT_declaration))
		passing.in_memory = true;
	if (passing.in_memory)
		return passing;
	classify(&passing, *type, 0, 0);
	passing.unknown |= die_is_rust(&type->die) && !is_container;
	return passing;
}

struct value result_of(struct compiler *compiler, Dwarf_Die *function)
{
	struct value value = {VALUE_ON_STACK, function ? type_of(function) : type_raw()};
	if (value.type.kind == TYPE_VOID || value.type.kind == TYPE_RAW)
		value.type = (struct type){TYPE_RAW, 8, true, FORMAT_AUTO};
	type_complete(&value.type, compiler->scope->binary);
	struct result_passing passing = {.unknown = !type_is_scalar(&value.type)};
	if (value.type.kind == TYPE_STRUCT)
		passing = passing_of(&value.type);
	if (value.type.kind == TYPE_STRUCT && !passing.in_memory && !passing.unknown) {
		const bool *integer = passing.integer;
		value.place = VALUE_IN_REGISTERS;
		value.registers[0] = integer[0] ? DWARF_RAX : DWARF_XMM0;
		value.registers[1] = integer[1] ? (integer[0] ? DWARF_RDX : DWARF_RAX)
						: DWARF_XMM0 + !integer[0];
		return value;
	}
	code_register(compiler->code, value.type.kind == TYPE_FLOAT ? DWARF_XMM0 : DWARF_RAX);
	if (value.type.is_reference)
		value_follow(compiler, &value);
	else if (passing.in_memory)
		value.place = VALUE_IN_MEMORY;
	else if (passing.unknown)
		value.type = (struct type){TYPE_VOID, .format = FORMAT_OPAQUE};
	return value;
}
