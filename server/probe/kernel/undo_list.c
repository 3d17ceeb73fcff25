#include "server/probe/kernel/undo_list.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/buffer.h"
#include "base/vector.h"
#include "server/probe/kernel/tracefs.h"
#include "server/probe/kernel/tracing_files.h"

/* A boot empties this folder, just as it resets the kernel's tracing. */
#define FOLDER "/run/trstub/"
#define SUFFIX ".undo"
/* The kernel may release a killed trstub's lock a moment before it closes the rings. */
#define BUSY_ATTEMPTS 100
#define BUSY_PAUSE_MICROSECONDS 20000

struct undo_list {
	int fd;
	char *path;
};

/* Someone may have taken the top folder over since a trstub was killed. Our clock is the first
 * thing that is set there, and the last to be put back. */
static bool top_folder_is_ours(void)
{
	AUTO_FREE char *clock = tracing_file_read("trace_clock");
	AUTO_FREE char *tracer = tracing_file_read("current_tracer");
	return clock && strstr(clock, "[" UNDO_CLOCK "]") && tracer &&
	       (!strcmp(tracer, "nop") || !strcmp(tracer, "function_graph"));
}

static bool take_step(enum undo_step step, const char *path, const char *text)
{
	return step == UNDO_INSTANCE ? tracing_instance_remove(path)
	       : step == UNDO_WRITE  ? tracing_file_write(path, text)
				     : tracing_file_append(path, text);
}

/* Returns false if the step has to be tried again later. A removal fails if there is nothing to
 * remove, as when the change was listed and then refused. */
static bool run_line(char *line, bool in_top_folder)
{
	enum undo_step step = (enum undo_step) * strsep(&line, "\t");
	const char *path = strsep(&line, "\t");
	if (!line || ((step == UNDO_WRITE || step == UNDO_APPEND) && !in_top_folder))
		return true;
	for (int attempt = 0; attempt < BUSY_ATTEMPTS; attempt++) {
		usleep(attempt ? BUSY_PAUSE_MICROSECONDS : 0);
		errno = 0;
		if (take_step(step, path, line))
			return true;
		if (errno == EBUSY)
			continue;
		if (step == UNDO_WRITE && errno != ENOENT)
			notice("cannot set %s in tracefs back to '%s': %s", path, line,
			       strerror(errno));
		return true;
	}
	notice("cannot put %s in tracefs back, since something else is using it; the next run that "
	       "traces the kernel will try again",
	       path);
	return false;
}

/* The caller holds the lock. Someone who held it before may have done the work already. */
static void carry_out(int fd, const char *path)
{
	struct stat status;
	CLEANUP(buffer_deinit) struct buffer text = {0};
	if (fstat(fd, &status) < 0 || !status.st_nlink || lseek(fd, 0, SEEK_SET) < 0 ||
	    error_report(buffer_read_fd(&text, fd)))
		return;
	AUTO_VECTOR VECTOR(char *) lines = {0};
	for (char *rest, *line = strtok_r(buffer_text(&text), "\n", &rest); line;
	     line = strtok_r(NULL, "\n", &rest))
		vector_push(&lines, line);
	bool in_top_folder = top_folder_is_ours(), done = true;
	for (size_t i = lines.count; i-- > 0;)
		done &= run_line(lines.items[i], in_top_folder);
	if (done)
		unlink(path);
}

/* A list's owner locks all of it with flock. Whoever carries a list out also holds a lock on the
 * folder, so that a new run waits for a guard that is at work, and does not take it for a run. */
static int lock_folder(void)
{
	int fd = open(FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	while (flock(fd, LOCK_EX) < 0 && errno == EINTR)
		;
	return fd;
}

static void carry_out_abandoned(void)
{
	glob_t found;
	if (glob(FOLDER "*" SUFFIX, 0, NULL, &found) != 0)
		return;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		AUTO_CLOSE int fd = open(found.gl_pathv[i], O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
		if (flock(fd, LOCK_SH | LOCK_NB) == 0)
			carry_out(fd, found.gl_pathv[i]);
	}
	globfree(&found);
}

/* The guard leaves our session and changes its name, so that a kill of the job spares it. A
 * service manager sends SIGTERM to all that a service leaves behind. */
static void run_guard(const char *path)
{
	setsid();
	prctl(PR_SET_NAME, "tr-kernel-guard");
	signal(SIGTERM, SIG_IGN);
	closefrom(0);
	int root, fd = open(path, O_RDONLY);
	if (chdir("/") < 0 || fd < 0 || tracefs_open(&root) || tracing_files_init(root))
		return;
	while (flock(fd, LOCK_SH) < 0 && errno == EINTR)
		;
	lock_folder();
	carry_out(fd, path);
}

/* The guard is forked twice over so that it is not our child, which the tracer would wait for. */
static void start_guard(const char *path)
{
	pid_t middle = fork();
	if (middle == 0) {
		if (fork() == 0)
			run_guard(path);
		_exit(0);
	}
	if (middle > 0)
		waitpid(middle, NULL, 0);
}

static struct error *create_locked(const char *path, int *fd)
{
	if (mkdir(FOLDER, 0700) < 0 && errno != EEXIST)
		return error_errno(errno, "cannot make " FOLDER);
	AUTO_CLOSE int folder = lock_folder();
	carry_out_abandoned();
	*fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0600);
	if (*fd < 0 && errno == EEXIST)
		return error_new("another trstub is tracing the kernel's functions, which only one "
				 "can do at a time");
	return *fd < 0 || flock(*fd, LOCK_EX) < 0 ? error_errno(errno, "cannot make %s", path)
						  : NULL;
}

struct error *undo_list_create(bool for_top_folder, struct undo_list **list)
{
	AUTO_FREE char *path = for_top_folder ? xstrdup(FOLDER "top" SUFFIX)
					      : xasprintf(FOLDER "%d" SUFFIX, getpid());
	int fd = -1;
	TRY(create_locked(path, &fd));
	start_guard(path);
	*list = xmemdup(&(struct undo_list){fd, xstrdup(path)}, sizeof(**list));
	return NULL;
}

struct error *undo_list_add(struct undo_list *list, enum undo_step step, const char *path,
			    const char *text)
{
	return dprintf(list->fd, "%c\t%s\t%s\n", step, path, text) < 0
		       ? error_errno(errno, "cannot write %s", list->path)
		       : NULL;
}

void undo_list_finish(struct undo_list *list)
{
	if (!list)
		return;
	AUTO_CLOSE int folder = lock_folder();
	carry_out(list->fd, list->path);
	close(list->fd);
	free(list->path);
	free(list);
}
