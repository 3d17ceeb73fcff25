#include "server/save/core/dump.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "server/save/core/notes.h"

/* Memory is copied this many pages at a time, which are few enough to stay in the CPU's cache
 * between the read and the write. */
#define BATCH_PAGES 128
/* This many pages are looked up in /proc/PID/pagemap at a time. */
#define PAGEMAP_PAGES 16384
#define PAGE_PRESENT_OR_SWAPPED (UINT64_C(3) << 62)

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
	bool lost;          /* the process has lost its memory */
	uint8_t batch[BATCH_PAGES * PAGE_BYTES];
	uint64_t page_entries[PAGEMAP_PAGES];
};

static struct error *put(struct core_dump *dump, const void *bytes, size_t size)
{
	for (const uint8_t *next = bytes, *end = next + size; next < end;) {
		ssize_t count = dump->sparse
					? pwrite(dump->fd, next, end - next, (off_t)dump->position)
					: write(dump->fd, next, end - next);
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
	dump->lost = dump->lost ||
		     (dump->sentinel && process_read(dump->process, dump->sentinel, &byte, 1) != 1);
	return !dump->lost;
}

/* Chooses the lowest private page that can be read, because the OOM killer takes private memory
 * away from the lowest address up. Some pages, such as guard pages, can never be read. */
static void choose_sentinel(struct core_dump *dump, const struct core_regions *regions)
{
	dump->lost = !regions->all.count;
	vector_each(region, &regions->all) {
		const struct mapping *mapping = &region->mapping;
		if (!region->dumped || !mapping->writable || mapping->shared || mapping->inode)
			continue;
		dump->sentinel = mapping->range.begin;
		dump->lost = false;
		if (has_memory(dump))
			return;
	}
}

/* Reads memory into dump->batch. process_vm_readv is faster than process_read, but it shows
 * breakpoints and obeys the pages' protection. */
static void fetch(struct core_dump *dump, const struct mapping *mapping, address_t address,
		  size_t size)
{
	struct iovec ours = {dump->batch, size};
	struct iovec theirs = {(void *)(uintptr_t)address, size};
	ssize_t got = mapping->executable ? 0
					  : process_vm_readv(process_live_tid(dump->process), &ours,
							     1, &theirs, 1, 0);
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

static struct error *copy(struct core_dump *dump, const struct mapping *mapping, struct range range)
{
	for (address_t at = range.begin; at < range.end && !dump->lost; at += sizeof(dump->batch)) {
		size_t size = MIN(range.end - at, sizeof(dump->batch));
		fetch(dump, mapping, at, size);
		restore_stacks(dump, range_sized(at, size));
		TRY(put_batch(dump, dump->lost ? 0 : size));
	}
	return NULL;
}

/* Anonymous pages that were never touched are not read: a program may have reserved terabytes. */
static struct error *copy_touched(struct core_dump *dump, const struct mapping *mapping,
				  struct range range)
{
	size_t pages = (range.end - range.begin) / PAGE_BYTES;
	const uint64_t *entries = dump->page_entries;
	ssize_t size = (ssize_t)(pages * sizeof(*entries));
	if (pread(dump->pagemap, dump->page_entries, size,
		  (off_t)(range.begin / PAGE_BYTES * sizeof(*entries))) != size)
		return copy(dump, mapping, range);
	has_memory(dump);
	for (size_t start = 0, end; start < pages && !dump->lost; start = end) {
		bool untouched = !(entries[start] & PAGE_PRESENT_OR_SWAPPED);
		for (end = start + 1;
		     end < pages && !(entries[end] & PAGE_PRESENT_OR_SWAPPED) == untouched;)
			end++;
		struct range run =
			range_sized(range.begin + start * PAGE_BYTES, (end - start) * PAGE_BYTES);
		vector_each(past, dump->pasts) /* glibc gives back the pages of an ended thread */
			untouched &= !restores_stack(*past, run);
		TRY(untouched ? put_zeros(dump, run.end - run.begin) : copy(dump, mapping, run));
	}
	return NULL;
}

static struct error *put_region(struct core_dump *dump, const struct core_region *region)
{
	const struct mapping *mapping = &region->mapping;
	struct range range = range_sized(mapping->range.begin, region->dumped);
	if (mapping->inode || mapping->shared || !strcmp(mapping->name, "[vdso]"))
		return copy(dump, mapping, range);
	const uint64_t stride = PAGEMAP_PAGES * PAGE_BYTES;
	for (address_t at = range.begin; at < range.end && !dump->lost; at += stride)
		TRY(copy_touched(dump, mapping, range_sized(at, MIN(stride, range.end - at))));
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

struct error *dump_write(int fd, const struct snapshot *snapshot, struct bytes trace,
			 struct dump_result *result)
{
	struct stat file;
	AUTO_CLOSE int pagemap = proc_open(thread_tid(snapshot->thread), "pagemap", O_RDONLY);
	AUTO_FREE struct core_dump *dump = xcalloc(1, sizeof(*dump));
	dump->process = thread_process(snapshot->thread);
	dump->pasts = &snapshot->others;
	dump->fd = fd;
	dump->sparse = fstat(fd, &file) == 0 && S_ISREG(file.st_mode);
	dump->pagemap = pagemap;
	struct error *error = put_core(dump, snapshot, trace);
	*result = (struct dump_result){dump->written, dump->lost};
	return error;
}
