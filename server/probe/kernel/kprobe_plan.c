#include "server/probe/kernel/kprobe_plan.h"

#include <ctype.h>
#include <inttypes.h>

#include "decoder/kernel/kprobe_names.h"
#include "server/probe/compile/compile.h"
#include "server/probe/kernel/tracefs.h"

#define MAX_FIELDS (SITE_MAX_FIELDS - 2)
#define MAX_NESTING 3
#define MAX_ELEMENTS 8
#define DEFAULT_BYTES 16
#define MAX_NAME_BYTES 20
/* The kernel fetches arrays of at most this many elements. */
#define MAX_ARRAY 64

static struct syntax_node *copy_node(struct kprobe_plan *plan, const struct syntax_node *node)
{
	struct syntax_node *copy = xmemdup(node, sizeof(*node));
	copy->text = node->text ? xstrdup(node->text) : NULL;
	vector_push(&plan->text.nodes, copy);
	return copy;
}

/* A crash dump shows a fetch under its own name, so that is the last word of the user's. */
static char *name_fetch(const struct kprobe_plan *plan, const char *label, const char *suffix)
{
	size_t end = strlen(label), start;
	while (end && !isalnum((uint8_t)label[end - 1]))
		end--;
	for (start = end; start && (isalnum((uint8_t)label[start - 1]) || label[start - 1] == '_');)
		start--;
	bool usable = isalpha((uint8_t)label[start]) && strncmp(label + start, "common_", 7) != 0;
	char *name = xasprintf("%s%.*s%s", usable ? "" : "v", (int)MIN(end - start, MAX_NAME_BYTES),
			       label + start, suffix);
	vector_each(other, &plan->fetches) {
		if (!strcmp(other->name, name)) {
			AUTO_FREE char *taken = name;
			return xasprintf("%s_%zu", taken, plan->fetches.count);
		}
	}
	return name;
}

/* Takes over `text`, and returns the index of the fetch. */
static size_t add_fetch(struct kprobe_plan *plan, const struct kprobe_value *value,
			const char *label, const char *suffix, char *text)
{
	bool at_entry = value->needs_entry && plan->scope->at_return;
	vector_each(fetch, &plan->fetches) {
		if (!strcmp(fetch->text, text) && fetch->at_entry == at_entry &&
		    !strstr(fetch->name, KPROBE_WITNESS_SUFFIX) == !*suffix) {
			free(text);
			return fetch - plan->fetches.items;
		}
	}
	char *name = name_fetch(plan, label, suffix);
	vector_push(&plan->fetches, (struct kprobe_fetch){name, text, at_entry});
	return plan->fetches.count - 1;
}

static char *fetch_text(const struct kprobe_value *value, const char *type)
{
	return value->place == KPROBE_IN_MEMORY
		       ? xasprintf("%+" PRId64 "(%s):%s", value->offset, value->base, type)
		       : xasprintf("%s:%s", value->base, type);
}

static const struct syntax_node *add_leaf(struct kprobe_plan *plan,
					  const struct kprobe_value *value, const char *label,
					  const char *type, struct kprobe_leaf leaf)
{
	leaf.fetch = add_fetch(plan, value, label, "", fetch_text(value, type));
	leaf.witness = SIZE_MAX;
	if (leaf.is_string)
		leaf.witness = leaf.fetch;
	else if (value->place == KPROBE_IN_MEMORY || strchr(value->base, '('))
		leaf.witness = add_fetch(plan, value, plan->fetches.items[leaf.fetch].name,
					 KPROBE_WITNESS_SUFFIX, fetch_text(value, "string"));
	vector_push(&plan->leaves, leaf);
	AUTO_FREE char *name = xasprintf("%zu", plan->leaves.count - 1);
	return copy_node(plan, &(struct syntax_node){NODE_SPECIAL, .text = name,
						     .number = plan->leaves.count - 1});
}

static struct type shown_type(const struct kprobe_value *value)
{
	struct type type = type_integer(value->type.size, value->type.is_signed);
	if (value->type.kind == KERNEL_TYPE_RAW) {
		type.is_signed = true;
		type.format = value->is_result ? FORMAT_AUTO : FORMAT_HEX;
	} else if (value->type.kind == KERNEL_TYPE_POINTER) {
		type.format = value->target.is_function ? FORMAT_SYMBOL : FORMAT_HEX;
	} else if (value->type.is_bool || value->type.is_char) {
		type.format = value->type.is_bool ? FORMAT_BOOL : FORMAT_CHAR;
	}
	return type;
}

static const struct syntax_node *add_number(struct kprobe_plan *plan,
					    const struct kprobe_value *value, const char *label)
{
	struct type type = shown_type(value);
	struct kprobe_leaf leaf = {
		.addend = value->place == KPROBE_IS_BASE ? value->offset : 0,
		.value = {VALUE_IN_MEMORY, type, .bit_offset = value->bit_offset,
			  .bit_size = value->bit_size},
		.choices = value->type.is_enum ? kernel_type_choices(&value->type) : NULL};
	unsigned bits = value->bit_offset + (value->bit_size ?: 8 * type.size);
	bits = MIN(power_of_two_ceiling(MAX(bits, 8)), 64);
	AUTO_FREE char *fetched = xasprintf("%c%u",
					    type.format == FORMAT_HEX ? 'x'
					    : type.is_signed          ? 's'
								      : 'u',
					    bits);
	return add_leaf(plan, value, label, fetched, leaf);
}

/* Adds the string, or with a `size` the bytes, that a value is or points to. */
static const struct syntax_node *add_bytes(struct kprobe_plan *plan, struct kprobe_value value,
					   const char *label, size_t size)
{
	struct type type = {TYPE_ARRAY, size, .format = size ? FORMAT_BYTES : FORMAT_STRING,
			    .element_size = 1};
	if (!size && value.type.kind == KERNEL_TYPE_ARRAY)
		type.size = MIN(value.type.size, 512);
	bool is_raw_memory = value.place == KPROBE_IN_MEMORY && value.type.kind == KERNEL_TYPE_RAW;
	if (value.type.kind <= KERNEL_TYPE_POINTER && value.place != KPROBE_IS_NAME &&
	    !is_raw_memory)
		kprobe_value_follow(&value);
	AUTO_FREE char *fetched = !size               ? xstrdup("string")
				  : size <= MAX_ARRAY ? xasprintf("x8[%zu]", size)
						      : xasprintf("x64[%zu]", (size + 7) / 8);
	return add_leaf(plan, &value, label, fetched,
			(struct kprobe_leaf){.is_string = !size, .value = {VALUE_IN_MEMORY, type}});
}

static bool is_text(const struct kprobe_value *value)
{
	return value->place == KPROBE_IS_NAME || value->target.is_char;
}

static struct error *rewrite(struct kprobe_plan *plan, const struct syntax_node *node,
			     const char *label, const struct syntax_node **result);

static struct error *rewrite_format(struct kprobe_plan *plan, struct syntax_node *node,
				    const char *label)
{
	struct kprobe_value value;
	TRY(kprobe_value_find(plan->scope, node->left, &value));
	if (format_is_counted(node->format)) {
		if (value.place == KPROBE_IS_BASE && value.type.kind > KERNEL_TYPE_POINTER)
			return probe_text_error(&plan->text, node->column, "this has no address");
		bool is_string = node->format == FORMAT_STRING || value.place == KPROBE_IS_NAME;
		node->left =
			add_bytes(plan, value, label, is_string ? 0 : node->number ?: DEFAULT_BYTES);
		return NULL;
	}
	if (value.type.kind > KERNEL_TYPE_POINTER || value.place == KPROBE_IS_NAME)
		return probe_text_error(&plan->text, node->column,
					"this format is for a number or a pointer");
	/* For a raw value, the format says how much to read. */
	if (value.type.kind == KERNEL_TYPE_RAW && (node->number || node->format == FORMAT_CHAR))
		value.type = (struct kernel_type){KERNEL_TYPE_INTEGER, node->number ?: 1,
						  node->format == FORMAT_SIGNED};
	value.type.is_enum = false;
	node->left = add_number(plan, &value, label);
	return NULL;
}

static struct error *rewrite_subject(struct kprobe_plan *plan, const struct syntax_node **subject,
				     const char *label)
{
	const struct syntax_node *node = kprobe_unalias(plan->scope, *subject);
	struct kprobe_value value;
	if (node->kind == NODE_FORMAT && node->format == FORMAT_STRING)
		node = node->left;
	TRY(kprobe_value_find(plan->scope, node, &value));
	*subject = add_bytes(plan, value, node->text ?: label, 0);
	return NULL;
}

static struct error *rewrite_fetched(struct kprobe_plan *plan, const struct syntax_node *node,
				     const char *label, const struct syntax_node **result)
{
	struct kprobe_value value;
	TRY(kprobe_value_find(plan->scope, node, &value));
	if (value.type.kind > KERNEL_TYPE_POINTER || value.place == KPROBE_IS_NAME)
		return probe_text_error(&plan->text, node->column,
					"this is not a number or a pointer; name a member");
	*result = add_number(plan, &value, node->kind == NODE_NAME ? node->text : label);
	return NULL;
}

/* Copies an expression, with a leaf in place of each part that the kernel fetches. */
static struct error *rewrite(struct kprobe_plan *plan, const struct syntax_node *node,
			     const char *label, const struct syntax_node **result)
{
	const struct kprobe_scope *scope = plan->scope;
	int64_t number;
	node = kprobe_unalias(scope, node);
	if (kprobe_is_fetched(scope, node))
		return rewrite_fetched(plan, node, label, result);
	struct syntax_node *copy = copy_node(plan, node);
	*result = copy;
	if (node->kind == NODE_NAME && kprobe_constant(scope, node, &number)) {
		copy->kind = NODE_NUMBER;
		copy->number = number;
		return NULL;
	}
	if (node->kind == NODE_FORMAT &&
	    (format_is_counted(node->format) || kprobe_is_fetched(scope, node->left)))
		return rewrite_format(plan, copy, label);
	if (node->kind == NODE_BINARY && node->left->kind == NODE_STRING)
		return rewrite_subject(plan, &copy->right, label);
	if (node->kind == NODE_BINARY &&
	    (node->right->kind == NODE_STRING || strchr(node->text, '~')))
		return rewrite_subject(plan, &copy->left, label);
	if (node->left)
		TRY(rewrite(plan, node->left, label, &copy->left));
	return node->right ? rewrite(plan, node->right, label, &copy->right) : NULL;
}

static void add_field(struct kprobe_plan *plan, const char *name, const struct syntax_node *node)
{
	vector_push(&plan->text.fields, (struct named_expression){xstrdup(name), node});
}

/* Adds the fields that show a value, and opens up to `depth` levels of structures and arrays. */
static void show_value(struct kprobe_plan *plan, const char *name, const struct kprobe_value *value,
		       unsigned depth)
{
	if (plan->text.fields.count == MAX_FIELDS)
		return;
	if (is_text(value) || value->type.kind <= KERNEL_TYPE_POINTER) {
		add_field(plan, name,
			  is_text(value) ? add_bytes(plan, *value, name, 0)
					 : add_number(plan, value, name));
		return;
	}
	CLEANUP(kernel_member_list_deinit) kernel_member_list parts = {0};
	const struct kernel_type *element = &value->target;
	if (depth && value->type.kind == KERNEL_TYPE_STRUCT)
		kernel_type_members(&value->type, &parts);
	else if (depth && value->type.kind == KERNEL_TYPE_ARRAY && element->size)
		for (size_t i = 0; i < MIN(value->type.size / element->size, MAX_ELEMENTS); i++)
			vector_push(&parts,
				    (struct kernel_member){NULL, *element, 8 * i * element->size});
	bool followed = name[0] == '*' && !strpbrk(name + 1, "*(");
	vector_each(part, &parts) {
		AUTO_FREE char *longer = part->name
						 ? xasprintf("%s%s%s", name + followed,
							     followed ? "->" : ".", part->name)
						 : xasprintf("%s[%td]", name, part - parts.items);
		struct kprobe_value inner = *value;
		kprobe_value_select(&inner, part);
		if (inner.place == KPROBE_IN_MEMORY || inner.type.kind != KERNEL_TYPE_ARRAY)
			show_value(plan, longer, &inner, depth - 1);
	}
}

static struct error *plan_field(struct kprobe_plan *plan, const struct named_expression *field)
{
	const struct kprobe_scope *scope = plan->scope;
	const struct syntax_node *node = field->node;
	struct kprobe_value value;
	size_t before = plan->text.fields.count;
	if (node->kind == NODE_SPECIAL &&
	    (!strcmp(node->text, "params") || !strcmp(node->text, "vars"))) {
		if (!scope->typed || scope->inside)
			return probe_text_error(&plan->text, node->column,
						"the parameters are not known here; use arg1 or "
						"%%rdi");
		for (size_t i = 0; i < scope->parameters.count; i++)
			if (kprobe_value_of_parameter(scope, i, &value))
				show_value(plan, scope->parameters.items[i].name, &value, 1);
		return NULL;
	}
	if (!kprobe_is_fetched(scope, node)) {
		TRY(rewrite(plan, node, field->name, &node));
		add_field(plan, field->name, node);
		return NULL;
	}
	TRY(kprobe_value_find(scope, node, &value));
	show_value(plan, field->name, &value, MAX_NESTING);
	if (before == plan->text.fields.count)
		return probe_text_error(&plan->text, node->column,
					before == MAX_FIELDS
						? "a hit has no room for this; name fewer members"
						: "this has nothing that can be shown");
	return NULL;
}

struct error *kprobe_plan_make(struct kprobe_plan *plan, const struct kprobe_scope *scope)
{
	const struct probe_text *text = scope->text;
	*plan = (struct kprobe_plan){scope,
				     {text->option, text->text, xstrdup(text->where),
				      .condition_column = text->condition_column}};
	vector_each(field, &text->fields)
		TRY(plan_field(plan, field));
	return text->condition ? rewrite(plan, text->condition, "test", &plan->text.condition)
			       : NULL;
}

void kprobe_plan_deinit(struct kprobe_plan *plan)
{
	vector_each(fetch, &plan->fetches) {
		free(fetch->name);
		free(fetch->text);
	}
	vector_each(leaf, &plan->leaves)
		free(leaf->choices);
	vector_deinit(&plan->fetches);
	vector_deinit(&plan->leaves);
	probe_text_deinit(&plan->text);
}

/* A string's field holds two numbers of 16 bits: where the string is, and its size. After a fault
 * the code gives the address 1, at which nothing can be read. */
static struct event_arg describe_leaf(const struct kprobe_plan *plan, size_t index)
{
	const struct kprobe_leaf *leaf = &plan->leaves.items[index];
	const struct kprobe_fetch *fetch = &plan->fetches.items[leaf->fetch];
	address_t record = fetch->at_entry ? ENTRY_RECORD : TRACEPOINT_RECORD;
	struct event_arg arg = {xasprintf("%zu", index), .value = leaf->value};
	code_constant(&arg.code, record + fetch->offset);
	if (leaf->is_string) {
		code_load(&arg.code, 2);
		code_add(&arg.code, (int64_t)record);
	}
	if (leaf->witness != SIZE_MAX) {
		code_add(&arg.code, -1);
		code_constant(&arg.code, record + plan->fetches.items[leaf->witness].offset + 2);
		code_load(&arg.code, 2);
		CODE(&arg.code, OP_LOG_NOT, OP_LOG_NOT, OP_MUL);
		code_add(&arg.code, 1);
	}
	if (leaf->addend) {
		code_load(&arg.code, 8);
		code_add(&arg.code, leaf->addend);
		arg.value.place = VALUE_ON_STACK;
	}
	return arg;
}

struct error *kprobe_plan_compile(const struct kprobe_plan *plan, struct routine *routine)
{
	CLEANUP(event_arg_list_deinit) event_arg_list leaves = {0};
	for (size_t i = 0; i < plan->leaves.count; i++)
		vector_push(&leaves, describe_leaf(plan, i));
	TRY(compile_probe(&(struct compiler){&plan->text, .event_args = &leaves}, routine));
	for (size_t i = 0; i < plan->text.fields.count; i++) {
		const struct syntax_node *node = plan->text.fields.items[i].node;
		const char *choices = node->kind == NODE_SPECIAL
					      ? plan->leaves.items[node->number].choices
					      : NULL;
		if (choices) {
			routine->site.fields.items[i].format = FORMAT_ENUM;
			routine->site.fields.items[i].choices =
				routine_keep(routine, xstrdup(choices));
		}
	}
	return NULL;
}
