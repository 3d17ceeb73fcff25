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

static const struct call_plan *plan_of(struct compiler *compiler)
{
	if (!compiler->has_plan)
		convention_plan(compiler->scope, &compiler->plan);
	compiler->has_plan = true;
	return &compiler->plan;
}

/* Makes the value the one that is passed at `place`. */
static void move_to(struct compiler *compiler, struct value *value,
		    const struct passed_place *place)
{
	memcpy(value->registers, place->registers, sizeof(value->registers));
	value->place = place->on_stack || place->indirect ? VALUE_IN_MEMORY : VALUE_IN_REGISTERS;
	if (value->place == VALUE_IN_MEMORY)
		code_register(compiler->code, place->on_stack ? DWARF_RSP : place->registers[0]);
	if (place->on_stack)
		code_add(compiler->code, (int64_t)(sizeof(address_t) + place->offset));
	if (place->on_stack && place->indirect)
		CODE(compiler->code, OP_REF64);
}

/* A prologue may call a profiler or a sanitizer, or move to another stack, before it stores the
 * parameters where the debug information has them. So at a function's entry they are read from
 * where the caller put them. Returns whether the value is such a parameter. */
static bool find_passed(struct compiler *compiler, struct value *value)
{
	const struct scope *scope = compiler->scope;
	uint64_t entry;
	if (value->place != VALUE_IN_VARIABLE ||
	    dwarf_tag(&value->variable) != DW_TAG_formal_parameter ||
	    !die_entry(scope->dies.items, &entry) || entry != scope->pc)
		return false;
	struct entry_location said = location_at_entry(scope, &value->variable);
	if (said.is_tracked)
		return false;
	const struct call_plan *plan = plan_of(compiler);
	for (size_t i = 0; i < plan->count; i++) {
		if (plan->parameters[i].die == value->variable.addr) {
			move_to(compiler, value, &plan->parameters[i].place);
			return true;
		}
	}
	bool waits = plan->may_be_homed || (said.kind == ENTRY_AFTER_PROLOGUE && said.is_register);
	compiler->needs.prologue |= waits;
	compiler->absent |= waits && compiler->lacks_frame;
	return false;
}

/* Emits the code that finds a value, which is then in memory or on the stack. The whole bytes of
 * its offset go into that code. */
static void settle(struct compiler *compiler, struct value *value)
{
	find_passed(compiler, value);
	if (value->place == VALUE_IN_MEMORY) {
		code_add(compiler->code, (int64_t)value->bit_offset / 8);
	} else if (value->place == VALUE_IN_VARIABLE) {
		struct location_needs needs = {0};
		enum variable_storage found =
			location_of_variable(compiler->code, compiler->scope, &value->variable,
					     value->bit_offset / 8, bytes_spanned(value), &needs);
		compiler->needs.prologue |= needs.prologue;
		compiler->needs.entry |= needs.entry;
		compiler->absent |=
			found == STORAGE_ABSENT || (needs.prologue && compiler->lacks_frame);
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
	/* A parameter that comes in registers gets its address from the prologue. */
	if (find_passed(compiler, value) && value->place == VALUE_IN_REGISTERS)
		compiler->needs.prologue = true;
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

struct value value_of_result(struct compiler *compiler)
{
	const struct scope *scope = compiler->scope;
	struct value value = {VALUE_ON_STACK,
			      scope->dies.count ? type_of(scope->dies.items) : type_raw()};
	if (value.type.kind == TYPE_VOID || value.type.kind == TYPE_RAW)
		value.type = (struct type){TYPE_RAW, 8, true, FORMAT_AUTO};
	type_complete(&value.type, scope->binary);
	struct passed_place place;
	if (type_is_scalar(&value.type) && (value.type.kind != TYPE_FLOAT || value.type.size > 2))
		code_register(compiler->code,
			      value.type.kind == TYPE_FLOAT ? DWARF_XMM0 : DWARF_RAX);
	else if (convention_find_result(plan_of(compiler)->convention, value.type, &place))
		move_to(compiler, &value, &place);
	else
		value.type = (struct type){TYPE_VOID, .format = FORMAT_OPAQUE};
	if (value.type.is_reference)
		value_follow(compiler, &value);
	return value;
}
