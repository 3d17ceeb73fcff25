/* Runs the line programs of DWARF 2 to 5.
 *
 * libdw sorts the rows of a unit by address, and forgets which sequence each came from. But a
 * linker leaves the sequence of code that it has dropped at address 0, from where a long one
 * reaches into live code. Only a reader that keeps the sequences apart can leave it out. */
#pragma once

#include "base/vector.h"
#include "decoder/symbols/die.h"

/* A row holds from its address up to that of the next row. */
struct line_row {
	uint64_t address;
	uint32_t file; /* an index for dwarf_filesrc */
	int line;      /* 0 for code that has no line, and in the last row of a sequence */
	bool is_statement;
	bool ends_prologue;
};

typedef VECTOR(struct line_row) line_rows;

/* Takes a sequence of at least two rows, in order of address. The rows are only lent. */
typedef void sequence_visitor(void *context, const line_rows *rows);

/* Calls `visit` for each sequence of a unit, up to any damage. Addresses are the DWARF's. */
void line_program_run(Dwarf_Die *unit, sequence_visitor *visit, void *context);
