#include "server/probe/compile/bytecode.h"

#include "base/vector.h"

typedef VECTOR(size_t) jump_list;

const uint8_t argument_registers[] = {DWARF_RDI, DWARF_RSI, DWARF_RDX,
				      DWARF_RCX, DWARF_R8,  DWARF_R9};

size_t code_operand_size(enum opcode opcode)
{
	static const uint8_t sizes[UINT8_MAX + 1] = {
		[OP_EXT] = 1,     [OP_ZERO_EXT] = 1, [OP_PICK] = 1,    [OP_CONST8] = 1,
		[OP_CONST16] = 2, [OP_CONST32] = 4,  [OP_CONST64] = 8, [OP_REG] = 2,
		[OP_GETV] = 2,    [OP_GOTO] = 2,     [OP_IF_GOTO] = 2};
	return sizes[(uint8_t)opcode];
}

static void operation(struct buffer *code, enum opcode opcode, uint64_t operand)
{
	buffer_append_byte(code, opcode);
	for (size_t i = code_operand_size(opcode); i-- > 0;)
		buffer_append_byte(code, operand >> 8 * i);
}

void code_end(struct buffer *code)
{
	if (code->size)
		CODE(code, OP_END);
}

void code_constant(struct buffer *code, uint64_t value)
{
	operation(code, value >> 32 ? OP_CONST64 : value >> 8 ? OP_CONST32 : OP_CONST8, value);
}

void code_add(struct buffer *code, int64_t offset)
{
	if (!offset)
		return;
	code_constant(code, offset);
	CODE(code, OP_ADD);
}

void code_register(struct buffer *code, unsigned number)
{
	operation(code, OP_REG, number);
}

void code_file_address(struct buffer *code, uint64_t address)
{
	code_register(code, REGISTER_BIAS);
	code_add(code, (int64_t)address);
}

void code_load(struct buffer *code, unsigned size)
{
	unsigned log = 31 - __builtin_clz(size), low = 1 << log;
	if (low == size) {
		CODE(code, OP_REF8 + log);
		return;
	}
	/* An odd size takes two loads that overlap, so that no byte beyond the value is touched. */
	CODE(code, OP_DUP, OP_REF8 + log, OP_SWAP);
	code_add(code, size - low);
	CODE(code, OP_REF8 + log, OP_CONST8, 8 * (size - low), OP_LSH, OP_BIT_OR);
}

void code_extend(struct buffer *code, unsigned bits, bool is_signed)
{
	if (bits && bits < 64)
		operation(code, is_signed ? OP_EXT : OP_ZERO_EXT, bits);
}

size_t code_jump(struct buffer *code, enum opcode opcode)
{
	operation(code, opcode, 0);
	return code->size - 2;
}

void code_land(struct buffer *code, size_t jump)
{
	code->data[jump] = code->size >> 8;
	code->data[jump + 1] = code->size;
}

void code_make_span(struct buffer *code)
{
	CODE(code, OP_DUP);
	code_constant(code, SPAN_MOST);
	CODE(code, OP_LESS_UNSIGNED);
	size_t fits = code_jump(code, OP_IF_GOTO);
	CODE(code, OP_POP);
	code_constant(code, SPAN_MOST);
	code_land(code, fits);
	CODE(code, OP_CONST8, SPAN_SHIFT, OP_LSH, OP_SWAP, OP_ZERO_EXT, SPAN_SHIFT, OP_BIT_OR);
}

/* Pushes the character at `index` in the text whose address is on top of the stack. A text that is
 * `bounded` has its end beneath that. It reads as NUL past its end, so that it ends as a string
 * does, and a NUL inside it reads as 0x100. */
static void peek_text(struct buffer *code, size_t index, bool bounded)
{
	CODE(code, OP_DUP);
	code_add(code, (int64_t)index);
	if (!bounded) {
		CODE(code, OP_REF8);
		return;
	}
	CODE(code, OP_DUP, OP_PICK, 3, OP_LESS_UNSIGNED, OP_LOG_NOT);
	size_t past = code_jump(code, OP_IF_GOTO);
	CODE(code, OP_REF8, OP_DUP, OP_LOG_NOT, OP_CONST8, 8, OP_LSH, OP_BIT_OR);
	size_t done = code_jump(code, OP_GOTO);
	code_land(code, past);
	CODE(code, OP_POP, OP_CONST8, 0);
	code_land(code, done);
}

static void land_all(struct buffer *code, jump_list *jumps)
{
	vector_each(jump, jumps)
		code_land(code, *jump);
	vector_deinit(jumps);
}

/* Replaces the character on top of the stack with whether it is outside a glob's set. `text` points
 * just after the set's opening bracket. Returns the text that follows the set. */
static const char *test_set(struct buffer *code, const char *text)
{
	bool negated = *text == '!' || *text == '^';
	text += negated;
	code_constant(code, 0);
	do {
		uint8_t low = *text++, high = low;
		if (text[0] == '-' && text[1] != ']') {
			high = text[1];
			text += 2;
		}
		CODE(code, OP_PICK, 1, OP_CONST8, low, OP_SUB);
		code_constant(code, high < low ? 0 : high - low + 1);
		CODE(code, OP_LESS_UNSIGNED, OP_BIT_OR);
	} while (*text != ']');
	if (!negated)
		CODE(code, OP_LOG_NOT);
	CODE(code, OP_SWAP, OP_LOG_NOT, OP_BIT_OR); /* No set holds the NUL. */
	return text + 1;
}

static bool starts_set(const char *text)
{
	if (*text++ != '[')
		return false;
	text += *text == '!' || *text == '^';
	return *text && strchr(text + 1, ']');
}

/* Tests the string on top of the stack against the pattern up to its next star, or else through its
 * terminating NUL. A mismatch takes a jump that is added to `misses`. The stack is left as it was
 * either way. Returns how many bytes of the string were tested. */
static size_t test_run(struct buffer *code, const char **pattern, bool is_glob, bool bounded,
		       jump_list *misses)
{
	const char *text = *pattern;
	size_t count = 0;
	for (bool more = true; more && !(is_glob && *text == '*'); count++) {
		peek_text(code, count, bounded);
		more = *text;
		if (is_glob && *text == '?') {
			CODE(code, OP_LOG_NOT);
			text++;
		} else if (is_glob && starts_set(text)) {
			text = test_set(code, text + 1);
		} else {
			text += is_glob && text[0] == '\\' && text[1];
			CODE(code, OP_CONST8, *text, OP_SUB);
			text += more;
		}
		vector_push(misses, code_jump(code, OP_IF_GOTO));
	}
	*pattern = text;
	return count;
}

/* The text between two stars can be matched at the first place where it fits, so the code never has
 * to go back to an earlier star. */
void code_match(struct buffer *code, const char *text, bool is_glob, bool bounded)
{
	jump_list failures = {0};
	if (bounded)
		CODE(code, OP_PICK, 1, OP_ADD, OP_SWAP);
	size_t length = test_run(code, &text, is_glob, bounded, &failures);
	while (*text == '*') {
		text += strspn(text, "*");
		if (!*text)
			break;
		code_add(code, (int64_t)length);
		size_t again = code->size;
		jump_list misses = {0};
		length = test_run(code, &text, true, bounded, &misses);
		size_t found = code_jump(code, OP_GOTO);
		land_all(code, &misses);
		peek_text(code, 0, bounded);
		CODE(code, OP_LOG_NOT);
		vector_push(&failures, code_jump(code, OP_IF_GOTO));
		code_add(code, 1);
		operation(code, OP_GOTO, again);
		code_land(code, found);
	}
	CODE(code, OP_POP, OP_CONST8, 1);
	size_t done = code_jump(code, OP_GOTO);
	land_all(code, &failures);
	CODE(code, OP_POP, OP_CONST8, 0);
	code_land(code, done);
	if (bounded)
		CODE(code, OP_SWAP, OP_POP);
}
