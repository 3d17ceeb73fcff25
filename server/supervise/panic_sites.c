#include "server/supervise/panic_sites.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <gelf.h>

#include "base/auxv.h"
#include "server/process/modules.h"

/* Each Rust panic passes through panic_with_hook before it prints anything. The function has had
 * two names, and there are two ways to mangle them. Go's `throw` and `fatal` are for the errors
 * that cannot be recovered from, such as a deadlock. */
static const struct {
	const char *glob;
	enum breakpoint_owner owner;
} sites[] = {
	{"_ZN3std9panicking@(20rust_|15)panic_with_hook17h*", OWNER_RUST_PANICS},
	{"_RNvNtC*3std9panicking@(20rust_|15)panic_with_hook?(.llvm.*)", OWNER_RUST_PANICS},
	{"runtime.@(gopanic|throw|fatal)", OWNER_GO_PANICS},
	{"runtime.recovery", OWNER_GO_RECOVERIES},
};

struct site_search {
	struct process *process;
	Elf *elf;
	uint64_t bias;
};

static void consider(const struct site_search *search, const char *name, uint64_t address)
{
	if (!name || (strncmp(name, "runtime.", 8) != 0 && !strstr(name, "panic_with_hook")))
		return;
	for (size_t i = 0; i < ARRAY_SIZE(sites); i++)
		if (!fnmatch(sites[i].glob, name, FNM_EXTMATCH))
			error_free(process_insert_breakpoint(search->process, sites[i].owner,
							     BREAKPOINT_SOFTWARE,
							     search->bias + address, 1));
}

static void search_symbols(const struct site_search *search, Elf_Data *symbols, size_t names)
{
	GElf_Sym symbol;
	for (int i = 0; gelf_getsym(symbols, i, &symbol); i++)
		if (GELF_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF)
			consider(search, elf_strptr(search->elf, names, symbol.st_name),
				 symbol.st_value);
}

static struct reader reader_at(const Elf_Data *data, uint64_t offset)
{
	struct reader reader = reader_over(data->d_buf, data->d_buf ? data->d_size : 0);
	reader_bytes(&reader, offset);
	return reader;
}

/* A stripped Go program keeps the runtime's own table of functions. This reads the layout that the
 * table has from Go 1.18 on. */
static void search_go_table(const struct site_search *search, const Elf_Data *table)
{
	struct reader header = reader_at(table, 0);
	bool known = reader_number(&header, 4) >> 1 == 0xfffffff0 >> 1;
	reader_bytes(&header, 4);
	uint64_t count = reader_number(&header, 8);
	reader_bytes(&header, 8);
	uint64_t text = reader_number(&header, 8), names = reader_number(&header, 8);
	reader_bytes(&header, 24);
	uint64_t functions = reader_number(&header, 8);
	struct reader index = reader_at(table, functions);
	while (known && text && count-- && reader_left(&index)) {
		uint64_t entry = reader_number(&index, 4);
		struct reader function = reader_at(table, functions + reader_number(&index, 4));
		if (reader_number(&function, 4) != entry)
			return;
		struct reader name = reader_at(table, names + reader_number(&function, 4));
		consider(search, reader_text(&name), text + entry);
	}
}

static void search_sections(const struct site_search *search)
{
	size_t names = 0;
	elf_getshdrstrndx(search->elf, &names);
	const Elf_Data *go_table = NULL;
	GElf_Shdr header;
	for (Elf_Scn *section = NULL;
	     (section = elf_nextscn(search->elf, section)) && gelf_getshdr(section, &header);) {
		if (header.sh_type == SHT_SYMTAB) {
			search_symbols(search, elf_getdata(section, NULL), header.sh_link);
			return;
		}
		if (strstr(elf_strptr(search->elf, names, header.sh_name) ?: "", ".gopclntab"))
			go_table = elf_getdata(section, NULL);
	}
	if (go_table)
		search_go_table(search, go_table);
}

void panic_sites_place(struct process *process)
{
	pid_t tid = process_live_tid(process);
	AUTO_CLOSE int fd = proc_open(tid, "exe", O_RDONLY);
	CLEANUP(buffer_deinit) struct buffer auxv = {0};
	error_free(proc_read(tid, "auxv", &auxv));
	address_t entry = auxv_get(bytes_of(&auxv), AT_ENTRY);
	elf_version(EV_CURRENT);
	Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
	GElf_Ehdr header;
	if (entry && gelf_getehdr(elf, &header) && header.e_machine == EM_X86_64)
		search_sections(&(struct site_search){process, elf, entry - header.e_entry});
	elf_end(elf);
}
