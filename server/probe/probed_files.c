#include "server/probe/probed_files.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "server/probe/compile/signatures.h"
#include "server/process/stand_in.h"
#include "server/save/chunks.h"

void probed_files_deinit(struct probed_files *files)
{
	vector_each(file, &files->opened) {
		binary_close(&(*file)->binary);
		vector_deinit(&(*file)->placed_routines);
		map_deinit(&(*file)->arguments);
		map_deinit(&(*file)->results);
		map_deinit(&(*file)->entries);
		map_deinit(&(*file)->heap_sites);
		free((*file)->path);
		free(*file);
	}
	routines_truncate(&files->routines, 0);
	vector_deinit(&files->routines);
	vector_deinit(&files->opened);
	vector_deinit(&files->indirects);
	probe_list_deinit(&files->probes);
}

struct probed_file *probed_files_open(struct probed_files *files, struct process *process,
				      const struct code_map *map)
{
	vector_each(file, &files->opened)
		if ((*file)->inode == map->inode && !strcmp((*file)->path, map->path) &&
		    !memcmp((*file)->build_id.bytes, map->build_id.bytes, (*file)->build_id.size))
			return *file;
	struct probed_file *file = xmalloc(sizeof(*file));
	*file = (struct probed_file){
		.path = xstrdup(map->path), .inode = map->inode, .build_id = map->build_id};
	vector_push(&files->opened, file);
	const struct stand_in *stand_in = process_stand_in(process);
	AUTO_FREE char *root = xasprintf("/proc/%d/root", process_live_tid(process));
	struct error *error = binary_open(
		map->path, stand_in ? stand_in->sysroot : root, stand_in ? stand_in->trace : NULL,
		(struct bytes){map->build_id.bytes, map->build_id.size}, &file->binary);
	if (error) {
		error_free(error);
		binary_close(&file->binary);
		return file;
	}
	CLEANUP(buffer_deinit) struct buffer program = {0};
	process_read_program(process, &program);
	const struct module *module = &file->binary->module;
	/* After `ld.so PROG`, the kernel takes the loader for the program. */
	file->binary->is_program = path_is_loader(buffer_text(&program))
					   ? !module->system && module_segment(module, PT_INTERP)
					   : !strcmp(buffer_text(&program), map->path);
	for (size_t i = 0; stand_in && i < stand_in->trace->images.count; i++)
		file->binary->is_program |=
			!path_is_loader(map->path) &&
			!strcmp(stand_in->trace->images.items[i]->process.program, map->path);
	file->binary->module.system &= !file->binary->is_program;
	return file;
}

static bool is_called_by_program(const struct probed_files *files, const char *name)
{
	vector_each(file, &files->opened)
		if ((*file)->binary && !(*file)->binary->module.system &&
		    binary_imports((*file)->binary, name))
			return true;
	return false;
}

struct symbol_choice {
	const struct probed_files *files;
	const struct probe *probe;
};

/* As in uftrace, a pattern for arguments stands for what the program calls. */
static bool is_wanted(void *context, const struct binary *binary,
		      const struct binary_symbol *symbol)
{
	const struct probed_files *files = ((struct symbol_choice *)context)->files;
	const struct probe *probe = ((struct symbol_choice *)context)->probe;
	bool for_calls = probe->kind == SITE_ARGUMENTS || probe->kind == SITE_RESULT;
	if (!for_calls || !probe->where.is_pattern || !binary->module.system || probe->where.module)
		return true;
	return (!probe->automatic || signature_of_function(symbol->name)) &&
	       is_called_by_program(files, symbol->name);
}

static void keep_first(struct error **first, struct error *error)
{
	if (*first)
		error_free(error);
	else
		*first = error;
}

/* Says, once for each probe, where its hits are not just the calls of the function that it names.
 */
static void say_what_is_inexact(struct probed_file *file, struct probe *probe,
				const struct probe_location *location)
{
	if (probe->where.is_pattern || probe->optional || probe->of_heap || probe->watches_loader)
		return;
	if (location->is_stub && !probe->met_stubs)
		notice("%s: the loader chooses the code of %s, so only calls through a PLT are "
		       "seen",
		       probe->label, location->name);
	probe->met_stubs |= location->is_stub;
	struct module *module = &file->binary->module;
	if (probe->met_merged || module->system ||
	    !debug_info_is_merged(module, location->scope.pc))
		return;
	probe->met_merged = true;
	notice("%s: the linker has merged %s with other functions, whose calls count as its own; "
	       "link without --icf to tell them apart",
	       probe->label, location->name);
}

/* Builds the routines for all of a probe's locations in a file. A pattern, a line or an inlined
 * function may have locations at which a variable is missing. That is an error only if it is
 * missing at all of them. */
static struct error *build_all(struct probed_files *files, struct probed_file *file,
			       struct probe *probe, const location_list *locations)
{
	struct error *first = NULL;
	size_t built = 0, failed = 0;
	CLEANUP(map_deinit) struct map seen = {0};
	vector_each(location, locations) {
		probe->met_inlined |= probe->where.at_return && !location->is_entry;
		/* An inlined copy may start where its caller does, but then has a deeper scope. */
		uint64_t key = location->scope.pc ^ (uint64_t)location->scope.dies.count << 56;
		if ((probe->where.at_return && !location->is_entry) || map_get(&seen, key))
			continue;
		map_put(&seen, key, 1);
		struct error *error = build_routines(&files->routines, file, probe, location);
		if (!error)
			say_what_is_inexact(file, probe, location);
		built += !error;
		failed += !!error;
		keep_first(&first, error);
	}
	probe->matched |= built;
	if (first && built && !probe->where.is_pattern)
		notice_lines(
			error_wrap(first, "%zu of %zu places are left out", failed, failed + built)
				->message);
	if (!probe->matched && !probe->optional)
		return first;
	error_free(first);
	return NULL;
}

static struct error *compile_for_file(struct probed_files *files, struct probed_file *file,
				      struct probe *probe)
{
	struct binary *binary = file->binary;
	struct where *where = &probe->where;
	CLEANUP(location_list_deinit) location_list locations = {0};
	struct symbol_choice choice = {files, probe};
	TRY(probe_place_error(probe, where_find(where, binary, is_wanted, &choice, &locations)));
	vector_each(symbol, &binary->symbols)
		if (where_needs_stubs(where, binary, symbol) && is_wanted(&choice, binary, symbol))
			vector_push(&files->indirects,
				    (struct indirect_function){probe, symbol->name});
	return build_all(files, file, probe, &locations);
}

static struct error *compile_for_stubs(struct probed_files *files, struct probed_file *file)
{
	struct error *first = NULL;
	for (; file->stubs_compiled < files->indirects.count; file->stubs_compiled++) {
		struct indirect_function indirect = files->indirects.items[file->stubs_compiled];
		bool repeated = false; /* A symbol may come in several versions. */
		for (size_t i = 0; i < file->stubs_compiled; i++)
			repeated |= files->indirects.items[i].probe == indirect.probe &&
				    !strcmp(files->indirects.items[i].name, indirect.name);
		CLEANUP(location_list_deinit) location_list locations = {0};
		bool wanted = !file->binary->module.system ||
			      (indirect.probe->kind == SITE_PROBE &&
			       binary_imports(file->binary, indirect.name));
		if (!repeated && wanted)
			where_find_stubs(file->binary, indirect.name, &locations);
		keep_first(&first, build_all(files, file, indirect.probe, &locations));
	}
	return first;
}

struct error *probed_files_compile(struct probed_files *files)
{
	struct error *first = NULL;
	vector_each(file, &files->opened) {
		for (size_t i = 0; (*file)->binary && !(*file)->compiled && i < files->probes.count;
		     i++)
			keep_first(&first, compile_for_file(files, *file, files->probes.items[i]));
		(*file)->compiled = true;
	}
	vector_each(file, &files->opened)
		if ((*file)->binary)
			keep_first(&first, compile_for_stubs(files, *file));
	return first;
}

/* Runs a loader with --list among its `words`, which runs no code of the program or its libraries.
 */
static void list_libraries(char **words, struct buffer *listing)
{
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return;
	posix_spawn_file_actions_t actions;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
	pid_t child;
	bool started = posix_spawn(&child, words[0], &actions, NULL, words, environ) == 0;
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	error_free(buffer_read_fd(listing, ends[0]));
	close(ends[0]);
	if (started)
		waitpid(child, NULL, 0);
}

static void list_for_program(const struct binary *program, struct buffer *listing)
{
	const GElf_Phdr *segment = module_segment(&program->module, PT_INTERP);
	struct bytes name =
		segment ? module_bytes(&program->module, segment->p_vaddr) : (struct bytes){0};
	if (name.size && memchr(name.data, 0, name.size))
		list_libraries((char *[]){(char *)name.data, "--list", program->path, NULL},
			       listing);
}

static void open_path(struct probed_files *files, struct process *process, const char *name)
{
	AUTO_FREE char *path = realpath(name, NULL);
	struct stat status;
	if (path && stat(path, &status) == 0)
		probed_files_open(files, process,
				  &(struct code_map){.inode = status.st_ino, .path = path});
}

/* Opens the PROG of `ld.so [OPTION...] PROG`, which is not mapped yet, and lists its libraries with
 * the same options. */
static void list_for_loader(struct probed_files *files, struct process *process, char *loader,
			    struct buffer *listing)
{
	static const char with_value[] =
		"--@(library-path|preload|audit|argv0|inhibit-rpath|glibc-hwcaps-*)";
	CLEANUP(buffer_deinit) struct buffer line = {0};
	error_free(proc_read(process_live_tid(process), "cmdline", &line));
	VECTOR(char *) words = {0};
	vector_push(&words, loader);
	vector_push(&words, "--list");
	char *word = buffer_text(&line), *end = word + line.size;
	for (bool is_value = false; (word += strlen(word) + 1) < end;) {
		vector_push(&words, word);
		if (!is_value && strncmp(word, "--", 2) != 0) {
			open_path(files, process, word);
			vector_push(&words, NULL);
			list_libraries(words.items, listing);
			break;
		}
		is_value = !is_value && !fnmatch(with_value, word, FNM_EXTMATCH);
	}
	vector_deinit(&words);
}

/* Opens the libraries that the program is about to load. Each line of the loader's list is "NAME =>
 * PATH (ADDRESS)", or just "PATH (ADDRESS)". */
static void open_libraries(struct probed_files *files, struct process *process)
{
	CLEANUP(buffer_deinit) struct buffer listing = {0};
	vector_each(file, &files->opened)
		if ((*file)->binary && (*file)->binary->is_program)
			list_for_program((*file)->binary, &listing);
	CLEANUP(buffer_deinit) struct buffer program = {0};
	process_read_program(process, &program);
	if (path_is_loader(buffer_text(&program)))
		list_for_loader(files, process, buffer_text(&program), &listing);
	for (char *rest, *line = strtok_r(buffer_text(&listing), "\n", &rest); line;
	     line = strtok_r(NULL, "\n", &rest)) {
		char *arrow = strstr(line, " => "), *end = strrchr(line, ' ');
		if (!end)
			continue;
		*end = 0;
		open_path(files, process, arrow ? arrow + strlen(" => ") : line + 1);
	}
}

/* A static program imports nothing, and often holds a way to run more code that it never uses. So
 * that counts only for a probe that was not meant for the program alone. */
static bool may_run_more_code(const struct probed_files *files, const struct probe *probe)
{
	static const char *const ways[] = {
		"dlopen",       "dlmopen",         "execve", "execv",       "execvp",
		"execl",        "execlp",          "execle", "execvpe",     "execveat",
		"fexecve",      "system",          "popen",  "posix_spawn", "posix_spawnp",
		"syscall.Exec", "syscall.forkExec"};
	bool patient = probe->is_trigger || probe->where.module;
	vector_each(file, &files->opened) {
		const struct binary *binary = (*file)->binary;
		if (!binary)
			continue;
		bool own = patient && !binary->module.system;
		if (own && binary->is_program && !binary->imports.count &&
		    binary->symbols.count <= 1)
			return true; /* The program is static and stripped, so nothing can be told.
				      */
		for (size_t i = 0; i < ARRAY_SIZE(ways); i++)
			if (binary_imports(binary, ways[i]) ||
			    (own && binary_symbol_named(binary, ways[i])))
				return true;
	}
	return false;
}

/* Returns why a probe has matched nothing, which the caller frees. `*is_typo` says whether its name
 * looks like a mistake for one in the files opened so far. */
static char *explain_miss(struct probed_files *files, const struct probe *probe, bool *is_typo)
{
	static const char *const kinds[] = {[WHERE_FUNCTION] = "function",
					    [WHERE_OFFSET] = "function or module",
					    [WHERE_LINE] = "source file",
					    [WHERE_MARKER] = "static probe"};
	const struct where *where = &probe->where;
	AUTO_FREE char *name =
		where->provider
			? xasprintf("%s:%s", where->provider, where->name)
			: xstrdup(where->kind == WHERE_LINE ? basename(where->name) : where->name);
	CLEANUP(nearest_deinit) struct nearest nearest = {name};
	bool module_seen = false;
	const char *deleted = NULL;
	vector_each(file, &files->opened) {
		struct binary *binary = (*file)->binary;
		const char *path = (*file)->path;
		if (!binary && (*file)->build_id.size && path[path_length_undeleted(path)] &&
		    (!deleted || !path_is_system_library(path)))
			deleted = path;
		if (!binary || !where_includes_file(where, binary))
			continue;
		where_offer_names(where, binary, &nearest);
		module_seen = true;
	}
	bool exact = nearest.names[0] && !strcmp(nearest.names[0], name);
	*is_typo = where->module ? module_seen && !strpbrk(where->module, "*?[")
				 : nearest_is_close(&nearest) && !where->is_pattern;
	if (deleted && !exact && !nearest_is_close(&nearest))
		return xasprintf(
			"there is no %s '%s' in the files that can be read; only root can read %s",
			kinds[where->kind], name, deleted);
	if (!module_seen)
		return xasprintf("there is no module %s", where->module);
	if (probe->met_inlined && probe->is_trigger)
		return xstrdup("the function is inlined everywhere, and so has no calls to time; "
			       "name its caller");
	if (probe->met_inlined || (exact && where->kind == WHERE_FUNCTION && where->only_calls))
		return xasprintf(
			"%s is never really called: it is inlined, or chosen by the loader; "
			"probe its entry or one of its lines with --probe",
			name);
	if (exact && where->kind == WHERE_LINE)
		return xasprintf("%s has no code at or after line %" PRIu64, where->name,
				 where->number);
	if (exact && where->kind == WHERE_FUNCTION)
		return xasprintf("the loader chooses a %s for this CPU, and nothing calls it "
				 "through the PLT",
				 name);
	return xasprintf("there is no %s '%s'%s", kinds[where->kind], name,
			 where->kind == WHERE_LINE && !nearest.names[0]
				 ? "; build the program with -g"
				 : nearest_advice(&nearest, false));
}

/* Opens every file that a replayed run will load, in any of its processes. */
static void open_recorded(struct probed_files *files, struct process *process)
{
	vector_each(image, &process_stand_in(process)->trace->images) {
		vector_each(mapping, &(*image)->mappings) {
			struct code_map map = {.inode = stand_in_inode(mapping->path),
					       .path = (char *)mapping->path};
			map.build_id.size = MIN(mapping->build_id.size, sizeof(map.build_id.bytes));
			if (map.build_id.size)
				memcpy(map.build_id.bytes, mapping->build_id.data,
				       map.build_id.size);
			if (map.inode)
				probed_files_open(files, process, &map);
		}
	}
}

struct error *probed_files_check(struct probed_files *files, struct process *process)
{
	if (process_stand_in(process))
		open_recorded(files, process);
	else if (!process_was_attached(process))
		open_libraries(files, process);
	TRY(probed_files_compile(files));
	vector_each(each, &files->probes) {
		const struct probe *probe = *each;
		if (probe->matched && probe->met_inlined && !probe->where.is_pattern &&
		    !probe->is_trigger)
			notice("%s: the function is also inlined, and those copies have no return",
			       probe->label);
		if (probe->matched || probe->optional)
			continue;
		bool is_typo, may_wait = may_run_more_code(files, probe);
		AUTO_FREE char *cause = explain_miss(files, probe, &is_typo);
		/* A trigger has no way to say that its function comes later. */
		if ((!is_typo || probe->is_trigger) && may_wait)
			continue;
		bool quoted = probe->kind != SITE_PROBE || probe->is_trigger;
		struct probe_text shown = {probe->text.option,
					   quoted ? probe->label + strlen(probe->text.option) + 1
						  : probe->source};
		const char *place = strstr(shown.text, probe->where.name);
		return probe_text_error(&shown, place ? place - shown.text : 0, "%s%s", cause,
					may_wait && !probe->where.module &&
							probe->where.kind != WHERE_MARKER
						? " (to wait for a library, put *: before it)"
						: "");
	}
	return NULL;
}

void probed_files_report(struct probed_files *files)
{
	vector_each(probe, &files->probes) {
		if ((*probe)->matched || (*probe)->optional)
			continue;
		bool is_typo;
		AUTO_FREE char *cause = explain_miss(files, *probe, &is_typo);
		notice("%s never matched: %s", (*probe)->label, cause);
	}
}
