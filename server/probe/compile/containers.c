#include "server/probe/compile/containers.h"

#define MAX_NESTING 12

static const struct container_layout {
	const char *prefix; /* how the type's name starts */
	enum container_kind kind;
	const char *start;
	const char *extent;
	bool is_rust;
} layouts[] = {
	{"basic_string<char,", CONTAINER_TEXT, "_M_p", "_M_string_length"},
	{"basic_string_view<char,", CONTAINER_TEXT, "_M_str", "_M_len"},
	{"vector<", CONTAINER_SEQUENCE, "_M_start", "_M_finish"},
	{"span<", CONTAINER_SEQUENCE, "_M_ptr", "_M_extent_value"},
	{"unique_ptr<", CONTAINER_OWNER, "_M_head_impl"},
	{"shared_ptr<", CONTAINER_OWNER, "_M_ptr"},
	{"&str", CONTAINER_TEXT, "data_ptr", "length", true},
	{"&mut str", CONTAINER_TEXT, "data_ptr", "length", true},
	{"alloc::boxed::Box<str,", CONTAINER_TEXT, "data_ptr", "length", true},
	{"String", CONTAINER_TEXT, "pointer", "len", true},
	{"&[", CONTAINER_SEQUENCE, "data_ptr", "length", true},
	{"&mut [", CONTAINER_SEQUENCE, "data_ptr", "length", true},
	{"Vec<", CONTAINER_SEQUENCE, "pointer", "len", true},
};

/* Finds the 64-bit member with this name, however deeply the library has nested it. */
static bool find_word(Dwarf_Die *parent, const char *name, struct member *found, unsigned depth)
{
	die_each(child, parent)
	{
		if (!die_is_field(&child))
			continue;
		struct member member = type_member_at(&child);
		const char *own = die_name(&child);
		if (type_is_scalar(&member.type) && member.type.size == 8 && own &&
		    !strcmp(own, name)) {
			*found = member;
			return true;
		}
		if (member.type.kind == TYPE_STRUCT && depth < MAX_NESTING &&
		    find_word(&member.type.die, name, found, depth + 1)) {
			found->bit_offset += member.bit_offset;
			return true;
		}
	}
	return false;
}

/* A Rust vector holds a pointer to bytes, so its element type comes from its type parameter. */
static struct type element_of(Dwarf_Die *die, const struct member *start)
{
	die_each(child, die)
	{
		if (dwarf_tag(&child) == DW_TAG_template_type_parameter && die_is_rust(die))
			return type_of(&child);
	}
	return type_target(&start->type);
}

static bool fits(const struct container_layout *layout, Dwarf_Die *die)
{
	const char *name = die_name(die);
	size_t length = strlen(layout->prefix);
	return name && !strncmp(name, layout->prefix, length) &&
	       (!name[length] || strchr("<[,", name[length - 1])) &&
	       layout->is_rust == die_is_rust(die);
}

struct container container_of_type(const struct type *type)
{
	Dwarf_Die die = type->die;
	for (const struct container_layout *layout = layouts;
	     type->kind == TYPE_STRUCT && layout < layouts + ARRAY_SIZE(layouts); layout++) {
		struct container found = {layout->kind,
					  .count_name = layout->is_rust ? "len" : "size"};
		if (!fits(layout, &die))
			continue;
		/* Clang may leave std::string, or the member that holds its pointer, to the
		 * library's own DWARF. */
		if (layout == layouts && (dwarf_hasattr(&die, DW_AT_declaration) ||
					  (find_word(&die, layout->extent, &found.extent, 0) &&
					   found.extent.bit_offset == 64)))
			return (struct container){CONTAINER_TEXT,
						  {type_raw()},
						  {type_integer(8, false), 64},
						  type_integer(1, true),
						  found.count_name};
		if (!find_word(&die, layout->start, &found.start, 0) ||
		    (layout->extent && !find_word(&die, layout->extent, &found.extent, 0)))
			break;
		found.element = element_of(&die, &found.start);
		return found;
	}
	return (struct container){0};
}

void container_unwrap(struct compiler *compiler, struct value *value)
{
	struct container container = container_of_type(&value->type);
	if (container.kind == CONTAINER_OWNER)
		value_select(compiler, value, &container.start);
}

void container_load(struct compiler *compiler, const struct container *container,
		    struct value value)
{
	struct buffer *code = compiler->code;
	bool shares_address = value.place == VALUE_IN_MEMORY;
	struct value start = value;
	if (shares_address)
		CODE(code, OP_DUP);
	value_select(compiler, &start, &container->start);
	value_load(compiler, &start);
	if (shares_address)
		CODE(code, OP_SWAP);
	value_select(compiler, &value, &container->extent);
	value_load(compiler, &value);
	if (container->extent.type.kind != TYPE_POINTER)
		return;
	CODE(code, OP_PICK, 1, OP_SUB);
	code_constant(code, MAX(container->element.size, 1));
	CODE(code, OP_DIV_UNSIGNED);
}

struct value container_count(struct compiler *compiler, const struct container *container,
			     struct value value)
{
	container_load(compiler, container, value);
	CODE(compiler->code, OP_SWAP, OP_POP);
	return (struct value){VALUE_ON_STACK, type_integer(8, false)};
}
