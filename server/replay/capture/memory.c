/* Logging a program's mappings and their contents. A mapped file's bytes are copied into the log,
 * so that a replay does not depend on the file. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "server/process/pagemap.h"
#include "server/replay/capture/internal.h"

#define MOST_STACK_BYTES (UINT64_C(1) << 30)

static void log_pages(struct capture *capture, enum value_record_kind kind, struct range range,
		      uint64_t protection)
{
	struct value_pages pages = {range.end - range.begin,
				    protection & (PROT_READ | PROT_WRITE | PROT_EXEC)};
	if (pages.bytes)
		value_write(&capture->log,
			    (struct value_record){kind, 0, range.begin, sizeof(pages)}, &pages);
}

void capture_pages(struct capture *capture, enum value_record_kind kind, struct range range,
		   uint64_t protection)
{
	if (kind == VALUE_UNMAP)
		mapped_files_will_go(capture, range);
	if (kind == VALUE_MAP || kind == VALUE_UNMAP) {
		shared_forget(capture, range);
		mapped_files_forget(capture, range);
	}
	log_pages(capture, kind, range, protection);
}

static void log_name(struct capture *capture, struct range range, uint64_t offset, const char *name)
{
	if (!*name)
		return;
	CLEANUP(buffer_deinit) struct buffer bytes = {0};
	buffer_append(&bytes, &(struct value_name){range.end - range.begin, offset},
		      sizeof(struct value_name));
	buffer_append(&bytes, name, strlen(name) + 1);
	value_write(&capture->log, (struct value_record){VALUE_NAME, 0, range.begin, bytes.size},
		    bytes.data);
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

/* A file is cut into pieces at the same offsets wherever it is mapped, and other memory at the same
 * addresses, so that the pieces repeat. */
static void log_pieces(struct capture *capture, struct process *process, struct range range,
		       uint64_t offset)
{
	address_t first_cut = MIN(range.begin + -offset % VALUE_LOG_PIECE, range.end);
	capture_bytes(capture, process, 0, (struct range){range.begin, first_cut});
	capture_bytes(capture, process, 0, (struct range){first_cut, range.end});
}

/* Logs the pages that are the process's own: those of anonymous memory that have been touched, or
 * those of a file that have been written to. Reading the others would commit them. */
static void log_own_pages(struct capture *capture, struct process *process, struct range range,
			  bool of_file)
{
	AUTO_CLOSE int pagemap = proc_open(capture->current ? capture->current->tid : capture->pid,
					   "pagemap", O_RDONLY);
	AUTO_VECTOR range_set touched = {0};
	if (!(of_file ? pagemap_find_copied : pagemap_find_mapped)(pagemap, range, &touched))
		capture_give_up(capture, false, "cannot read which of its pages are in use");
	vector_each(run, &touched)
		log_pieces(capture, process, *run, run->begin);
}

/* `fd` is the program's descriptor for the file that it has just mapped, or -1. */
static void log_file(struct capture *capture, struct process *process,
		     const struct mapping *mapping, struct range range, int fd)
{
	uint64_t offset = mapping->offset + range.begin - mapping->range.begin;
	struct stat status;
	int own_fd = mapped_file_open_settled(capture, mapping, fd, &status);
	if (own_fd < 0) {
		log_pieces(capture, process, range, offset);
		return;
	}
	value_write_file(&capture->log, range, own_fd, offset, &status);
	if (fd < 0)
		log_own_pages(capture, process, range, true);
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

static void share(struct capture *capture, const struct mapping *mapping, struct range range)
{
	if (mapping->executable)
		capture_give_up(capture, false, "it runs code that others may change, from %s",
				mapping->name);
	if (strstr(mapping->name, "[io_uring]") || strstr(mapping->name, "[aio]"))
		capture_give_up(capture, false,
				"the kernel writes to its memory unseen, through %s",
				mapping->name);
	shared_add(capture, range);
}

void capture_share(struct capture *capture, struct range range, bool if_shared)
{
	CLEANUP(mapping_list_deinit) struct mapping_list maps = {0};
	error_free(mapping_list_read(&maps, space_maps_fd(capture->space)));
	vector_each(mapping, &maps.all)
		if (range_overlaps(mapping->range, range) && (mapping->inode || mapping->shared) &&
		    (!if_shared ||
		     (mapping->shared &&
		      !owned_by_recorder(
			      tracer_find_process(capture->capturer->tracer, capture->pid),
			      mapping) &&
		      !strcmp(mapping->name, "/dev/zero (deleted)") &&
		      !range_set_overlaps(&capture->shared, mapping->range))))
			share(capture, mapping, range_intersection(mapping->range, range));
}

/* `fd` is the program's descriptor for the file that it has just mapped, or -1. */
static void log_mappings(struct capture *capture, struct process *process, struct range within,
			 enum mapping_detail detail, int fd)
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
			if (!strcmp(mapping->name, "[heap]") && is_new)
				capture->brk = mapping->range.end;
			(is_new ? capture_pages
				: log_pages)(capture, VALUE_MAP, mapped,
					     (mapping->readable ? PROT_READ : 0) |
						     (mapping->writable ? PROT_WRITE : 0) |
						     (mapping->executable ? PROT_EXEC : 0));
			log_name(capture, mapped,
				 mapping->offset + range.begin - mapping->range.begin,
				 mapping->name);
			struct mapping part = *mapping;
			part.range = range;
			if (is_new ? (mapping->inode || mapping->shared) &&
					     !mapped_file_accept(capture, &maps, &part, fd)
				   : range_set_overlaps(&capture->shared, range))
				share(capture, mapping, range);
		}
		if (capture->ended_because)
			return;
		if (range_set_overlaps(&capture->shared, range))
			continue;
		if (vdso || (mapping->inode && detail == MAPPINGS_WRITABLE))
			log_pieces(capture, process, range, mapping->offset);
		else if (mapping->inode)
			log_file(capture, process, mapping, range, fd);
		else if (!process || !range_set_overlaps(&capture->snapshots.untouched, range))
			log_own_pages(capture, process, range, false);
	}
}

void capture_snapshot(struct capture *capture, bool whole)
{
	struct process *process = tracer_find_process(capture->capturer->tracer, capture->pid);
	snapshots_choose_omitted(capture, process);
	log_mappings(capture, process, ALL_ADDRESSES, whole ? MAPPINGS_WHOLE : MAPPINGS_WRITABLE,
		     -1);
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
		capture_pages(capture, VALUE_MAP, (struct range){old, new}, PROT_READ | PROT_WRITE);
	else if (old)
		capture_pages(capture, VALUE_UNMAP, (struct range){new, old}, 0);
	if (old && new > old)
		log_name(capture, (struct range){old, new}, 0, "[heap]");
	capture->brk = result;
}

/* A mapping that has moved is logged afresh: the replay process may have merged its mappings in
 * other ways, and mremap would then fail there. */
static void log_mremap(struct capture *capture, const uint64_t *argument, address_t result)
{
	struct range old = pages_at(argument[0], argument[1]), new = pages_at(result, argument[2]);
	bool shared = !argument[1] || range_set_overlaps(&capture->shared, old);
	if (!argument[1]) /* The same memory is now in two places. */
		capture_share(capture, pages_at(argument[0], argument[2]), false);
	if (new.begin != old.begin)
		capture_pages(capture, argument[3] & MREMAP_DONTUNMAP ? VALUE_DISCARD : VALUE_UNMAP,
			      old, 0);
	else if (new.end < old.end)
		capture_pages(capture, VALUE_UNMAP, (struct range){new.end, old.end}, 0);
	struct range added = {new.begin == old.begin ? old.end : new.begin, new.end};
	log_mappings(capture, NULL, added, MAPPINGS_WHOLE, -1);
	if (shared)
		capture_share(capture, added, false);
}

/* Shared pages stay out of a replay's reach, whatever their protection. */
static void share_again(struct capture *capture, struct range range)
{
	for (struct range part;
	     (part = range_set_first_in(&capture->shared, range)).begin < range.end;
	     range.begin = part.end)
		capture_share(capture, part, false);
}

/* shmat and shmdt give no size. A segment that is gone has left a hole up to the next mapping. */
static struct range segment_at(const struct capture *capture, address_t address, bool attached)
{
	CLEANUP(mapping_list_deinit) struct mapping_list maps = {0};
	error_free(mapping_list_read(&maps, space_maps_fd(capture->space)));
	vector_each(mapping, &maps.all)
		if (mapping->range.end > address)
			return (struct range){address,
					      attached ? mapping->range.end
						       : MAX(mapping->range.begin, address)};
	return (struct range){address, address};
}

void capture_mapping_call(struct capture *capture, const struct syscall *call, uint64_t result)
{
	const uint64_t *argument = call->arguments;
	struct range ranges[SYSCALL_MAX_RANGES];
	switch (call->number) {
	case SYS_mmap:
		if (argument[3] & MAP_GROWSDOWN)
			capture_give_up(capture, false, "it maps memory that grows by itself");
		else if (argument[3] & MAP_ANONYMOUS)
			capture_pages(capture, VALUE_MAP, pages_at(result, argument[1]),
				      argument[2]);
		else
			log_mappings(capture, NULL, pages_at(result, argument[1]), MAPPINGS_WHOLE,
				     (int)argument[4]);
		break;
	case SYS_munmap:
		capture_pages(capture, VALUE_UNMAP, pages_at(argument[0], argument[1]), 0);
		break;
	case SYS_mprotect:
	case SYS_pkey_mprotect:
		capture_pages(capture, VALUE_PROTECT, pages_at(argument[0], argument[1]),
			      argument[2]);
		share_again(capture, pages_at(argument[0], argument[1]));
		break;
	case SYS_madvise:
		if (!syscall_ranges(call, ranges))
			break;
		capture_pages(capture, VALUE_DISCARD, ranges[0], 0);
		log_mappings(capture, NULL, ranges[0], MAPPINGS_OF_FILES, -1);
		share_again(capture, ranges[0]);
		break;
	case SYS_brk:
		log_brk(capture, argument[0], result);
		break;
	case SYS_mremap:
		log_mremap(capture, argument, result);
		break;
	case SYS_shmat:
		capture_pages(capture, VALUE_MAP, segment_at(capture, result, true), PROT_NONE);
		capture_share(capture, segment_at(capture, result, true), false);
		break;
	case SYS_shmdt:
		ranges[0] = range_set_first_in(&capture->shared,
					       segment_at(capture, argument[0], false));
		capture_pages(capture, VALUE_UNMAP, ranges[0], 0);
		break;
	case SYS_remap_file_pages:
		capture_share(capture, pages_at(argument[0], argument[1]), false);
		break;
	default:
		capture_give_up(capture, false, "it changes its memory through %s",
				syscall_name_of(call->number));
	}
}
