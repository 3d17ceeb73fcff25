#include "decoder/views/output/result_file.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"

struct error *result_file_open(struct result_file *file, const char *path)
{
	*file = (struct result_file){.path = path, .staged.fd = -1};
	signal(SIGXFSZ, SIG_IGN); /* A file that grows too large is an error to report. */
	AUTO_FREE char *folder = xasprintf("%.*s", (int)(basename(path) - path), path);
	struct stat status;
	int fd = -1;
	if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode))
		fd = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
	else if (staged_file_begin(&file->staged, folder))
		fd = fcntl(file->staged.fd, F_DUPFD_CLOEXEC, 0);
	file->out = fd < 0 ? NULL : fdopen(fd, "w");
	return file->out ? NULL : error_errno(errno, "cannot create %s", path);
}

struct error *result_file_keep(struct result_file *file)
{
	bool failed = ferror(file->out);
	errno = ENOSPC;
	failed |= fclose(file->out) != 0;
	file->out = NULL;
	if (failed)
		return error_errno(errno, "cannot write %s", file->path);
	if (file->staged.temporary && !staged_file_replace(&file->staged, file->path))
		return error_errno(errno, "cannot create %s", file->path);
	return NULL;
}

void result_file_close(struct result_file *file)
{
	if (file->out)
		fclose(file->out);
	staged_file_close(&file->staged);
}
