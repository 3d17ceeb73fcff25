#include "server/commands/program_file.h"

#include <paths.h>
#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "decoder/format/source.h"
#include "server/process/program.h"

#define FIRST_LINE_BYTES 256 /* The kernel reads this much of a #! line. */

char *program_file_locate(const char *name)
{
	struct stat status;
	char *path = NULL;
	if (stat(name, &status) < 0 || !S_ISREG(status.st_mode))
		error_free(program_find(name, NULL, &path));
	return path ? path : xstrdup(name);
}

static char *started_by_env(char **words)
{
	char *word;
	while ((word = strtok_r(NULL, " \t", words)) && (*word == '-' || strchr(word, '=')))
		;
	char *path = NULL;
	if (word)
		error_free(program_find(word, NULL, &path));
	return path;
}

char *program_file_interpreter(const char *path, bool past_env)
{
	AUTO_CLOSE int fd = -1;
	error_free(open_regular_file(path, &fd));
	char line[FIRST_LINE_BYTES + 1] = "";
	ssize_t size = read(fd, line, FIRST_LINE_BYTES);
	if (strncmp(line, "#!", 2) != 0) {
		bool text = size > 0 && strlen(line) == (size_t)size;
		return text && access(path, X_OK) == 0 ? xstrdup(_PATH_BSHELL) : NULL;
	}
	line[strcspn(line, "\n")] = '\0';
	char *words;
	const char *first = strtok_r(line + 2, " \t", &words);
	if (!first)
		return NULL;
	char *next = past_env && !strcmp(basename(first), "env") ? started_by_env(&words) : NULL;
	return next ? next : xstrdup(first);
}

char *program_file_beside_us(const char *name)
{
	AUTO_FREE char *self = realpath("/proc/self/exe", NULL);
	if (!self)
		return NULL;
	AUTO_FREE char *path = xasprintf("%.*s%s", (int)(basename(self) - self), self, name);
	return access(path, F_OK) == 0 ? xstrdup(path) : NULL;
}
