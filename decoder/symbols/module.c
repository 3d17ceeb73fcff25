#include "decoder/symbols/module.h"

#include <elfutils/libdwelf.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <limits.h>
#include <sys/mman.h>

#include "base/shortage.h"
#include "decoder/format/packed.h"
#include "decoder/symbols/debug_info.h"
#include "decoder/symbols/libdw_open.h"
#include "decoder/symbols/unwind_table.h"
#include "decoder/symbols/zstd_sections.h"

size_t path_length_undeleted(const char *path)
{
	static const char mark[] = " (deleted)";
	size_t length = strlen(path), before = length - strlen(mark);
	return length > strlen(mark) && !strcmp(path + before, mark) ? before : length;
}

bool path_is_loader(const char *path)
{
	return !strncmp(basename(path), "ld-linux", 8) || !strncmp(basename(path), "ld-musl", 7);
}

bool path_is_system_library(const char *path)
{
	static const char *const folders[] = {"/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"};
	const char *name = basename(path);
	for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
		if (!strncmp(path, folders[i], strlen(folders[i])) && strstr(name, ".so"))
			return true;
	return !strcmp(path, VDSO_PATH) || path_is_loader(path) || !strncmp(name, "libc.so.", 8) ||
	       !strncmp(name, "libstdc++.so.", 13) || !strncmp(name, "libgcc_s.", 9);
}

static int find_elf(Dwfl_Module *handle, void **context, const char *name, Dwarf_Addr base,
		    char **file, Elf **elf)
{
	struct module *module = *context;
	int fd = module->fd;
	if (fd < 0)
		return dwfl_build_id_find_elf(handle, context, name, base, file, elf);
	module->fd = -1;
	*file = xstrdup(module->file);
	return fd;
}

/* libdwfl asks a second time, once it has debug information, for the part that dwz has shared. */
static int find_debug_file(Dwfl_Module *handle, void **context, const char *name, Dwarf_Addr base,
			   const char *file, const char *link, GElf_Word checksum, char **found)
{
	const struct module *module = *context;
	Dwarf_Addr bias;
	dwfl_module_info(handle, NULL, NULL, NULL, &bias, NULL, NULL, NULL);
	enum file_role role = bias == (Dwarf_Addr)-1 ? FILE_DEBUG : FILE_SHARED_DEBUG;
	int fd = packed_open(module->trace, module->packed[role]);
	if (fd < 0)
		return dwfl_standard_find_debuginfo(handle, context, name, base, file, link,
						    checksum, found);
	*found = xasprintf("/proc/self/fd/%d", fd);
	return fd;
}

static bool has_build_id(int fd, struct bytes wanted)
{
	Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
	const void *id = NULL;
	ssize_t size = elf ? dwelf_elf_gnu_build_id(elf, &id) : -1;
	bool same = id && size == (ssize_t)wanted.size && !memcmp(id, wanted.data, size);
	elf_end(elf);
	return same;
}

/* Names what shows that an open file is not the module's, or returns NULL. */
static const char *find_difference(const struct module *module, int fd)
{
	if (module->build_id.size)
		return has_build_id(fd, module->build_id) ? NULL : "build id";
	if (!module->checksums.code)
		return NULL;
	struct file_checksums found = checksums_of_file(fd);
	return found.code && checksums_agree(found, module->checksums) ? NULL : "checksum";
}

/* Frees `path`, and keeps in `cause` the most telling reason for a failure. */
static bool try_file(struct module *module, char *path, struct error **cause)
{
	AUTO_FREE char *owned = path;
	int fd;
	struct error *error = open_regular_file(path, &fd);
	const char *difference = error ? NULL : find_difference(module, fd);
	if (difference) {
		close(fd);
		error = error_new("%s is not the file that ran: its %s differs", path, difference);
		if (module->state != MODULE_DIFFERS) {
			error_free(*cause);
			*cause = NULL;
		}
		module->state = MODULE_DIFFERS;
	}
	if (!error) {
		module->fd = fd;
		module->file = xstrdup(path);
	} else if (*cause) {
		error_free(error);
	} else {
		*cause = error;
	}
	return !error;
}

/* If `sysroot` is /proc/PID/root, that process may still lead to a file that has been deleted. Only
 * root may open its map_files. */
static bool try_live_file(struct module *module, const char *sysroot)
{
	if (!sysroot || fnmatch("/proc/+([0-9])/root", sysroot, FNM_EXTMATCH) != 0)
		return false;
	AUTO_FREE char *pattern = xasprintf("%.*s{exe,map_files/*,fd/*}",
					    (int)(basename(sysroot) - sysroot), sysroot);
	CLEANUP(globfree) glob_t links = {0};
	glob(pattern, GLOB_BRACE | GLOB_NOSORT, NULL, &links);
	struct error *cause = NULL;
	for (size_t i = 0; i < links.gl_pathc && module->fd < 0; i++) {
		char target[PATH_MAX] = "";
		if (readlink(links.gl_pathv[i], target, sizeof(target) - 1) > 0 &&
		    !strcmp(target, module->path))
			try_file(module, xstrdup(links.gl_pathv[i]), &cause);
	}
	error_free(cause);
	return module->fd >= 0;
}

static bool try_packed_file(struct module *module)
{
	module->packed_fd = packed_open(module->trace, module->packed[FILE_MODULE]);
	module->is_packed = module->packed_fd >= 0;
	if (!module->is_packed)
		return false;
	module->fd = fcntl(module->packed_fd, F_DUPFD_CLOEXEC, 0);
	module->file = xasprintf("/proc/self/fd/%d", module->packed_fd);
	return true;
}

static struct error *find_file(struct module *module, const char *sysroot)
{
	if (try_packed_file(module))
		return NULL;
	AUTO_FREE char *path = xstrdup(module->path);
	size_t length = path_length_undeleted(path);
	if (path[length] && try_live_file(module, sysroot))
		return NULL;
	if (path[length] && !module->build_id.size && !module->checksums.code)
		return error_new("%s has no build id to find it by", path);
	path[length] = 0;
	struct error *cause = NULL;
	if ((sysroot && (try_file(module, xasprintf("%s/%s", sysroot, path + 1), &cause) ||
			 try_file(module, xasprintf("%s/%s", sysroot, basename(path)), &cause))) ||
	    try_file(module, xstrdup(path), &cause)) {
		error_free(cause);
		return NULL;
	}
	return cause;
}

static struct error *use_contents(struct module *module, struct bytes contents)
{
	module->fd = memfd_create("module", MFD_CLOEXEC);
	module->file = xstrdup(module->path);
	if (module->fd < 0 || write(module->fd, contents.data, contents.size) < 0)
		return error_errno(errno, "cannot hold %s in memory", module->path);
	return NULL;
}

static bool start_dwfl(struct module *module, const char *sysroot)
{
	const char *usual = ":.debug:/usr/lib/debug";
	module->debug_path = sysroot ? xasprintf("%s:%s/usr/lib/debug:%s", usual, sysroot, sysroot)
				     : xstrdup(usual);
	module->callbacks = (Dwfl_Callbacks){.find_elf = find_elf,
					     .find_debuginfo = find_debug_file,
					     .debuginfo_path = &module->debug_path};
	module->dwfl = dwfl_begin(&module->callbacks);
	module->handle = dwfl_report_module(module->dwfl, module->name, 0, UINT64_MAX >> 1);
	if (!module->handle)
		return false;
	void **context;
	dwfl_module_info(module->handle, &context, NULL, NULL, NULL, NULL, NULL, NULL);
	*context = module;
	if (module->fd < 0)
		dwfl_module_report_build_id(module->handle, module->build_id.data,
					    module->build_id.size, 0);
	dwfl_report_end(module->dwfl, NULL, NULL);
	module->elf = dwfl_module_getelf(module->handle, &module->elf_bias);
	return module->elf;
}

static void read_segments(struct module *module)
{
	module->image.data = (const uint8_t *)elf_rawfile(module->elf, &module->image.size);
	GElf_Phdr segment;
	for (int i = 0; gelf_getphdr(module->elf, i, &segment); i++)
		vector_push(&module->segments, segment);
}

struct error *module_open(struct module *module, const char *sysroot, struct bytes contents)
{
	elf_version(EV_CURRENT);
	libdw_guard_open();
	module->fd = -1;
	module->state = MODULE_MISSING;
	for (size_t role = 0; role < ARRAY_SIZE(module->packed); role++)
		module->packed[role] =
			packed_find(module->trace, module->path, module->build_id, role);
	struct error *error =
		contents.size ? use_contents(module, contents) : find_file(module, sysroot);
	if ((!error || module->build_id.size) && start_dwfl(module, sysroot)) {
		error_free(error);
		module->state = MODULE_FOUND;
		read_segments(module);
		module->is_go = module_find_section(module, ".go.buildinfo").handle;
		unwind_table_index(module);
		if (!module->file) {
			const char *found = NULL;
			dwfl_module_info(module->handle, NULL, NULL, NULL, NULL, NULL, &found,
					 NULL);
			module->file = xstrdup(found ? found : module->path);
		}
		return NULL;
	}
	if (error)
		return error;
	/* A program may run code from any file that it maps. */
	module->state = MODULE_NO_FILE;
	return NULL;
}

Dwarf *module_dwarf(struct module *module, uint64_t *bias)
{
	*bias = module->elf_bias;
	if (module->state != MODULE_FOUND)
		return NULL;
	shortage_foresee();
	Dwarf *dwarf = dwfl_module_getdwarf(module->handle, bias);
	if (!LIBELF_READS_ZSTD && !module->expanded) {
		const char *debug_file = NULL;
		dwfl_module_info(module->handle, NULL, NULL, NULL, NULL, NULL, NULL, &debug_file);
		module->expanded_fd = zstd_sections_expand(debug_file ? debug_file : module->file);
		if (module->expanded_fd >= 0)
			module->expanded = dwarf_begin(module->expanded_fd, DWARF_C_READ);
		if (!module->expanded)
			cleanup_close(&module->expanded_fd);
	}
	dwarf = module->expanded ? module->expanded : dwarf;
	/* libdw would open the shared DWARF of dwz only at its first use, in the middle of a view.
	 */
	dwarf_getalt(dwarf);
	return dwarf;
}

bool module_next_section(const struct module *module, struct module_section *section)
{
	size_t names = 0;
	elf_getshdrstrndx(module->elf, &names);
	section->handle = elf_nextscn(module->elf, section->handle);
	if (!gelf_getshdr(section->handle, &section->header))
		return false;
	section->name = elf_strptr(module->elf, names, section->header.sh_name) ?: "";
	return true;
}

struct module_section module_find_section(const struct module *module, const char *name)
{
	for (struct module_section section = {0}; module_next_section(module, &section);)
		if (!strcmp(section.name, name))
			return section;
	return (struct module_section){0};
}

const GElf_Phdr *module_segment(const struct module *module, uint32_t type)
{
	vector_each(segment, &module->segments)
		if (segment->p_type == type)
			return segment;
	return NULL;
}

bool module_has_code(const struct module *module, uint64_t address)
{
	vector_each(segment, &module->segments)
		if (segment->p_type == PT_LOAD && segment->p_flags & PF_X &&
		    address - segment->p_vaddr < segment->p_memsz)
			return true;
	return false;
}

bool module_decode(const struct module *module, uint64_t address, struct insn *insn)
{
	struct bytes code = module_bytes(module, address);
	return code.size && insn_decode(insn, address, code.data, code.size);
}

void module_close(struct module *module)
{
	debug_info_close(module);
	if (module->expanded) {
		dwarf_end(module->expanded);
		close(module->expanded_fd);
	}
	if (module->fd >= 0)
		close(module->fd);
	if (module->is_packed)
		close(module->packed_fd);
	dwfl_end(module->dwfl);
	vector_each(function, &module->made)
		free(*function);
	vector_each(text, &module->texts)
		free(*text);
	vector_deinit(&module->made);
	vector_deinit(&module->texts);
	vector_deinit(&module->functions);
	vector_deinit(&module->segments);
	vector_deinit(&module->frame_index);
	map_deinit(&module->imports);
	map_deinit(&module->unknown);
	free(module->debug_path);
	free(module->file);
	free(module->name);
}

uint64_t module_bias(const struct module *module, const struct trace_mapping *mapping)
{
	struct range mapped =
		range_sized(mapping->offset, mapping->range.end - mapping->range.begin);
	uint64_t bias = mapping->range.begin - mapping->offset;
	/* Segments can share a page of the file, and then the segment with code is wanted. */
	const GElf_Phdr *best = NULL;
	vector_each(segment, &module->segments)
		if (segment->p_type == PT_LOAD &&
		    range_overlaps(mapped, range_sized(segment->p_offset, segment->p_filesz)) &&
		    (!best || segment->p_flags & PF_X))
			best = segment;
	return best ? bias + best->p_offset - best->p_vaddr : bias;
}

struct bytes module_bytes(const struct module *module, uint64_t address)
{
	vector_each(segment, &module->segments) {
		uint64_t skip = address - segment->p_vaddr;
		uint64_t offset = segment->p_offset + skip;
		if (segment->p_type == PT_LOAD && skip < segment->p_filesz &&
		    offset < module->image.size)
			return (struct bytes){
				module->image.data + offset,
				MIN(segment->p_filesz - skip, module->image.size - offset)};
	}
	return (struct bytes){0};
}
