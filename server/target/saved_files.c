/* Reads a saved process's memory and files: from the core where it holds them, and otherwise from
 * the program and libraries on this machine. */
#include <elfutils/libdwelf.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>

#include "base/auxv.h"
#include "decoder/format/packed.h"
#include "proto/reply.h"
#include "server/target/saved_internal.h"

/* Says whether the mapping was in place at the moment served. */
static bool is_present(const struct saved *saved, const struct trace_mapping *mapping)
{
	return trace_image_mapping(saved->image, saved->epoch, mapping->range.begin) == mapping;
}

void saved_find_modules(struct saved *saved)
{
	address_t entry = auxv_get(saved->image->process.auxv, AT_ENTRY);
	vector_each(mapping, &saved->image->mappings) {
		if (!(mapping->protection & PROT_EXEC) || mapping->path[0] != '/' ||
		    !(saved->past || is_present(saved, mapping)))
			continue;
		struct module *module = symbols_module(saved->symbols, saved->image, mapping);
		struct saved_module loaded = {module, module_bias(module, mapping)};
		if (range_contains(mapping->range, entry))
			saved->program = module;
		bool listed = false;
		vector_each(other, &saved->modules)
			listed |= other->module == module && other->bias == loaded.bias;
		if (!listed)
			vector_push(&saved->modules, loaded);
	}
}

/* Reads a module's read-only data. A trace file lists only the mappings of code, but the other
 * segments of each file lie at a known distance from the code. */
static size_t read_constants(const struct saved *saved, address_t address, void *bytes, size_t size)
{
	vector_each(loaded, &saved->modules) {
		uint64_t own = address - loaded->bias;
		vector_each(segment, &loaded->module->segments) {
			if (segment->p_type != PT_LOAD || segment->p_flags & PF_W ||
			    own - segment->p_vaddr >= segment->p_filesz)
				continue;
			struct bytes found = module_bytes(loaded->module, own);
			if (found.size)
				memcpy(bytes, found.data, MIN(size, found.size));
			return MIN(size, found.size);
		}
	}
	return 0;
}

static bool is_file_backed(const struct elf_core *core, address_t address)
{
	vector_each(file, &core->files)
		if (range_contains(file->range, address))
			return true;
	return false;
}

static size_t read_piece(struct saved *saved, address_t address, void *bytes, size_t size)
{
	const struct elf_core *core = saved->trace->core;
	const struct core_segment *segment = core ? elf_core_segment(core, address) : NULL;
	/* Writable memory cannot come from a module's file, since the program may have changed
	 * it. */
	if (!saved->has_memory && segment && segment->flags & PF_W)
		return 0;
	size = segment ? MIN(size, segment->range.end - address) : size;
	size_t count =
		symbols_read(saved->symbols, saved->image, saved->epoch, address, bytes, size);
	if (count || !core)
		return count ? count : read_constants(saved, address, bytes, size);
	/* A core leaves out anonymous memory that was never written. GDB too reads it as zeros. */
	if (!segment || !saved->has_memory || core->cut || is_file_backed(core, address))
		return 0;
	memset(bytes, 0, size);
	return size;
}

size_t saved_read_memory(struct target *target, pid_t pid, address_t address, void *bytes,
			 size_t size)
{
	(void)pid;
	size_t done = 0;
	for (size_t count = 1; count && done < size; done += count)
		count = read_piece(saved_of(target), address + done, (char *)bytes + done,
				   size - done);
	return done;
}

bool saved_path_is_in_proc(const char *path)
{
	return !strncmp(path, "/proc/", strlen("/proc/"));
}

const char *saved_target_program(struct target *target)
{
	const struct module *program = saved_of(target)->program;
	return program && program->state == MODULE_FOUND ? program->file : NULL;
}

struct error *saved_read_executable(struct target *target, pid_t pid, struct buffer *path)
{
	(void)pid;
	if (!saved_target_program(target))
		return error_errno(ENOENT, "the program");
	const char *file = saved_target_program(target);
	/* GDB then asks for the file by the name that it had in the process. */
	if (saved_path_is_in_proc(file))
		file = saved_of(target)->program->path;
	AUTO_FREE char *absolute = *file == '/' ? NULL : realpath(file, NULL);
	buffer_append_text(path, absolute ?: file);
	return NULL;
}

static bool is_library(const struct saved *saved, const struct module *module)
{
	return module != saved->program && module->state == MODULE_FOUND;
}

void saved_target_library_folders(struct target *target, struct buffer *folders)
{
	const struct saved *saved = saved_of(target);
	vector_each(loaded, &saved->modules) {
		const char *file = loaded->module->file;
		if (is_library(saved, loaded->module) && !loaded->module->system &&
		    !loaded->module->is_packed && !strpbrk(file, ":\n"))
			buffer_printf(folders, "%s%.*s", folders->size ? ":" : "",
				      (int)(basename(file) - file), file);
	}
}

/* Lists the libraries from the mappings, for when the dynamic linker's own list was not saved. */
struct error *saved_list_libraries(struct target *target, pid_t pid, struct buffer *xml)
{
	(void)pid;
	const struct saved *saved = saved_of(target);
	buffer_append_text(xml, "<library-list-svr4 version=\"1.0\">");
	vector_each(loaded, &saved->modules) {
		vector_each(segment, &loaded->module->segments) {
			if (segment->p_type != PT_DYNAMIC || !is_library(saved, loaded->module))
				continue;
			address_t dynamic = loaded->bias + segment->p_vaddr;
			buffer_append_text(xml, "<library name=\"");
			reply_xml_text(xml, loaded->module->is_packed ? loaded->module->path
								      : loaded->module->file);
			buffer_printf(xml,
				      "\" lm=\"0x%" PRIx64 "\" l_addr=\"0x%" PRIx64
				      "\" l_ld=\"0x%" PRIx64 "\" lmid=\"0x0\"/>",
				      dynamic, loaded->bias, dynamic);
		}
	}
	buffer_append_text(xml, "</library-list-svr4>");
	return NULL;
}

static void append_mapping(struct buffer *text, struct range range, uint32_t flags, uint64_t offset,
			   const char *name)
{
	buffer_printf(text, "%08" PRIx64 "-%08" PRIx64 " %c%c%cp %08" PRIx64 " 00:00 0 %s\n",
		      range.begin, range.end, flags & PF_R ? 'r' : '-', flags & PF_W ? 'w' : '-',
		      flags & PF_X ? 'x' : '-', offset, name);
}

/* Appends the text of /proc/PID/maps. GDB finds the vDSO there, and shows the text for `info proc
 * mappings`. */
static void append_maps(const struct saved *saved, struct buffer *text)
{
	const struct elf_core *core = saved->trace->core;
	if (!core) {
		vector_each(mapping, &saved->image->mappings)
			if (is_present(saved, mapping))
				append_mapping(text, mapping->range, PF_R | PF_X, mapping->offset,
					       mapping->path);
		return;
	}
	address_t vdso = auxv_get(bytes_of(&core->auxv), AT_SYSINFO_EHDR);
	size_t next = 0;
	vector_each(segment, &core->segments) {
		while (next < core->files.count &&
		       core->files.items[next].range.begin < segment->range.begin)
			next++;
		const struct core_file *file =
			next < core->files.count ? &core->files.items[next] : NULL;
		if (file && file->range.begin == segment->range.begin)
			append_mapping(text, segment->range, segment->flags, file->offset,
				       file->path);
		else
			append_mapping(text, segment->range, segment->flags, 0,
				       segment->range.begin == vdso ? "[vdso]" : "");
	}
}

/* Makes up a file of /proc/PID. The pid may be another process's by now, so nothing comes from the
 * real /proc. */
static int open_in_proc(const struct saved *saved, const char *name)
{
	CLEANUP(buffer_deinit) struct buffer text = {0};
	struct bytes arguments = saved->image->process.arguments;
	if (!strcmp(name, "maps"))
		append_maps(saved, &text);
	else if (!strcmp(name, "cmdline"))
		buffer_append(&text, arguments.data, arguments.size);
	errno = ENOENT;
	int fd = text.size ? memfd_create(name, MFD_CLOEXEC) : -1;
	if (fd < 0 || pwrite(fd, text.data, text.size, 0) >= 0)
		return fd;
	close(fd);
	return -1;
}

/* Finds a module by its path or by the start of its name. The dynamic linker knows a library by a
 * link such as libz.so.1, and the kernel knows it as libz.so.1.2. */
static const struct module *find_module_named(const struct saved *saved, const char *path)
{
	const struct module *found = NULL;
	const char *name = basename(path);
	size_t length = strlen(name);
	vector_each(loaded, &saved->modules) {
		const struct module *module = loaded->module;
		const char *own = basename(module->path);
		if (!strcmp(module->path, path) || (module->file && !strcmp(module->file, path)))
			return module;
		if (strstr(name, ".so") && !strncmp(own, name, length) &&
		    strchr(". ", own[length]) && !strstr(path, "/debug/") &&
		    !strstr(path, "/.debug/"))
			found = module;
	}
	return found;
}

/* GDB looks for a debug file in several folders, by the name that the module gives or by its build
 * id. */
static const struct trace_file *find_packed_debug_file(const struct saved *saved, const char *path)
{
	vector_each(loaded, &saved->modules) {
		const struct module *module = loaded->module;
		const struct trace_file *file = module->packed[FILE_DEBUG];
		const char *link = file && module->elf
					   ? dwelf_elf_gnu_debuglink(module->elf, &(GElf_Word){0})
					   : NULL;
		if (file && strcmp(path, module->path) != 0 &&
		    (!strcmp(basename(path), basename(file->about.name)) ||
		     (link && !strcmp(basename(path), link))))
			return file;
	}
	return NULL;
}

bool saved_target_is_packed(struct target *target)
{
	return saved_of(target)->trace->files.count;
}

static int open_plainly(const char *path)
{
	int fd = -1;
	struct error *error = open_regular_file(path, &fd);
	int cause = error && error->number ? error->number : ENOENT;
	error_free(error);
	errno = cause;
	return error ? -1 : fd;
}

int saved_open_file(struct target *target, pid_t pid, const char *path, int flags, mode_t mode)
{
	(void)pid, (void)mode;
	const struct saved *saved = saved_of(target);
	errno = EROFS;
	if ((flags & O_ACCMODE) != O_RDONLY || flags & (O_CREAT | O_TRUNC))
		return -1;
	if (saved_path_is_in_proc(path) && !strstr(path, "/root/"))
		return open_in_proc(saved, basename(path));
	if (find_packed_debug_file(saved, path))
		return packed_open(saved->trace, find_packed_debug_file(saved, path));
	const struct module *module = find_module_named(saved, path);
	errno = ENOENT;
	if (module)
		return module->state == MODULE_FOUND ? open_plainly(module->file) : -1;
	AUTO_FREE char *rooted = saved->sysroot ? xasprintf("%s/%s", saved->sysroot, path) : NULL;
	int fd = rooted ? open_plainly(rooted) : -1;
	return fd >= 0 ? fd : open_plainly(path);
}
