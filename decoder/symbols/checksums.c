#include "decoder/symbols/checksums.h"

#include <gelf.h>
#include <string.h>
#include <zlib.h>

/* A checksum that is there is never 0. */
static uint32_t present(uint32_t sum)
{
	return sum ? sum : 1;
}

/* The ELF header and the program headers are left out, because stripping may change them. */
static uint32_t sum_code(Elf *elf, const GElf_Ehdr *header)
{
	size_t size = 0;
	const uint8_t *image = (const uint8_t *)elf_rawfile(elf, &size);
	uint64_t headers_end = sizeof(*header) + (uint64_t)header->e_phnum * sizeof(GElf_Phdr);
	uint32_t sum = 0;
	GElf_Phdr segment;
	for (int i = 0; image && gelf_getphdr(elf, i, &segment); i++) {
		uint64_t begin = MAX(segment.p_offset, headers_end);
		uint64_t end = MIN(range_sized(segment.p_offset, segment.p_filesz).end, size);
		if (segment.p_type == PT_LOAD && segment.p_flags & PF_X && begin < end)
			sum = crc32_z(sum, image + begin, end - begin);
	}
	return present(sum);
}

/* The order of the symbols does not count, since stripping the debug information changes it. */
static uint32_t sum_functions(Elf *elf, Elf_Data *table, size_t names)
{
	uint32_t sum = 0;
	GElf_Sym symbol;
	for (int i = 0; gelf_getsym(table, i, &symbol); i++) {
		const char *name = elf_strptr(elf, names, symbol.st_name);
		if (name && GELF_ST_TYPE(symbol.st_info) == STT_FUNC &&
		    symbol.st_shndx != SHN_UNDEF)
			sum += crc32_z((uint32_t)symbol.st_value, (const uint8_t *)name,
				       strlen(name));
	}
	return present(sum);
}

static uint32_t sum_section(Elf_Scn *section)
{
	const Elf_Data *data = elf_rawdata(section, NULL);
	return data && data->d_buf ? present(crc32_z(0, data->d_buf, data->d_size)) : 0;
}

static struct file_checksums checksums_of_elf(Elf *elf)
{
	struct file_checksums sums = {0};
	GElf_Ehdr header;
	size_t names;
	if (!gelf_getehdr(elf, &header) || elf_getshdrstrndx(elf, &names) != 0)
		return sums;
	GElf_Shdr about;
	for (Elf_Scn *section = NULL;
	     (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &about);) {
		const char *name = elf_strptr(elf, names, about.sh_name) ?: "";
		/* Go's own id stands for the whole program, which is often large. */
		if (!strcmp(name, ".note.go.buildid"))
			return (struct file_checksums){sum_section(section)};
		if (about.sh_type == SHT_SYMTAB)
			sums.functions =
				sum_functions(elf, elf_getdata(section, NULL), about.sh_link);
		if (!strcmp(name, ".debug_line") && !(about.sh_flags & SHF_COMPRESSED))
			sums.lines = sum_section(section);
	}
	sums.code = sum_code(elf, &header);
	return sums;
}

struct file_checksums checksums_of_file(int fd)
{
	elf_version(EV_CURRENT);
	Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
	struct file_checksums sums = checksums_of_elf(elf);
	elf_end(elf);
	return sums;
}

static bool agree(uint32_t a, uint32_t b)
{
	return !a || !b || a == b;
}

bool checksums_agree(struct file_checksums a, struct file_checksums b)
{
	return agree(a.code, b.code) && agree(a.functions, b.functions) && agree(a.lines, b.lines);
}
