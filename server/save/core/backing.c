#include "server/save/core/backing.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "server/process/driver.h"

/* This many pages are looked up at a time. */
#define LOOKUP_PAGES 65536
#define FUSE_DEVICE makedev(10, 229)

/* Finds a descriptor of the thread's for which `matches` holds, and returns its path in /proc. */
static char *find_descriptor(pid_t tid,
			     bool (*matches)(const struct stat *, const struct mapping *),
			     const struct mapping *mapping)
{
	for (int64_t fd = proc_status_number(tid, "FDSize", 10); fd-- > 0;) {
		char *path = xasprintf("/proc/%d/fd/%d", tid, (int)fd);
		struct statx found;
		/* A plain stat would ask a FUSE server. */
		if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &found) ==
			    0 &&
		    matches(
			    &(struct stat){
				    .st_mode = found.stx_mode,
				    .st_ino = found.stx_ino,
				    .st_dev = makedev(found.stx_dev_major, found.stx_dev_minor),
				    .st_rdev = makedev(found.stx_rdev_major, found.stx_rdev_minor)},
			    mapping))
			return path;
		free(path);
	}
	return NULL;
}

static bool is_fuse_device(const struct stat *file, const struct mapping *unused)
{
	(void)unused;
	return S_ISCHR(file->st_mode) && file->st_rdev == FUSE_DEVICE;
}

static bool is_mapped_file(const struct stat *file, const struct mapping *mapping)
{
	return S_ISREG(file->st_mode) && file->st_dev == mapping->device &&
	       file->st_ino == mapping->inode;
}

/* No traced process gets far while a core is being saved. */
static bool any_serves_files(const struct tracer *tracer)
{
	for (struct process *each = NULL; (each = tracer_next_process(tracer, each));) {
		AUTO_FREE char *device =
			find_descriptor(process_live_tid(each), is_fuse_device, NULL);
		if (device)
			return true;
	}
	return false;
}

void backings_init(struct backings *backings, struct process *process)
{
	*backings = (struct backings){process};
	AUTO_CLOSE int sample = memfd_create("sample", MFD_CLOEXEC);
	struct stat status;
	if (fstat(sample, &status) == 0)
		backings->shared_memory = status.st_dev;
	error_free(proc_read(process_live_tid(process), "mountinfo", &backings->mounts));
	backings->serves_files = strstr(buffer_text(&backings->mounts), " - fuse") &&
				 any_serves_files(process_tracer(process));
}

void backings_deinit(struct backings *backings)
{
	buffer_deinit(&backings->mounts);
}

/* Whether the device's file system has a type that starts with `type`. A line of mountinfo reads:
 * ID PARENT MAJOR:MINOR ROOT ... - TYPE ... */
static bool is_mounted_as(struct backings *backings, dev_t device, const char *type)
{
	char field[32];
	snprintf(field, sizeof(field), " %u:%u /", major(device), minor(device));
	const char *line = strstr(buffer_text(&backings->mounts), field);
	const char *rest = line ? strstr(line, " - ") : NULL;
	return rest && !strncmp(rest + strlen(" - "), type, strlen(type));
}

int backing_open(struct process *process, const struct mapping *mapping)
{
	pid_t tid = process_live_tid(process);
	/* The first path needs root. Opening a device may have effects, so each is looked at first.
	 */
	AUTO_FREE char *by_address = xasprintf("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, tid,
					       mapping->range.begin, mapping->range.end);
	AUTO_FREE char *by_name = xasprintf("/proc/%d/root/%s", tid, mapping->name);
	const char *paths[] = {by_address, by_name};
	struct stat file;
	for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
		if (stat(paths[i], &file) == 0 && is_mapped_file(&file, mapping))
			return open(paths[i], O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	AUTO_FREE char *by_descriptor = find_descriptor(tid, is_mapped_file, mapping);
	return by_descriptor ? open(by_descriptor, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
}

enum backing_kind backing_of(struct backings *backings, const struct mapping *mapping, bool huge)
{
	if (!strcmp(mapping->name, "[vdso]"))
		return BACKING_DISK;
	if (!mapping->shared && (!mapping->device || !strcmp(mapping->name, "/dev/zero") ||
				 !strcmp(mapping->name, "/anon_hugepage (deleted)")))
		return BACKING_ZEROS;
	if (backings->serves_files && is_mounted_as(backings, mapping->device, "fuse"))
		return BACKING_SERVED;
	if (!huge && mapping->device != backings->shared_memory &&
	    !is_mounted_as(backings, mapping->device, "tmpfs"))
		return BACKING_DISK;
	AUTO_CLOSE int file = backing_open(backings->process, mapping);
	return file < 0 ? BACKING_RESIDENT : BACKING_MEMORY;
}

static void add_page(range_set *list, address_t page)
{
	if (list->count && list->items[list->count - 1].end == page)
		list->items[list->count - 1].end += PAGE_BYTES;
	else
		vector_push(list, range_sized(page, PAGE_BYTES));
}

static bool call(struct thread *thread, uint64_t *result, long number, const uint64_t arguments[6])
{
	if (!thread_may_call(thread, number, arguments))
		return false;
	struct error *error = thread_inject(thread, result, number, arguments);
	bool succeeded = !error;
	error_free(error);
	return succeeded;
}

/* A thread that is stopped for a signal is the last choice, since the signal must then be sent
 * again. */
static struct thread *find_caller(struct process *process)
{
	struct thread *caller = NULL;
	for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));)
		if (thread_can_inject(thread) && (!caller || thread_queued_signal(caller) ||
						  thread_last_event(caller)->kind == EVENT_SIGNAL))
			caller = thread;
	return caller;
}

static bool ask_mincore(struct thread *thread, address_t vector, struct range range,
			range_set *resident)
{
	AUTO_FREE uint8_t *flags = xmalloc(LOOKUP_PAGES);
	for (address_t at = range.begin; at < range.end; at += LOOKUP_PAGES * PAGE_BYTES) {
		size_t pages = MIN((range.end - at) / PAGE_BYTES, LOOKUP_PAGES);
		if (!call(thread, NULL, SYS_mincore,
			  (const uint64_t[6]){at, pages * PAGE_BYTES, vector}) ||
		    process_read(thread_process(thread), vector, flags, pages) != pages)
			return false;
		for (size_t i = 0; i < pages; i++)
			if (flags[i] & 1)
				add_page(resident, at + i * PAGE_BYTES);
	}
	return true;
}

bool backing_find_resident(struct process *process, struct range range, range_set *resident)
{
	struct thread *thread = find_caller(process);
	uint64_t vector = 0;
	if (!thread || !thread_may_call(thread, SYS_munmap, (const uint64_t[6]){0, LOOKUP_PAGES}) ||
	    !call(thread, &vector, SYS_mmap,
		  (const uint64_t[6]){0, LOOKUP_PAGES, PROT_READ | PROT_WRITE,
				      MAP_PRIVATE | MAP_ANONYMOUS, UINT64_MAX}))
		return false;
	bool found = ask_mincore(thread, vector, range, resident);
	call(thread, NULL, SYS_munmap, (const uint64_t[6]){vector, LOOKUP_PAGES});
	return found;
}
