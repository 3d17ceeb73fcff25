#include "server/save/core/dump.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "base/clock.h"
#include "server/save/core/notes.h"

/* Memory is copied this many pages at a time, which are few enough to stay in the CPU's cache
 * between the read and the write. */
#define BATCH_PAGES 128
/* This many pages are looked up in /proc/PID/pagemap at a time. */
#define PAGEMAP_PAGES 16384
/* Once SIGTERM is waiting for us, a save gets this long to finish. */
#define GRACE (UINT64_C(3) * NANOSECONDS_PER_SECOND)
#define POLL_MILLISECONDS 100

static const uint8_t zeros[PAGE_BYTES];

struct core_dump {
	struct process *process;
	const past_list *pasts;
	int fd;
	bool sparse;
	int pagemap;       /* or -1 */
	uint64_t position; /* in the file */
	uint64_t written;
	address_t sentinel; /* readable for as long as the process has its memory; or 0 */
	enum dump_cut cut;
	bool hurried;      /* as in struct output */
	uint64_t deadline; /* in CLOCK_MONOTONIC ns; 0 until SIGTERM is seen */
	uint64_t left_out;
	uint8_t batch[BATCH_PAGES * PAGE_BYTES];
};

/* Whether the grace after a SIGTERM is over. The signal is blocked, and stays pending for whoever
 * handles it. */
static bool is_late(struct core_dump *dump)
{
	sigset_t pending;
	if (!dump->deadline && sigpending(&pending) == 0 && sigismember(&pending, SIGTERM))
		dump->deadline = clock_nanoseconds() + GRACE;
	return dump->deadline && clock_nanoseconds() > dump->deadline;
}

/* Waits until PIPE_BUF bytes can be written to a pipe or a device without blocking. */
static struct error *await_reader(struct core_dump *dump)
{
	uint64_t began = clock_nanoseconds();
	while (poll(&(struct pollfd){dump->fd, POLLOUT}, 1, POLL_MILLISECONDS) <= 0)
		if (is_late(dump) || (dump->hurried && clock_nanoseconds() > began + GRACE))
			return error_new("nothing reads it, and trstub has been told to end");
	return NULL;
}

static struct error *put(struct core_dump *dump, const void *bytes, size_t size)
{
	for (const uint8_t *next = bytes, *end = next + size; next < end;) {
		if (!dump->sparse)
			TRY(await_reader(dump));
		ssize_t count = dump->sparse
					? pwrite(dump->fd, next, end - next, (off_t)dump->position)
					: write(dump->fd, next, MIN(end - next, PIPE_BUF));
		if (count < 0 && errno == EINTR)
			continue;
		if (count <= 0)
			return error_errno(count ? errno : ENOSPC, "a write failed");
		next += count;
		dump->position += count;
		dump->written += count;
	}
	return NULL;
}

static struct error *put_zeros(struct core_dump *dump, uint64_t size)
{
	uint64_t end = dump->position + size;
	while (!dump->sparse && dump->position < end)
		TRY(put(dump, zeros, MIN(end - dump->position, PAGE_BYTES)));
	dump->position = end;
	return NULL;
}

/* A process that is killed loses its memory, which must not then pass for zeros. */
static bool has_memory(struct core_dump *dump)
{
	uint8_t byte;
	if (dump->sentinel && process_read(dump->process, dump->sentinel, &byte, 1) != 1)
		dump->cut = CUT_BY_KILL;
	return dump->cut != CUT_BY_KILL;
}

/* Whether to go on with the memory. What comes before that is always written whole. */
static bool goes_on(struct core_dump *dump)
{
	if (!dump->cut && is_late(dump))
		dump->cut = CUT_BY_SIGTERM;
	return !dump->cut;
}

/* Chooses the lowest private page that can be read, because the OOM killer takes private memory
 * away from the lowest address up. Some pages, such as guard pages, can never be read. */
static void choose_sentinel(struct core_dump *dump, const struct core_regions *regions)
{
	dump->cut = regions->all.count ? CUT_NOWHERE : CUT_BY_KILL;
	vector_each(region, &regions->all) {
		const struct mapping *mapping = &region->mapping;
		if (!region->dumped || !mapping->writable || mapping->shared || mapping->inode)
			continue;
		dump->sentinel = mapping->range.begin;
		dump->cut = CUT_NOWHERE;
		if (has_memory(dump))
			return;
	}
}

/* Reads memory into dump->batch. process_vm_readv is faster than process_read, but it shows
 * breakpoints, obeys the pages' protection, and waits for the handler of a userfaultfd. */
static void fetch(struct core_dump *dump, const struct core_region *region, address_t address,
		  size_t size)
{
	struct iovec ours = {dump->batch, size};
	struct iovec theirs = {(void *)(uintptr_t)address, size};
	bool plain = !region->mapping.executable && !region->intercepts_faults;
	ssize_t got =
		!plain ? 0
		       : process_vm_readv(process_live_tid(dump->process), &ours, 1, &theirs, 1, 0);
	for (size_t done = MAX(got, 0); done < size;) {
		size_t more = process_read(dump->process, address + done, dump->batch + done,
					   size - done);
		if (!more && !has_memory(dump))
			return;
		if (!more) { /* as past the end of a mapped file */
			more = MIN(PAGE_BYTES, size - done);
			memset(dump->batch + done, 0, more);
		}
		done += more;
	}
}

static bool restores_stack(const struct thread_past *past, struct range range)
{
	return !past->stack_lost && range_overlaps(thread_past_stack(past), range);
}

/* Puts into dump->batch, which holds `range`, the stacks of threads that are saved as they were. */
static void restore_stacks(struct core_dump *dump, struct range range)
{
	vector_each(each, dump->pasts) {
		if (!restores_stack(*each, range))
			continue;
		struct range stack = thread_past_stack(*each),
			     part = range_intersection(stack, range);
		memcpy(dump->batch + (part.begin - range.begin),
		       (*each)->stack.data + (part.begin - stack.begin), part.end - part.begin);
	}
}

static bool is_blank(const uint8_t *page)
{
	return !memcmp(page, zeros, PAGE_BYTES);
}

static struct error *put_batch(struct core_dump *dump, size_t size)
{
	for (size_t start = 0, end; start < size; start = end) {
		bool blank = is_blank(dump->batch + start);
		for (end = start + PAGE_BYTES; end < size && is_blank(dump->batch + end) == blank;)
			end += PAGE_BYTES;
		TRY(blank ? put_zeros(dump, end - start)
			  : put(dump, dump->batch + start, end - start));
	}
	return NULL;
}

/* Copies a range from the process, or unless `file` is -1, from the file that is mapped there. */
static struct error *copy(struct core_dump *dump, const struct core_region *region, int file,
			  struct range range)
{
	const struct mapping *mapping = &region->mapping;
	for (address_t at = range.begin; at < range.end && goes_on(dump);
	     at += sizeof(dump->batch)) {
		size_t size = MIN(range.end - at, sizeof(dump->batch));
		if (file < 0)
			fetch(dump, region, at, size);
		else if (pread(file, memset(dump->batch, 0, size), size,
			       (off_t)(mapping->offset + at - mapping->range.begin)) < 0)
			return error_errno(errno, "cannot read %s", mapping->name);
		restore_stacks(dump, range_sized(at, size));
		TRY(put_batch(dump, dump->cut ? 0 : size));
	}
	return NULL;
}

/* Writes pages that nobody has touched. glibc gives back the stack of a thread that has ended, so
 * one that is saved as it was may lie there. */
static struct error *put_untouched(struct core_dump *dump, struct range range)
{
	bool has_stack = false;
	vector_each(past, dump->pasts)
		has_stack |= restores_stack(*past, range);
	for (address_t at = range.begin; at < range.end && goes_on(dump);) {
		size_t size = has_stack ? MIN(range.end - at, sizeof(dump->batch)) : range.end - at;
		if (has_stack) {
			memset(dump->batch, 0, size);
			restore_stacks(dump, range_sized(at, size));
		}
		TRY(has_stack ? put_batch(dump, size) : put_zeros(dump, size));
		at += size;
	}
	return NULL;
}

/* The first run of pages in a range that is not a hole of the file; empty, at the range's end, if
 * there is none. */
static struct range next_data(const struct mapping *mapping, int file, struct range range)
{
	uint64_t bias = mapping->range.begin - mapping->offset;
	off_t data = lseek(file, (off_t)(range.begin - bias), SEEK_DATA);
	if (data < 0)
		return errno == ENXIO ? (struct range){range.end, range.end} : range;
	uint64_t hole = MAX(lseek(file, data, SEEK_HOLE), data + 1);
	return (struct range){MIN(align_down(data, PAGE_BYTES) + bias, range.end),
			      MIN(align_up(hole, PAGE_BYTES) + bias, range.end)};
}

static struct range next_resident(const range_set *resident, struct range range)
{
	size_t low = 0;
	for (size_t high = resident->count; low < high;) {
		size_t middle = (low + high) / 2;
		if (resident->items[middle].end <= range.begin)
			low = middle + 1;
		else
			high = middle;
	}
	if (low < resident->count && range_overlaps(resident->items[low], range))
		return range_intersection(resident->items[low], range);
	return (struct range){range.end, range.end};
}

/* Writes pages that are not in the process's page tables, without faulting in any that nobody has
 * touched: a program may have reserved terabytes. */
static struct error *put_unmapped(struct core_dump *dump, const struct core_region *region,
				  int file, struct range range)
{
	for (struct range data; range.begin < range.end && !dump->cut; range.begin = data.end) {
		data = file < 0 ? next_resident(&region->resident, range)
				: next_data(&region->mapping, file, range);
		TRY(put_untouched(dump, (struct range){range.begin, data.begin}));
		TRY(copy(dump, region, file, data));
	}
	return NULL;
}

static struct error *put_stride(struct core_dump *dump, const struct core_region *region, int file,
				struct range range)
{
	AUTO_VECTOR range_set mapped = {0};
	if (!pagemap_find_mapped(dump->pagemap, range, &mapped))
		return copy(dump, region, -1, range);
	has_memory(dump);
	vector_each(run, &mapped) {
		TRY(put_unmapped(dump, region, file, (struct range){range.begin, run->begin}));
		TRY(copy(dump, region, -1, *run));
		range.begin = run->end;
	}
	return put_unmapped(dump, region, file, range);
}

static struct error *put_region(struct core_dump *dump, const struct core_region *region)
{
	struct range range = range_sized(region->mapping.range.begin, region->dumped);
	bool has_file = region->backing == BACKING_MEMORY;
	AUTO_CLOSE int file = has_file ? backing_open(dump->process, &region->mapping) : -1;
	if (region->backing == BACKING_DISK || (has_file && file < 0))
		return copy(dump, region, -1, range);
	const uint64_t stride = PAGEMAP_PAGES * PAGE_BYTES;
	for (address_t at = range.begin; at < range.end && goes_on(dump); at += stride)
		TRY(put_stride(dump, region, file, range_sized(at, MIN(stride, range.end - at))));
	return NULL;
}

static Elf64_Phdr segment_of(const struct core_region *region, uint64_t offset)
{
	const struct mapping *mapping = &region->mapping;
	return (Elf64_Phdr){.p_type = PT_LOAD,
			    .p_flags = (mapping->readable ? PF_R : 0) |
				       (mapping->writable ? PF_W : 0) |
				       (mapping->executable ? PF_X : 0),
			    .p_offset = offset,
			    .p_vaddr = mapping->range.begin,
			    .p_filesz = region->dumped,
			    .p_memsz = mapping->range.end - mapping->range.begin,
			    .p_align = PAGE_BYTES};
}

/* With more segments than the ELF header can count, a lone section header holds the number. */
static struct error *put_headers(struct core_dump *dump, const struct core_regions *regions,
				 uint64_t note_bytes)
{
	size_t count = 1 + regions->all.count;
	bool many = count >= PN_XNUM;
	uint64_t table_end = sizeof(Elf64_Ehdr) + count * sizeof(Elf64_Phdr);
	Elf64_Ehdr header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64,
					 ELFDATA2LSB, EV_CURRENT},
			     .e_type = ET_CORE,
			     .e_machine = EM_X86_64,
			     .e_version = EV_CURRENT,
			     .e_phoff = sizeof(header),
			     .e_shoff = many ? table_end : 0,
			     .e_ehsize = sizeof(header),
			     .e_phentsize = sizeof(Elf64_Phdr),
			     .e_phnum = MIN(count, PN_XNUM),
			     .e_shentsize = many ? sizeof(Elf64_Shdr) : 0,
			     .e_shnum = many};
	Elf64_Phdr segment = {.p_type = PT_NOTE,
			      .p_offset = table_end + header.e_shentsize,
			      .p_filesz = note_bytes,
			      .p_align = 4};
	CLEANUP(buffer_deinit) struct buffer bytes = {0};
	buffer_append(&bytes, &header, sizeof(header));
	buffer_append(&bytes, &segment, sizeof(segment));
	uint64_t offset = align_up(segment.p_offset + note_bytes, PAGE_BYTES);
	vector_each(region, &regions->all) {
		segment = segment_of(region, offset);
		buffer_append(&bytes, &segment, sizeof(segment));
		offset += region->dumped;
	}
	if (many)
		buffer_append(&bytes, &(Elf64_Shdr){.sh_size = 1, .sh_info = count},
			      sizeof(Elf64_Shdr));
	return put(dump, bytes.data, bytes.size);
}

static struct error *put_core(struct core_dump *dump, const struct snapshot *snapshot,
			      struct bytes trace)
{
	CLEANUP(regions_deinit) struct core_regions regions;
	TRY(regions_read(&regions, dump->process, snapshot->without_memory));
	dump->left_out = regions.left_out;
	if (trace.size > UINT32_MAX)
		return error_new("the history is too large for a core's note; lower --size");
	CLEANUP(buffer_deinit) struct buffer notes = {0};
	notes_append_process(&notes, snapshot, &regions);
	notes_append_header(&notes, TRACE_NOTE_NAME, TRACE_NOTE_TYPE, trace.size);

	TRY(put_headers(dump, &regions, notes.size + align_up(trace.size, 4)));
	TRY(put(dump, notes.data, notes.size));
	TRY(put(dump, trace.data, trace.size));
	TRY(put_zeros(dump, align_up(dump->position, PAGE_BYTES) - dump->position));
	choose_sentinel(dump, &regions);
	vector_each(region, &regions.all)
		TRY(put_region(dump, region));
	if (dump->sparse && ftruncate(dump->fd, (off_t)dump->position) < 0)
		return error_errno(errno, "a write failed");
	return NULL;
}

struct error *dump_write(int fd, bool hurried, const struct snapshot *snapshot, struct bytes trace,
			 struct dump_result *result)
{
	struct stat file;
	AUTO_CLOSE int pagemap = proc_open(thread_tid(snapshot->thread), "pagemap", O_RDONLY);
	AUTO_FREE struct core_dump *dump = xcalloc(1, sizeof(*dump));
	dump->process = thread_process(snapshot->thread);
	dump->pasts = &snapshot->others;
	dump->fd = fd;
	dump->hurried = hurried;
	dump->sparse = fstat(fd, &file) == 0 && S_ISREG(file.st_mode);
	dump->pagemap = pagemap;
	struct error *error = put_core(dump, snapshot, trace);
	*result = (struct dump_result){dump->written, dump->left_out, dump->cut};
	return error;
}
