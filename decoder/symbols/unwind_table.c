/* libdw gives neither the extent of a frame description nor its language data, so this reads
 * .eh_frame_hdr, .eh_frame and .gcc_except_table as the Linux Standard Base lays them out. */
#include "decoder/symbols/unwind_table.h"

#include <dwarf.h>

#include "base/sorted.h"
#include "decoder/format/varint.h"

#define HEADER_BYTES 12
#define ENTRY_BYTES 8

/* An eh_reader is a reader that knows its address, which pc-relative values need. */
struct eh_reader {
	struct reader reader;
	uint64_t start;
};

struct frame_description {
	struct range range;
	uint64_t language_data;
};

static struct eh_reader cursor_at(const struct module *module, uint64_t address)
{
	struct bytes bytes = module_bytes(module, address);
	return (struct eh_reader){reader_over(bytes.data, bytes.size), address};
}

static uint64_t read_encoded(struct eh_reader *cursor, unsigned encoding)
{
	uint64_t here = cursor->start + cursor->reader.offset;
	uint64_t value = 0;
	switch (encoding & 0xf) {
	case DW_EH_PE_uleb128:
		value = varint_read(&cursor->reader);
		break;
	case DW_EH_PE_udata4:
		value = reader_number(&cursor->reader, 4);
		break;
	case DW_EH_PE_sdata4:
		value = (int32_t)reader_number(&cursor->reader, 4);
		break;
	case DW_EH_PE_absptr:
	case DW_EH_PE_udata8:
	case DW_EH_PE_sdata8:
		value = reader_number(&cursor->reader, 8);
		break;
	default:
		reader_fail(&cursor->reader, "an unknown encoding");
	}
	return value && (encoding & 0x70) == DW_EH_PE_pcrel ? here + value : value;
}

/* Finds how a CIE's descriptions encode their addresses and their language data. */
static void read_encodings(struct eh_reader cie, unsigned *addresses, unsigned *data)
{
	reader_bytes(&cie.reader, 9); /* length, id and version */
	struct reader letters = cie.reader;
	reader_text(&cie.reader);
	if (reader_number(&letters, 1) != 'z')
		return;
	for (int i = 0; i < 4; i++) /* two alignments, the return column and a length */
		varint_read(&cie.reader);
	for (uint64_t letter; (letter = reader_number(&letters, 1));) {
		if (letter == 'P')
			read_encoded(&cie, reader_number(&cie.reader, 1));
		else if (letter == 'L')
			*data = reader_number(&cie.reader, 1);
		else if (letter == 'R')
			*addresses = reader_number(&cie.reader, 1);
	}
}

static uint64_t header_address(const struct module *module)
{
	const GElf_Phdr *segment = module_segment(module, PT_GNU_EH_FRAME);
	return segment ? segment->p_vaddr : 0;
}

static struct frame_description description_at(const struct module *module, uint64_t address)
{
	struct eh_reader fde = cursor_at(module, address);
	reader_bytes(&fde.reader, 4);
	unsigned addresses = DW_EH_PE_absptr;
	unsigned data = DW_EH_PE_omit;
	read_encodings(cursor_at(module, fde.start + 4 - reader_number(&fde.reader, 4)), &addresses,
		       &data);
	uint64_t begin = read_encoded(&fde, addresses);
	struct frame_description found = {range_sized(begin, read_encoded(&fde, addresses & 0xf))};
	if (data != DW_EH_PE_omit && varint_read(&fde.reader))
		found.language_data = read_encoded(&fde, data);
	return fde.reader.failure ? (struct frame_description){0} : found;
}

static struct frame_description read_description(const struct module *module, size_t index)
{
	if (module->frame_index.count)
		return description_at(module, module->frame_index.items[index].description);
	uint64_t header = header_address(module);
	struct eh_reader entry = cursor_at(module, header + HEADER_BYTES + index * ENTRY_BYTES + 4);
	return description_at(module, header + read_encoded(&entry, DW_EH_PE_sdata4));
}

void unwind_table_index(struct module *module)
{
	GElf_Shdr frames = module_find_section(module, ".eh_frame").header;
	uint64_t size = header_address(module) ? 0 : frames.sh_size;
	for (uint64_t at = frames.sh_addr; at - frames.sh_addr < size;) {
		struct eh_reader entry = cursor_at(module, at);
		uint64_t length = reader_number(&entry.reader, 4);
		if (!length)
			break;
		/* The next field is 0 in a CIE. */
		uint64_t begin = reader_number(&entry.reader, 4)
					 ? description_at(module, at).range.begin
					 : 0;
		if (begin)
			vector_push(&module->frame_index, (struct frame_entry){begin, at});
		at += 4 + length;
	}
	SORT_BY_ADDRESS(&module->frame_index);
}

size_t unwind_table_count(const struct module *module)
{
	if (module->frame_index.count)
		return module->frame_index.count;
	uint64_t address = header_address(module);
	struct eh_reader header = cursor_at(module, address);
	/* The header must have version 1, and the encodings that every linker uses. */
	if (!address || reader_number(&header.reader, 4) != 0x3b031b01)
		return 0;
	reader_bytes(&header.reader, 4);
	size_t count = reader_number(&header.reader, 4);
	return MIN(count, reader_left(&header.reader) / ENTRY_BYTES);
}

struct range unwind_table_range(const struct module *module, size_t index)
{
	return read_description(module, index).range;
}

static struct frame_description find_description(const struct module *module, uint64_t address)
{
	for (size_t low = 0, high = unwind_table_count(module); low < high;) {
		size_t middle = low + (high - low) / 2;
		struct frame_description found = read_description(module, middle);
		if (range_contains(found.range, address))
			return found;
		if (address < found.range.begin)
			high = middle;
		else
			low = middle + 1;
	}
	return (struct frame_description){0};
}

bool unwind_table_has_landing_pads(const struct module *module, uint64_t address)
{
	return find_description(module, address).language_data;
}

uint64_t unwind_table_landing_pad(const struct module *module, uint64_t call)
{
	struct frame_description found = find_description(module, call);
	if (!found.language_data)
		return 0;
	struct eh_reader data = cursor_at(module, found.language_data);
	unsigned encoding = reader_number(&data.reader, 1);
	uint64_t pads =
		encoding == DW_EH_PE_omit ? found.range.begin : read_encoded(&data, encoding);
	if (reader_number(&data.reader, 1) != DW_EH_PE_omit)
		varint_read(&data.reader); /* where the types are */
	encoding = reader_number(&data.reader, 1);
	uint64_t size = varint_read(&data.reader);
	for (size_t first = data.reader.offset;
	     !data.reader.failure && data.reader.offset - first < size;) {
		uint64_t begin = found.range.begin + read_encoded(&data, encoding);
		struct range calls = range_sized(begin, read_encoded(&data, encoding));
		uint64_t pad = read_encoded(&data, encoding);
		varint_read(&data.reader); /* the action */
		if (range_contains(calls, call))
			return pad ? pads + pad : 0;
	}
	return 0;
}
