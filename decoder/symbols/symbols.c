#include "decoder/symbols/symbols.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/printable.h"
#include "base/sorted.h"
#include "decoder/symbols/functions.h"
#include "decoder/symbols/name.h"

struct symbols {
	const struct trace *trace;
	const struct trace *packed; /* the trace whose packed files are used */
	char *sysroot;
	enum demangle mode;
	pthread_mutex_t lock;
	VECTOR(struct module *) modules; /* the first stands for all code that no file holds */
	struct map by_mapping;           /* a mapping's address in memory, to index + 1 */
	struct module *kernel;           /* NULL until it is needed */
	struct label_set labels;
	const struct trace_mapping *cached; /* whose contents were read last */
	struct buffer contents;
	bool told_of_missing_code;
};

static struct module *add_module(struct symbols *symbols, const char *path, struct bytes build_id)
{
	struct module *module = xmalloc(sizeof(*module));
	*module = (struct module){.index = symbols->modules.count,
				  .path = path,
				  .name = printable(basename(path)),
				  .build_id = build_id,
				  .trace = symbols->packed,
				  .state = MODULE_NO_FILE,
				  .fd = -1};
	vector_push(&symbols->modules, module);
	return module;
}

struct symbols *symbols_create(const struct trace *trace, const char *sysroot)
{
	struct symbols *symbols = xcalloc(1, sizeof(*symbols));
	symbols->trace = symbols->packed = trace;
	/* Libdwfl needs an absolute path. Links must stay, since /proc/PID/root reads as "/". */
	AUTO_FREE char *here = sysroot && *sysroot != '/' ? getcwd(NULL, 0) : NULL;
	if (sysroot && *sysroot)
		symbols->sysroot = here ? xasprintf("%s/%s", here, sysroot) : xstrdup(sysroot);
	pthread_mutex_init(&symbols->lock, NULL);
	add_module(symbols, "[anonymous]", (struct bytes){0});
	return symbols;
}

void symbols_destroy(struct symbols **pointer)
{
	struct symbols *symbols = *pointer;
	if (!symbols)
		return;
	vector_each(module, &symbols->modules) {
		module_close(*module);
		free(*module);
	}
	vector_deinit(&symbols->modules);
	map_deinit(&symbols->by_mapping);
	label_set_deinit(&symbols->labels);
	buffer_deinit(&symbols->contents);
	pthread_mutex_destroy(&symbols->lock);
	free(symbols->sysroot);
	free(symbols);
	*pointer = NULL;
}

void symbols_use_packed(struct symbols *symbols, const struct trace *holder)
{
	symbols->packed = holder;
}

const struct trace *symbols_trace(const struct symbols *symbols)
{
	return symbols->trace;
}

void symbols_set_demangle(struct symbols *symbols, enum demangle mode)
{
	symbols->mode = mode;
}

static struct bytes mapping_contents(struct symbols *symbols, const struct trace_mapping *mapping)
{
	if (!mapping->contents.header.body_size)
		return (struct bytes){0};
	if (symbols->cached != mapping)
		error_report(
			trace_read_body(symbols->trace, &mapping->contents, &symbols->contents));
	symbols->cached = mapping;
	return bytes_of(&symbols->contents);
}

/* With no build id and no checksums, as in a trace from version 0.1.0, only its date says that a
 * file is not the one that ran. A mere copy also has a new date, so this only warns. */
static void warn_if_newer(const struct module *module, const struct trace *trace)
{
	struct stat status;
	if (module->state != MODULE_FOUND || module->build_id.size || module->checksums.code ||
	    !trace->clock.realtime_ns || strcmp(module->file, module->path) != 0 ||
	    stat(module->file, &status) < 0)
		return;
	uint64_t changed = (uint64_t)status.st_mtim.tv_sec * NANOSECONDS_PER_SECOND +
			   (uint64_t)status.st_mtim.tv_nsec;
	if (changed > trace->clock.realtime_ns)
		notice("%s has changed since it ran, and has no build id to check it by. If it was "
		       "rebuilt, its names and lines are wrong: give trview or trstub gdb "
		       "--sysroot and a folder with the "
		       "file that ran",
		       module->file);
}

static void open_module(struct symbols *symbols, struct module *module,
			const struct trace_image *image, const struct trace_mapping *mapping)
{
	bool is_program = !strcmp(module->path, image->process.program);
	module->loader = path_is_loader(module->path);
	module->system = module->loader || (!is_program && path_is_system_library(module->path));
	bool is_vdso = !strcmp(module->path, VDSO_PATH);
	struct bytes contents = is_vdso ? mapping_contents(symbols, mapping) : (struct bytes){0};
	if (is_vdso && !contents.size)
		return;
	struct error *error = module_open(module, symbols->sysroot, contents);
	if (!error) {
		warn_if_newer(module, symbols->trace);
		return;
	}
	notice("%s; %s. Give trview or trstub gdb --sysroot and a folder with the file that ran",
	       error->message,
	       module->state == MODULE_DIFFERS ? "what ran in it is shown as a gap"
					       : "its functions have no names");
	error_free(error);
}

static bool names_a_file(const struct trace_mapping *mapping)
{
	const char *path = mapping->path;
	bool anonymous = !strncmp(path, "/memfd:", 7) || !strncmp(path, "/dev/", 5) ||
			 !strncmp(path, "/SYSV", 5) || !strncmp(path, "//anon", 6);
	return !strcmp(path, VDSO_PATH) ||
	       (path[0] == '/' && (!anonymous || mapping->build_id.size));
}

static struct module *find_module(struct symbols *symbols, const struct trace_image *image,
				  const struct trace_mapping *mapping)
{
	if (!mapping || !names_a_file(mapping))
		return symbols->modules.items[0];
	uint64_t known = map_get(&symbols->by_mapping, (uintptr_t)mapping);
	if (known)
		return symbols->modules.items[known - 1];
	struct bytes id = mapping->build_id;
	struct module *module = NULL;
	vector_each(each, &symbols->modules)
		if (!strcmp((*each)->path, mapping->path) && (*each)->build_id.size == id.size &&
		    checksums_agree((*each)->checksums, mapping->checksums) &&
		    (!id.size || !memcmp((*each)->build_id.data, id.data, id.size)))
			module = *each;
	if (!module) {
		module = add_module(symbols, mapping->path, id);
		module->checksums = mapping->checksums;
		open_module(symbols, module, image, mapping);
	}
	map_put(&symbols->by_mapping, (uintptr_t)mapping, module->index + 1);
	return module;
}

struct module *symbols_module(struct symbols *symbols, const struct trace_image *image,
			      const struct trace_mapping *mapping)
{
	WITH_LOCKED(&symbols->lock);
	return find_module(symbols, image, mapping);
}

/* The kernel's functions have no file. The trace has a site for each one that it mentions. */
static struct module *add_kernel(struct symbols *symbols)
{
	struct module *module = add_module(symbols, KERNEL_PATH, (struct bytes){0});
	module->system = module->has_functions = true;
	vector_each(site, &symbols->trace->sites)
		if (*site && (*site)->about.kind == SITE_KERNEL_FUNCTION)
			vector_push(&module->functions,
				    (struct function){range_sized((*site)->about.function,
								  MAX((*site)->about.size, 1)),
						      module, (*site)->about.name,
						      .roles = FUNCTION_KERNEL});
	SORT_BY_ADDRESS(&module->functions);
	return module;
}

struct function *symbols_kernel_function(struct symbols *symbols, address_t address)
{
	WITH_LOCKED(&symbols->lock);
	if (!symbols->kernel)
		symbols->kernel = add_kernel(symbols);
	size_t after = COUNT_UP_TO(&symbols->kernel->functions, address);
	struct function *function = after ? &symbols->kernel->functions.items[after - 1] : NULL;
	return function && range_contains(function->range, address) ? function : NULL;
}

struct place symbols_place(struct symbols *symbols, const struct trace_image *image, uint32_t epoch,
			   address_t address)
{
	const struct trace_mapping *mapping = trace_image_mapping(image, epoch, address);
	struct function *in_kernel = !mapping && address >= KERNEL_ADDRESSES
					     ? symbols_kernel_function(symbols, address)
					     : NULL;
	if (in_kernel)
		return (struct place){in_kernel->range, 0, in_kernel->module, in_kernel};
	WITH_LOCKED(&symbols->lock);
	struct place place = {.module = find_module(symbols, image, mapping), .mapped = mapping};
	if (mapping && place.module->index) {
		place.bias = module_bias(place.module, mapping);
		place.function = functions_find(place.module, address - place.bias);
	}
	if (place.function) {
		struct range range = place.function->range;
		place.range = range_intersection(
			(struct range){range.begin + place.bias, range.end + place.bias},
			mapping->range);
		if (place.function->parent)
			place.function = place.function->parent;
	}
	return place;
}

struct function *symbols_function(struct symbols *symbols, const struct place *place,
				  address_t address)
{
	if (place->function)
		return place->function;
	WITH_LOCKED(&symbols->lock);
	return functions_unknown(place->module, address - place->bias);
}

struct function *symbols_function_at(struct symbols *symbols, struct module *module,
				     uint64_t address)
{
	WITH_LOCKED(&symbols->lock);
	return functions_find(module, address) ?: functions_unknown(module, address);
}

const struct label *symbols_label_text(struct symbols *symbols, const char *text)
{
	WITH_LOCKED(&symbols->lock);
	return label_set_add(&symbols->labels, text);
}

void symbols_forget_mappings(struct symbols *symbols)
{
	map_deinit(&symbols->by_mapping);
	symbols->cached = NULL;
}

struct function *symbols_import(struct symbols *symbols, struct module *module, uint64_t slot)
{
	WITH_LOCKED(&symbols->lock);
	return functions_import(module, slot);
}

struct function *symbols_event(struct symbols *symbols, const char *name)
{
	WITH_LOCKED(&symbols->lock);
	return functions_make(symbols->modules.items[0], name, FUNCTION_EVENT);
}

static char *name_function(const struct function *function, enum demangle mode)
{
	const struct module *module = function->module;
	if (function->symbol)
		return name_of(function->module, function->range.begin, function->symbol, mode);
	if (function->roles & FUNCTION_WITHHELD)
		return xasprintf("[gap: %s differs]", module->name);
	if (!module->index)
		return xasprintf("0x%" PRIx64, function->range.begin);
	return xasprintf("%s+0x%" PRIx64, module->name, function->range.begin);
}

const struct label *symbols_label(struct symbols *symbols, struct function *function)
{
	WITH_LOCKED(&symbols->lock);
	const struct label **label = &function->labels[symbols->mode];
	if (!*label) {
		AUTO_FREE char *name = name_function(function, symbols->mode);
		AUTO_FREE char *text = printable(name);
		*label = label_set_add(&symbols->labels, text);
		if (function->symbol)
			function->roles |= function_roles(function->symbol);
	}
	return *label;
}

static size_t copy_from(struct bytes source, uint64_t offset, void *bytes, size_t size)
{
	size = offset < source.size ? MIN(size, source.size - offset) : 0;
	if (size)
		memcpy(bytes, source.data + offset, size);
	return size;
}

/* A trace need only list code, but a core lists every mapped file. Such a file has the build id of
 * the mapping of its code, which is put in `*code`. */
static bool find_core_file(const struct elf_core *core, const struct trace_image *image,
			   address_t address, struct trace_mapping *found,
			   const struct trace_mapping **code)
{
	vector_each(file, &core->files) {
		if (!range_contains(file->range, address))
			continue;
		*found = (struct trace_mapping){
			.range = file->range, .offset = file->offset, .path = file->path};
		vector_each(mapping, &image->mappings)
			if (mapping->gone_at == EPOCH_NEVER && !strcmp(mapping->path, file->path))
				*code = mapping;
		return true;
	}
	return false;
}

static size_t read_plain_file(const struct symbols *symbols, const char *path, uint64_t offset,
			      void *bytes, size_t size)
{
	AUTO_FREE char *rooted = xasprintf("%s%s", symbols->sysroot ? symbols->sysroot : "", path);
	AUTO_CLOSE int fd = -1;
	error_free(open_regular_file(rooted, &fd));
	return MAX(pread(fd, bytes, size, (off_t)offset), 0);
}

static size_t read_piece(struct symbols *symbols, const struct trace_image *image, uint32_t epoch,
			 address_t address, void *bytes, size_t size)
{
	const struct elf_core *core = symbols->trace->core;
	const struct trace_mapping *mapping = trace_image_mapping(image, epoch, address);
	if (core && (image->process.pid != core->pid || image->next ||
		     (mapping && mapping->gone_at != EPOCH_NEVER)))
		core = NULL;
	size_t count = core ? elf_core_read(core, address, bytes, size) : 0;
	if (count)
		return count;
	const struct trace_mapping *code = mapping;
	struct trace_mapping file;
	if (!mapping && core && find_core_file(core, image, address, &file, &code))
		mapping = &file;
	if (!mapping)
		return 0;
	size = MIN(size, mapping->range.end - address);
	struct bytes contents = mapping_contents(symbols, mapping);
	if (contents.size)
		return copy_from(contents, address - mapping->contents_address, bytes, size);
	uint64_t offset = mapping->offset + (address - mapping->range.begin);
	const struct module *module = find_module(symbols, image, code);
	if (module->state == MODULE_NO_FILE && names_a_file(mapping))
		return read_plain_file(symbols, mapping->path, offset, bytes, size);
	return copy_from(module->image, offset, bytes, size);
}

size_t symbols_read(struct symbols *symbols, const struct trace_image *image, uint32_t epoch,
		    address_t address, void *bytes, size_t size)
{
	size_t done = 0;
	WITH_LOCKED(&symbols->lock);
	for (size_t count = 1; count && done < size; done += count)
		count = read_piece(symbols, image, epoch, address + done, (char *)bytes + done,
				   size - done);
	return done;
}

size_t symbols_read_for_flow(void *context, const struct trace_image *image, uint32_t epoch,
			     address_t address, void *bytes, size_t size)
{
	return symbols_read(context, image, epoch, address, bytes, size);
}

static void tell_of_missing_code(void *context, address_t address)
{
	struct symbols *symbols = context;
	if (!__atomic_exchange_n(&symbols->told_of_missing_code, true, __ATOMIC_RELAXED))
		notice("%s does not say what code was at 0x%" PRIx64
		       ", so what ran there is a gap. "
		       "For imported packets, import them again with --elf PROG[@ADDR]",
		       symbols->trace->name, address);
}

struct trace_flow *symbols_open_flow(struct symbols *symbols, const struct trace_thread *thread,
				     size_t first)
{
	struct trace_flow *flow = trace_flow_open(symbols->trace, thread, first);
	trace_flow_use_memory(
		flow, (struct trace_memory){symbols_read_for_flow, tell_of_missing_code, symbols});
	return flow;
}
