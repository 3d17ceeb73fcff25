#include "decoder/symbols/zstd_sections.h"

#include <gelf.h>
#include <sys/mman.h>
#include <zstd.h>

#include "base/alloc.h"
#include "decoder/format/chunk.h"
#include "decoder/format/source.h"

#define COMPRESSION_ZSTD 2 /* ELFCOMPRESS_ZSTD, which older headers lack */
#define MAX_EXPANDED (UINT64_C(8) << 30)
#define MAX_RATIO 256 /* of all that is expanded, to the file */

struct expanded_file {
	int fd;
	uint64_t size;
	uint64_t limit;
};

static bool append(struct expanded_file *copy, const void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = copy->size + size - done > copy->limit
					? -1
					: pwrite(copy->fd, (const char *)bytes + done, size - done,
						 (off_t)copy->size);
		if (count <= 0)
			return false;
		done += count;
		copy->size += count;
	}
	return true;
}

static bool append_expanded(struct expanded_file *copy, struct bytes packed, uint64_t size)
{
	AUTO_FREE void *bytes = size <= copy->limit ? malloc(size + 1) : NULL;
	return bytes && ZSTD_decompress(bytes, size, packed.data, packed.size) == size &&
	       append(copy, bytes, size);
}

static bool is_zstd(Elf_Scn *section, struct bytes file, GElf_Shdr *header, GElf_Chdr *packing)
{
	return gelf_getshdr(section, header) && header->sh_flags & SHF_COMPRESSED &&
	       header->sh_offset <= file.size && header->sh_size <= file.size - header->sh_offset &&
	       header->sh_size >= sizeof(*packing) && gelf_getchdr(section, packing) &&
	       packing->ch_type == COMPRESSION_ZSTD;
}

/* Each expanded section goes at the end of the copy, and its header is made to point there. */
static bool expand(Elf *elf, struct bytes file, uint64_t headers, struct expanded_file *copy)
{
	GElf_Shdr header;
	GElf_Chdr packing;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		if (!is_zstd(section, file, &header, &packing))
			continue;
		if (copy->fd < 0) {
			copy->fd = memfd_create("expanded", MFD_CLOEXEC);
			if (copy->fd < 0 || !append(copy, file.data, file.size))
				return false;
		}
		uint64_t begin = copy->size = align_up(copy->size, sizeof(uint64_t));
		struct bytes packed = {file.data + header.sh_offset + sizeof(packing),
				       header.sh_size - sizeof(packing)};
		if (!append_expanded(copy, packed, packing.ch_size))
			return false;
		header.sh_flags &= ~(uint64_t)SHF_COMPRESSED;
		header.sh_offset = begin;
		header.sh_size = packing.ch_size;
		header.sh_addralign = packing.ch_addralign;
		if (pwrite(copy->fd, &header, sizeof(header),
			   (off_t)(headers + elf_ndxscn(section) * sizeof(header))) < 0)
			return false;
	}
	return copy->fd >= 0;
}

int zstd_sections_expand(const char *path)
{
	AUTO_CLOSE int fd = -1;
	error_free(open_regular_file(path, &fd));
	Elf *elf = fd < 0 ? NULL : elf_begin(fd, ELF_C_READ_MMAP, NULL);
	struct bytes file = {0};
	struct expanded_file copy = {.fd = -1};
	GElf_Ehdr header;
	if (elf && gelf_getehdr(elf, &header) && header.e_ident[EI_CLASS] == ELFCLASS64 &&
	    header.e_ident[EI_DATA] == ELFDATA2LSB) {
		file.data = (const uint8_t *)elf_rawfile(elf, &file.size);
		copy.limit = file.size + MIN(file.size * MAX_RATIO, MAX_EXPANDED);
	}
	bool expanded = file.data && expand(elf, file, header.e_shoff, &copy);
	elf_end(elf);
	if (expanded)
		return copy.fd;
	cleanup_close(&copy.fd);
	return -1;
}
