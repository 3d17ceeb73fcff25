#include "server/record/program_choice.h"

#include <elf.h>
#include <fnmatch.h>
#include <limits.h>

#include "base/auxv.h"
#include "base/map.h"
#include "decoder/symbols/module.h"
#include "server/process/modules.h"

/* A program goes by each of these names that it has. */
enum {
	NAME_CALLED,   /* the path that was given to exec, which may be a link's or a script's */
	NAME_FILE,     /* the file that runs: for a script, its interpreter */
	NAME_ARGUMENT, /* argv[0] */
	NAME_SCRIPT,   /* a script that came through env, as with `#!/usr/bin/env python3` */
	NAME_COUNT,
};

/* A glob with a slash is for the whole path, and any other for the path's last part. */
static bool any_matches(const word_list *globs, const char *const names[NAME_COUNT])
{
	vector_each(word, globs) {
		AUTO_FREE char *list = xstrdup(*word);
		for (char *rest = list, *glob; (glob = strsep(&rest, ","));)
			for (size_t i = 0; i < NAME_COUNT; i++)
				if (*names[i] &&
				    fnmatch(glob, strchr(glob, '/') ? names[i] : basename(names[i]),
					    0) == 0)
					return true;
	}
	return false;
}

static uint64_t hash_of(const char *name)
{
	return map_hash_bytes(name, strlen(name));
}

/* Returns the first argument that is no option, if it names the script that was started before. */
static const char *find_script(struct buffer *arguments, uint64_t started_as)
{
	const char *argument = buffer_text(arguments), *end = argument + arguments->size;
	do
		argument += strlen(argument) + 1;
	while (argument < end && *argument == '-');
	return argument < end && hash_of(argument) == started_as ? argument : "";
}

bool program_choice_takes(const struct program_choice *choice, struct process *process,
			  uint64_t *started_as)
{
	if (!choice->only.count && !choice->skip.count)
		return true;
	pid_t tid = process_live_tid(process);
	char called[PATH_MAX] = {0}, file[PATH_MAX] = {0};
	CLEANUP(buffer_deinit) struct buffer auxv = {0};
	CLEANUP(buffer_deinit) struct buffer arguments = {0};
	error_free(proc_read(tid, "auxv", &auxv));
	error_free(proc_read(tid, "cmdline", &arguments));
	process_read(process, auxv_get(bytes_of(&auxv), AT_EXECFN), called, sizeof(called) - 1);
	AUTO_FREE char *link = xasprintf("/proc/%d/exe", tid);
	if (readlink(link, file, sizeof(file) - 1) > 0)
		file[path_length_undeleted(file)] = '\0';

	const char *const names[NAME_COUNT] = {
		[NAME_CALLED] = called,
		[NAME_FILE] = file,
		[NAME_ARGUMENT] = buffer_text(&arguments),
		[NAME_SCRIPT] = find_script(&arguments, *started_as),
	};
	*started_as = strcmp(basename(names[NAME_ARGUMENT]), "env") == 0 ? hash_of(called) : 0;
	return (!choice->only.count || any_matches(&choice->only, names)) &&
	       !any_matches(&choice->skip, names);
}
