/* Deciding whether a mapped file can be copied into the log, and noticing when that stops being so.
 *
 * A mapping shows what is later written to its file. inotify tells of write(2), but not of a store
 * through another mapping, so a file that anyone has open for writing counts as shared memory. */
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "server/replay/capture/internal.h"

#define MOST_FILE_BYTES (UINT64_C(1) << 30)
#define LEAST_FOR_LATER (64 << 10)
#define LARGE_FILE_BYTES (4 << 20)
#define SETTLING_SECONDS 2

enum writers {
	WRITERS_NONE,
	WRITERS_SOME,
	WRITERS_UNKNOWN
};

/* The kernel grants a lease for reading only while nobody has the file open for writing. It signals
 * the holder if somebody opens it before the lease is given back. */
static enum writers ask_for_writers(int fd)
{
	fcntl(fd, F_SETSIG, SIGCHLD);
	if (fcntl(fd, F_SETLEASE, F_RDLCK) < 0)
		return errno == EAGAIN ? WRITERS_SOME : WRITERS_UNKNOWN;
	fcntl(fd, F_SETLEASE, F_UNLCK);
	return WRITERS_NONE;
}

static bool has_code(const struct mapping_list *maps, uint64_t inode)
{
	vector_each(mapping, &maps->all)
		if (mapping->inode == inode && mapping->executable)
			return true;
	return false;
}

static bool is_elf(int fd)
{
	char magic[SELFMAG];
	return pread(fd, magic, SELFMAG, 0) == SELFMAG && !memcmp(magic, ELFMAG, SELFMAG);
}

/* Returns false if the file's bytes may change at any time. `path` opens it. */
static bool watch(struct capture *capture, const struct mapping_list *maps,
		  const struct mapping *mapping, const char *path)
{
	struct stat status;
	bool is_code = !mapping->shared && has_code(maps, mapping->inode);
	/* A library that an upgrade has deleted has no name to watch, nor to be written through. */
	if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
		return is_code || (!mapping->shared && !strcmp(mapping->name, "/dev/zero"));
	/* Nobody writes the system's files in place, nor a program through a mapping. */
	AUTO_CLOSE int fd = !strncmp(mapping->name, "/usr/", 5)
				    ? -1
				    : open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (!mapping->shared && is_elf(fd))
		cleanup_close(&fd), fd = -1;
	int watch = inotify_add_watch(capture->capturer->inotify_fd, path,
				      IN_MASK_ADD | IN_MODIFY | (fd < 0 ? 0 : IN_OPEN));
	enum writers writers = fd < 0 ? WRITERS_NONE : ask_for_writers(fd);
	/* The descriptor that memfd_create gives can write, and yet does not stand in a lease's
	 * way. */
	if (fd >= 0 && !strncmp(mapping->name, "/memfd:", 7) &&
	    !(fcntl(fd, F_GET_SEALS) & F_SEAL_WRITE))
		writers = WRITERS_SOME;
	if (watch < 0 || writers == WRITERS_SOME || (writers == WRITERS_UNKNOWN && mapping->shared))
		return false;
	vector_push(&capture->files, (struct mapped_file){mapping->range, watch, fd});
	capture->has_data_files |= fd >= 0;
	fd = -1;
	return true;
}

/* `fd` is the program's descriptor for the file, or -1. */
static char *path_to(const struct capture *capture, const struct mapping *mapping, int fd)
{
	return fd < 0 ? xasprintf("/proc/%d/root%s", capture->pid, mapping->name)
		      : xasprintf("/proc/%d/fd/%d", capture->current->tid, fd);
}

bool mapped_file_accept(struct capture *capture, const struct mapping_list *maps,
			const struct mapping *mapping, int fd)
{
	/* Until the process forks, nobody else has its own anonymous memory. */
	if (mapping->shared && !strcmp(mapping->name, "/dev/zero (deleted)"))
		return capture->ticks;
	AUTO_FREE char *path = path_to(capture, mapping, fd);
	bool copied =
		!(mapping->shared && mapping->writable) && watch(capture, maps, mapping, path);
	if (copied && mapping->range.end - mapping->range.begin > MOST_FILE_BYTES)
		capture_give_up(capture, false, "it maps more than 1 GiB of %s", mapping->name);
	return copied;
}

/* Whether the mapping is of a program, a library or one of the system's files. */
static bool is_never_written(const struct capture *capture, const struct mapping *mapping)
{
	vector_each(file, &capture->files)
		if (range_overlaps(file->range, mapping->range) && file->fd >= 0)
			return false;
	return mapping->inode && !mapping->shared;
}

/* A file's times are coarse, so only those of an older file are sure to change with it. A
 * new time costs the past, so a file that a build might touch is put off only if it is large. */
int mapped_file_open_settled(const struct capture *capture, const struct mapping *mapping, int fd,
			     struct stat *status)
{
	AUTO_FREE char *path = path_to(capture, mapping, fd);
	if (mapping->range.end - mapping->range.begin < LEAST_FOR_LATER ||
	    !is_never_written(capture, mapping) || stat(path, status) < 0 ||
	    !S_ISREG(status->st_mode))
		return -1;
	if (strncmp(mapping->name, "/usr/", 5) != 0 && status->st_size < LARGE_FILE_BYTES)
		return -1;
	int own = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (own >= 0 && (fstat(own, status) < 0 || status->st_ino != mapping->inode ||
			 status->st_ctime + SETTLING_SECONDS >= time(NULL)))
		cleanup_close(&own), own = -1;
	return own;
}

void mapped_files_will_go(struct capture *capture, struct range range)
{
	vector_each(file, &capture->files)
		if (file->fd < 0 && range_overlaps(file->range, range))
			backlog_settle(&capture->log.backlog);
}

void mapped_files_forget(struct capture *capture, struct range range)
{
	capture->has_data_files = false;
	for (size_t i = capture->files.count; i-- > 0;) {
		struct mapped_file *file = &capture->files.items[i];
		if (range.begin <= file->range.begin && file->range.end <= range.end) {
			cleanup_close(&file->fd);
			vector_remove(&capture->files, i);
		} else {
			capture->has_data_files |= file->fd >= 0;
		}
	}
}

bool mapped_files_have_news(const struct capturer *capturer)
{
	int bytes = 0;
	ioctl(capturer->inotify_fd, FIONREAD, &bytes);
	return bytes || capturer->reading_news;
}

bool mapped_files_are_quiet(const struct capture *capture)
{
	return !capture->has_data_files || !mapped_files_have_news(capture->capturer);
}

/* A change that came while the program's code ran may have been read at any moment since. */
static void note_news(struct capture *capture, const struct inotify_event *event)
{
	WITH_LOCKED(&capture->lock);
	for (size_t i = capture->files.count; i-- > 0;) {
		struct mapped_file file = capture->files.items[i];
		bool written = event->mask & (IN_MODIFY | IN_Q_OVERFLOW);
		if ((file.watch != event->wd && !(event->mask & IN_Q_OVERFLOW)) ||
		    (!written && (file.fd < 0 || ask_for_writers(file.fd) != WRITERS_SOME)))
			continue;
		if (written && (file.fd < 0 || capture->running || capture->ran_since_quiet)) {
			capture_start_afresh(capture, FILE_WAS_WRITTEN);
			return;
		}
		vector_push(&capture->newly_shared, file.range);
		capture->event_is_due = true;
		cleanup_close(&file.fd);
		vector_remove(&capture->files, i);
		if (capture->running)
			tracer_interrupt_later(capture->capturer->tracer, capture->current->tid);
	}
}

void mapped_files_read_news(struct capturer *capturer)
{
	if (!mapped_files_have_news(capturer))
		return;
	capturer->reading_news = true;
	/* An event about a file, rather than a folder, has no name after it. */
	for (struct inotify_event event; read(capturer->inotify_fd, &event, sizeof(event)) > 0;) {
		for (struct process *process = NULL;
		     (process = tracer_next_process(capturer->tracer, process));)
			if (capture_is_on(space_layers(process_space(process))->capture))
				note_news(space_layers(process_space(process))->capture, &event);
	}
	capturer->reading_news = false;
}

void mapped_files_settle(struct capture *capture)
{
	pthread_mutex_lock(&capture->lock);
	backlog_settle(&capture->log.backlog);
	if (capture->log.failure == ESTALE)
		capture_start_afresh(capture, FILE_WAS_WRITTEN);
	pthread_mutex_unlock(&capture->lock);
	mapped_files_read_news(capture->capturer);
}
