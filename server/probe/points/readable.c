#include "server/probe/points/readable.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "server/process/pagemap.h"
#include "server/translate/protection_keys.h"
#include "server/translate/syscalls.h"

/* SCAN_PAGEMAP knows of guards from Linux 6.15. */
#define PAGE_IS_A_GUARD (1 << 8)
/* The search for guards walks page tables, so a process that has made some is searched only this
 * far to each side. */
#define GUARD_REACH (64 << 20)
#define MOST_GUARDS 256

/* Leaves in the run only what is on the address's side of a hole. */
static void cut(struct range *run, address_t address, struct range hole)
{
	if (!range_overlaps(*run, hole))
		return;
	if (address < hole.begin)
		run->end = hole.begin;
	else if (address >= hole.end)
		run->begin = hole.end;
	else
		*run = (struct range){0};
}

/* Past the end of its file, a mapping raises SIGBUS. If the size cannot be found, only the page of
 * the address is safe, which the stub has read. Shared anonymous memory has a name and no end. */
static struct range part_with_bytes(pid_t tid, const struct mapping *mapping, address_t address)
{
	if (!mapping->inode || !strncmp(mapping->name, "/dev/zero", strlen("/dev/zero")) ||
	    !strncmp(mapping->name, "/SYSV", strlen("/SYSV")) || mapping->name[0] != '/')
		return mapping->range;
	AUTO_FREE char *by_name = xasprintf("/proc/%d/root%s", tid, mapping->name);
	AUTO_FREE char *by_range = xasprintf("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, tid,
					     mapping->range.begin, mapping->range.end);
	const char *paths[] = {by_range, by_name};
	for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
		struct statx status;
		if (statx(AT_FDCWD, paths[i], AT_STATX_DONT_SYNC, STATX_INO | STATX_SIZE, &status) <
			    0 ||
		    (i && status.stx_ino != mapping->inode))
			continue;
		uint64_t size = align_up(status.stx_size, PAGE_BYTES);
		size -= MIN(size, mapping->offset);
		return range_intersection(mapping->range, range_sized(mapping->range.begin, size));
	}
	return range_contains(mapping->range, address)
		       ? range_sized(align_down(address, PAGE_BYTES), PAGE_BYTES)
		       : (struct range){0};
}

/* The kernel's own pages can raise SIGBUS too. */
static struct range run_of_mappings(const struct mapping_list *maps, address_t address)
{
	struct range run = {0};
	vector_each(mapping, &maps->all) {
		if (!mapping->readable || !strncmp(mapping->name, "[v", 2))
			continue;
		if (mapping->range.begin != run.end && range_contains(run, address))
			break;
		run = (struct range){mapping->range.begin == run.end ? run.begin
								     : mapping->range.begin,
				     mapping->range.end};
	}
	return range_contains(run, address) ? run : (struct range){0};
}

/* A kernel that cannot list the guards leaves only the page of the address. */
static void cut_at_guards(pid_t tid, struct range *run, address_t address)
{
	address_t page = align_down(address, PAGE_BYTES);
	*run = range_intersection(
		*run, (struct range){page - MIN(page, GUARD_REACH), page + GUARD_REACH});
	struct scanned_run guards[MOST_GUARDS];
	struct scan_request scan = {sizeof(scan),
				    .start = run->begin,
				    .end = run->end,
				    .runs = (uintptr_t)guards,
				    .most_runs = MOST_GUARDS,
				    .all_of = PAGE_IS_A_GUARD,
				    .returned = PAGE_IS_A_GUARD};
	AUTO_CLOSE int fd = proc_open(tid, "pagemap", O_RDONLY);
	int count = ioctl(fd, SCAN_PAGEMAP, &scan);
	if (count < 0 || count == MOST_GUARDS)
		*run = range_intersection(*run, range_sized(page, PAGE_BYTES));
	for (int i = 0; i < count; i++)
		cut(run, address, guards[i].range);
}

struct range readable_around(struct cache *cache, const struct mapping_list *maps,
			     address_t address)
{
	struct program_code *program = &cache->program;
	struct range run = run_of_mappings(maps, address);
	vector_each(mapping, &maps->all) {
		if (!range_overlaps(run, mapping->range))
			continue;
		struct range good = part_with_bytes(program->tid, mapping, address);
		if (good.begin >= good.end)
			good = (struct range){mapping->range.begin, mapping->range.begin};
		if (mapping->range.begin < good.begin)
			cut(&run, address, (struct range){mapping->range.begin, good.begin});
		if (good.end < mapping->range.end)
			cut(&run, address, (struct range){good.end, mapping->range.end});
	}
	AUTO_VECTOR range_list keyed = {0};
	protection_keys_list(program, &keyed);
	vector_each(range, &keyed)
		cut(&run, address, *range);
	vector_each(unsettled, &program->unsettled)
		cut(&run, address, unsettled->range);
	if (program->has_guards && run.end)
		cut_at_guards(program->tid, &run, address);
	return run;
}

void readable_list_lost(const struct cache *cache, const struct syscall *call, range_list *lost)
{
	if (call->number == SYS_mprotect && call->arguments[2] & PROT_READ)
		return;
	if (call->number == SYS_madvise && !syscall_installs_guards(call) &&
	    (int)call->arguments[2] != MADV_HWPOISON)
		return;
	syscall_list_ranges(cache->program.memory_fd, call, lost);
	if (call->number == SYS_shmdt && lost->count)
		lost->items[lost->count - 1].end = UINT64_MAX;
	if (syscall_is(call, SYSCALL_MOVES_BREAK) && call->arguments[0])
		vector_push(lost, range_sized(align_up(call->arguments[0], PAGE_BYTES), 1));
}
