/* Logging a program's mappings and their contents. A mapped file's bytes are copied into the log,
 * so that a replay does not depend on the file. */
#include <errno.h>
#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "server/process/modules.h"
#include "server/replay/capture/internal.h"

#define MOST_FILE_BYTES (UINT64_C(1) << 30)
#define MOST_STACK_BYTES (UINT64_C(1) << 30)
#define PAGEMAP_ENTRIES 4096
#define PAGE_PRESENT_OR_SWAPPED (UINT64_C(3) << 62)

static void log_pages(struct capture *capture, enum value_record_kind kind, struct range range,
		      uint64_t protection)
{
	struct value_pages pages = {range.end - range.begin,
				    protection & (PROT_READ | PROT_WRITE | PROT_EXEC)};
	if (pages.bytes)
		value_write(&capture->log,
			    (struct value_record){kind, 0, range.begin, sizeof(pages)}, &pages);
}

void capture_bytes(struct capture *capture, struct process *process, pid_t tid, struct range range)
{
	uint8_t bytes[VALUE_LOG_PIECE];
	for (address_t at = range.begin; at < range.end;) {
		size_t size = MIN(range.end - at, sizeof(bytes));
		ssize_t got =
			process ? (ssize_t)process_read(process, at, bytes, size)
				: pread(space_memory_fd(capture->space), bytes, size, (off_t)at);
		if (got <= 0)
			return;
		value_write(&capture->log, (struct value_record){VALUE_WRITE, tid, at, got}, bytes);
		at += got;
	}
}

/* Logs the pages of anonymous memory that have been touched. Reading the others would commit them.
 */
static void log_touched(struct capture *capture, struct process *process, struct range range)
{
	AUTO_CLOSE int pagemap = proc_open(capture->current ? capture->current->tid : capture->pid,
					   "pagemap", O_RDONLY);
	uint64_t entries[PAGEMAP_ENTRIES];
	for (address_t at = range.begin; at < range.end;) {
		size_t count = MIN((range.end - at) / PAGE_BYTES, ARRAY_SIZE(entries));
		ssize_t size = (ssize_t)(count * sizeof(*entries));
		if (pread(pagemap, entries, size, (off_t)(at / PAGE_BYTES * sizeof(*entries))) !=
		    size) {
			capture_give_up(capture, false,
					"cannot read which of its pages are in use");
			return;
		}
		for (size_t first = 0, end = 0; first < count; first = ++end) {
			while (end < count && entries[end] & PAGE_PRESENT_OR_SWAPPED)
				end++;
			capture_bytes(
				capture, process, 0,
				(struct range){at + first * PAGE_BYTES, at + end * PAGE_BYTES});
		}
		at += count * PAGE_BYTES;
	}
}

/* A mapping shows what is later written to its file, so the capture ends if that happens. Writes
 * through a shared mapping give no notice at all, but nobody writes the system's files that way. */
static void accept_file(struct capture *capture, const struct mapping *mapping)
{
	if (mapping->range.end - mapping->range.begin > MOST_FILE_BYTES)
		capture_give_up(capture, false, "it maps more than 1 GiB of %s", mapping->name);
	if (mapping->shared && !strcmp(mapping->name, "/dev/zero (deleted)")) {
		capture->has_shared_memory = true;
		if (!capture->ticks)
			capture_give_up(capture, false,
					"it has memory that it may share with other processes");
		return;
	}
	if (mapping->shared && (mapping->writable || strncmp(mapping->name, "/usr/", 5) != 0))
		capture_give_up(capture, false, "it maps %s as shared memory", mapping->name);
	AUTO_FREE char *path = xasprintf("/proc/%d/root%s", capture->pid, mapping->name);
	int watch = inotify_add_watch(capture->capturer->inotify_fd, path, IN_MODIFY);
	/* A library that an upgrade has deleted has no name to watch, nor to be written through. */
	if (watch < 0 && (!strstr(path, " (deleted)") || strstr(path, "/memfd:")))
		capture_give_up(capture, false, "cannot watch %s for changes: %s", mapping->name,
				strerror(errno));
	vector_push(&capture->watched_files, watch);
}

/* The kernel grows the first thread's stack with no system call, so replay maps all that it may
 * get. */
static struct range with_room_to_grow(const struct capture *capture, const struct mapping *stack,
				      address_t floor)
{
	struct rlimit limit = {MOST_STACK_BYTES};
	prlimit(capture->pid, RLIMIT_STACK, NULL, &limit);
	address_t lowest =
		stack->range.end - align_down(MIN(limit.rlim_cur, MOST_STACK_BYTES), PAGE_BYTES);
	return (struct range){MIN(MAX(lowest, floor), stack->range.begin), stack->range.end};
}

enum mapping_detail {
	MAPPINGS_WHOLE,    /* each mapping, and its contents */
	MAPPINGS_WRITABLE, /* the contents of those that can be written */
	MAPPINGS_OF_FILES, /* the contents of those that have a file behind them */
};

static void log_mappings(struct capture *capture, struct process *process, struct range within,
			 enum mapping_detail detail)
{
	CLEANUP(mapping_list_deinit) struct mapping_list maps = {0};
	error_free(mapping_list_read(&maps, space_maps_fd(capture->space)));
	address_t floor = 0;
	vector_each(mapping, &maps.all) {
		struct range range = {MAX(mapping->range.begin, within.begin),
				      MIN(mapping->range.end, within.end)};
		bool vdso = !strcmp(mapping->name, "[vdso]"),
		     stack = !strcmp(mapping->name, "[stack]");
		struct range mapped = stack && process && detail == MAPPINGS_WHOLE
					      ? with_room_to_grow(capture, mapping, floor)
					      : range;
		floor = mapping->range.end;
		if (range.begin >= range.end || (!vdso && !strncmp(mapping->name, "[v", 2)) ||
		    (process && owned_by_recorder(process, mapping)) ||
		    (detail == MAPPINGS_WRITABLE && !mapping->writable) ||
		    (detail == MAPPINGS_OF_FILES && !mapping->inode))
			continue;
		if (process && snapshots_omit(capture, range)) {
			log_pages(capture, VALUE_UNMAP, range, 0);
			continue;
		}
		if (detail == MAPPINGS_WHOLE) {
			bool is_new = !process || !capture->ticks;
			if (mapping->inode && is_new)
				accept_file(capture, mapping);
			if (!strcmp(mapping->name, "[heap]") && is_new)
				capture->brk = mapping->range.end;
			log_pages(capture, VALUE_MAP, mapped,
				  (mapping->readable ? PROT_READ : 0) |
					  (mapping->writable ? PROT_WRITE : 0) |
					  (mapping->executable ? PROT_EXEC : 0));
		}
		if (capture->ended_because)
			return;
		if (mapping->inode || vdso)
			capture_bytes(capture, process, 0, range);
		else
			log_touched(capture, process, range);
	}
}

void capture_snapshot(struct capture *capture, bool whole)
{
	struct process *process = tracer_find_process(capture->capturer->tracer, capture->pid);
	snapshots_choose_omitted(capture, process);
	log_mappings(capture, process, ALL_ADDRESSES, whole ? MAPPINGS_WHOLE : MAPPINGS_WRITABLE);
}

static struct range pages_at(address_t address, uint64_t size)
{
	return range_sized(address, align_up(size, PAGE_BYTES));
}

static void log_brk(struct capture *capture, address_t asked, address_t result)
{
	address_t old = align_up(capture->brk, PAGE_BYTES), new = align_up(result, PAGE_BYTES);
	if (!old && asked)
		capture_give_up(capture, false, "it moves a break whose place is not known");
	else if (old && new > old)
		log_pages(capture, VALUE_MAP, (struct range){old, new}, PROT_READ | PROT_WRITE);
	else if (old)
		log_pages(capture, VALUE_UNMAP, (struct range){new, old}, 0);
	capture->brk = result;
}

/* A mapping that has moved is logged afresh: the replay process may have merged its mappings in
 * other ways, and mremap would then fail there. */
static void log_mremap(struct capture *capture, const uint64_t *argument, address_t result)
{
	struct range old = pages_at(argument[0], argument[1]), new = pages_at(result, argument[2]);
	if (!argument[1])
		capture_give_up(capture, false, "it maps the same memory twice");
	if (new.begin != old.begin)
		log_pages(capture, argument[3] & MREMAP_DONTUNMAP ? VALUE_DISCARD : VALUE_UNMAP,
			  old, 0);
	else if (new.end < old.end)
		log_pages(capture, VALUE_UNMAP, (struct range){new.end, old.end}, 0);
	log_mappings(capture, NULL,
		     (struct range){new.begin == old.begin ? old.end : new.begin, new.end},
		     MAPPINGS_WHOLE);
}

void capture_mapping_call(struct capture *capture, const struct syscall *call, uint64_t result)
{
	const uint64_t *argument = call->arguments;
	struct range ranges[SYSCALL_MAX_RANGES];
	switch (call->number) {
	case SYS_mmap:
		capture->has_shared_memory |=
			argument[3] & MAP_ANONYMOUS && argument[3] & MAP_SHARED;
		if (argument[3] & MAP_GROWSDOWN)
			capture_give_up(capture, false, "it maps memory that grows by itself");
		else if (argument[3] & MAP_ANONYMOUS)
			log_pages(capture, VALUE_MAP, pages_at(result, argument[1]), argument[2]);
		else
			log_mappings(capture, NULL, pages_at(result, argument[1]), MAPPINGS_WHOLE);
		break;
	case SYS_munmap:
		log_pages(capture, VALUE_UNMAP, pages_at(argument[0], argument[1]), 0);
		break;
	case SYS_mprotect:
	case SYS_pkey_mprotect:
		log_pages(capture, VALUE_PROTECT, pages_at(argument[0], argument[1]), argument[2]);
		break;
	case SYS_madvise:
		if (!syscall_ranges(call, ranges))
			break;
		log_pages(capture, VALUE_DISCARD, ranges[0], 0);
		log_mappings(capture, NULL, ranges[0], MAPPINGS_OF_FILES);
		break;
	case SYS_brk:
		log_brk(capture, argument[0], result);
		break;
	case SYS_mremap:
		log_mremap(capture, argument, result);
		break;
	default:
		capture_give_up(capture, false, "it shares memory through %s",
				syscall_name_of(call->number));
	}
}
