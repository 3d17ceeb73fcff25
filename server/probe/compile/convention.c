#include "server/probe/compile/convention.h"

#include "base/printable.h"
#include "server/probe/compile/containers.h"

#define MAX_NESTING 16
#define REGISTER_BYTES 8
#define MOST_IN_REGISTERS 16
#define VECTOR_ARGUMENTS 8
#define MICROSOFT_REGISTERS 4
#define PROLOGUE_INSTRUCTIONS 32
#define CC_LLVM_WIN64 0xc1 /* a DW_AT_calling_convention */

/* What System V's rules make of a type. */
struct passing_class {
	bool unknown;
	bool by_reference; /* a C++ class that cannot be copied as bytes */
	bool in_memory;
	bool is_x87;
	bool is_vector;  /* one vector register holds all 16 bytes */
	bool used[2];    /* whether each eight bytes hold anything */
	bool integer[2]; /* whether they hold anything but floating-point numbers */
	uint64_t alignment;
};

struct parameter_facts {
	Dwarf_Die die;
	struct type type;
	struct entry_location location;
};

struct function_facts {
	const struct scope *scope;
	bool is_c;
	bool is_fortran;
	struct type result;
	size_t count;
	struct parameter_facts parameters[PLAN_MAX_PARAMETERS];
};

static bool copies(Dwarf_Die *method, Dwarf_Die *class)
{
	const char *name = die_name(method), *owner = die_name(class);
	if (!owner || strlen(name) != strcspn(owner, "<") ||
	    strncmp(name, owner, strlen(name)) != 0)
		return false;
	die_each(parameter, method)
	{
		if (dwarf_tag(&parameter) != DW_TAG_formal_parameter ||
		    dwarf_hasattr(&parameter, DW_AT_artificial))
			continue;
		struct type type = type_of(&parameter);
		return type.is_reference && type_target(&type).die.addr == class->addr;
	}
	return false;
}

/* Returns whether a member keeps its C++ class out of registers: a virtual function or base, or a
 * copy constructor or destructor that the user wrote. */
static bool forces_memory(Dwarf_Die *child, Dwarf_Die *class)
{
	if (die_number(child, DW_AT_virtuality, 0))
		return true;
	return dwarf_tag(child) == DW_TAG_subprogram && die_name(child) &&
	       !dwarf_hasattr(child, DW_AT_artificial) && !dwarf_hasattr(child, DW_AT_deleted) &&
	       die_number(child, DW_AT_defaulted, 0) != DW_DEFAULTED_in_class &&
	       (*die_name(child) == '~' || copies(child, class));
}

static void classify_number(struct passing_class *class, const struct type *type, uint64_t offset)
{
	bool is_complex = type->kind == TYPE_COMPLEX;
	uint64_t alignment = type->kind == TYPE_INTEGER && type->format == FORMAT_OPAQUE
				     ? MIN(type->size, REGISTER_BYTES)
				     : type->size >> is_complex;
	class->unknown |= !alignment || (is_complex && type->format == FORMAT_OPAQUE) ||
			  type->kind > TYPE_ARRAY;
	class->in_memory |= alignment && offset % alignment; /* The structure is packed. */
	class->alignment = MAX(class->alignment, alignment);
	class->is_x87 |= type->format == FORMAT_EXTENDED;
	bool is_integer = type->kind != TYPE_FLOAT && !is_complex && type->kind != TYPE_ARRAY;
	class->is_vector |= !is_integer && alignment == MOST_IN_REGISTERS;
	class->unknown |= alignment > MOST_IN_REGISTERS;
	for (uint64_t at = offset; at < MIN(offset + type->size, MOST_IN_REGISTERS); at++) {
		class->used[at / REGISTER_BYTES] = true;
		class->integer[at / REGISTER_BYTES] |= is_integer;
	}
}

static void classify(struct passing_class *class, struct type type, uint64_t offset, unsigned depth)
{
	class->unknown |= depth == MAX_NESTING;
	if (class->unknown || class->by_reference)
		return;
	if (type.kind == TYPE_ARRAY && !dwarf_hasattr(&type.die, DW_AT_GNU_vector)) {
		struct type element = type_target(&type);
		for (uint64_t at = 0; element.size && at < MIN(type.size, MOST_IN_REGISTERS);
		     at += element.size)
			classify(class, element, offset + at, depth + 1);
	} else if (type.kind != TYPE_STRUCT) {
		classify_number(class, &type, offset);
	} else {
		class->unknown |= dwarf_hasattr(&type.die, DW_AT_declaration);
		class->alignment = MAX(class->alignment, die_number(&type.die, DW_AT_alignment, 0));
		uint64_t stated = die_number(&type.die, DW_AT_calling_convention, 0);
		class->by_reference |= stated == DW_CC_pass_by_reference;
		die_each(child, &type.die)
		{
			class->by_reference |= !stated && forces_memory(&child, &type.die);
			if (!die_is_field(&child))
				continue;
			struct member member = type_member_at(&child);
			if (member.bit_size)
				member.type.size = 1;
			classify(class, member.type, offset + member.bit_offset / 8, depth + 1);
		}
	}
}

static struct passing_class class_of(struct type type)
{
	struct passing_class class = {.in_memory = type.size > MOST_IN_REGISTERS};
	if (type.kind == TYPE_STRUCT && dwarf_hasattr(&type.die, DW_AT_declaration) &&
	    container_of_type(&type).kind)
		class.by_reference = true;
	classify(&class, type, 0, 0);
	class.unknown &= !class.by_reference;
	/* A union may lay a wide float over other members, for which the rules have many cases. */
	class.unknown |=
		class.is_vector && !class.in_memory && !class.by_reference &&
		(class.integer[0] || class.integer[1] || dwarf_tag(&type.die) == DW_TAG_union_type);
	return class;
}

/* Gives a value the next registers, unless too few are left. `taken` counts the vector registers
 * and then the integer ones that are in use. */
static bool take_registers(const struct passing_class *class, const uint8_t *integers,
			   unsigned taken[2], struct passed_place *place)
{
	unsigned next[] = {taken[0], taken[1]};
	for (size_t i = 0; i < 2; i++) {
		if (!class->used[i])
			continue;
		if (class->integer[i] ? next[1] == ARGUMENT_REGISTERS
				      : next[0] == VECTOR_ARGUMENTS && !(i && class->is_vector))
			return false;
		place->registers[i] = class->integer[i]       ? integers[next[1]++]
				      : i && class->is_vector ? REGISTER_XMM0_HIGH + next[0] - 1
							      : DWARF_XMM0 + next[0]++;
	}
	memcpy(taken, next, sizeof(next));
	return true;
}

static bool fits_microsoft_register(const struct type *type, const struct passing_class *class)
{
	return !class->by_reference && type->size <= REGISTER_BYTES && type->size &&
	       !(type->size & (type->size - 1));
}

bool convention_find_result(enum calling_convention convention, struct type type,
			    struct passed_place *place)
{
	static const uint8_t integers[] = {DWARF_RAX, DWARF_RDX};
	struct passing_class class = class_of(type);
	*place = (struct passed_place){{DWARF_RAX}};
	bool is_aggregate = type.kind == TYPE_STRUCT || type.kind == TYPE_COMPLEX;
	/* GCC and Clang disagree on how Microsoft's convention returns the other types. */
	if (convention == CONVENTION_MICROSOFT) {
		place->indirect = !fits_microsoft_register(&type, &class);
		return is_aggregate && !class.unknown;
	}
	bool is_rust = type.die.addr && die_is_rust(&type.die);
	if (convention == CONVENTION_UNKNOWN)
		return false;
	place->indirect = class.in_memory || class.by_reference;
	/* The x87 returns a complex long double. */
	if (place->indirect)
		return type.kind == TYPE_STRUCT;
	/* Rust promises no calling convention, but it returns a slice as C would. */
	if (class.unknown || (is_rust && is_aggregate && !container_of_type(&type).kind))
		return false;
	if (class.is_x87)
		*place = (struct passed_place){{REGISTER_ST0_LOW, REGISTER_ST0_HIGH}};
	return class.is_x87 || take_registers(&class, integers, (unsigned[2]){0}, place);
}

/* Returns how many arguments come before the first parameter: 1 if the caller passes the address
 * for the result, and otherwise 0. Returns -1 if that is unknown. */
static int count_hidden(enum calling_convention convention, struct type result)
{
	struct passed_place place;
	if (result.kind == TYPE_VOID || type_is_scalar(&result) ||
	    (convention == CONVENTION_SYSTEM_V && result.format == FORMAT_COMPLEX))
		return 0;
	return convention_find_result(convention, result, &place) ? place.indirect : -1;
}

/* Fortran passes nearly everything by its address, which only the location shows. */
static struct passing_class class_of_parameter(const struct function_facts *function,
					       const struct parameter_facts *parameter)
{
	struct passing_class class = class_of(parameter->type);
	bool indirect = parameter->location.is_indirect;
	if (function->is_fortran ||
	    (indirect && parameter->type.kind == TYPE_STRUCT && class.unknown))
		class.by_reference = indirect;
	class.unknown &= !class.by_reference;
	return class;
}

static bool plan_system_v(const struct function_facts *function, struct call_plan *plan)
{
	int hidden = count_hidden(CONVENTION_SYSTEM_V, function->result);
	unsigned taken[] = {0, hidden};
	uint64_t offset = 0;
	for (size_t i = 0; hidden >= 0 && i < function->count; i++) {
		const struct parameter_facts *parameter = &function->parameters[i];
		struct passing_class class = class_of_parameter(function, parameter);
		struct passed_place *place = &plan->parameters[i].place;
		*place = (struct passed_place){.indirect = class.by_reference};
		if (class.by_reference)
			class = (struct passing_class){.used = {true}, .integer = {true}};
		if (class.unknown)
			return false;
		place->is_empty = !class.in_memory && !class.used[0] && !class.used[1];
		if (!class.in_memory && !class.is_x87 &&
		    take_registers(&class, argument_registers, taken, place))
			continue;
		/* Versions of Clang differ on where a 128-bit integer goes once registers run out.
		 */
		if (!class.in_memory && class.integer[1] && class.alignment == MOST_IN_REGISTERS &&
		    !location_base_is_cfa(function->scope))
			return false;
		place->on_stack = true;
		place->offset = align_up(offset, MAX(class.alignment, REGISTER_BYTES));
		offset = place->offset + (place->indirect ? REGISTER_BYTES : parameter->type.size);
	}
	return hidden >= 0;
}

static bool plan_microsoft(const struct function_facts *function, struct call_plan *plan)
{
	static const uint8_t integers[MICROSOFT_REGISTERS] = {DWARF_RCX, DWARF_RDX, DWARF_R8,
							      DWARF_R9};
	int hidden = count_hidden(CONVENTION_MICROSOFT, function->result);
	for (size_t i = 0; hidden >= 0 && i < function->count; i++) {
		const struct type *type = &function->parameters[i].type;
		struct passing_class class = class_of(*type);
		size_t position = i + hidden;
		struct passed_place *place = &plan->parameters[i].place;
		*place = (struct passed_place){.on_stack = position >= MICROSOFT_REGISTERS,
					       .indirect = !fits_microsoft_register(type, &class),
					       .offset = position * REGISTER_BYTES};
		if (class.unknown || (type->kind == TYPE_FLOAT && type->size == 2))
			return false;
		if (!place->on_stack)
			place->registers[0] = type->kind == TYPE_FLOAT && !place->indirect
						      ? DWARF_XMM0 + position
						      : integers[position];
	}
	return hidden >= 0;
}

/* Checks a plan against the places that the debug information does give. */
static bool agrees(const struct function_facts *function, const struct call_plan *plan)
{
	bool is_microsoft = plan->convention == CONVENTION_MICROSOFT;
	for (size_t i = 0; i < function->count; i++) {
		struct entry_location said = function->parameters[i].location;
		const struct passed_place *place = &plan->parameters[i].place;
		if (place->is_empty)
			continue;
		if (said.kind == ENTRY_REGISTER &&
		    (place->on_stack || place->registers[0] != said.number))
			return false;
		if (said.kind == ENTRY_CALLERS_FRAME &&
		    (!(place->on_stack || is_microsoft) || place->offset != said.number))
			return false;
		if (said.is_indirect && !place->indirect &&
		    function->parameters[i].type.kind == TYPE_STRUCT &&
		    location_base_is_cfa(function->scope))
			return false;
	}
	return true;
}

/* GCC does not say which functions have Microsoft's convention. Such a function reads rcx before
 * rdi, and unless it is optimized, stores no parameter that fits a register in its own frame. */
static bool looks_microsoft(const struct function_facts *function, uint64_t pc)
{
	for (size_t i = 0; i < function->count; i++)
		if (function->parameters[i].location.kind == ENTRY_AFTER_PROLOGUE &&
		    !function->parameters[i].location.is_register &&
		    type_is_scalar(&function->parameters[i].type))
			return false;
	ZydisDecoder decoder;
	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	for (size_t i = 0; i < PROLOGUE_INSTRUCTIONS; i++) {
		struct bytes code = module_bytes(&function->scope->binary->module, pc);
		ZydisDecodedInstruction insn;
		ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
		if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, code.data, code.size, &insn,
							 operands)) ||
		    insn.mnemonic == ZYDIS_MNEMONIC_RET)
			break;
		pc += insn.length;
		for (size_t j = 0;
		     j < insn.operand_count_visible && insn.mnemonic != ZYDIS_MNEMONIC_PUSH; j++) {
			bool is_memory = operands[j].type == ZYDIS_OPERAND_TYPE_MEMORY;
			if (!is_memory && operands[j].type != ZYDIS_OPERAND_TYPE_REGISTER)
				continue;
			ZydisRegister used = ZydisRegisterGetLargestEnclosing(
				ZYDIS_MACHINE_MODE_LONG_64,
				is_memory ? operands[j].mem.base : operands[j].reg.value);
			if (used == ZYDIS_REGISTER_RCX || used == ZYDIS_REGISTER_RDI)
				return used == ZYDIS_REGISTER_RCX &&
				       (is_memory || (insn.mnemonic == ZYDIS_MNEMONIC_MOV && j));
		}
	}
	return false;
}

static bool note_parameter(void *context, Dwarf_Die *variable)
{
	struct function_facts *function = context;
	if (dwarf_tag(variable) != DW_TAG_formal_parameter)
		return false;
	struct parameter_facts parameter = {*variable, type_of(variable),
					    location_at_entry(function->scope, variable)};
	/* GCC describes parameters such as __in_chrg, which a constructor's code does not have. */
	if (parameter.location.kind == ENTRY_NOWHERE && die_name(variable) &&
	    *die_name(variable) == '_' && dwarf_hasattr_integrate(variable, DW_AT_artificial) &&
	    strcmp(die_name(variable), "__closure") != 0)
		return false;
	if (!container_of_type(&parameter.type).kind && !parameter.location.is_indirect)
		type_complete(&parameter.type, function->scope->binary);
	function->parameters[function->count++] = parameter;
	return function->count == PLAN_MAX_PARAMETERS;
}

static bool is_optimized(const struct function_facts *function)
{
	Dwarf_Die *die = function->scope->dies.items;
	if (gcc_optimization_level(die))
		return gcc_optimization_level(die) != '0';
	if (!location_base_is_cfa(function->scope))
		return dwarf_hasattr(die, DW_AT_call_all_calls) ||
		       dwarf_hasattr(die, DW_AT_GNU_all_call_sites);
	for (size_t i = 0; i < function->count; i++) {
		struct entry_location said = function->parameters[i].location;
		if (said.is_tracked || said.kind < ENTRY_AFTER_PROLOGUE)
			return true;
	}
	return false;
}

/* Counts the parameters in a demangled name, apart from an ellipsis. */
static size_t count_in_signature(const char *name)
{
	const char *end = strrchr(name, ')');
	if (!end || end == name || end[-1] == '(')
		return 0;
	size_t count = end[-1] != '.';
	for (int depth = 0; end-- > name && (depth || *end != '(');) {
		depth += !!strchr(")>}", *end) - !!strchr("(<{", *end);
		count += !depth && *end == ',';
	}
	return count;
}

/* Clang leaves a parameter out of the debug information if it is passed by its address and never
 * used. A mangled name still has it. In C, only Microsoft's convention passes by address. */
static bool may_lack_parameters(const struct function_facts *function,
				enum calling_convention convention)
{
	Dwarf_Attribute attribute;
	const char *mangled = dwarf_formstring(
		dwarf_attr_integrate(function->scope->dies.items, DW_AT_linkage_name, &attribute));
	if (location_base_is_cfa(function->scope))
		return false;
	if (!mangled)
		return convention == CONVENTION_MICROSOFT && !is_optimized(function);
	size_t count = 0;
	for (size_t i = 0; i < function->count; i++) {
		Dwarf_Die parameter = function->parameters[i].die;
		count += !dwarf_hasattr_integrate(&parameter, DW_AT_artificial);
	}
	AUTO_FREE char *name = demangle(mangled, DEMANGLE_FULL);
	return count != count_in_signature(name);
}

/* An optimizer may drop or split the parameters of a function that no other file can call. */
static bool has_declared_parameters(const struct function_facts *function, uint64_t entry)
{
	Dwarf_Die *die = function->scope->dies.items;
	const struct binary_symbol *symbol = binary_function_at(function->scope->binary, entry);
	bool fixed = (symbol && symbol->exported) || !is_optimized(function);
	for (size_t i = 0; i < function->count; i++) {
		const struct parameter_facts *parameter = &function->parameters[i];
		int kind = parameter->location.kind;
		/* A function in C's old style is passed a double for a float. */
		if (parameter->type.kind == TYPE_FLOAT && parameter->type.size == sizeof(float) &&
		    function->is_c && !dwarf_hasattr_integrate(die, DW_AT_prototyped))
			return false;
		if (!fixed && (kind < ENTRY_AFTER_PROLOGUE || kind == ENTRY_COMPUTED ||
			       !type_is_scalar(&parameter->type)))
			return false;
		if (function->is_fortran && kind != ENTRY_AFTER_PROLOGUE &&
		    kind != ENTRY_CALLERS_FRAME)
			return false;
	}
	return fixed || !count_hidden(CONVENTION_SYSTEM_V, function->result);
}

/* Returns whether the debug information gives any place that a plan can be checked against. */
static bool has_evidence(const struct function_facts *function)
{
	for (size_t i = 0; i < function->count; i++)
		if (function->parameters[i].location.kind == ENTRY_CALLERS_FRAME ||
		    function->parameters[i].location.kind == ENTRY_REGISTER)
			return true;
	return false;
}

static bool try_convention(const struct function_facts *function,
			   enum calling_convention convention, struct call_plan *plan)
{
	plan->convention = convention;
	return (convention == CONVENTION_MICROSOFT ? plan_microsoft : plan_system_v)(function,
										     plan) &&
	       agrees(function, plan);
}

/* Returns whether the unit's language keeps to the conventions. Rust and Go have their own. */
static bool read_language(Dwarf_Die *die, struct function_facts *function)
{
	Dwarf_Die unit;
	switch (dwarf_diecu(die, &unit, NULL, NULL) ? dwarf_srclang(&unit) : -1) {
	case DW_LANG_C:
	case DW_LANG_C89:
	case DW_LANG_C99:
	case DW_LANG_C11:
		return function->is_c = true;
	case DW_LANG_Fortran90:
	case DW_LANG_Fortran95:
	case DW_LANG_Fortran03:
	case DW_LANG_Fortran08:
		return function->is_fortran = true;
	case DW_LANG_C_plus_plus:
	case DW_LANG_C_plus_plus_03:
	case DW_LANG_C_plus_plus_11:
	case DW_LANG_C_plus_plus_14:
		return true;
	default:
		return false;
	}
}

void convention_plan(const struct scope *scope, struct call_plan *plan)
{
	Dwarf_Die *die = scope->dies.items;
	struct scope outermost = *scope;
	outermost.dies.count = 1;
	struct function_facts function = {&outermost, .result = type_of(die)};
	uint64_t entry, stated = die_number(die, DW_AT_calling_convention, DW_CC_normal);
	*plan = (struct call_plan){stated == CC_LLVM_WIN64  ? CONVENTION_MICROSOFT
				   : stated == DW_CC_normal ? CONVENTION_SYSTEM_V
							    : CONVENTION_UNKNOWN};
	if (plan->convention == CONVENTION_UNKNOWN || !read_language(die, &function) ||
	    !die_entry(die, &entry))
		return;
	if (!container_of_type(&function.result).kind)
		type_complete(&function.result, scope->binary);
	scope_visit(&outermost, note_parameter, &function);
	enum calling_convention likely = plan->convention;
	bool unstated = location_base_is_cfa(scope) && !function.is_fortran;
	if (unstated && looks_microsoft(&function, entry) &&
	    try_convention(&function, CONVENTION_MICROSOFT, plan))
		likely = CONVENTION_MICROSOFT;
	if (!try_convention(&function, likely, plan) &&
	    !(unstated && try_convention(&function, CONVENTION_MICROSOFT, plan) &&
	      has_evidence(&function))) {
		plan->convention = likely;
		plan->may_be_homed = unstated && !is_optimized(&function);
	} else if (has_declared_parameters(&function, entry) &&
		   !may_lack_parameters(&function, plan->convention)) {
		plan->count = function.count;
	}
	/* A caller need not pass a parameter that the function never uses. */
	for (size_t i = 0; i < plan->count; i++)
		if (function.parameters[i].location.kind != ENTRY_NOWHERE)
			plan->parameters[i].die = function.parameters[i].die.addr;
}
