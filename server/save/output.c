#include "server/save/output.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/sorted.h"

#define OUR_NAMES "trstub.+([0-9])?(.+([0-9])).core"

static const char *shown_folder(const struct output *output)
{
	return *output->folder ? output->folder : "./";
}

static struct error *make_folders(char *path)
{
	for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		struct error *error =
			mkdir(path, 0777) < 0 && errno != EEXIST
				? error_errno(errno, "cannot make the folder %s", path)
				: NULL;
		*slash = '/';
		TRY(error);
	}
	return NULL;
}

/* Returns whether a path is a device or a pipe of ours, which is written in place because renaming
 * a file over it would destroy it. /dev/stdout and its like are links. */
static bool is_stream(const char *path, const struct stat *status)
{
	if (S_ISLNK(status->st_mode))
		return !strncmp(path, "/dev/std", 8) || !strncmp(path, "/dev/fd/", 8) ||
		       !strncmp(path, "/proc/", 6);
	return S_ISCHR(status->st_mode) ||
	       (S_ISFIFO(status->st_mode) && status->st_uid == geteuid());
}

static struct error *take_name(struct output *output, const char *path)
{
	const char *slash = strrchr(path, '/');
	output->name = xstrdup(path);
	output->folder = xasprintf("%.*s", slash ? (int)(slash + 1 - path) : 0, path);
	struct stat status;
	if (lstat(path, &status) < 0)
		return errno == ENOENT ? NULL : error_errno(errno, "cannot write %s", path);
	if (is_stream(path, &status)) {
		output->stream = open(path, O_WRONLY | O_CLOEXEC |
						    (S_ISLNK(status.st_mode) ? 0 : O_NOFOLLOW));
		return output->stream < 0 ? error_errno(errno, "cannot open %s", path) : NULL;
	}
	if (!S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode))
		return error_new("%s is not a regular file; choose another name", path);
	return NULL;
}

struct error *output_init(struct output *output, const char *path)
{
	*output = (struct output){.stream = -1};
	struct stat status;
	if (!path) {
		output->folder = xstrdup("");
		return NULL;
	}
	if (!*path)
		return error_new("the name of the output is empty");
	if (path[strlen(path) - 1] == '/') {
		output->folder = xstrdup(path);
		TRY(make_folders(output->folder));
	} else if (stat(path, &status) == 0 && S_ISDIR(status.st_mode)) {
		output->folder = xasprintf("%s/", path);
	} else {
		TRY(take_name(output, path));
	}
	if (output->stream < 0 && access(shown_folder(output), W_OK | X_OK) < 0)
		return error_errno(errno, "cannot write in %s", shown_folder(output));
	return NULL;
}

void output_deinit(struct output *output)
{
	if (output->name)
		cleanup_close(&output->stream);
	free(output->name);
	free(output->folder);
}

struct error *output_begin(const struct output *output, struct staged_file *file)
{
	*file = (struct staged_file){.fd = -1};
	if (output->stream >= 0) {
		file->fd = fcntl(output->stream, F_DUPFD_CLOEXEC, 0);
		return file->fd < 0 ? error_errno(errno, "cannot open %s", output->name) : NULL;
	}
	if (!staged_file_begin(file, output->folder))
		return error_errno(errno, "cannot make a file in %s", shown_folder(output));
	return NULL;
}

struct old_core {
	uint64_t time;
	char *name;
};

/* Removes the oldest cores in the folder until output->keep are left. `latest` counts as the
 * newest, whatever the clock says. */
static void prune(const struct output *output, const char *latest)
{
	DIR *folder = opendir(shown_folder(output));
	if (!folder)
		return;
	AUTO_VECTOR VECTOR(struct old_core) cores = {0};
	for (struct dirent *entry; (entry = readdir(folder));) {
		struct stat status;
		if (fnmatch(OUR_NAMES, entry->d_name, FNM_EXTMATCH) != 0 ||
		    !strcmp(entry->d_name, latest) ||
		    fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
		    !S_ISREG(status.st_mode))
			continue;
		uint64_t time = (uint64_t)status.st_mtim.tv_sec * NANOSECONDS_PER_SECOND +
				status.st_mtim.tv_nsec;
		vector_push(&cores, (struct old_core){time, xstrdup(entry->d_name)});
	}
	SORT_VECTOR(&cores, sorted_compare);
	for (size_t i = 0; i < cores.count; i++) {
		const char *name = cores.items[i].name;
		if (cores.count - i >= output->keep && unlinkat(dirfd(folder), name, 0) < 0 &&
		    errno != ENOENT)
			notice("cannot remove %s%s: %s", output->folder, name, strerror(errno));
		free(cores.items[i].name);
	}
	closedir(folder);
}

static char *candidate(const struct output *output, pid_t pid, unsigned number)
{
	AUTO_FREE char *suffix = number > 1 ? xasprintf(".%u", number) : xstrdup("");
	return output->name ? xasprintf("%s%s", output->name, suffix)
			    : xasprintf("%strstub.%d%s.core", output->folder, pid, suffix);
}

struct error *output_name(struct output *output, struct staged_file *file, pid_t pid, char **path)
{
	bool replaces = output->name && !output->name_taken;
	for (unsigned number = output->name_taken ? 2 : 1; file->temporary; number++) {
		AUTO_FREE char *name = candidate(output, pid, number);
		if ((replaces ? staged_file_replace : staged_file_add)(file, name)) {
			output->name_taken = output->name != NULL;
			if (output->keep)
				prune(output, name + strlen(output->folder));
			*path = xstrdup(name);
			return NULL;
		}
		if (replaces || errno != EEXIST)
			return error_errno(errno, "cannot name it %s", name);
	}
	*path = xstrdup(output->name);
	return NULL;
}
