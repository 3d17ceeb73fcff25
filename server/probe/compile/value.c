#include "server/probe/compile/value.h"

void event_arg_list_deinit(event_arg_list *event_args)
{
	vector_each(arg, event_args) {
		free(arg->name);
		buffer_deinit(&arg->code);
	}
	vector_deinit(event_args);
}

static unsigned bytes_spanned(const struct value *value)
{
	return value->bit_size ? MIN((value->bit_offset % 8 + value->bit_size + 7) / 8, 8)
			       : value->type.size;
}

/* Emits the code that finds a value, which is then in memory or on the stack. The whole bytes of
 * its offset go into that code. */
static void settle(struct compiler *compiler, struct value *value)
{
	if (value->place == VALUE_IN_MEMORY) {
		code_add(compiler->code, (int64_t)value->bit_offset / 8);
	} else if (value->place == VALUE_IN_VARIABLE) {
		enum variable_storage found = location_of_variable(
			compiler->code, compiler->scope, &value->variable, value->bit_offset / 8,
			bytes_spanned(value), &compiler->needs);
		compiler->absent |= found == STORAGE_ABSENT;
		value->place = found == STORAGE_VALUE ? VALUE_ON_STACK : VALUE_IN_MEMORY;
	} else if (value->place == VALUE_IN_REGISTERS) {
		compiler->absent |= value->bit_offset >= 128;
		code_register(compiler->code, value->registers[value->bit_offset / 64 % 2]);
		CODE(compiler->code, OP_CONST8, value->bit_offset % 64 / 8 * 8, OP_RSH_UNSIGNED);
		value->place = VALUE_ON_STACK;
	}
	value->bit_offset %= 8;
}

static bool is_saved_at_entry(const struct compiler *compiler, struct value *value)
{
	return compiler->opener && value->place == VALUE_IN_VARIABLE &&
	       dwarf_tag(&value->variable) == DW_TAG_formal_parameter;
}

static void load_here(struct compiler *compiler, struct value *value)
{
	settle(compiler, value);
	if (value->place == VALUE_IN_MEMORY)
		code_load(compiler->code, bytes_spanned(value));
	if (value->bit_offset)
		CODE(compiler->code, OP_CONST8, value->bit_offset, OP_RSH_UNSIGNED);
	code_extend(compiler->code, value->bit_size ? value->bit_size : 8 * value->type.size,
		    value->type.is_signed && value->type.kind != TYPE_FLOAT);
	*value = (struct value){VALUE_ON_STACK, value->type};
}

void value_save_at_entry(struct compiler *compiler, struct buffer early)
{
	struct routine *opener = compiler->opener;
	size_t slot = 0;
	while (slot < opener->slot_count &&
	       (opener->slots[slot].size != early.size ||
		memcmp(opener->slots[slot].data, early.data, early.size) != 0))
		slot++;
	compiler->full |= slot == FRAME_SLOTS;
	if (slot == opener->slot_count && !compiler->full && !compiler->absent)
		opener->slots[opener->slot_count++] = early;
	else
		buffer_deinit(&early);
	CODE(compiler->code, OP_GETV, 0, slot);
}

/* At a return, a parameter has the value that it had at the entry. */
static void load_from_entry(struct compiler *compiler, struct value *value)
{
	struct buffer *code = compiler->code, early = {0};
	compiler->code = &early;
	load_here(compiler, value);
	compiler->code = code;
	value_save_at_entry(compiler, early);
}

void value_load(struct compiler *compiler, struct value *value)
{
	if (is_saved_at_entry(compiler, value))
		load_from_entry(compiler, value);
	else
		load_here(compiler, value);
}

bool value_locate(struct compiler *compiler, struct value *value)
{
	if (is_saved_at_entry(compiler, value))
		return false;
	settle(compiler, value);
	return value->place == VALUE_IN_MEMORY && !value->bit_size;
}

void value_follow(struct compiler *compiler, struct value *value)
{
	value_load(compiler, value);
	*value = (struct value){VALUE_IN_MEMORY, type_target(&value->type)};
	if (compiler->scope)
		type_complete(&value->type, compiler->scope->binary);
}

void value_select(struct compiler *compiler, struct value *value, const struct member *member)
{
	value->type = member->type;
	value->bit_offset += member->bit_offset;
	value->bit_size = member->bit_size;
	if (value->type.is_reference)
		value_follow(compiler, value);
}

struct value value_of_variable(struct compiler *compiler, Dwarf_Die *variable)
{
	struct value value = {VALUE_IN_VARIABLE, .variable = *variable};
	value_select(compiler, &value, &(struct member){type_of(variable)});
	return value;
}
