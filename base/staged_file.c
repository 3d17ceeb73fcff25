#include "base/staged_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/shortage.h"

#define MODE (S_IRUSR | S_IWUSR)
#define OWN_DESCRIPTORS "/proc/self/fd/"

bool staged_file_begin(struct staged_file *file, const char *folder)
{
	AUTO_FREE char *temporary =
		xasprintf("%s.trstub-%d-%" PRIx64, folder, getpid(), clock_nanoseconds());
	*file = (struct staged_file){.fd = -1};
	if (access(OWN_DESCRIPTORS, X_OK) == 0)
		file->fd =
			shortage_open(*folder ? folder : ".", O_TMPFILE | O_RDWR | O_CLOEXEC, MODE);
	file->nameless = file->fd >= 0;
	if (!file->nameless)
		file->fd = shortage_open(temporary, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, MODE);
	if (file->fd < 0)
		return false;
	fchmod(file->fd, MODE); /* the umask may have cleared bits */
	file->temporary = xstrdup(temporary);
	return true;
}

/* Gives a nameless file its temporary name, since only a file that has a name can be renamed. */
static bool reveal(struct staged_file *file)
{
	AUTO_FREE char *own = xasprintf(OWN_DESCRIPTORS "%d", file->fd);
	if (file->nameless && linkat(AT_FDCWD, own, AT_FDCWD, file->temporary, AT_SYMLINK_FOLLOW))
		return false;
	file->nameless = false;
	return true;
}

/* Records the result of a system call that moved the file, and returns whether it succeeded. */
static bool note_move(struct staged_file *file, int result)
{
	if (result < 0)
		return false;
	free(file->temporary);
	file->temporary = NULL;
	return true;
}

bool staged_file_replace(struct staged_file *file, const char *path)
{
	return reveal(file) && note_move(file, rename(file->temporary, path));
}

bool staged_file_add(struct staged_file *file, const char *path)
{
	if (!reveal(file))
		return false;
	int result = renameat2(AT_FDCWD, file->temporary, AT_FDCWD, path, RENAME_NOREPLACE);
	if (result < 0 && (errno == EINVAL || errno == ENOSYS)) /* NFS lacks RENAME_NOREPLACE */
		result = link(file->temporary, path) < 0 ? -1 : unlink(file->temporary);
	return note_move(file, result);
}

void staged_file_close(struct staged_file *file)
{
	cleanup_close(&file->fd);
	if (file->temporary && !file->nameless)
		unlink(file->temporary);
	free(file->temporary);
}
