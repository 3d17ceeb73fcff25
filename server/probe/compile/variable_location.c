#include "server/probe/compile/variable_location.h"

#include "server/probe/compile/bytecode.h"

#define MAX_OPERATIONS 64
#define MAX_NESTING 4

struct dwarf_translation {
	struct buffer *code;
	const struct scope *scope;
	struct location_needs *needs;
	Dwarf_Attribute attribute;
	unsigned depth;
	bool uses_frame;
};

/* These DWARF operations use only the stack, and each becomes a fixed sequence. */
static const uint8_t plain_operations[][6] = {
	[DW_OP_deref] = {OP_REF64},
	[DW_OP_dup] = {OP_DUP},
	[DW_OP_drop] = {OP_POP},
	[DW_OP_over] = {OP_PICK, 1},
	[DW_OP_swap] = {OP_SWAP},
	[DW_OP_rot] = {OP_ROT},
	[DW_OP_and] = {OP_BIT_AND},
	[DW_OP_div] = {OP_DIV_SIGNED},
	[DW_OP_minus] = {OP_SUB},
	[DW_OP_mod] = {OP_REM_UNSIGNED},
	[DW_OP_mul] = {OP_MUL},
	[DW_OP_neg] = {OP_BIT_NOT, OP_CONST8, 1, OP_ADD},
	[DW_OP_not] = {OP_BIT_NOT},
	[DW_OP_or] = {OP_BIT_OR},
	[DW_OP_plus] = {OP_ADD},
	[DW_OP_shl] = {OP_LSH},
	[DW_OP_shr] = {OP_RSH_UNSIGNED},
	[DW_OP_shra] = {OP_RSH_SIGNED},
	[DW_OP_xor] = {OP_BIT_XOR},
	[DW_OP_eq] = {OP_EQUAL},
	[DW_OP_ge] = {OP_LESS_SIGNED, OP_LOG_NOT},
	[DW_OP_gt] = {OP_SWAP, OP_LESS_SIGNED},
	[DW_OP_le] = {OP_SWAP, OP_LESS_SIGNED, OP_LOG_NOT},
	[DW_OP_lt] = {OP_LESS_SIGNED},
	[DW_OP_ne] = {OP_EQUAL, OP_LOG_NOT},
};

static enum variable_storage translate(struct dwarf_translation *self, const Dwarf_Op *ops,
				       size_t count);

static bool is_at_entry(const struct scope *scope)
{
	uint64_t entry;
	return scope->dies.count && die_entry(scope->dies.items, &entry) && entry == scope->pc;
}

/* Finds the location that holds at the scope's pc. GCC gives an empty range to a parameter that
 * lasts only until the function's first instruction. */
static bool find_ops(struct dwarf_translation *self, Dwarf_Op **ops, size_t *count, bool *is_list)
{
	Dwarf_Addr base;
	struct range range;
	uint64_t pc = self->scope->pc;
	for (ptrdiff_t at = 0; (at = dwarf_getlocations(&self->attribute, at, &base, &range.begin,
							&range.end, ops, count)) > 0;) {
		*is_list = range.end != UINT64_MAX;
		if (range_contains(range, pc) ||
		    (range.begin == pc && range.end == pc && is_at_entry(self->scope)))
			return true;
	}
	return false;
}

static bool push_register(struct buffer *code, uint64_t number)
{
	code_register(code, number);
	return number < DWARF_XMM_END;
}

/* Returns the register that an operation names as a location, or -1. */
static int64_t register_of(const Dwarf_Op *op)
{
	if (op->atom >= DW_OP_reg0 && op->atom <= DW_OP_reg31)
		return op->atom - DW_OP_reg0;
	bool numbered = op->atom == DW_OP_regx || op->atom == DW_OP_regval_type ||
			op->atom == DW_OP_GNU_regval_type;
	return numbered ? (int64_t)op->number : -1;
}

/* Such a register holds an argument only once the prologue has moved it there. */
static bool is_callee_saved(int64_t number)
{
	return number == DWARF_RBX || number == DWARF_RBP ||
	       (number > DWARF_R11 && number < DWARF_RIP);
}

static bool push_cfa(struct dwarf_translation *self)
{
	Dwfl_Module *handle = self->scope->binary->module.handle;
	Dwarf_Addr bias;
	AUTO_FREE Dwarf_Frame *frame = NULL;
	Dwarf_Op *ops;
	size_t count;
	if (dwarf_cfi_addrframe(dwfl_module_eh_cfi(handle, &bias), self->scope->pc, &frame) != 0 &&
	    dwarf_cfi_addrframe(dwfl_module_dwarf_cfi(handle, &bias), self->scope->pc, &frame) != 0)
		return false;
	return dwarf_frame_cfa(frame, &ops, &count) == 0 &&
	       translate(self, ops, count) != STORAGE_ABSENT;
}

static bool push_frame_base(struct dwarf_translation *self)
{
	struct dwarf_translation inner = *self;
	Dwarf_Op *ops;
	size_t count;
	bool is_list;
	return self->scope->dies.count &&
	       dwarf_attr(self->scope->dies.items, DW_AT_frame_base, &inner.attribute) &&
	       find_ops(&inner, &ops, &count, &is_list) &&
	       translate(&inner, ops, count) != STORAGE_ABSENT;
}

static bool push_entry_value(struct dwarf_translation *self, const Dwarf_Op *op)
{
	Dwarf_Attribute inner;
	Dwarf_Op *ops;
	size_t count;
	if (dwarf_getlocation_attr(&self->attribute, op, &inner) != 0 ||
	    dwarf_getlocation(&inner, &ops, &count) != 0 || count != 1)
		return false;
	if (is_at_entry(self->scope))
		return push_register(self->code, register_of(ops));
	for (uint8_t i = 0; i < ARGUMENT_REGISTERS; i++) {
		if (register_of(ops) == argument_registers[i]) {
			CODE(self->code, OP_GETV, 0, i);
			return self->needs->entry = true;
		}
	}
	return false;
}

/* Reads an operand that DWARF keeps in a separate table. */
static bool read_indexed(struct dwarf_translation *self, const Dwarf_Op *op, uint64_t *number)
{
	Dwarf_Attribute inner;
	return dwarf_getlocation_attr(&self->attribute, op, &inner) == 0 &&
	       (dwarf_formaddr(&inner, number) == 0 || dwarf_formudata(&inner, number) == 0);
}

/* The program's own thread-local block lies just below the thread pointer. A library's block may be
 * anywhere, and so cannot be read. */
static bool add_thread_base(struct dwarf_translation *self)
{
	const GElf_Phdr *block = module_segment(&self->scope->binary->module, PT_TLS);
	if (!block || !self->scope->binary->is_program)
		return false;
	uint64_t end = align_up(block->p_vaddr + block->p_memsz, MAX(block->p_align, 1));
	code_register(self->code, DWARF_FS_BASE);
	code_add(self->code, -(int64_t)(end - block->p_vaddr));
	CODE(self->code, OP_ADD);
	return true;
}

static bool convert(struct dwarf_translation *self, const Dwarf_Op *op)
{
	Dwarf_Die type;
	if (!op->number)
		return true;
	if (dwarf_getlocation_die(&self->attribute, op, &type) != 0)
		return false;
	uint64_t encoding = die_number(&type, DW_AT_encoding, 0);
	uint64_t size = die_number(&type, DW_AT_byte_size, 0);
	code_extend(self->code, 8 * size, encoding == DW_ATE_signed);
	return encoding != DW_ATE_float && size <= 8;
}

static bool translate_rare(struct dwarf_translation *self, const Dwarf_Op *op)
{
	struct buffer *code = self->code;
	uint64_t number;
	switch (op->atom) {
	case DW_OP_addrx:
	case DW_OP_GNU_addr_index:
		return read_indexed(self, op, &number) && (code_file_address(code, number), true);
	case DW_OP_constx:
	case DW_OP_GNU_const_index:
		return read_indexed(self, op, &number) && (code_constant(code, number), true);
	case DW_OP_deref_size:
		return op->number - 1 < 8 && (code_load(code, op->number), true);
	case DW_OP_entry_value:
	case DW_OP_GNU_entry_value:
		return push_entry_value(self, op);
	case DW_OP_form_tls_address:
	case DW_OP_GNU_push_tls_address:
		return add_thread_base(self);
	case DW_OP_convert:
	case DW_OP_GNU_convert:
		return convert(self, op);
	case DW_OP_abs:
		CODE(code, OP_DUP, OP_CONST8, 63, OP_RSH_SIGNED, OP_SWAP, OP_PICK, 1, OP_BIT_XOR,
		     OP_SWAP, OP_SUB);
		return true;
	case DW_OP_call_frame_cfa:
		return push_cfa(self);
	default:
		return op->atom == DW_OP_nop || op->atom == DW_OP_GNU_uninit;
	}
}

static bool translate_operation(struct dwarf_translation *self, const Dwarf_Op *op)
{
	struct buffer *code = self->code;
	unsigned atom = op->atom;
	bool known = true;
	if (atom < ARRAY_SIZE(plain_operations) && plain_operations[atom][0]) {
		buffer_append_text(code, (const char *)plain_operations[atom]);
	} else if (atom >= DW_OP_lit0 && atom <= DW_OP_lit31) {
		code_constant(code, atom - DW_OP_lit0);
	} else if (atom >= DW_OP_const1u && atom <= DW_OP_consts) {
		code_constant(code, op->number);
	} else if (atom >= DW_OP_breg0 && atom <= DW_OP_breg31) {
		self->uses_frame = true;
		known = push_register(code, atom - DW_OP_breg0);
		code_add(code, (int64_t)op->number);
	} else if (atom == DW_OP_bregx) {
		known = push_register(code, op->number);
		code_add(code, (int64_t)op->number2);
	} else if (atom == DW_OP_fbreg) {
		self->uses_frame = true;
		known = push_frame_base(self);
		code_add(code, (int64_t)op->number);
	} else if (atom == DW_OP_addr) {
		code_file_address(code, op->number);
	} else if (atom == DW_OP_plus_uconst) {
		code_add(code, (int64_t)op->number);
	} else if (atom == DW_OP_pick) {
		CODE(code, OP_PICK, op->number);
	} else {
		known = translate_rare(self, op);
	}
	return known;
}

/* Branches are followed forwards only, so that the code is sure to end. */
static bool translate_all(struct dwarf_translation *self, const Dwarf_Op *ops, size_t count)
{
	const unsigned branch_bytes = 3;
	size_t jumps[MAX_OPERATIONS] = {0};
	for (size_t i = 0; i <= count; i++) {
		for (size_t from = 0; from < i; from++) {
			uint64_t target = ops[from].offset + branch_bytes + ops[from].number;
			if (jumps[from] && (i == count || target == ops[i].offset)) {
				code_land(self->code, jumps[from]);
				jumps[from] = 0;
			}
		}
		if (i == count)
			break;
		bool branches = ops[i].atom == DW_OP_skip || ops[i].atom == DW_OP_bra;
		if (branches ? (int64_t)ops[i].number < 0 : !translate_operation(self, &ops[i]))
			return false;
		if (branches)
			jumps[i] = code_jump(self->code,
					     ops[i].atom == DW_OP_bra ? OP_IF_GOTO : OP_GOTO);
	}
	return true;
}

/* Translates one piece of a location. */
static enum variable_storage translate(struct dwarf_translation *self, const Dwarf_Op *ops,
				       size_t count)
{
	count -= count && ops[count - 1].atom == DW_OP_GNU_uninit;
	if (!count || count > MAX_OPERATIONS || self->depth == MAX_NESTING)
		return STORAGE_ABSENT;
	bool is_value = ops[count - 1].atom == DW_OP_stack_value;
	count -= is_value;
	self->uses_frame |= is_callee_saved(register_of(ops));
	if (count == 1 && register_of(ops) >= 0)
		return push_register(self->code, register_of(ops)) ? STORAGE_VALUE : STORAGE_ABSENT;
	self->depth++;
	bool known = translate_all(self, ops, count);
	self->depth--;
	return !known ? STORAGE_ABSENT : is_value ? STORAGE_VALUE : STORAGE_AT_ADDRESS;
}

static enum variable_storage push_bytes(struct buffer *code, const Dwarf_Block *block,
					uint64_t offset, uint64_t size)
{
	uint64_t value = 0;
	if (size > sizeof(value) || offset > block->length || size > block->length - offset)
		return STORAGE_ABSENT;
	memcpy(&value, block->data + offset, size);
	code_constant(code, value);
	return STORAGE_VALUE;
}

static enum variable_storage take_part(struct buffer *code, enum variable_storage whole,
				       uint64_t offset, uint64_t size)
{
	if (whole == STORAGE_AT_ADDRESS)
		code_add(code, (int64_t)offset);
	if (whole != STORAGE_VALUE)
		return whole;
	if (offset)
		CODE(code, OP_CONST8, 8 * offset, OP_RSH_UNSIGNED);
	return size && offset < 8 && size <= 8 - offset ? STORAGE_VALUE : STORAGE_ABSENT;
}

static enum variable_storage translate_part(struct dwarf_translation *self, const Dwarf_Op *ops,
					    size_t count, uint64_t offset, uint64_t size)
{
	size_t first = 0;
	for (size_t i = 0; i < count; i++) {
		if (ops[i].atom != DW_OP_piece)
			continue;
		if (offset < ops[i].number) {
			count = offset + size <= ops[i].number ? i : first;
			break;
		}
		offset -= ops[i].number;
		first = i + 1;
	}
	int64_t number = count - first == 1 ? register_of(ops + first) : -1;
	if (number >= DWARF_XMM0 && number < DWARF_XMM_END && offset >= 8) {
		code_register(self->code, REGISTER_XMM0_HIGH + number - DWARF_XMM0);
		return take_part(self->code, STORAGE_VALUE, offset - 8, size);
	}
	Dwarf_Block block;
	if (count - first == 1 && ops[first].atom == DW_OP_implicit_value)
		return dwarf_getlocation_implicit_value(&self->attribute, ops + first, &block)
			       ? STORAGE_ABSENT
			       : push_bytes(self->code, &block, offset, size);
	return take_part(self->code, translate(self, ops + first, count - first), offset, size);
}

static enum variable_storage push_constant(struct dwarf_translation *self, uint64_t offset,
					   uint64_t size)
{
	Dwarf_Block block;
	Dwarf_Word number;
	if (dwarf_formblock(&self->attribute, &block) == 0)
		return push_bytes(self->code, &block, offset, size);
	if (dwarf_formudata(&self->attribute, &number) != 0)
		return STORAGE_ABSENT;
	code_constant(self->code, number);
	return take_part(self->code, STORAGE_VALUE, offset, size);
}

bool location_base_is_cfa(const struct scope *scope)
{
	Dwarf_Attribute base;
	Dwarf_Op *ops;
	size_t count;
	return scope->dies.count && dwarf_attr(scope->dies.items, DW_AT_frame_base, &base) &&
	       dwarf_getlocation(&base, &ops, &count) == 0 && count == 1 &&
	       ops->atom == DW_OP_call_frame_cfa;
}

static bool is_in_callers_frame(const struct scope *scope, const Dwarf_Op *op)
{
	return op->atom == DW_OP_fbreg && (int64_t)op->number >= 0 && location_base_is_cfa(scope);
}

char gcc_optimization_level(Dwarf_Die *die)
{
	Dwarf_Die unit;
	Dwarf_Attribute attribute;
	const char *producer = dwarf_formstring(
		dwarf_attr(dwarf_diecu(die, &unit, NULL, NULL), DW_AT_producer, &attribute));
	if (!producer || strncmp(producer, "GNU ", strlen("GNU ")) != 0 || !strstr(producer, " -m"))
		return 0;
	char level = '0';
	for (const char *at = producer; (at = strstr(at, " -O")); at++)
		level = at[strlen(" -O")] ? at[strlen(" -O")] : '1';
	return level;
}

/* Returns whether a register that is a parameter's only location holds it from the entry on. GCC
 * does not track parameters without optimization, nor those that take two registers, and names the
 * registers that the prologue moves them to. */
static bool holds_from_entry(Dwarf_Die *parameter, const Dwarf_Op *ops, size_t count)
{
	char level = gcc_optimization_level(parameter);
	return !is_callee_saved(register_of(ops)) && level != '0' && !(level && count > 1);
}

struct entry_location location_at_entry(const struct scope *scope, Dwarf_Die *parameter)
{
	struct scope entry = *scope;
	struct dwarf_translation self = {.scope = &entry};
	Dwarf_Op *ops;
	size_t count;
	bool is_list = false;
	if (!die_entry(scope->dies.items, &entry.pc) ||
	    !dwarf_attr_integrate(parameter, DW_AT_location, &self.attribute))
		return (struct entry_location){ENTRY_NOWHERE};
	if (!find_ops(&self, &ops, &count, &is_list) || !count)
		return (struct entry_location){is_list ? ENTRY_UNLISTED : ENTRY_NOWHERE};
	struct entry_location found = {ENTRY_COMPUTED, ops->number, is_list,
				       ops[count - 1].atom == DW_OP_deref, register_of(ops) >= 0};
	if (is_in_callers_frame(scope, ops))
		found.kind = ENTRY_CALLERS_FRAME;
	else if (register_of(ops) >= 0 && (is_list || holds_from_entry(parameter, ops, count)))
		found = (struct entry_location){ENTRY_REGISTER, register_of(ops), true};
	else if (count == 1 && !ops->number && ops->atom >= DW_OP_breg0 &&
		 memchr(argument_registers, ops->atom - DW_OP_breg0, ARGUMENT_REGISTERS))
		found = (struct entry_location){ENTRY_REGISTER, ops->atom - DW_OP_breg0, is_list,
						true};
	else if (!is_list && ops[count - 1].atom != DW_OP_stack_value)
		found.kind = ENTRY_AFTER_PROLOGUE;
	return found;
}

enum variable_storage location_of_variable(struct buffer *code, const struct scope *scope,
					   Dwarf_Die *variable, uint64_t offset, uint64_t size,
					   struct location_needs *needs)
{
	struct dwarf_translation self = {code, scope, needs};
	if (!dwarf_attr_integrate(variable, DW_AT_location, &self.attribute))
		return dwarf_attr_integrate(variable, DW_AT_const_value, &self.attribute)
			       ? push_constant(&self, offset, size)
			       : STORAGE_ABSENT;
	Dwarf_Op *ops;
	size_t count;
	bool is_list;
	if (!find_ops(&self, &ops, &count, &is_list))
		return STORAGE_ABSENT;
	enum variable_storage found = translate_part(&self, ops, count, offset, size);
	/* An argument that the caller put on the stack is there before the prologue runs. */
	needs->prologue |=
		self.uses_frame && !is_list && !(count == 1 && is_in_callers_frame(scope, ops));
	return found;
}

void location_of_return_address(struct buffer *code, const struct scope *scope)
{
	struct location_needs needs;
	size_t start = code->size;
	if (push_cfa(&(struct dwarf_translation){code, scope, &needs})) {
		code_add(code, -8);
	} else {
		code->size = start;
		code_register(code, DWARF_RSP);
	}
}
