#include "server/probe/compile/types.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/printable.h"

#define MAX_NESTING 16

/* Floats of the same size differ only in their names. */
static enum field_format float_format(const char *name, uint64_t size)
{
	if (size <= 8)
		return size == 2 && strstr(name, "bf") ? FORMAT_BFLOAT : FORMAT_FLOAT;
	return strstr(name, "128") || strstr(name, "kind=16") ? FORMAT_QUAD : FORMAT_EXTENDED;
}

static struct type base_type(Dwarf_Die *die, uint64_t size)
{
	uint64_t encoding = die_number(die, DW_AT_encoding, DW_ATE_signed);
	const char *name = die_name(die) ? die_name(die) : "";
	struct type type =
		type_integer(size, encoding == DW_ATE_signed || encoding == DW_ATE_signed_char);
	if (encoding == DW_ATE_float)
		type = (struct type){TYPE_FLOAT, size, true, float_format(name, size)};
	else if (encoding == DW_ATE_decimal_float)
		type = (struct type){TYPE_FLOAT, size, true, FORMAT_OPAQUE};
	else if (encoding == DW_ATE_complex_float && float_format(name, size / 2) != FORMAT_QUAD)
		type = (struct type){TYPE_COMPLEX, size, true, FORMAT_COMPLEX};
	else if (encoding == DW_ATE_complex_float || encoding >= DW_ATE_lo_user)
		type = (struct type){TYPE_COMPLEX, size, true, FORMAT_OPAQUE};
	else if (encoding == DW_ATE_boolean)
		type.format = FORMAT_BOOL;
	/* The bits above a _BitInt's own may be anything. */
	else if (strstr(name, "_BitInt"))
		type.format = FORMAT_OPAQUE;
	else if (size == 16)
		type.format = type.is_signed ? FORMAT_SIGNED_128 : FORMAT_UNSIGNED_128;
	/* Rust's char has 4 bytes. */
	else if ((size == 1 || size == 4) && !strcmp(name, "char"))
		type.format = FORMAT_CHAR;
	return type;
}

/* Returns the product of an array's dimensions from `first` on, or 0 if one is unknown. `count`
 * gets the number of all its dimensions. */
static uint64_t element_count(Dwarf_Die *array, unsigned first, unsigned *count)
{
	uint64_t product = 1;
	*count = 0;
	die_each(range, array) if (dwarf_tag(&range) == DW_TAG_subrange_type && (*count)++ >= first)
		product *=
		die_number(&range, DW_AT_count, die_number(&range, DW_AT_upper_bound, -1) + 1);
	return product;
}

static struct type shallow_type(Dwarf_Die *given)
{
	Dwarf_Die die;
	Dwarf_Word size = 0;
	if (dwarf_peel_type(given, &die) != 0)
		return (struct type){TYPE_VOID, .format = FORMAT_OPAQUE};
	die_follow(&die, DW_AT_signature, &die);
	dwarf_aggregate_size(&die, &size);
	struct type type = {TYPE_STRUCT, size, .format = FORMAT_OPAQUE};
	Dwarf_Die inner;
	switch (dwarf_tag(&die)) {
	case DW_TAG_base_type:
		type = base_type(&die, size);
		break;
	case DW_TAG_enumeration_type:
		type = die_follow(&die, DW_AT_type, &inner) && !dwarf_peel_type(&inner, &inner)
			       ? base_type(&inner, size)
			       : type_integer(size, true);
		type.format = FORMAT_ENUM;
		break;
	case DW_TAG_reference_type:
	case DW_TAG_rvalue_reference_type:
	case DW_TAG_pointer_type:
	case DW_TAG_unspecified_type:
		type = (struct type){TYPE_POINTER, 8, .format = FORMAT_HEX};
		type.is_reference = dwarf_tag(&die) == DW_TAG_reference_type ||
				    dwarf_tag(&die) == DW_TAG_rvalue_reference_type;
		break;
	case DW_TAG_ptr_to_member_type: /* It is an offset, or a function and an offset. */
		type = type_integer(8, true);
		if (die_follow(&die, DW_AT_type, &inner) && !dwarf_peel_type(&inner, &inner) &&
		    dwarf_tag(&inner) == DW_TAG_subroutine_type)
			type = (struct type){TYPE_INTEGER, 16, .format = FORMAT_OPAQUE};
		break;
	case DW_TAG_array_type:
		type.kind = TYPE_ARRAY;
		break;
	case DW_TAG_subroutine_type:
		type.kind = TYPE_FUNCTION;
		break;
	default:
		break;
	}
	type.die = die;
	return type;
}

static struct type shallow_type_of(Dwarf_Die *die)
{
	Dwarf_Die named;
	return die->addr && die_follow(die, DW_AT_type, &named)
		       ? shallow_type(&named)
		       : (struct type){TYPE_VOID, .format = FORMAT_OPAQUE};
}

/* Chooses the format of a pointer or an array by the type that it leads to. */
static struct type refine(struct type type)
{
	if ((type.kind != TYPE_POINTER && type.kind != TYPE_ARRAY) || type.is_reference)
		return type;
	unsigned dimensions = 1;
	if (type.kind == TYPE_ARRAY)
		element_count(&type.die, 0, &dimensions);
	struct type target = shallow_type_of(&type.die);
	if (target.format == FORMAT_CHAR && target.size == 1 && type.dimension + 1 >= dimensions)
		type.format = FORMAT_STRING;
	else if (target.kind == TYPE_FUNCTION)
		type.format = FORMAT_SYMBOL;
	return type;
}

struct type type_of(Dwarf_Die *die)
{
	return refine(shallow_type_of(die));
}

struct type type_target(const struct type *type)
{
	struct type inner = *type;
	if (type->element_size)
		return type_integer(type->element_size, type->is_signed);
	if (!type->die.addr)
		return type_raw();
	if (type->is_address_of)
		return refine(shallow_type(&inner.die));
	struct type element = type_of(&inner.die);
	if (type->kind != TYPE_ARRAY)
		return element;
	unsigned dimensions;
	inner.size = element.size * element_count(&inner.die, ++inner.dimension, &dimensions);
	return inner.dimension < dimensions ? refine(inner) : element;
}

struct type type_pointer_to(const struct type *type)
{
	struct type pointer = {TYPE_POINTER, 8, .format = FORMAT_HEX, .is_address_of = true};
	if (!type->is_address_of && !type->dimension)
		pointer.die = type->die;
	return pointer;
}

static bool find_definition(Dwarf_Die *parent, const char *name, bool with_aliases,
			    Dwarf_Die *found, unsigned depth)
{
	die_each(child, parent)
	{
		int tag = dwarf_tag(&child);
		if (tag == DW_TAG_namespace && depth < MAX_NESTING &&
		    find_definition(&child, name, with_aliases, found, depth + 1))
			return true;
		if ((tag == DW_TAG_structure_type || tag == DW_TAG_class_type ||
		     tag == DW_TAG_union_type || tag == DW_TAG_base_type ||
		     (tag == DW_TAG_typedef && with_aliases)) &&
		    !dwarf_hasattr(&child, DW_AT_declaration) && die_name(&child) &&
		    !strcmp(die_name(&child), name)) {
			*found = child;
			return true;
		}
	}
	return false;
}

static bool find_type(struct binary *binary, const char *name, bool with_aliases, struct type *type)
{
	Dwarf_Die found;
	vector_each(unit, &binary->units) {
		if (find_definition(&unit->body, name, with_aliases, &found, 0)) {
			*type = shallow_type(&found);
			return true;
		}
	}
	return false;
}

void type_complete(struct type *type, struct binary *binary)
{
	if (type->kind == TYPE_STRUCT && dwarf_hasattr(&type->die, DW_AT_declaration) &&
	    die_name(&type->die))
		find_type(binary, die_name(&type->die), false, type);
}

bool type_pointer_named(struct binary *binary, const char *name, struct type *pointer)
{
	static const struct {
		const char *name;
		uint8_t size;
	} integers[] = {{"char", 1}, {"short", 2},     {"int", 4},
			{"long", 8}, {"long long", 8}, {"void", 8}};
	bool is_unsigned = !strncmp(name, "unsigned ", strlen("unsigned "));
	const char *plain = name + (is_unsigned ? strlen("unsigned ") : 0);
	for (size_t i = 0; i < ARRAY_SIZE(integers); i++) {
		if (strcmp(plain, integers[i].name) != 0)
			continue;
		*pointer = (struct type){TYPE_POINTER, 8, !is_unsigned,
					 strcmp(name, "char") ? FORMAT_HEX : FORMAT_STRING,
					 .element_size = integers[i].size};
		return true;
	}
	struct type target;
	if (!binary || !find_type(binary, name, true, &target))
		return false;
	*pointer = type_pointer_to(&target);
	return true;
}

struct member type_member_at(Dwarf_Die *die)
{
	struct member member = {type_of(die), 8 * die_number(die, DW_AT_data_member_location, 0),
				die_number(die, DW_AT_bit_size, 0)};
	member.bit_offset += die_number(die, DW_AT_data_bit_offset, 0);
	if (dwarf_hasattr(die, DW_AT_bit_offset)) /* The older attribute counts from the top bit. */
		member.bit_offset += 8 * die_number(die, DW_AT_byte_size, member.type.size) -
				     die_number(die, DW_AT_bit_offset, 0) - member.bit_size;
	return member;
}

/* Rust calls the fields of a tuple __0, __1 and so on. */
static bool is_called(const char *own, const char *name)
{
	return own && (!strcmp(own, name) || (isdigit((uint8_t)*name) && !strncmp(own, "__", 2) &&
					      !strcmp(own + 2, name)));
}

static bool find_member(Dwarf_Die *parent, const char *name, struct member *member,
			struct nearest *nearest, unsigned depth)
{
	die_each(child, parent)
	{
		const char *own = dwarf_tag(&child) == DW_TAG_member ? die_name(&child) : NULL;
		if (is_called(own, name) && die_is_field(&child)) {
			*member = type_member_at(&child);
			return true;
		}
		nearest_offer(nearest, own);
	}
	die_each(child, parent)
	{
		int tag = dwarf_tag(&child);
		if (depth == MAX_NESTING)
			break;
		if ((tag == DW_TAG_variant_part || tag == DW_TAG_variant) &&
		    find_member(&child, name, member, nearest, depth + 1))
			return true;
		if (!die_is_field(&child) || (tag == DW_TAG_member && die_name(&child)))
			continue;
		struct member inner = type_member_at(&child);
		if (inner.type.kind == TYPE_STRUCT &&
		    find_member(&inner.type.die, name, member, nearest, depth + 1)) {
			member->bit_offset += inner.bit_offset;
			return true;
		}
	}
	return false;
}

bool type_find_member(const struct type *type, const char *name, struct member *member,
		      struct nearest *nearest)
{
	Dwarf_Die die = type->die;
	return type->kind == TYPE_STRUCT && find_member(&die, name, member, nearest, 0);
}

bool type_find_tag(const struct type *type, struct member *tag)
{
	Dwarf_Die die = type->die, member;
	if (type->kind != TYPE_STRUCT)
		return false;
	die_each(child, &die)
	{
		if (dwarf_tag(&child) != DW_TAG_variant_part ||
		    !die_follow(&child, DW_AT_discr, &member))
			continue;
		*tag = type_member_at(&member);
		tag->type.format = FORMAT_ENUM;
		tag->type.die = child;
		return true;
	}
	return false;
}

char *type_choices(const struct type *type)
{
	struct buffer text = {0};
	Dwarf_Die die = type->die, member;
	const char *otherwise = NULL;
	die_each(child, &die)
	{
		bool is_variant =
			dwarf_tag(&child) == DW_TAG_variant && !dwarf_child(&child, &member);
		const char *name = die_name(is_variant ? &member : &child);
		if (is_variant && !dwarf_hasattr(&child, DW_AT_discr_value))
			otherwise = name;
		else if (name && (is_variant || dwarf_tag(&child) == DW_TAG_enumerator))
			buffer_printf(&text, "%" PRId64 "=%s,",
				      die_number(&child,
						 is_variant ? DW_AT_discr_value : DW_AT_const_value,
						 0),
				      name);
	}
	if (otherwise)
		buffer_printf(&text, "*=%s,", otherwise);
	return buffer_text(&text);
}

static void append_name(struct buffer *text, Dwarf_Die *user, unsigned depth)
{
	static const char *const before[] = {[DW_TAG_structure_type] = "struct ",
					     [DW_TAG_union_type] = "union ",
					     [DW_TAG_enumeration_type] = "enum ",
					     [DW_TAG_const_type] = "const ",
					     [DW_TAG_volatile_type] = "volatile "};
	static const char *const after[] = {[DW_TAG_pointer_type] = " *",
					    [DW_TAG_reference_type] = " &",
					    [DW_TAG_array_type] = " []",
					    [DW_TAG_subroutine_type] = " ()",
					    [DW_TAG_rvalue_reference_type] = " &&"};
	Dwarf_Die die;
	if (depth == MAX_NESTING || !die_follow(user, DW_AT_type, &die)) {
		buffer_append_text(text, "void");
		return;
	}
	unsigned tag = dwarf_tag(&die);
	if (tag < ARRAY_SIZE(before) && before[tag] && !die_is_rust(&die))
		buffer_append_text(text, before[tag]);
	if (die_name(&die)) {
		printable_append(text, die_name(&die));
		return;
	}
	if (dwarf_hasattr(&die, DW_AT_decl_line))
		buffer_append_text(text, "{...}");
	else
		append_name(text, &die, depth + 1);
	if (tag < ARRAY_SIZE(after) && after[tag])
		buffer_append_text(text, after[tag]);
}

void type_append_name(struct buffer *text, Dwarf_Die *variable)
{
	append_name(text, variable, 0);
}
