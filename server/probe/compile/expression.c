#include "server/probe/compile/expression.h"

#include "server/probe/compile/containers.h"

struct binary_operator {
	const char *text;
	uint8_t if_signed[4];
	uint8_t if_unsigned[4];
	bool compares;
};

static const struct binary_operator operators[] = {
	{"+", {OP_ADD}},
	{"-", {OP_SUB}},
	{"*", {OP_MUL}},
	{"/", {OP_DIV_SIGNED}, {OP_DIV_UNSIGNED}},
	{"%", {OP_REM_SIGNED}, {OP_REM_UNSIGNED}},
	{"&", {OP_BIT_AND}},
	{"|", {OP_BIT_OR}},
	{"^", {OP_BIT_XOR}},
	{"<<", {OP_LSH}},
	{">>", {OP_RSH_SIGNED}, {OP_RSH_UNSIGNED}},
	{"==", {OP_EQUAL}, {0}, true},
	{"!=", {OP_EQUAL, OP_LOG_NOT}, {0}, true},
	{"<", {OP_LESS_SIGNED}, {OP_LESS_UNSIGNED}, true},
	{">", {OP_SWAP, OP_LESS_SIGNED}, {OP_SWAP, OP_LESS_UNSIGNED}, true},
	{">=", {OP_LESS_SIGNED, OP_LOG_NOT}, {OP_LESS_UNSIGNED, OP_LOG_NOT}, true},
	{"<=",
	 {OP_SWAP, OP_LESS_SIGNED, OP_LOG_NOT},
	 {OP_SWAP, OP_LESS_UNSIGNED, OP_LOG_NOT},
	 true},
};

static struct error *refuse(const struct compiler *compiler, const struct syntax_node *node,
			    const char *cause)
{
	return probe_text_error(compiler->text, node->column, "%s", cause);
}

static struct value on_stack(struct type type)
{
	return (struct value){VALUE_ON_STACK, type};
}

/* Returns the string or sequence that a value is or points to, and follows the pointer if there is
 * one. Rust's references need a pointer to stand for its container. */
static struct container reach_container(struct compiler *compiler, struct value *value)
{
	struct type type = value->type;
	if (type.kind == TYPE_POINTER)
		type = type_target(&type);
	struct container container = container_of_type(&type);
	if (container.kind == CONTAINER_OWNER)
		return (struct container){0};
	if (container.kind && value->type.kind == TYPE_POINTER)
		value_follow(compiler, value);
	return container;
}

bool expression_address_of_bytes(struct compiler *compiler, struct value *value, bool *is_span)
{
	struct container container = reach_container(compiler, value);
	*is_span = container.kind;
	if (*is_span) {
		container_load(compiler, &container, *value);
		code_constant(compiler->code, container.element.size);
		CODE(compiler->code, OP_MUL);
		return true;
	}
	bool points = value->type.kind == TYPE_POINTER || value->type.kind == TYPE_INTEGER ||
		      value->place == VALUE_ON_STACK;
	if (!points || !type_is_scalar(&value->type))
		return value_locate(compiler, value);
	value_load(compiler, value);
	return true;
}

/* Leaves a number on the stack. An array gives its address. */
static struct error *compile_scalar(struct compiler *compiler, const struct syntax_node *node,
				    struct value *value)
{
	TRY(expression_compile(compiler, node, value));
	if (value->type.kind == TYPE_ARRAY) {
		compiler->absent |= !value_locate(compiler, value);
		struct type element = type_target(&value->type);
		*value = on_stack(type_pointer_to(&element));
	}
	if (value->type.kind < TYPE_ARRAY && !type_is_scalar(&value->type))
		return refuse(compiler, node, "a number this wide can only be shown");
	if (!type_is_scalar(&value->type))
		return refuse(compiler, node, "this is not a number or a pointer; name a member");
	value_load(compiler, value);
	return NULL;
}

static struct error *compile_integer(struct compiler *compiler, const struct syntax_node *node,
				     struct value *value)
{
	TRY(compile_scalar(compiler, node, value));
	return value->type.kind == TYPE_FLOAT
		       ? refuse(compiler, node, "a floating-point number can only be compared")
		       : NULL;
}

struct error *expression_compile_truth(struct compiler *compiler, const struct syntax_node *node)
{
	struct value value;
	return compile_integer(compiler, node, &value);
}

static struct error *compile_member(struct compiler *compiler, const struct syntax_node *node,
				    struct value *value)
{
	TRY(expression_compile(compiler, node->left, value));
	if (value->type.kind == TYPE_POINTER)
		value_follow(compiler, value);
	else if (value->type.kind == TYPE_ARRAY)
		value->type = type_target(&value->type);
	struct container container = container_of_type(&value->type);
	if (container.kind && !strcmp(node->text, container.count_name)) {
		*value = container_count(compiler, &container, *value);
		return NULL;
	}
	if (value->type.kind != TYPE_STRUCT)
		return refuse(compiler, node,
			      value->type.kind == TYPE_RAW
				      ? "what comes before this has no type; use an offset, as in "
					"+8(%rdi)"
				      : "what comes before this is not a structure in memory");
	if (dwarf_hasattr(&value->type.die, DW_AT_declaration))
		return refuse(compiler, node,
			      "the debug information does not define this structure");
	CLEANUP(nearest_deinit) struct nearest nearest = {node->text};
	struct member member;
	const char *owner = die_name(&value->type.die);
	if (!type_find_member(&value->type, node->text, &member, &nearest))
		return probe_text_error(compiler->text, node->column, "%s has no field '%s'%s",
					owner ? owner : "the structure", node->text,
					nearest_advice(&nearest, true));
	value_select(compiler, value, &member);
	return NULL;
}

static struct error *follow(struct compiler *compiler, const struct syntax_node *node,
			    struct value *value)
{
	if (value->type.kind == TYPE_ARRAY)
		value->type = type_target(&value->type);
	else if (value->type.kind == TYPE_POINTER || value->type.kind == TYPE_RAW)
		value_follow(compiler, value);
	else
		return refuse(compiler, node, "this needs a pointer or an array");
	if (value->type.kind == TYPE_VOID)
		value->type = type_raw();
	return NULL;
}

/* An index out of bounds gives a null address, and so a fault. */
static struct error *compile_element(struct compiler *compiler, const struct syntax_node *node,
				     const struct container *container, struct value *value)
{
	container_load(compiler, container, *value);
	TRY(compile_integer(compiler, node->right, value));
	CODE(compiler->code, OP_SWAP, OP_PICK, 1, OP_SWAP, OP_LESS_UNSIGNED, OP_ROT);
	code_constant(compiler->code, container->element.size);
	CODE(compiler->code, OP_MUL, OP_ADD, OP_MUL);
	*value = (struct value){VALUE_IN_MEMORY, container->element};
	return NULL;
}

static struct error *compile_index(struct compiler *compiler, const struct syntax_node *node,
				   struct value *value)
{
	TRY(expression_compile(compiler, node->left, value));
	struct container container = {0};
	if (value->type.kind != TYPE_POINTER ||
	    (value->type.die.addr && die_is_rust(&value->type.die)))
		container = reach_container(compiler, value);
	if (container.kind)
		return compile_element(compiler, node, &container, value);
	TRY(follow(compiler, node, value));
	if (node->right->kind == NODE_NUMBER && node->right->number <= UINT32_MAX) {
		value->bit_offset += 8 * node->right->number * value->type.size;
		return NULL;
	}
	compiler->absent |= !value_locate(compiler, value);
	struct value index;
	TRY(compile_integer(compiler, node->right, &index));
	code_constant(compiler->code, value->type.size);
	CODE(compiler->code, OP_MUL, OP_ADD);
	return NULL;
}

static struct error *compile_unary(struct compiler *compiler, const struct syntax_node *node,
				   struct value *value)
{
	char sign = node->text[0];
	if (sign == '*' || sign == '&')
		TRY(expression_compile(compiler, node->left, value));
	else
		TRY(compile_integer(compiler, node->left, value));
	if (sign == '*')
		return follow(compiler, node, value);
	if (sign == '&') {
		compiler->absent |= !value_locate(compiler, value);
		*value = on_stack(type_pointer_to(&value->type));
		return NULL;
	}
	CODE(compiler->code, sign == '!' ? OP_LOG_NOT : OP_BIT_NOT);
	code_add(compiler->code, sign == '-');
	*value = on_stack(
		type_integer(MAX(value->type.size, 4), value->type.is_signed || sign == '!'));
	return NULL;
}

static struct error *compile_format(struct compiler *compiler, const struct syntax_node *node,
				    struct value *value)
{
	TRY(expression_compile(compiler, node->left, value));
	struct type *type = &value->type;
	if (format_is_counted(node->format)) {
		type->format = node->format;
		return NULL;
	}
	if (!type_is_scalar(type))
		return refuse(compiler, node, "this format is for a number or a pointer");
	unsigned size = node->format == FORMAT_CHAR ? 1 : node->number ? node->number : type->size;
	if (type->kind != TYPE_RAW) /* For a raw value, the format says how much to read. */
		value_load(compiler, value);
	*type = type_integer(size, node->format == FORMAT_SIGNED);
	type->format = node->format;
	if (node->format == FORMAT_FLOAT)
		type->kind = TYPE_FLOAT;
	return NULL;
}

static struct error *compile_cast(struct compiler *compiler, const struct syntax_node *node,
				  struct value *value)
{
	TRY(compile_integer(compiler, node->left, value));
	if (!type_pointer_named(compiler->scope ? compiler->scope->binary : NULL, node->text,
				&value->type))
		return probe_text_error(compiler->text, node->column,
					"the debug information has no type '%s'", node->text);
	return NULL;
}

static struct error *compile_logic(struct compiler *compiler, const struct syntax_node *node)
{
	struct buffer *code = compiler->code;
	TRY(expression_compile_truth(compiler, node->left));
	CODE(code, OP_DUP);
	if (node->text[0] == '&')
		CODE(code, OP_LOG_NOT);
	size_t decided = code_jump(code, OP_IF_GOTO);
	CODE(code, OP_POP);
	TRY(expression_compile_truth(compiler, node->right));
	code_land(code, decided);
	CODE(code, OP_LOG_NOT, OP_LOG_NOT);
	return NULL;
}

static struct error *compile_match(struct compiler *compiler, const struct syntax_node *node)
{
	bool is_glob = strchr(node->text, '~'), reversed = node->left->kind == NODE_STRING;
	const struct syntax_node *subject = reversed ? node->right : node->left;
	const struct syntax_node *pattern = reversed ? node->left : node->right;
	if (!is_glob && strcmp(node->text, "==") != 0 && strcmp(node->text, "!=") != 0)
		return refuse(compiler, node, "strings are compared with ==, !=, ~ or !~");
	if (!pattern->text || (pattern->kind != NODE_STRING && pattern->kind != NODE_NUMBER))
		return refuse(compiler, pattern, "expected a pattern in quotes");
	struct value value;
	TRY(expression_compile(compiler, subject, &value));
	bool is_span;
	compiler->absent |= !expression_address_of_bytes(compiler, &value, &is_span);
	code_match(compiler->code, pattern->text, is_glob, is_span);
	if (node->text[0] == '!')
		CODE(compiler->code, OP_LOG_NOT);
	return NULL;
}

static bool is_literal(const struct syntax_node *node, double *number)
{
	bool negative = node->kind == NODE_UNARY && node->text[0] == '-';
	node = negative ? node->left : node;
	*number =
		(negative ? -1 : 1) * (node->kind == NODE_REAL ? node->real : (double)node->number);
	return node->kind == NODE_REAL || node->kind == NODE_NUMBER;
}

/* Turns a float's sign and magnitude into two's complement, so that integer comparisons give the
 * right order. */
static void order_float(struct buffer *code, unsigned size)
{
	code_extend(code, 8 * size, true);
	CODE(code, OP_DUP, OP_CONST8, 63, OP_RSH_SIGNED, OP_SWAP, OP_ZERO_EXT, 8 * size - 1,
	     OP_PICK, 1, OP_BIT_XOR, OP_SWAP, OP_SUB);
}

static struct error *compile_second_float(struct compiler *compiler, const struct syntax_node *node,
					  const struct type *first)
{
	if (first->format != FORMAT_FLOAT || first->size < sizeof(float))
		return refuse(compiler, node,
			      "of floating-point types, only float and double can be compared");
	order_float(compiler->code, first->size);
	double wide;
	struct value value;
	if (is_literal(node, &wide)) {
		float single = (float)wide;
		uint64_t bits = 0;
		memcpy(&bits, first->size == sizeof(single) ? (void *)&single : &wide, first->size);
		code_constant(compiler->code, bits);
	} else {
		TRY(compile_scalar(compiler, node, &value));
		if (value.type.kind != TYPE_FLOAT || value.type.size != first->size)
			return refuse(compiler, node,
				      "expected a number, or a value of the same type");
	}
	order_float(compiler->code, first->size);
	return NULL;
}

/* Applies C's usual arithmetic conversions to the two values on the stack, and returns their common
 * type. */
static struct type convert(struct buffer *code, struct type left, struct type right)
{
	unsigned size = MAX(MAX(left.size, right.size), 4);
	bool is_signed =
		(left.is_signed || left.size < size) && (right.is_signed || right.size < size);
	if (size == 4 && !is_signed)
		CODE(code, OP_ZERO_EXT, 32, OP_SWAP, OP_ZERO_EXT, 32, OP_SWAP);
	return type_integer(size, is_signed);
}

static struct error *compile_arithmetic(struct compiler *compiler, const struct syntax_node *node,
					struct value *value)
{
	const struct binary_operator *how = operators;
	while (strcmp(how->text, node->text) != 0)
		how++;
	/* A literal that is compared takes its type from the other side, which must be compiled
	 * first. */
	double unused;
	bool reversed = how->compares && is_literal(node->left, &unused);
	const struct syntax_node *second = reversed ? node->left : node->right;
	struct value left, right;
	TRY((how->compares ? compile_scalar : compile_integer)(
		compiler, reversed ? node->right : node->left, &left));
	struct type type = type_integer(8, true);
	if (left.type.kind == TYPE_FLOAT) {
		TRY(compile_second_float(compiler, second, &left.type));
	} else {
		TRY(compile_integer(compiler, second, &right));
		type = convert(compiler->code, left.type, right.type);
	}
	if (reversed)
		CODE(compiler->code, OP_SWAP);
	bool adds = how->if_signed[0] == OP_ADD || how->if_signed[0] == OP_SUB;
	if (adds && left.type.kind == TYPE_POINTER && right.type.kind != TYPE_POINTER) {
		code_constant(compiler->code, MAX(type_target(&left.type).size, 1));
		CODE(compiler->code, OP_MUL);
	}
	bool plain = type.is_signed || !how->if_unsigned[0];
	buffer_append_text(compiler->code,
			   (const char *)(plain ? how->if_signed : how->if_unsigned));
	if (adds && left.type.kind == TYPE_POINTER && right.type.kind == TYPE_POINTER) {
		code_constant(compiler->code, MAX(type_target(&left.type).size, 1));
		CODE(compiler->code, OP_DIV_SIGNED);
		type.format = FORMAT_SIGNED;
		type.is_signed = true;
	} else if (adds && (left.type.kind == TYPE_POINTER || left.type.kind == TYPE_RAW)) {
		type = left.type;
	}
	*value = on_stack(how->compares ? type_integer(4, true) : type);
	return NULL;
}

static struct error *compile_binary(struct compiler *compiler, const struct syntax_node *node,
				    struct value *value)
{
	*value = on_stack(type_integer(4, true));
	if (!strcmp(node->text, "&&") || !strcmp(node->text, "||"))
		return compile_logic(compiler, node);
	if (strchr(node->text, '~') || node->left->kind == NODE_STRING ||
	    node->right->kind == NODE_STRING)
		return compile_match(compiler, node);
	return compile_arithmetic(compiler, node, value);
}

/* A condition may use the name that the probe gave to one of its values. */
static const struct syntax_node *find_alias(const struct probe_text *text,
					    const struct syntax_node *node)
{
	vector_each(field, &text->fields)
		if (text->condition && node->column >= text->condition_column &&
		    !strcmp(field->name, node->text))
			return field->node;
	return NULL;
}

static struct error *compile_node(struct compiler *compiler, const struct syntax_node *node,
				  struct value *value)
{
	const struct syntax_node *alias;
	*value = on_stack(type_raw());
	switch (node->kind) {
	case NODE_NUMBER:
		code_constant(compiler->code, node->number);
		*value = on_stack(type_integer(node->number >> 31 ? 8 : 4, !(node->number >> 63)));
		return NULL;
	case NODE_NAME:
		alias = find_alias(compiler->text, node);
		return alias ? expression_compile(compiler, alias, value)
			     : value_named(compiler, node, value);
	case NODE_SPECIAL:
		return value_named(compiler, node, value);
	case NODE_MEMBER:
		return compile_member(compiler, node, value);
	case NODE_INDEX:
		return compile_index(compiler, node, value);
	case NODE_FETCH:
		TRY(compile_integer(compiler, node->left, value));
		code_add(compiler->code, (int64_t)node->number);
		*value = (struct value){VALUE_IN_MEMORY, type_raw()};
		return NULL;
	case NODE_UNARY:
		return compile_unary(compiler, node, value);
	case NODE_BINARY:
		return compile_binary(compiler, node, value);
	case NODE_FORMAT:
		return compile_format(compiler, node, value);
	case NODE_CAST:
		return compile_cast(compiler, node, value);
	case NODE_REAL:
		return refuse(compiler, node,
			      "this belongs after a floating-point value and a comparison");
	default:
		return refuse(compiler, node, "a string belongs in a comparison");
	}
}

struct error *expression_compile(struct compiler *compiler, const struct syntax_node *node,
				 struct value *value)
{
	TRY(compile_node(compiler, node, value));
	container_unwrap(compiler, value);
	return NULL;
}
