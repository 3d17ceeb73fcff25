#include "server/translate/open_files.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <sys/stat.h>

#include "server/translate/translated_space.h"

#define MOST_WRITTEN_FILES 4096
#define FORGOTTEN_FILES UINT64_MAX /* in place of their inodes, once there have been more */

/* What a descriptor can write to. */
struct written_file {
	uint64_t inode;  /* of a regular file, or 0 */
	pid_t memory_of; /* if the file is /proc/PID/mem, or 0 */
};

/* The file's server may be the very process that waits for us, so it must not be asked. */
static struct written_file file_written_through(pid_t tid, int fd)
{
	char link[64], target[64] = "";
	struct stat access;
	struct statx status;
	snprintf(link, sizeof(link), "/proc/%d/fd/%d", tid, fd);
	if (statx(AT_FDCWD, link, AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &status) < 0 ||
	    !S_ISREG(status.stx_mode) || lstat(link, &access) < 0 || !(access.st_mode & S_IWUSR))
		return (struct written_file){0};
	if (!status.stx_dev_major && readlink(link, target, sizeof(target) - 1) > 0 &&
	    fnmatch("/proc/*/mem", target, 0) == 0)
		return (struct written_file){0, (pid_t)strtol(target + strlen("/proc/"), NULL, 10)};
	return (struct written_file){status.stx_ino};
}

/* Returns an area of the file whose code does not check itself, or NULL. */
static const struct code_area *unchecked_area(const struct program_code *program, uint64_t inode)
{
	vector_each(area, &program->areas)
		if (inode && area->inode == inode && !area->checked)
			return area;
	return NULL;
}

static void remember(struct program_code *program, uint64_t inode, int fd)
{
	if (program->written_files.count == MOST_WRITTEN_FILES) {
		map_deinit(&program->written_files);
		map_put(&program->written_files, FORGOTTEN_FILES, true);
	}
	if (inode)
		map_put(&program->written_files, inode, fd + 1);
}

bool open_files_may_have_opened(const struct program_code *program, uint64_t inode)
{
	return map_get(&program->written_files, inode) ||
	       map_get(&program->written_files, FORGOTTEN_FILES);
}

bool open_files_note(struct program_code *program, int fd)
{
	struct written_file file = file_written_through(program->tid, fd);
	remember(program, file.inode, fd);
	return file.memory_of || unchecked_area(program, file.inode);
}

bool open_files_can_write(const struct program_code *program, uint64_t inode)
{
	int fd = (int)map_get(&program->written_files, inode) - 1;
	return fd >= 0 && file_written_through(program->tid, fd).inode == inode;
}

/* A write to /proc/PID/mem changes even read-only code. A pid that we do not know may be the
 * thread's own, in another namespace. */
static void heed_memory(struct thread *thread, pid_t pid)
{
	struct thread *owner = tracer_find_thread(process_tracer(thread_process(thread)), pid);
	struct translated_space *translated = translated_space_of_thread(owner ? owner : thread);
	if (translated->code_written)
		return;
	translated->code_written = true;
	if (!translated->worker)
		return;
	WITH_LOCKED(&translated->lock);
	translated->cache.program.all_changing = true;
	translated_space_forget(translated, (struct range){0, UINT64_MAX});
}

void open_files_heed(struct thread *thread, int fd)
{
	struct written_file file = file_written_through(thread_tid(thread), fd);
	struct translated_space *translated = translated_space_of_thread(thread);
	if (file.memory_of)
		heed_memory(thread, file.memory_of);
	if (!file.inode || !translated->worker)
		return;
	WITH_LOCKED(&translated->lock);
	remember(&translated->cache.program, file.inode, fd);
	for (const struct code_area *area;
	     (area = unchecked_area(&translated->cache.program, file.inode));)
		translated_space_forget(translated, area->range);
}

void open_files_heed_all(struct thread *thread)
{
	int fd = proc_open(thread_tid(thread), "fd", O_RDONLY | O_DIRECTORY);
	DIR *directory = fd < 0 ? NULL : fdopendir(fd);
	if (!directory)
		return;
	for (const struct dirent *entry; (entry = readdir(directory));)
		if (entry->d_name[0] != '.')
			open_files_heed(thread, (int)strtol(entry->d_name, NULL, 10));
	closedir(directory);
}
