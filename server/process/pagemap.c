#include "server/process/pagemap.h"

#include <unistd.h>

#include "base/util.h"

/* This many pages, or runs of them, are looked up at a time. */
#define LOOKUP_PAGES 65536
#define LOOKUP_RUNS 256
#define LEAST_SCAN_BYTES (256 * PAGE_BYTES)
#define SCAN_PRESENT_OR_SWAPPED (1 << 3 | 1 << 4)

static void append(range_set *mapped, struct range range)
{
	if (mapped->count && mapped->items[mapped->count - 1].end == range.begin)
		mapped->items[mapped->count - 1].end = range.end;
	else
		vector_push(mapped, range);
}

/* Returns how far it has got, which on an older kernel is nowhere. */
static address_t scan(int pagemap, struct range range, range_set *mapped)
{
	struct scanned_run runs[LOOKUP_RUNS];
	while (range.begin < range.end) {
		struct scan_request request = {sizeof(request),
					       .start = range.begin,
					       .end = range.end,
					       .runs = (uintptr_t)runs,
					       .most_runs = ARRAY_SIZE(runs),
					       .any_of = SCAN_PRESENT_OR_SWAPPED,
					       .returned = SCAN_PRESENT_OR_SWAPPED};
		int count = ioctl(pagemap, SCAN_PAGEMAP, &request);
		if (count < 0 || request.walk_end <= range.begin)
			break;
		for (int i = 0; i < count; i++)
			append(mapped, runs[i].range);
		range.begin = MAX(request.walk_end, count ? runs[count - 1].range.end : 0);
	}
	return range.begin;
}

/* Leaves out the pages whose entries have a bit of `unwanted`. */
static bool read_entries(int pagemap, struct range range, uint64_t unwanted, range_set *mapped)
{
	size_t most = MIN((range.end - range.begin) / PAGE_BYTES, LOOKUP_PAGES);
	AUTO_FREE uint64_t *entries = xreallocarray(NULL, most, sizeof(*entries));
	for (address_t at = range.begin; at < range.end; at += most * PAGE_BYTES) {
		size_t pages = MIN((range.end - at) / PAGE_BYTES, most);
		ssize_t size = (ssize_t)(pages * sizeof(*entries));
		if (pread(pagemap, entries, size, (off_t)(at / PAGE_BYTES * sizeof(*entries))) !=
		    size)
			return false;
		for (size_t i = 0; i < pages; i++)
			if (entries[i] & PAGE_IN_USE && !(entries[i] & unwanted))
				append(mapped, range_sized(at + i * PAGE_BYTES, PAGE_BYTES));
	}
	return true;
}

bool pagemap_find_mapped(int pagemap, struct range range, range_set *mapped)
{
	/* The last page is always read, since a scan does not fail when the process has lost its
	 * memory. */
	if (range.end - range.begin > LEAST_SCAN_BYTES)
		range.begin =
			scan(pagemap, (struct range){range.begin, range.end - PAGE_BYTES}, mapped);
	return read_entries(pagemap, range, 0, mapped);
}

bool pagemap_find_copied(int pagemap, struct range range, range_set *copied)
{
	return read_entries(pagemap, range, PAGE_OF_FILE, copied);
}
