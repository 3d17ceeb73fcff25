#include "server/probe/kernel/kprobe_value.h"

#include <inttypes.h>
#include <stdio.h>

#include "server/probe/compile/value.h"

#define REGISTER_WORDS 6

static const struct kernel_type raw_type = {KERNEL_TYPE_RAW, 8, .name = ""};

static struct error *refuse(const struct kprobe_scope *scope, const struct syntax_node *node,
			    const char *cause)
{
	return probe_text_error(scope->text, node->column, "%s", cause);
}

static void set_type(struct kprobe_value *value, struct kernel_type type)
{
	value->type = type;
	value->target = kernel_type_target(&type);
}

static PRINTF_LIKE(2, 3) void start_from(struct kprobe_value *value, const char *format, ...)
{
	*value = (struct kprobe_value){.type = raw_type, .target = raw_type};
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(value->base, sizeof(value->base), format, arguments);
	va_end(arguments);
}

static bool is_scalar(const struct kprobe_value *value)
{
	return value->type.kind <= KERNEL_TYPE_POINTER && value->place != KPROBE_IS_NAME;
}

/* Makes a number in memory part of the base, so that an offset can be added to it. */
static void load(struct kprobe_value *value)
{
	if (value->place != KPROBE_IN_MEMORY)
		return;
	AUTO_FREE char *loaded = xasprintf("%+" PRId64 "(%s)", value->offset, value->base);
	snprintf(value->base, sizeof(value->base), "%s", loaded);
	value->offset = 0;
	value->place = KPROBE_IS_BASE;
}

void kprobe_value_follow(struct kprobe_value *value)
{
	if (value->type.kind != KERNEL_TYPE_ARRAY)
		load(value);
	value->place = KPROBE_IN_MEMORY;
	value->is_result = false;
	set_type(value, value->target);
}

void kprobe_value_select(struct kprobe_value *value, const struct kernel_member *member)
{
	/* The member of a structure in a register is some of that register's bits. */
	bool in_memory = value->place == KPROBE_IN_MEMORY;
	uint64_t bits = value->bit_offset + member->bit_offset;
	value->offset += in_memory ? (int64_t)bits / 8 : 0;
	value->bit_offset = in_memory ? bits % 8 : bits;
	value->bit_size = member->bit_size;
	set_type(value, member->type);
}

/* Starts from a word of a function's arguments, counted from 0. The kernel's own $argN would not
 * do, since it is refused for a probe that is given by its address. */
static void start_from_argument(struct kprobe_value *value, size_t word)
{
	static const char *const registers[REGISTER_WORDS] = {"di", "si", "dx", "cx", "r8", "r9"};
	if (word < REGISTER_WORDS)
		start_from(value, "%%%s", registers[word]);
	else
		start_from(value, "$stack%zu", 1 + word - REGISTER_WORDS);
	value->needs_entry = true;
}

/* By the calling convention, a structure of up to 16 bytes takes a register for each word, and a
 * larger one, or one for which too few are left, goes on the stack. */
bool kprobe_value_of_parameter(const struct kprobe_scope *scope, size_t index,
			       struct kprobe_value *value)
{
	size_t registers = 0, stack = 0, words = 0;
	bool on_stack = false;
	for (size_t i = 0; i <= index; i++) {
		*(on_stack ? &stack : &registers) += words;
		words = (scope->parameters.items[i].type.size + 7) / 8;
		on_stack = words > 2 || registers + words > REGISTER_WORDS;
	}
	start_from_argument(value, on_stack ? REGISTER_WORDS + stack : registers);
	set_type(value, scope->parameters.items[index].type);
	return words == 1;
}

const struct syntax_node *kprobe_unalias(const struct kprobe_scope *scope,
					 const struct syntax_node *node)
{
	const struct probe_text *text = scope->text;
	if (node->kind == NODE_NAME && text->condition && node->column >= text->condition_column)
		vector_each(field, &text->fields)
			if (!strcmp(field->name, node->text))
				return field->node;
	return node;
}

static const struct kernel_member *find_parameter(const struct kprobe_scope *scope,
						  const char *name)
{
	vector_each(parameter, &scope->parameters)
		if (!strcmp(parameter->name, name))
			return parameter;
	return NULL;
}

bool kprobe_constant(const struct kprobe_scope *scope, const struct syntax_node *node,
		     int64_t *number)
{
	node = kprobe_unalias(scope, node);
	*number = (int64_t)node->number;
	if (node->kind == NODE_UNARY && *node->text == '-' &&
	    kprobe_constant(scope, node->left, number)) {
		*number = (int64_t)(0 - (uint64_t)*number);
		return true;
	}
	if (node->kind != NODE_NAME || find_parameter(scope, node->text))
		return node->kind == NODE_NUMBER;
	*number = !strcmp(node->text, "true");
	return *number || !strcmp(node->text, "false") || !strcmp(node->text, "NULL") ||
	       kernel_types_enumerator(scope->types, node->text, number);
}

/* Returns whether the node adds to a pointer, which moves it by the size of its target. */
static bool moves_pointer(const struct kprobe_scope *scope, const struct syntax_node *node)
{
	if (node->kind != NODE_BINARY || (*node->text != '+' && *node->text != '-') ||
	    !kprobe_is_fetched(scope, node->left))
		return false;
	struct kprobe_value left;
	struct error *error = kprobe_value_find(scope, node->left, &left);
	error_free(error);
	return !error &&
	       (left.type.kind == KERNEL_TYPE_POINTER || left.type.kind == KERNEL_TYPE_ARRAY);
}

bool kprobe_is_fetched(const struct kprobe_scope *scope, const struct syntax_node *node)
{
	node = kprobe_unalias(scope, node);
	switch (node->kind) {
	case NODE_NAME:
		return !kprobe_constant(scope, node, &(int64_t){0});
	case NODE_UNARY:
		return *node->text == '*' || *node->text == '&';
	case NODE_BINARY:
		return moves_pointer(scope, node);
	default:
		return node->kind == NODE_SPECIAL || node->kind == NODE_MEMBER ||
		       node->kind == NODE_INDEX || node->kind == NODE_FETCH ||
		       node->kind == NODE_CAST;
	}
}

static bool find_raw(const char *name, struct kprobe_value *value)
{
	static const char *const registers[] = {"ax",  "dx",  "cx",  "bx",  "si",  "di",
						"bp",  "sp",  "r8",  "r9",  "r10", "r11",
						"r12", "r13", "r14", "r15", "ip"};
	unsigned size;
	int number = register_named(strcmp(name, "stack") ? name : "rsp", &size);
	if (name_number(name, "arg")) {
		start_from_argument(value, name_number(name, "arg") - 1);
	} else if (name_number(name, "stack")) {
		start_from_argument(value, REGISTER_WORDS + name_number(name, "stack") - 1);
	} else if (number >= 0 && number <= DWARF_RIP) {
		start_from(value, "%%%s", registers[number]);
		value->type.size = size;
	} else if (!strcmp(name, "comm")) {
		start_from(value, "$comm");
		value->place = KPROBE_IS_NAME;
	} else {
		return false;
	}
	return true;
}

static struct error *refuse_name(const struct kprobe_scope *scope, const struct syntax_node *node)
{
	if (node->kind == NODE_SPECIAL)
		return probe_text_error(scope->text, node->column,
					"'%s' is no register, nor argN, stackN, comm or retval",
					node->text);
	if (!scope->typed)
		return probe_text_error(
			scope->text, node->column,
			"cannot find '%s' by name, since %s; use arg1, %%rdi or "
			"+8(%%rdi)",
			node->text,
			kernel_types_lack(scope->types)
				?: "the kernel's BTF does not describe this function");
	CLEANUP(nearest_deinit) struct nearest nearest = {node->text};
	vector_each(parameter, &scope->parameters)
		nearest_offer(&nearest, parameter->name);
	return probe_text_error(scope->text, node->column, "%s has no parameter '%s'%s",
				scope->function, node->text, nearest_advice(&nearest, true));
}

static struct error *find_name(const struct kprobe_scope *scope, const struct syntax_node *node,
			       struct kprobe_value *value)
{
	const struct kernel_member *parameter =
		node->kind == NODE_NAME ? find_parameter(scope, node->text) : NULL;
	const struct kernel_symbol *symbol;
	if (!strcmp(node->text, "retval") && (scope->at_return || !parameter)) {
		if (!scope->at_return)
			return refuse(scope, node, "there is a retval only at FUNC%return");
		start_from(value, "%%ax");
		if (scope->typed && scope->result.size <= 8)
			set_type(value, scope->result);
		value->is_result = true;
	} else if (parameter) {
		if (!kprobe_value_of_parameter(scope, parameter - scope->parameters.items, value))
			return refuse(scope, node,
				      "this structure is passed in several words; use argN");
	} else if (!find_raw(node->text, value)) {
		symbol =
			node->kind == NODE_NAME ? kallsyms_named(scope->symbols, node->text) : NULL;
		if (!symbol || symbol->is_code || symbol->range.begin < KERNEL_ADDRESSES)
			return refuse_name(scope, node);
		start_from(value, "\\%#" PRIx64, symbol->range.begin);
		value->place = KPROBE_IN_MEMORY;
	}
	return value->needs_entry && scope->inside
		       ? refuse(scope, node,
				"past a function's entry, the kernel gives only registers")
		       : NULL;
}

static struct error *find_member(const struct kprobe_scope *scope, const struct syntax_node *node,
				 struct kprobe_value *value)
{
	TRY(kprobe_value_find(scope, node->left, value));
	if (value->type.kind == KERNEL_TYPE_POINTER || value->type.kind == KERNEL_TYPE_ARRAY)
		kprobe_value_follow(value);
	if (value->type.kind != KERNEL_TYPE_STRUCT)
		return refuse(scope, node,
			      value->type.kind == KERNEL_TYPE_RAW
				      ? "what comes before this has no type; use a cast, or an "
					"offset as in +8(%rdi)"
				      : "what comes before this is not a structure");
	CLEANUP(kernel_member_list_deinit) kernel_member_list members = {0};
	CLEANUP(nearest_deinit) struct nearest nearest = {node->text};
	kernel_type_members(&value->type, &members);
	vector_each(member, &members) {
		nearest_offer(&nearest, member->name);
		if (!strcmp(member->name, node->text)) {
			kprobe_value_select(value, member);
			return NULL;
		}
	}
	return probe_text_error(scope->text, node->column, "%s has no field '%s'%s",
				*value->type.name ? value->type.name : "the structure", node->text,
				nearest_advice(&nearest, true));
}

static void take_address(struct kprobe_value *value)
{
	value->target = value->type;
	value->type = (struct kernel_type){KERNEL_TYPE_POINTER, 8, .name = ""};
	value->place = KPROBE_IS_BASE;
}

/* Finds a value that serves as an address, and leaves it as a base and an offset. */
static struct error *find_address(const struct kprobe_scope *scope, const struct syntax_node *node,
				  struct kprobe_value *value)
{
	TRY(kprobe_value_find(scope, node, value));
	if (value->type.kind == KERNEL_TYPE_ARRAY && value->place == KPROBE_IN_MEMORY) {
		kprobe_value_follow(value);
		take_address(value);
	}
	if (!is_scalar(value) || value->type.size != 8 || value->bit_size)
		return refuse(scope, node, "this needs a pointer or an array");
	load(value);
	return NULL;
}

/* Finds the left operand of the node as an address, moved by the right operand. */
static struct error *find_moved(const struct kprobe_scope *scope, const struct syntax_node *node,
				struct kprobe_value *value)
{
	int64_t count;
	TRY(find_address(scope, node->left, value));
	if (!kprobe_constant(scope, node->right, &count) || count < INT32_MIN || count > INT32_MAX)
		return refuse(scope, node->right,
			      "the kernel fetches only at fixed offsets, so this must be a number");
	bool by_bytes = node->kind == NODE_BINARY && value->target.kind == KERNEL_TYPE_RAW;
	count *= by_bytes ? 1 : (int64_t)MAX(value->target.size, 1);
	value->offset += node->kind == NODE_BINARY && *node->text == '-' ? -count : count;
	return NULL;
}

static struct error *find_cast(const struct kprobe_scope *scope, const struct syntax_node *node,
			       struct kprobe_value *value)
{
	struct type plain;
	TRY(find_address(scope, node->left, value));
	value->type = (struct kernel_type){KERNEL_TYPE_POINTER, 8, .name = ""};
	if (kernel_types_named(scope->types, node->text, &value->target))
		return NULL;
	if (!type_pointer_named(NULL, node->text, &plain))
		return probe_text_error(
			scope->text, node->column, "cannot find the type '%s': %s", node->text,
			kernel_types_lack(scope->types) ?: "the kernel's BTF lacks it");
	value->target = plain.element_size
				? (struct kernel_type){KERNEL_TYPE_INTEGER, plain.element_size,
						       plain.is_signed, .name = ""}
				: raw_type;
	return NULL;
}

static struct error *find_unary(const struct kprobe_scope *scope, const struct syntax_node *node,
				struct kprobe_value *value)
{
	if (*node->text == '*') {
		TRY(find_address(scope, node->left, value));
		kprobe_value_follow(value);
		return NULL;
	}
	TRY(kprobe_value_find(scope, node->left, value));
	if (value->place != KPROBE_IN_MEMORY || value->bit_size)
		return refuse(scope, node, "this has no address");
	take_address(value);
	return NULL;
}

struct error *kprobe_value_find(const struct kprobe_scope *scope, const struct syntax_node *node,
				struct kprobe_value *value)
{
	int64_t number;
	start_from(value, "%s", "");
	node = kprobe_unalias(scope, node);
	if (kprobe_constant(scope, node, &number)) {
		start_from(value, "\\%#" PRIx64, number);
		return NULL;
	}
	if (node->kind == NODE_NAME || node->kind == NODE_SPECIAL)
		return find_name(scope, node, value);
	if (node->kind == NODE_MEMBER)
		return find_member(scope, node, value);
	if (node->kind == NODE_CAST)
		return find_cast(scope, node, value);
	if (node->kind == NODE_UNARY && strchr("*&", *node->text))
		return find_unary(scope, node, value);
	if (node->kind == NODE_BINARY && strchr("+-", *node->text))
		return find_moved(scope, node, value);
	if (node->kind == NODE_INDEX) {
		TRY(find_moved(scope, node, value));
	} else if (node->kind == NODE_FETCH) {
		TRY(find_address(scope, node->left, value));
		value->offset += (int64_t)node->number;
		value->target = raw_type;
	} else {
		return refuse(scope, node,
			      "the kernel cannot work this out as an address; it can only follow "
			      "pointers at fixed offsets");
	}
	kprobe_value_follow(value);
	return NULL;
}
