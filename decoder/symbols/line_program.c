#include "decoder/symbols/line_program.h"

#include <gelf.h>

#include "decoder/format/varint.h"

struct line_machine {
	struct reader program;
	uint8_t instruction_bytes;
	bool starts_as_statement;
	int8_t line_base;
	uint8_t line_range;
	uint8_t opcode_base;
	const uint8_t *operand_counts; /* of the standard opcodes, from 1 */
	struct line_row row;
	line_rows rows;
};

/* libdw has already expanded a compressed section in place. */
static Elf_Data *find_section(Dwarf_Die *unit)
{
	Elf *elf = dwarf_getelf(dwarf_cu_getdwarf(unit->cu));
	size_t names = 0;
	elf_getshdrstrndx(elf, &names);
	GElf_Shdr header;
	for (Elf_Scn *section = NULL; gelf_getshdr(section = elf_nextscn(elf, section), &header);) {
		const char *name = elf_strptr(elf, names, header.sh_name) ?: "";
		if (!strcmp(name, ".debug_line") || !strcmp(name, ".zdebug_line"))
			return elf_getdata(section, NULL);
	}
	return NULL;
}

/* Reads the header's numbers, and skips its names of files, which libdw gives. */
static bool read_header(struct line_machine *self, struct reader section)
{
	uint64_t length = reader_number(&section, 4);
	size_t offset_bytes = length == UINT32_MAX ? 8 : 4;
	if (offset_bytes == 8)
		length = reader_number(&section, 8);
	const uint8_t *bytes = reader_bytes(&section, length);
	self->program = reader_over(bytes, bytes ? length : 0);
	uint64_t version = reader_number(&self->program, 2);
	reader_bytes(&self->program, version >= 5 ? 2 : 0); /* the sizes of addresses */
	length = reader_number(&self->program, offset_bytes);
	bytes = reader_bytes(&self->program, length);
	struct reader header = reader_over(bytes, bytes ? length : 0);
	self->instruction_bytes = reader_number(&header, 1);
	reader_bytes(&header, version >= 4); /* the operations in one instruction */
	self->starts_as_statement = reader_number(&header, 1);
	self->line_base = (int8_t)reader_number(&header, 1);
	self->line_range = reader_number(&header, 1);
	self->opcode_base = reader_number(&header, 1);
	self->operand_counts = reader_bytes(&header, self->opcode_base - 1);
	return !header.failure && self->line_range && version >= 2 && version <= 5;
}

static uint64_t read_signed(struct reader *reader)
{
	uint64_t value = 0, byte;
	unsigned shift = 0;
	do {
		byte = reader_number(reader, 1);
		value |= (byte & 0x7f) << shift;
		shift += 7;
	} while (byte & 0x80 && shift < 64);
	return byte & 0x40 && shift < 64 ? value | UINT64_MAX << shift : value;
}

static void start_sequence(struct line_machine *self)
{
	self->row =
		(struct line_row){.file = 1, .line = 1, .is_statement = self->starts_as_statement};
	self->rows.count = 0;
}

static void add_row(struct line_machine *self)
{
	if (!self->rows.count ||
	    self->row.address >= self->rows.items[self->rows.count - 1].address)
		vector_push(&self->rows, self->row);
	self->row.ends_prologue = false;
}

static void run_extended(struct line_machine *self, sequence_visitor *visit, void *context)
{
	uint64_t length = varint_read(&self->program);
	const uint8_t *bytes = reader_bytes(&self->program, length);
	struct reader operands = reader_over(bytes, bytes ? length : 0);
	uint64_t opcode = reader_number(&operands, 1);
	if (opcode == DW_LNE_set_address)
		self->row.address = reader_number(&operands, sizeof(self->row.address));
	if (opcode != DW_LNE_end_sequence)
		return;
	/* A row at the very end has no code, and would seem to be in the next function. */
	line_rows *rows = &self->rows;
	while (rows->count && rows->items[rows->count - 1].address >= self->row.address)
		rows->count--;
	vector_push(rows, (struct line_row){self->row.address});
	if (rows->count > 1)
		visit(context, rows);
	start_sequence(self);
}

static void advance(struct line_machine *self, uint64_t instructions, uint64_t lines)
{
	self->row.address += instructions * self->instruction_bytes;
	self->row.line = (int)(self->row.line + lines);
}

static void run_standard(struct line_machine *self, unsigned opcode)
{
	switch (opcode) {
	case DW_LNS_copy:
		add_row(self);
		break;
	case DW_LNS_advance_pc:
		advance(self, varint_read(&self->program), 0);
		break;
	case DW_LNS_advance_line:
		advance(self, 0, read_signed(&self->program));
		break;
	case DW_LNS_set_file:
		self->row.file = varint_read(&self->program);
		break;
	case DW_LNS_negate_stmt:
		self->row.is_statement = !self->row.is_statement;
		break;
	case DW_LNS_const_add_pc:
		advance(self, (UINT8_MAX - self->opcode_base) / self->line_range, 0);
		break;
	case DW_LNS_fixed_advance_pc:
		self->row.address += reader_number(&self->program, 2);
		break;
	case DW_LNS_set_prologue_end:
		self->row.ends_prologue = true;
		break;
	default:
		for (unsigned i = 0; i < self->operand_counts[opcode - 1]; i++)
			varint_read(&self->program);
	}
}

void line_program_run(Dwarf_Die *unit, sequence_visitor *visit, void *context)
{
	const Elf_Data *data = find_section(unit);
	struct reader section =
		data && data->d_buf ? reader_over(data->d_buf, data->d_size) : reader_over(NULL, 0);
	reader_bytes(&section, die_number(unit, DW_AT_stmt_list, UINT64_MAX));
	struct line_machine self = {0};
	if (!read_header(&self, section))
		return;
	start_sequence(&self);
	while (reader_left(&self.program)) {
		unsigned opcode = reader_number(&self.program, 1),
			 special = opcode - self.opcode_base;
		if (opcode >= self.opcode_base) {
			advance(&self, special / self.line_range,
				self.line_base + (int)(special % self.line_range));
			add_row(&self);
		} else if (opcode) {
			run_standard(&self, opcode);
		} else {
			run_extended(&self, visit, context);
		}
	}
	vector_deinit(&self.rows);
}
