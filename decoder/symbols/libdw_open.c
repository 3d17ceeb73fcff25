#include "decoder/symbols/libdw_open.h"

#include <elfutils/libdwfl.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <link.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#include "base/map.h"
#include "decoder/format/source.h"

/* The names by which a build of libdw may import open. */
#define OPEN_NAMES "@(open?(64)|__open?(64)_2)"
/* libdw reads the vDSO and the deleted libraries of a live process through these files. */
#define PROCESS_FILES "/proc/+([0-9])/@(auxv|mem)"

static int open_for_libdw(const char *path, int flags, mode_t mode)
{
	static _Thread_local uint64_t last_refused; /* libdw may try a path twice in a row. */
	const char *kind = irregular_file_kind(path);
	if (!kind || !fnmatch(PROCESS_FILES, path, FNM_EXTMATCH))
		return open(path, flags | O_NONBLOCK | O_NOCTTY, mode);
	uint64_t hash = map_hash_bytes(path, strlen(path));
	if (hash != last_refused && strcmp(kind, "a directory") != 0)
		notice("%s is %s, not a regular file; its debug information is left out", path,
		       kind);
	last_refused = hash;
	errno = ENOENT;
	return -1;
}

/* The loader has already added the library's bias to the addresses in its dynamic section. */
static uintptr_t dynamic_value(const struct link_map *library, int tag)
{
	for (const Elf64_Dyn *entry = library->l_ld; entry->d_tag != DT_NULL; entry++)
		if (entry->d_tag == tag)
			return entry->d_un.d_val;
	return 0;
}

/* Whether the loader has made the page at one of the library's own addresses read-only. */
static bool is_relro(const struct link_map *library, uint64_t address)
{
	const Elf64_Ehdr *header = (const void *)library->l_addr;
	const Elf64_Phdr *segments = (const void *)(library->l_addr + header->e_phoff);
	for (const Elf64_Phdr *each = segments; each < segments + header->e_phnum; each++)
		if (each->p_type == PT_GNU_RELRO)
			return address >= each->p_vaddr &&
			       address < align_down(each->p_vaddr + each->p_memsz, getpagesize());
	return false;
}

/* Redirects the imports of open in one table of relocations, and returns whether it had any. */
static bool redirect_open(const struct link_map *library, int table_tag, int size_tag)
{
	const Elf64_Rela *table = (const void *)dynamic_value(library, table_tag);
	const Elf64_Sym *symbols = (const void *)dynamic_value(library, DT_SYMTAB);
	const char *names = (const char *)dynamic_value(library, DT_STRTAB);
	size_t count = dynamic_value(library, size_tag) / sizeof(*table);
	bool found = false;
	for (size_t i = 0; table && symbols && i < count; i++) {
		size_t symbol = ELF64_R_SYM(table[i].r_info);
		if (!symbol || fnmatch(OPEN_NAMES, names + symbols[symbol].st_name, FNM_EXTMATCH))
			continue;
		void **slot = (void **)(library->l_addr + table[i].r_offset);
		void *page = (void *)align_down((uintptr_t)slot, getpagesize());
		if (mprotect(page, 1, PROT_READ | PROT_WRITE) != 0)
			return false;
		*slot = open_for_libdw;
		found = !is_relro(library, table[i].r_offset) || mprotect(page, 1, PROT_READ) == 0;
	}
	return found;
}

static void install_guard(void)
{
	struct link_map *libdw;
	/* The text of the version lies in the library. A build with -fno-plt imports by DT_RELA. */
	if (!dladdr1(dwfl_version(NULL), &(Dl_info){0}, (void **)&libdw, RTLD_DL_LINKMAP) ||
	    !(redirect_open(libdw, DT_JMPREL, DT_PLTRELSZ) ||
	      redirect_open(libdw, DT_RELA, DT_RELASZ)))
		notice("cannot check the files that libdw opens; a pipe among them would block it");
}

void libdw_guard_open(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, install_guard);
}
