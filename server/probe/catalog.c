#include "server/probe/catalog.h"

#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "server/probe/compile/signatures.h"
#include "server/save/chunks.h"

void catalog_deinit(struct catalog *catalog)
{
	vector_each(file, &catalog->files) {
		binary_close(&(*file)->binary);
		vector_deinit(&(*file)->armed);
		map_deinit(&(*file)->arguments);
		map_deinit(&(*file)->results);
		map_deinit(&(*file)->entries);
		free((*file)->path);
		free(*file);
	}
	routines_truncate(&catalog->routines, 0);
	vector_deinit(&catalog->routines);
	vector_deinit(&catalog->files);
	vector_deinit(&catalog->indirects);
	probe_list_deinit(&catalog->probes);
}

struct probed_file *catalog_open(struct catalog *catalog, struct process *process,
				 const struct code_map *map)
{
	vector_each(file, &catalog->files)
		if ((*file)->inode == map->inode && !strcmp((*file)->path, map->path) &&
		    !memcmp((*file)->build_id.bytes, map->build_id.bytes, (*file)->build_id.size))
			return *file;
	struct probed_file *file = xmalloc(sizeof(*file));
	*file = (struct probed_file){
		.path = xstrdup(map->path), .inode = map->inode, .build_id = map->build_id};
	vector_push(&catalog->files, file);
	AUTO_FREE char *root = xasprintf("/proc/%d/root", process_live_tid(process));
	struct error *error =
		binary_open(map->path, root,
			    (struct bytes){map->build_id.bytes, map->build_id.size}, &file->binary);
	if (error) {
		error_free(error);
		binary_close(&file->binary);
		return file;
	}
	CLEANUP(buffer_deinit) struct buffer program = {0};
	process_read_program(process, &program);
	file->binary->is_program = !strcmp(buffer_text(&program), map->path);
	file->binary->module.system &= !file->binary->is_program;
	return file;
}

static bool is_called_by_program(const struct catalog *catalog, const char *name)
{
	vector_each(file, &catalog->files)
		if ((*file)->binary && !(*file)->binary->module.system &&
		    binary_imports((*file)->binary, name))
			return true;
	return false;
}

struct choice {
	const struct catalog *catalog;
	const struct probe *probe;
};

/* As in uftrace, a pattern for arguments stands for what the program calls. */
static bool is_wanted(void *context, const struct binary *binary,
		      const struct binary_symbol *symbol)
{
	const struct catalog *catalog = ((struct choice *)context)->catalog;
	const struct probe *probe = ((struct choice *)context)->probe;
	bool for_calls = probe->kind == SITE_ARGUMENTS || probe->kind == SITE_RESULT;
	if (!for_calls || !probe->where.is_pattern || !binary->module.system || probe->where.module)
		return true;
	return (!probe->automatic || signature_of_function(symbol->name)) &&
	       is_called_by_program(catalog, symbol->name);
}

/* A pattern, a line or an inlined function may have spots where a variable is missing. That is an
 * error only if it is missing at all of them. */
static struct error *build_all(struct catalog *catalog, struct probed_file *file,
			       struct probe *probe, const spot_list *spots)
{
	struct error *first = NULL;
	size_t built = 0, failed = 0;
	CLEANUP(map_deinit) struct map seen = {0};
	vector_each(spot, spots) {
		probe->met_inlined |= probe->where.at_return && !spot->is_entry;
		/* A copy may start where its own caller does, but then has another scope. */
		uint64_t key = spot->scope.pc ^ (uint64_t)spot->scope.dies.count << 56;
		if ((probe->where.at_return && !spot->is_entry) || map_get(&seen, key))
			continue;
		map_put(&seen, key, 1);
		struct error *error = build_routines(&catalog->routines, file, probe, spot);
		built += !error;
		failed += !!error;
		if (first)
			error_free(error);
		else
			first = error;
	}
	probe->matched |= built;
	if (first && built && !probe->where.is_pattern)
		notice("%zu of %zu places are left out: %s", failed, failed + built,
		       first->message);
	if (!probe->matched && !probe->optional)
		return first;
	error_free(first);
	return NULL;
}

static struct error *plan_probe(struct catalog *catalog, struct probed_file *file,
				struct probe *probe)
{
	struct binary *binary = file->binary;
	struct where *where = &probe->where;
	CLEANUP(spot_list_deinit) spot_list spots = {0};
	struct choice choice = {catalog, probe};
	struct error *error = where_find(where, binary, is_wanted, &choice, &spots);
	if (error) {
		struct error *placed = probe_text_error(&probe->text, 0, "%s", error->message);
		error_free(error);
		return placed;
	}
	vector_each(symbol, &binary->symbols)
		if (symbol->type == STT_GNU_IFUNC && where->kind == WHERE_FUNCTION &&
		    !probe->is_trigger && where_admits(where, binary) &&
		    where_matches(where, binary, symbol) && is_wanted(&choice, binary, symbol))
			vector_push(&catalog->indirects, (struct indirect){probe, symbol->name});
	return build_all(catalog, file, probe, &spots);
}

static void keep_first(struct error **first, struct error *error)
{
	if (*first)
		error_free(error);
	else
		*first = error;
}

static struct error *plan_stubs(struct catalog *catalog, struct probed_file *file)
{
	struct error *first = NULL;
	for (; file->stubs_planned < catalog->indirects.count; file->stubs_planned++) {
		struct indirect indirect = catalog->indirects.items[file->stubs_planned];
		bool repeated = false; /* a symbol may come in several versions */
		for (size_t i = 0; i < file->stubs_planned; i++)
			repeated |= catalog->indirects.items[i].probe == indirect.probe &&
				    !strcmp(catalog->indirects.items[i].name, indirect.name);
		CLEANUP(spot_list_deinit) spot_list spots = {0};
		if (!repeated && binary_imports(file->binary, indirect.name) &&
		    (indirect.probe->kind == SITE_PROBE || !file->binary->module.system))
			where_find_stubs(file->binary, indirect.name, &spots);
		keep_first(&first, build_all(catalog, file, indirect.probe, &spots));
	}
	return first;
}

struct error *catalog_plan(struct catalog *catalog)
{
	struct error *first = NULL;
	vector_each(file, &catalog->files) {
		for (size_t i = 0;
		     (*file)->binary && !(*file)->planned && i < catalog->probes.count; i++)
			keep_first(&first, plan_probe(catalog, *file, catalog->probes.items[i]));
		(*file)->planned = true;
	}
	vector_each(file, &catalog->files)
		if ((*file)->binary)
			keep_first(&first, plan_stubs(catalog, *file));
	return first;
}

/* The loader lists them without running any of their code. */
static void list_libraries(const struct binary *program, struct buffer *listing)
{
	const GElf_Phdr *segment = binary_segment(program, PT_INTERP);
	struct bytes name =
		segment ? module_bytes(&program->module, segment->p_vaddr) : (struct bytes){0};
	int ends[2];
	if (!name.size || !memchr(name.data, 0, name.size) || pipe2(ends, O_CLOEXEC) < 0)
		return;
	posix_spawn_file_actions_t actions;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
	char *words[] = {(char *)name.data, "--list", program->path, NULL};
	pid_t child;
	bool started = posix_spawn(&child, words[0], &actions, NULL, words, environ) == 0;
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	error_free(buffer_read_fd(listing, ends[0]));
	close(ends[0]);
	if (started)
		waitpid(child, NULL, 0);
}

/* Each line is "NAME => PATH (ADDRESS)", or just "PATH (ADDRESS)". */
static void open_libraries(struct catalog *catalog, struct process *process)
{
	CLEANUP(buffer_deinit) struct buffer listing = {0};
	vector_each(file, &catalog->files)
		if ((*file)->binary && (*file)->binary->is_program)
			list_libraries((*file)->binary, &listing);
	for (char *rest, *line = strtok_r(buffer_text(&listing), "\n", &rest); line;
	     line = strtok_r(NULL, "\n", &rest)) {
		char *arrow = strstr(line, " => "), *end = strrchr(line, ' ');
		if (!end)
			continue;
		*end = 0;
		AUTO_FREE char *path = realpath(arrow ? arrow + strlen(" => ") : line + 1, NULL);
		struct stat status;
		if (path && stat(path, &status) == 0)
			catalog_open(catalog, process,
				     &(struct code_map){.inode = status.st_ino, .path = path});
	}
}

static bool may_run_more_code(const struct catalog *catalog)
{
	static const char *const ways[] = {
		"dlopen", "dlmopen", "execve",  "execv",  "execvp", "execl",       "execlp",
		"execle", "execvpe", "fexecve", "system", "popen",  "posix_spawn", "posix_spawnp"};
	vector_each(file, &catalog->files)
		for (size_t i = 0; (*file)->binary && i < ARRAY_SIZE(ways); i++)
			if (binary_imports((*file)->binary, ways[i]))
				return true;
	return false;
}

/* `*is_slip` says whether it looks like a mistake in a name that is here already. */
static char *explain_miss(struct catalog *catalog, const struct probe *probe, bool *is_slip)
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
	vector_each(file, &catalog->files) {
		struct binary *binary = (*file)->binary;
		if (!binary || !where_admits(where, binary))
			continue;
		where_offer(where, binary, &nearest);
		module_seen = true;
	}
	bool exact = nearest.names[0] && !strcmp(nearest.names[0], name);
	*is_slip = where->module ? module_seen && !strpbrk(where->module, "*?[")
				 : nearest_is_close(&nearest) && !where->is_pattern;
	if (!module_seen)
		return xasprintf("there is no module %s", where->module);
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

struct error *catalog_check(struct catalog *catalog, struct process *process)
{
	if (!process_was_attached(process))
		open_libraries(catalog, process);
	TRY(catalog_plan(catalog));
	vector_each(each, &catalog->probes) {
		const struct probe *probe = *each;
		if (probe->matched && probe->met_inlined && !probe->where.is_pattern)
			notice("%s: the function is also inlined, and those copies have no return",
			       probe->label);
		if (probe->matched || probe->optional)
			continue;
		bool is_slip, may_wait = may_run_more_code(catalog);
		AUTO_FREE char *cause = explain_miss(catalog, probe, &is_slip);
		if (!is_slip && may_wait)
			continue;
		bool quoted = probe->kind != SITE_PROBE;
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

void catalog_report(struct catalog *catalog)
{
	vector_each(probe, &catalog->probes) {
		if ((*probe)->matched || (*probe)->optional)
			continue;
		bool is_slip;
		AUTO_FREE char *cause = explain_miss(catalog, *probe, &is_slip);
		notice("%s never matched: %s", (*probe)->label, cause);
	}
}
