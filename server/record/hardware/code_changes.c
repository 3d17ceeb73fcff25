#include "server/record/hardware/code_changes.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "decoder/format/source.h"
#include "decoder/format/trace_writer.h"
#include "server/process/call_path.h"
#include "server/process/pagemap.h"
#include "server/process/proc.h"

/* /proc/PID/pagemap has a word with these bits for each page. */

/* A file_check looks at one mapping of a file. */
struct file_check {
	struct code_history *history;
	struct process *process;
	const struct code_mapping *mapping;
	int fd;            /* the file, or -1 if it is no longer at its path */
	uint64_t repeated; /* as in struct code_mapping */
};

/* A write to a private mapping gives the process its own copy of the page. Such a page has changed
 * where it differs from the file. It may also have been changed and then changed back, if it has
 * been writable and no breakpoint of ours explains the copy. */
static void check_copied_page(const struct file_check *check, address_t page)
{
	struct code_history *history = check->history;
	if (check->repeated && !map_get(&history->breakpoint_pages, page)) {
		code_history_add_change(history, range_sized(page, PAGE_BYTES), check->repeated);
		return;
	}
	uint8_t in_file[PAGE_BYTES], in_memory[PAGE_BYTES];
	off_t offset = (off_t)(check->mapping->offset + page - check->mapping->range.begin);
	ssize_t size = pread(check->fd, in_file, sizeof(in_file), offset);
	size_t begin = 0, end = process_read(check->process, page, in_memory, MAX(size, 0));
	while (begin < end && in_file[begin] == in_memory[begin])
		begin++;
	while (begin < end && in_file[end - 1] == in_memory[end - 1])
		end--;
	if (begin < end)
		code_history_add_change(history, (struct range){page + begin, page + end},
					history->compared);
}

static void check_pages(const struct file_check *check, int pagemap)
{
	const struct range range = check->mapping->range;
	uint64_t words[512];
	for (address_t page = range.begin; page < range.end;) {
		size_t wanted = MIN((range.end - page) / PAGE_BYTES, ARRAY_SIZE(words));
		ssize_t size = pread(pagemap, words, wanted * sizeof(*words),
				     (off_t)(page / PAGE_BYTES * sizeof(*words)));
		if (size < (ssize_t)sizeof(*words))
			return;
		for (size_t i = 0; i < size / sizeof(*words); i++, page += PAGE_BYTES)
			if (words[i] & PAGE_IN_USE && !(words[i] & PAGE_OF_FILE))
				check_copied_page(check, page);
	}
}

static void check_file(struct code_history *history, struct thread *thread,
		       const struct code_mapping *mapping, int pagemap)
{
	struct file_check check = {history, thread_process(thread), mapping, -1};
	uint64_t mapped_date = mapping->seen_date;
	vector_each(known, &history->mappings) {
		if (known->inode != mapping->inode || known->changeable ||
		    !range_overlaps(known->range, mapping->range))
			continue;
		mapped_date = known->seen_date;
		check.repeated = known->repeated;
	}
	AUTO_FREE char *path = xasprintf("/proc/%d/root%s", thread_tid(thread), mapping->path);
	AUTO_CLOSE int fd = -1;
	error_free(open_regular_file(path, &fd));
	struct stat file;
	if (fstat(fd, &file) == 0 && file.st_ino == mapping->inode) {
		/* The process sees what is written to the file, and the old bytes are gone. A date
		 * in the future is from another machine's clock, and says nothing. */
		uint64_t written = (uint64_t)file.st_mtim.tv_sec * NANOSECONDS_PER_SECOND +
				   file.st_mtim.tv_nsec;
		if (mapped_date < written && written <= clock_read(CLOCK_REALTIME))
			code_history_add_change(history, mapping->range, 0);
		check.fd = fd;
	}
	check_pages(&check, pagemap);
}

void code_changes_find(struct code_history *history, struct thread *thread)
{
	uint64_t now = trace_now();
	AUTO_CLOSE int pagemap = proc_open(thread_tid(thread), "pagemap", O_RDONLY);
	vector_each(mapping, &history->present)
		if (mapping->inode && !mapping->changeable)
			check_file(history, thread, mapping, pagemap);
	history->compared = now;
}

/* The link to an open file has the permissions with which it was opened. */
static bool is_open_for_writing(pid_t tid, int fd)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/fd/%d", tid, fd);
	struct stat link;
	return lstat(path, &link) == 0 && link.st_mode & S_IWUSR;
}

/* Returns whether the call opens, for writing, a file whose code is mapped or a process's memory.
 */
static bool opens_code(const struct code_history *history, struct thread *thread,
		       const struct syscall *call)
{
	const struct syscall_info *info = syscall_info(call->number);
	if ((syscall_argument(call, info->open_flags_argument) & O_ACCMODE) == O_RDONLY)
		return false;
	AUTO_FREE char *path = thread_path_of_call(thread, call);
	struct stat file;
	if (strstr(path + 1, "/proc/") && strcmp(strrchr(path, '/'), "/mem") == 0)
		return true;
	if (stat(path, &file) < 0 || !S_ISREG(file.st_mode))
		return false;
	vector_each(mapping, &history->mappings)
		if (mapping->inode == file.st_ino)
			return true;
	return false;
}

bool code_changes_allowed_by(const struct code_history *history, struct thread *thread,
			     const struct syscall *call)
{
	uint64_t protection = call->arguments[2];
	switch (call->number) {
	case SYS_mmap:
		return protection & PROT_EXEC &&
		       (protection & PROT_WRITE ||
			call->arguments[3] & (MAP_SHARED | MAP_ANONYMOUS) ||
			is_open_for_writing(thread_tid(thread), (int)call->arguments[4]));
	case SYS_mprotect:
	case SYS_pkey_mprotect:
		return protection & PROT_EXEC;
	case SYS_shmat:
		return call->arguments[2] & SHM_EXEC;
	default:
		return opens_code(history, thread, call);
	}
}
