#include "server/probe/compile/compile.h"

#include <ctype.h>

#include "server/probe/compile/containers.h"
#include "server/probe/compile/expression.h"

#define DEFAULT_STRING_BYTES 128
#define DEFAULT_BYTES 16
#define EXTENDED_BYTES 10
#define MAX_ELEMENTS 8
#define MAX_NESTING 3
/* The actions `stacktrace` and `history` may add a field each. */
#define MAX_FIELDS (SITE_MAX_FIELDS - 2)
#define MAX_CODE_BYTES UINT16_MAX

struct variable_walk {
	struct compiler *compiler;
	struct routine *routine;
	bool locals;
	unsigned depth;
};

static void fetch_counted(struct compiler *compiler, struct value *value, struct site_field *field,
			  struct fetch *fetch)
{
	bool sized = value->type.kind == TYPE_ARRAY && value->type.size;
	fetch->until_nul = field->format == FORMAT_STRING;
	fetch->limit = fetch->until_nul ? DEFAULT_STRING_BYTES : DEFAULT_BYTES;
	if (sized)
		fetch->limit = value->type.element_size
				       ? value->type.size
				       : MIN(value->type.size, DEFAULT_STRING_BYTES);
	if (field->format == FORMAT_EXTENDED)
		fetch->limit = EXTENDED_BYTES;
	if (field->format == FORMAT_COMPLEX)
		fetch->limit = value->type.size;
	compiler->absent |= !expression_address_of_bytes(compiler, value, &fetch->is_span);
	if (fetch->is_span)
		code_make_span(compiler->code);
}

static bool is_pair(const struct value *value)
{
	const struct type *type = &value->type;
	if (type->format == FORMAT_COMPLEX)
		return type->size <= 16;
	return type->format >= FORMAT_EXTENDED && type->kind <= TYPE_FLOAT && type->size == 16;
}

/* Leaves the two halves of a number on the stack. Each may be in a register of its own. */
static void load_pair(struct compiler *compiler, struct value low)
{
	bool shares_address = low.place == VALUE_IN_MEMORY;
	low.type = type_integer(low.type.size / 2, false);
	struct value high = low;
	high.bit_offset += 8 * low.type.size;
	compiler->absent |= low.bit_size;
	if (shares_address)
		CODE(compiler->code, OP_DUP);
	value_load(compiler, &low);
	if (shares_address)
		CODE(compiler->code, OP_SWAP);
	value_load(compiler, &high);
}

/* Adds one field, which is fetched by the code that has been compiled so far. */
static void add_leaf(struct compiler *compiler, struct routine *routine, const char *name,
		     struct value value)
{
	struct site_field field = {name, value.type.format, MIN(value.type.size, 8)};
	struct fetch fetch = {.is_pair = is_pair(&value)};
	if (fetch.is_pair) {
		field.size = value.type.size / 2;
		load_pair(compiler, value);
	} else if (format_is_counted(field.format)) {
		fetch_counted(compiler, &value, &field, &fetch);
	} else if (type_is_scalar(&value.type)) {
		value_load(compiler, &value);
	} else {
		field.format = FORMAT_OPAQUE;
		code_constant(&fetch.code, 0);
		routine_add_field(routine, field, fetch);
		return;
	}
	if (field.format == FORMAT_ENUM)
		field.choices = routine_keep(routine, type_choices(&value.type));
	if (compiler->absent || compiler->code->size >= MAX_CODE_BYTES)
		field.format = FORMAT_ABSENT;
	else
		buffer_append(&fetch.code, compiler->code->data, compiler->code->size);
	routine_add_field(routine, field, fetch);
}

static void add_value(struct compiler *compiler, struct routine *routine, const char *name,
		      struct value value, unsigned depth);

/* Adds the fields for a member or an element of `whole`, and frees `name`. Each part starts from
 * the code for the whole. */
static void add_part(struct compiler *compiler, struct routine *routine, char *name,
		     struct value whole, struct member member, unsigned depth)
{
	AUTO_FREE char *owned = name;
	size_t size = compiler->code->size;
	bool absent = compiler->absent;
	value_select(compiler, &whole, &member);
	add_value(compiler, routine, name, whole, depth - 1);
	compiler->code->size = size;
	compiler->absent = absent;
}

static void add_members(struct compiler *compiler, struct routine *routine, const char *name,
			struct value value, unsigned depth)
{
	bool followed = name[0] == '*' && !strpbrk(name + 1, "*(");
	die_each(child, &value.type.die)
	{
		if (!die_is_field(&child))
			continue;
		const char *own = die_name(&child);
		if (own && !strncmp(own, "__", 2) && isdigit((uint8_t)own[2]) &&
		    die_is_rust(&child))
			own += 2;
		add_part(compiler, routine,
			 own ? xasprintf("%s%s%s", name + followed, followed ? "->" : ".", own)
			     : xstrdup(name),
			 value, type_member_at(&child), depth);
	}
}

/* Adds the fields for a value, and opens up to `depth` levels of structures and arrays in it. */
static void add_value(struct compiler *compiler, struct routine *routine, const char *name,
		      struct value value, unsigned depth)
{
	size_t before = routine->fetches.count;
	compiler->dropped_values |= before == MAX_FIELDS;
	if (before == MAX_FIELDS)
		return;
	container_unwrap(compiler, &value);
	struct container container = container_of_type(&value.type);
	struct member tag;
	if (value.type.format == FORMAT_OPAQUE && container.kind == CONTAINER_TEXT)
		value.type.format = FORMAT_STRING;
	else if (value.type.format == FORMAT_OPAQUE && type_find_tag(&value.type, &tag))
		value_select(compiler, &value, &tag);
	bool opens = depth && value.type.format == FORMAT_OPAQUE;
	if (opens && container.kind == CONTAINER_SEQUENCE) {
		AUTO_FREE char *counted =
			xasprintf("%s.%s", name + (*name == '*'), container.count_name);
		add_leaf(compiler, routine, counted, container_count(compiler, &container, value));
		return;
	}
	if (opens && value.type.kind == TYPE_STRUCT)
		add_members(compiler, routine, name, value, depth);
	struct type element =
		value.type.kind == TYPE_ARRAY ? type_target(&value.type) : (struct type){0};
	for (uint64_t i = 0;
	     opens && element.size && i < MIN(value.type.size / element.size, MAX_ELEMENTS); i++)
		add_part(compiler, routine, xasprintf("%s[%u]", name, (unsigned)i), value,
			 (struct member){element, 8 * i * element.size}, depth);
	if (routine->fetches.count == before)
		add_leaf(compiler, routine, name, value);
}

static void start_field(struct compiler *compiler, struct buffer *code)
{
	compiler->code = code;
	compiler->absent = false;
}

static bool add_variable(void *context, Dwarf_Die *variable)
{
	const struct variable_walk *listing = context;
	struct compiler *compiler = listing->compiler;
	CLEANUP(buffer_deinit) struct buffer code = {0};
	start_field(compiler, &code);
	if (dwarf_tag(variable) != DW_TAG_formal_parameter &&
	    (!listing->locals || !die_name(variable) ||
	     die_number(variable, DW_AT_decl_line, 0) == 0))
		return false;
	/* GCC gives constructors and destructors parameters of its own, such as __in_chrg. */
	if (dwarf_hasattr_integrate(variable, DW_AT_artificial) && die_name(variable) &&
	    *die_name(variable) == '_')
		return false;
	struct value value = {VALUE_IN_VARIABLE, type_of(variable), *variable};
	struct type target = type_target(&value.type);
	if (value.type.is_reference && (listing->depth || type_is_scalar(&target) ||
					container_of_type(&target).kind == CONTAINER_TEXT))
		value = value_of_variable(compiler, variable);
	add_value(compiler, listing->routine, die_name(variable) ? die_name(variable) : "_", value,
		  listing->depth);
	return false;
}

void compile_parameters(struct compiler *compiler, struct routine *routine)
{
	scope_visit(compiler->scope, add_variable, &(struct variable_walk){compiler, routine});
}

void compile_event_args(struct compiler *compiler, struct routine *routine)
{
	vector_each(arg, compiler->event_args) {
		CLEANUP(buffer_deinit) struct buffer code = {0};
		start_field(compiler, &code);
		struct value value;
		error_free(value_named(
			compiler, &(struct syntax_node){NODE_NAME, .text = arg->name}, &value));
		add_value(compiler, routine, arg->name, value, 1);
	}
}

static struct error *compile_field(struct compiler *compiler, struct routine *routine,
				   const struct named_expression *field)
{
	const struct syntax_node *node = field->node;
	bool all = node->kind == NODE_SPECIAL && !strcmp(node->text, "vars") && !compiler->opener;
	if (compiler->scope &&
	    (all || (node->kind == NODE_SPECIAL && !strcmp(node->text, "params")))) {
		scope_visit(compiler->scope, add_variable,
			    &(struct variable_walk){compiler, routine, all, 1});
		return NULL;
	}
	CLEANUP(buffer_deinit) struct buffer code = {0};
	start_field(compiler, &code);
	struct value value;
	TRY(expression_compile(compiler, node, &value));
	size_t index = routine->fetches.count;
	if (index == MAX_FIELDS)
		return probe_text_error(compiler->text, node->column,
					"a hit holds at most %d values; name fewer members",
					MAX_FIELDS);
	bool positional = routine->site.about.kind != SITE_PROBE;
	add_value(compiler, routine, field->name, value, positional ? 0 : MAX_NESTING);
	if (node->kind == NODE_FORMAT && format_is_counted(node->format) && node->number)
		routine->fetches.items[index].limit = node->number;
	return NULL;
}

struct error *compile_probe(struct compiler *compiler, struct routine *routine)
{
	const struct probe_text *text = compiler->text;
	vector_each(field, &text->fields)
		TRY(compile_field(compiler, routine, field));
	start_field(compiler, &routine->condition);
	if (text->condition) {
		TRY(expression_compile_truth(compiler, text->condition));
		code_end(&routine->condition);
	}
	if (routine->condition.size >= MAX_CODE_BYTES)
		return probe_text_error(text, text->condition_column, "the condition is too long");
	if (compiler->full)
		return probe_text_error(text, 0, "a return can show at most %d arguments",
					FRAME_SLOTS);
	return NULL;
}
