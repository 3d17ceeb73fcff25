/* Finds what a name in an expression stands for: a variable, a member of `this`, a register, an
 * argument or a constant. */
#include <ctype.h>

#include "server/probe/compile/value.h"

#define MAX_NESTING 16

struct name_search {
	const char *name;
	struct nearest *nearest;
	Dwarf_Die found;
	bool only_declared;
	const char *linkage; /* the symbol that the variable must have, or NULL */
};

int register_named(const char *name, unsigned *size)
{
	static const char *const names[][4] = {
		{"ax", "rax", "eax", "al"},  {"dx", "rdx", "edx", "dl"},
		{"cx", "rcx", "ecx", "cl"},  {"bx", "rbx", "ebx", "bl"},
		{"si", "rsi", "esi", "sil"}, {"di", "rdi", "edi", "dil"},
		{"bp", "rbp", "ebp", "bpl"}, {"sp", "rsp", "esp", "spl"}};
	/* In the kernel's probes, %ax is all of rax. */
	static const unsigned sizes[] = {8, 8, 4, 1};
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		for (size_t j = 0; j < ARRAY_SIZE(sizes); j++)
			if (!strcmp(name, names[i][j]))
				return *size = sizes[j], (int)i;
	*size = 8;
	if (!strcmp(name, "rip") || !strcmp(name, "ip") || !strcmp(name, "pc"))
		return DWARF_RIP;
	bool vector = !strncmp(name, "xmm", 3);
	const char *digits = name + (vector ? 3 : *name == 'r');
	char *end;
	unsigned long number = strtoul(digits, &end, 10);
	if (digits == name || !isdigit((uint8_t)*digits) || number > 15)
		return -1;
	if (vector)
		return *end ? -1 : DWARF_XMM0 + (int)number;
	*size = *end == 'd' ? 4 : *end == 'w' ? 2 : *end == 'b' ? 1 : 8;
	return number < 8 || end[*size != 8] ? -1 : (int)number;
}

static bool is_variable(Dwarf_Die *die)
{
	return dwarf_tag(die) == DW_TAG_variable || dwarf_tag(die) == DW_TAG_formal_parameter;
}

static bool has_copy_of(Dwarf_Die *block, Dwarf_Die *original, Dwarf_Die *copy)
{
	Dwarf_Die origin;
	die_each(child, block)
	{
		if (die_follow(&child, DW_AT_abstract_origin, &origin) &&
		    origin.addr == original->addr) {
			*copy = child;
			return true;
		}
	}
	return false;
}

/* A copy of a function may leave variables out, and have the others in any order. The variables are
 * therefore visited in the order of the original. */
static bool visit_block(Dwarf_Die *block, variable_visitor *visit, void *context)
{
	Dwarf_Die original, variable;
	bool is_copy = die_follow(block, DW_AT_abstract_origin, &original);
	if (is_copy) {
		die_each(child, &original) if (is_variable(&child) &&
					       visit(context, has_copy_of(block, &child, &variable)
								      ? &variable
								      : &child)) return true;
	}
	die_each(child, block)
	{
		bool seen = is_copy && die_follow(&child, DW_AT_abstract_origin, &variable) &&
			    dwarf_tag(block) != DW_TAG_lexical_block;
		if (is_variable(&child) && !seen && visit(context, &child))
			return true;
	}
	return false;
}

bool scope_visit(const struct scope *scope, variable_visitor *visit, void *context)
{
	for (size_t i = scope->dies.count; i-- > 0;) {
		if (visit_block(&scope->dies.items[i], visit, context))
			return true;
		if (dwarf_tag(&scope->dies.items[i]) != DW_TAG_lexical_block)
			break;
	}
	return false;
}

static bool try_variable(void *context, Dwarf_Die *variable)
{
	struct name_search *search = context;
	const char *name = die_name(variable);
	nearest_offer(search->nearest, name);
	if (!name || strcmp(name, search->name) != 0)
		return false;
	Dwarf_Attribute attribute;
	const char *linkage =
		dwarf_formstring(dwarf_attr_integrate(variable, DW_AT_linkage_name, &attribute));
	if (search->linkage && (!linkage || strcmp(linkage, search->linkage) != 0))
		return false;
	search->found = *variable;
	search->only_declared = dwarf_hasattr(variable, DW_AT_declaration) &&
				!dwarf_hasattr(variable, DW_AT_const_value);
	return !search->only_declared;
}

/* Finds a global variable or an enumerator. The namespaces that the name has must match, but it may
 * leave any of them out. */
static bool find_global(struct name_search *search, Dwarf_Die *parent, unsigned depth)
{
	die_each(child, parent)
	{
		int tag = dwarf_tag(&child);
		if ((tag == DW_TAG_variable || tag == DW_TAG_enumerator) &&
		    try_variable(search, &child))
			return true;
		if ((tag != DW_TAG_namespace && tag != DW_TAG_enumeration_type) ||
		    depth == MAX_NESTING)
			continue;
		const char *whole = search->name, *own = die_name(&child);
		if (own && !strncmp(whole, own, strlen(own)) &&
		    !strncmp(whole + strlen(own), "::", 2))
			search->name += strlen(own) + 2;
		bool found = find_global(search, &child, depth + 1);
		search->name = whole;
		if (found)
			return true;
	}
	return false;
}

static bool ends_with_scoped(const char *name, const char *tail)
{
	size_t length = strlen(name), wanted = strlen(tail);
	return length >= wanted && !strcmp(name + length - wanted, tail) &&
	       (length == wanted || name[length - wanted - 1] == ':');
}

/* A static member, named with its class, is defined outside the class. Its symbol leads to that
 * definition. */
static bool find_static_member(struct binary *binary, struct name_search *search)
{
	const char *whole = search->name, *last = strrchr(whole, ':');
	bool found = false;
	vector_each(symbol, &binary->symbols) {
		if (found || !last || !symbol->simple || !ends_with_scoped(symbol->simple, whole))
			continue;
		search->name = last + 1;
		search->linkage = symbol->name;
		vector_each(unit, &binary->units)
			found = found || find_global(search, &unit->body, 0);
	}
	search->name = whole;
	return found;
}

static bool find_in_file(struct compiler *compiler, struct name_search *search, struct value *value)
{
	struct binary *binary = compiler->scope->binary;
	bool found = compiler->scope->unit && find_global(search, &compiler->scope->unit->body, 0);
	const struct binary_symbol *symbol = binary_symbol_named(binary, search->name);
	vector_each(unit, &binary->units)
		if (!found && (symbol || !binary->module.system))
			found = find_global(search, &unit->body, 0);
	found = found || find_static_member(binary, search);
	if (found && dwarf_tag(&search->found) == DW_TAG_enumerator) {
		code_constant(compiler->code, die_number(&search->found, DW_AT_const_value, 0));
		*value = (struct value){VALUE_ON_STACK, type_integer(8, true)};
	} else if (found) {
		*value = value_of_variable(compiler, &search->found);
	} else if (symbol) {
		uint64_t size = symbol->range.end - symbol->range.begin;
		code_file_address(compiler->code, symbol->range.begin);
		*value = (struct value){symbol_is_code(symbol) ? VALUE_ON_STACK : VALUE_IN_MEMORY,
					search->only_declared ? type_of(&search->found)
							      : type_raw()};
		if (value->type.kind == TYPE_RAW && !symbol_is_code(symbol) && size && size < 8)
			value->type = type_integer(size, true);
	}
	return found || symbol;
}

/* Finds errno in the C library by decoding __errno_location, which adds a slot of the GOT to the
 * thread pointer. */
static bool find_errno(struct compiler *compiler, const char *name, struct value *value)
{
	static const uint8_t load[] = {0x48, 0x8b, 0x05}; /* mov rax, [rip+SLOT] */
	const struct binary *binary = compiler->scope->binary;
	const struct binary_symbol *finder =
		strcmp(name, "errno") ? NULL : binary_symbol_named(binary, "__errno_location");
	struct bytes code =
		finder ? module_bytes(&binary->module, finder->range.begin) : (struct bytes){0};
	int32_t distance;
	const size_t size = sizeof(load) + sizeof(distance);
	/* An endbr64 may come first. */
	const uint8_t *at =
		code.size >= 2 * size ? memmem(code.data, size, load, sizeof(load)) : NULL;
	if (!at)
		return false;
	memcpy(&distance, at + sizeof(load), sizeof(distance));
	code_file_address(compiler->code, finder->range.begin + (at - code.data) + size + distance);
	CODE(compiler->code, OP_REF64);
	code_register(compiler->code, DWARF_FS_BASE);
	CODE(compiler->code, OP_ADD);
	*value = (struct value){VALUE_IN_MEMORY, type_integer(4, true)};
	return true;
}

static bool find_member_of_this(struct compiler *compiler, const struct name_search *wanted,
				struct value *value)
{
	CLEANUP(nearest_deinit) struct nearest ignored = {""};
	struct name_search search = {"this", &ignored};
	struct member member;
	if (!scope_visit(compiler->scope, try_variable, &search))
		return false;
	struct type pointer = type_of(&search.found), object = type_target(&pointer);
	type_complete(&object, compiler->scope->binary);
	if (!type_find_member(&object, wanted->name, &member, wanted->nearest))
		return false;
	*value = value_of_variable(compiler, &search.found);
	value_follow(compiler, value);
	value_select(compiler, value, &member);
	return true;
}

unsigned long name_number(const char *name, const char *stem)
{
	size_t length = strlen(stem);
	char *end;
	if (strncmp(name, stem, length) != 0 || !isdigit((uint8_t)name[length]))
		return 0;
	unsigned long number = strtoul(name + length, &end, 10);
	return *end || number > UINT16_MAX ? 0 : number;
}

/* Finds argN, fpargN and stackN, which name places in the calling convention, and $entered. */
static bool find_argument(struct compiler *compiler, const char *name, bool special,
			  struct value *value)
{
	unsigned long whole = name_number(name, "arg"), real = name_number(name, "fparg");
	unsigned long slot = name_number(name, "stack");
	bool is_time = special && compiler->opener && !strcmp(name, "entered");
	if (!whole && !slot && (!real || real > 8) && !is_time)
		return false;
	struct buffer early = {0}, *code = compiler->opener ? &early : compiler->code;
	*value = (struct value){VALUE_ON_STACK, type_raw()};
	value->type.format = FORMAT_AUTO;
	if (real) {
		code_register(code, DWARF_XMM0 + real - 1);
		value->type = (struct type){TYPE_FLOAT, 8, true, FORMAT_FLOAT};
	} else if (slot || whole > ARGUMENT_REGISTERS) {
		location_of_return_address(code, compiler->scope);
		code_add(code, 8 * (int64_t)(slot ? slot : whole - ARGUMENT_REGISTERS));
		code_load(code, 8);
	} else {
		code_register(code, is_time ? REGISTER_TIME : argument_registers[whole - 1]);
	}
	if (compiler->opener)
		value_save_at_entry(compiler, early);
	return true;
}

static bool find_register(struct compiler *compiler, const char *name, struct value *value)
{
	unsigned size;
	int number = register_named(strcmp(name, "stack") ? name : "rsp", &size);
	if (number < 0)
		return false;
	code_register(compiler->code, number);
	*value = (struct value){VALUE_ON_STACK, type_raw()};
	value->type.size = size;
	if (number >= DWARF_XMM0)
		value->type = (struct type){TYPE_FLOAT, 8, true, FORMAT_FLOAT};
	return true;
}

static bool find_event_arg(struct compiler *compiler, struct name_search *search,
			   struct value *value)
{
	for (size_t i = 0; compiler->event_args && i < compiler->event_args->count; i++) {
		const struct event_arg *arg = &compiler->event_args->items[i];
		nearest_offer(search->nearest, arg->name);
		if (strcmp(arg->name, search->name) != 0)
			continue;
		compiler->absent |= !arg->code.size;
		buffer_append(compiler->code, arg->code.data, arg->code.size);
		*value = arg->value;
		return true;
	}
	return false;
}

static bool find_constant(struct compiler *compiler, const char *name, struct value *value)
{
	bool one = !strcmp(name, "true");
	if (!one && strcmp(name, "false") != 0 && strcmp(name, "NULL") != 0 &&
	    strcmp(name, "nullptr") != 0)
		return false;
	code_constant(compiler->code, one);
	*value = (struct value){VALUE_ON_STACK, type_integer(4, true)};
	return true;
}

struct error *value_named(struct compiler *compiler, const struct syntax_node *node,
			  struct value *value)
{
	const struct scope *scope = compiler->scope;
	const char *name = node->text;
	bool special = node->kind == NODE_SPECIAL;
	CLEANUP(nearest_deinit) struct nearest nearest = {name};
	struct name_search search = {name, &nearest};
	if (find_event_arg(compiler, &search, value) || find_constant(compiler, name, value))
		return NULL;
	if (!scope || (compiler->event_args && name_number(name, "arg")))
		return probe_text_error(compiler->text, node->column, "%s has no field '%s'%s",
					compiler->text->where, name,
					nearest_advice(&nearest, true));
	bool is_result = !strcmp(name, "retval");
	if (is_result && compiler->opener) {
		*value = value_of_result(compiler);
		return NULL;
	}
	if (!special && scope_visit(scope, try_variable, &search)) {
		if (compiler->opener && dwarf_tag(&search.found) != DW_TAG_formal_parameter)
			return probe_text_error(
				compiler->text, node->column,
				"'%s' is gone once the function has returned; probe its last line",
				name);
		*value = value_of_variable(compiler, &search.found);
		return NULL;
	}
	if (is_result)
		return probe_text_error(compiler->text, node->column,
					"there is a retval only at FUNC%%return");
	if (find_argument(compiler, name, special, value) ||
	    (!special &&
	     (find_member_of_this(compiler, &search, value) || find_errno(compiler, name, value) ||
	      find_in_file(compiler, &search, value))) ||
	    find_register(compiler, name, value))
		return NULL;
	if (special)
		return probe_text_error(compiler->text, node->column,
					"'%s' is no register, nor argN, fpargN, stackN or retval",
					name);
	if (!scope->unit)
		return probe_text_error(
			compiler->text, node->column,
			"%s has no debug information to find '%s' by; build it with -g, "
			"or use arg1, %%rdi or +8(%%rdi)",
			scope->binary->module.name, name);
	return probe_text_error(compiler->text, node->column, "there is no variable '%s' at %s%s",
				name, compiler->text->where, nearest_advice(&nearest, true));
}
