/* trstub pack adds a core's or a trace's programs, libraries and debug files to it. */
#include <elfutils/libdwelf.h>
#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/printable.h"
#include "base/units.h"
#include "decoder/symbols/symbols.h"
#include "server/commands/commands.h"
#include "server/save/output.h"

#define PART_BYTES (4 << 20)
#define COPY_BYTES (64 << 10)
#define LEVEL 3

struct pack_settings {
	const char *output;
	const char *sysroot;
};

struct packer {
	const struct trace *trace;
	int fd;
	uint64_t added; /* bytes */
	size_t files;
	size_t missing;
};

/* Copies the file as far as more chunks may follow. A core's holes stay holes. */
static struct error *copy_start(const struct trace *trace, int fd, bool sparse)
{
	AUTO_FREE uint8_t *bytes = xmalloc(COPY_BYTES);
	uint64_t end = trace->last_chunks.offset + trace->last_chunks.size;
	for (uint64_t at = 0; at < end; at += COPY_BYTES) {
		size_t size = MIN(end - at, COPY_BYTES);
		if (source_read(&trace->source, at, bytes, size) != size)
			return error_new("cannot read all of %s", trace->name);
		if (sparse && at + size < end && !bytes[0] && !memcmp(bytes, bytes + 1, size - 1))
			lseek(fd, (off_t)size, SEEK_CUR);
		else
			TRY(bytes_write_fd((struct bytes){bytes, size}, fd));
	}
	return NULL;
}

static struct error *add_file(struct packer *packer, const struct module *module,
			      enum file_role role, const char *path)
{
	if (!path || module->packed[role])
		return NULL;
	AUTO_CLOSE int fd = -1;
	TRY(open_regular_file(path, &fd));
	AUTO_FREE uint8_t *part = xmalloc(PART_BYTES);
	CLEANUP(buffer_deinit) struct buffer bytes = {0};
	struct chunk chunk = {CHUNK_FILE, .file = {module->path, module->build_id, role, path,
						   .size = lseek(fd, 0, SEEK_END)}};
	for (; chunk.file.offset < chunk.file.size; chunk.file.offset += PART_BYTES) {
		chunk.body =
			(struct bytes){part, MIN(chunk.file.size - chunk.file.offset, PART_BYTES)};
		if (pread(fd, part, chunk.body.size, (off_t)chunk.file.offset) !=
		    (ssize_t)chunk.body.size)
			return error_new("cannot read all of %s", path);
		bytes.size = 0;
		chunk_encode(&chunk, LEVEL, &bytes);
		TRY(bytes_write_fd(bytes_of(&bytes), packer->fd));
		packer->added += bytes.size;
	}
	packer->files++;
	return NULL;
}

/* Returns the path of the file that dwz has made for some debug information, or NULL. The caller
 * frees it. */
static char *find_shared_debug_file(Dwarf *dwarf, const char *holder)
{
	const char *name = NULL;
	const void *id;
	if (!dwarf || dwelf_dwarf_gnu_debugaltlink(dwarf, &name, &id) <= 0 || !dwarf_getalt(dwarf))
		return NULL;
	AUTO_FREE char *real = realpath(holder, NULL);
	AUTO_FREE char *path =
		*name == '/' || !real
			? xstrdup(name)
			: xasprintf("%.*s%s", (int)(basename(real) - real), real, name);
	return realpath(path, NULL);
}

/* Only an ELF file is packed, so that a crafted trace cannot have us add just any file of the
 * user's. */
static struct error *add_module(struct packer *packer, struct module *module)
{
	packer->missing += module->state == MODULE_MISSING || module->state == MODULE_DIFFERS;
	if (module->state != MODULE_FOUND || !strcmp(module->path, VDSO_PATH))
		return NULL;
	const char *debug_file = NULL;
	Dwarf *dwarf = module_dwarf(module, &(uint64_t){0});
	dwfl_module_info(module->handle, NULL, NULL, NULL, NULL, NULL, NULL, &debug_file);
	AUTO_FREE char *shared =
		find_shared_debug_file(dwarf, debug_file ? debug_file : module->file);
	TRY(add_file(packer, module, FILE_MODULE, module->file));
	TRY(add_file(packer, module, FILE_DEBUG, debug_file));
	return add_file(packer, module, FILE_SHARED_DEBUG, shared);
}

static struct error *add_modules(struct packer *packer, const char *sysroot)
{
	CLEANUP(symbols_destroy) struct symbols *symbols = symbols_create(packer->trace, sysroot);
	CLEANUP(map_deinit) struct map seen = {0};
	vector_each(image, &packer->trace->images) {
		vector_each(mapping, &(*image)->mappings) {
			struct module *module = mapping->protection & PROT_EXEC
							? symbols_module(symbols, *image, mapping)
							: NULL;
			if (!module || map_get(&seen, module->index))
				continue;
			map_put(&seen, module->index, true);
			TRY(add_module(packer, module));
		}
	}
	return NULL;
}

static struct error *write_packed(struct packer *packer, const char *sysroot, struct output *output)
{
	const struct trace *trace = packer->trace;
	CLEANUP(staged_file_close) struct staged_file file;
	TRY(output_begin(output, &file));
	packer->fd = file.fd;
	TRY(copy_start(trace, file.fd, file.temporary));
	TRY(add_modules(packer, sysroot));
	CLEANUP(buffer_deinit) struct buffer footer = {0};
	if (trace->core)
		trailer_encode_footer(trace->last_chunks.size + packer->added, &footer);
	TRY(bytes_write_fd(bytes_of(&footer), file.fd));
	if (file.temporary && fsync(file.fd) < 0) /* It may replace the only copy of a core. */
		return error_errno(errno, "a write failed");
	AUTO_FREE char *path = NULL;
	return output_name(output, &file, 0, &path);
}

static struct error *run_pack(struct invocation *invocation)
{
	const struct pack_settings *settings = invocation->settings;
	if (invocation->count != 1)
		return usage_error("name one core or trace file");
	const char *path = invocation->operands[0];
	CLEANUP(trace_close) struct trace *trace = NULL;
	TRY(trace_open(path, &trace));
	if (trace->core && trace->core->cut)
		return error_new("%s is cut short, and what was added would pass for its memory",
				 path);
	struct stat status;
	if (!settings->output && stat(path, &status) == 0 &&
	    (uint64_t)status.st_size != trace->source.size)
		return usage_error(
			"%s is compressed, or still growing; name the packed file with -o", path);
	AUTO_FREE char *real = realpath(path, NULL);
	CLEANUP(output_deinit) struct output output;
	TRY(output_init(&output, settings->output ?: real ?: path));
	if (!output.name)
		return usage_error("-o takes the name of a file, and %s is a folder",
				   settings->output);
	struct packer packer = {trace};
	const char *name = settings->output ?: path;
	TRY(error_wrap(write_packed(&packer, settings->sysroot, &output), "cannot pack into %s",
		       name));
	notice("added %zu file%s (%s) to %s", packer.files, packer.files == 1 ? "" : "s",
	       units_format_size(packer.added).text, name);
	if (packer.missing)
		notice("%zu more could not be found; pack again with --sysroot to add them",
		       packer.missing);
	invocation->status = packer.missing != 0;
	return NULL;
}

static const struct option_spec specs[] = {
	{"output", 'o', "FILE", option_text, offsetof(struct pack_settings, output),
	 "write this file, and leave the original as it is"},
	{"sysroot", 0, "DIR", option_text, offsetof(struct pack_settings, sysroot),
	 "look for programs, libraries and debug files under DIR first"},
	{0},
};

const struct command pack_command = {
	.name = "pack",
	.usage = "[OPTION...] FILE",
	.summary = "add its programs, libraries and debug files to a core or a trace",
	.details =
		"The one file then serves GDB and trview on another machine, or after a rebuild.\n"
		"Source files are not added. Exits 1 if some file could not be found.",
	.groups = (const struct option_group[]){{"Options", specs, 0}, {0}},
	.settings_size = sizeof(struct pack_settings),
	.run = run_pack,
};
