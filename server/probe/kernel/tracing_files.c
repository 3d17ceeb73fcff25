#include "server/probe/kernel/tracing_files.h"

#include <errno.h>
#include <string.h>

#include "base/alloc.h"
#include "base/buffer.h"

#ifdef HAVE_LIBTRACEFS

#include <tracefs/tracefs.h>

struct error *tracing_files_check_build(void)
{
	return NULL;
}

struct error *tracing_files_init(int root)
{
	/* Left to find the folder itself, the library would mount tracefs and leave it mounted. */
	AUTO_FREE char *path = xasprintf("/proc/self/fd/%d/.", root);
	tracefs_set_loglevel(TEP_LOG_NONE);
	return tracefs_set_tracing_dir(path) < 0 ? error_errno(errno, "cannot use tracefs") : NULL;
}

bool tracing_file_exists(const char *path)
{
	return tracefs_file_exists(NULL, path);
}

char *tracing_file_read(const char *path)
{
	char *text = tracefs_instance_file_read(NULL, path, NULL);
	size_t length = text ? strlen(text) : 0;
	if (length && text[length - 1] == '\n')
		text[length - 1] = '\0';
	/* The library gives NULL for an empty file too. */
	return text || !tracing_file_exists(path) ? text : xstrdup("");
}

bool tracing_file_write(const char *path, const char *text)
{
	return (*text ? tracefs_instance_file_write(NULL, path, text)
		      : tracefs_instance_file_clear(NULL, path)) >= 0;
}

bool tracing_file_append(const char *path, const char *text)
{
	return tracefs_instance_file_append(NULL, path, text) >= 0;
}

int tracing_file_open(const char *path)
{
	return tracefs_instance_file_open(NULL, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

static void free_instance(struct tracefs_instance **instance)
{
	int cause = errno;
	tracefs_instance_free(*instance);
	errno = cause;
}

bool tracing_instance_create(const char *name)
{
	CLEANUP(free_instance) struct tracefs_instance *instance = tracefs_instance_create(name);
	return instance;
}

bool tracing_instance_remove(const char *name)
{
	CLEANUP(free_instance)
	struct tracefs_instance *instance = tracefs_instance_alloc(NULL, name);
	return instance && tracefs_instance_destroy(instance) == 0;
}

static int append_name(const char *name, void *names)
{
	buffer_printf(names, "%s ", name);
	return 0;
}

char *tracing_instance_names(void)
{
	struct buffer names = {0};
	tracefs_instances_walk(append_name, &names);
	return buffer_text(&names);
}

#else

struct error *tracing_files_check_build(void)
{
	return error_new("this trstub was built without libtracefs; install libtracefs-dev, and "
			 "build it again");
}

struct error *tracing_files_init(int root)
{
	(void)root;
	return tracing_files_check_build();
}

/* Nothing below is reached, since tracing_files_init has failed. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
#define ABSENT(declaration)                                                                        \
	declaration                                                                                \
	{                                                                                          \
		abort();                                                                           \
	}
ABSENT(bool tracing_file_exists(const char *path))
ABSENT(char *tracing_file_read(const char *path))
ABSENT(bool tracing_file_write(const char *path, const char *text))
ABSENT(bool tracing_file_append(const char *path, const char *text))
ABSENT(int tracing_file_open(const char *path))
ABSENT(bool tracing_instance_create(const char *name))
ABSENT(bool tracing_instance_remove(const char *name))
ABSENT(char *tracing_instance_names(void))

#endif
