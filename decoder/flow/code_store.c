#include "decoder/flow/code_store.h"

#include <errno.h>
#include <intel-pt.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/map.h"
#include "base/vector.h"

#define WINDOW_BYTES (UINT64_C(1) << 21)
#define FILE_BYTES (UINT64_C(1) << 32) /* sparse */
#define INSN_SLOT_BITS 16
#define MAX_JOINED_BYTES (UINT64_C(1) << 24)

/* A window is a copy of the part of one mapping that lies in an aligned WINDOW_BYTES of
 * addresses. */
struct code_window {
	struct range range;
	const uint8_t *bytes;
	size_t size;     /* of the copy, which runs on for an instruction that crosses the end */
	uint64_t offset; /* in the file */
	uint64_t until;
	int section; /* libipt's id, or 0 */
};

struct chained_insn {
	struct code_insn known;
	uint32_t next; /* in the same slot */
};

struct code_store {
	struct code_source *source;
	uint64_t time;
	uint64_t latest;
	uint64_t until; /* the earliest `until` of the windows */
	VECTOR(struct code_window) windows;

	int fd;
	uint64_t file_used;
	VECTOR(struct code_window) mapped; /* every window that there has been */
	VECTOR(uint8_t *) joined;          /* copies of ranges that cross windows */
	struct map joined_by_range;

	struct pt_image_section_cache *sections;
	struct pt_image *image;
	/* Decoded instructions are kept in the order of first use, so that those which run together
	 * share cache lines. */
	VECTOR(struct chained_insn) insns;
	uint32_t insn_slots[1 << INSN_SLOT_BITS]; /* an index + 1 */
};

/* libipt refuses a file whose size or time has changed since it first saw it. */
static void keep_file_time(const struct code_store *store)
{
	futimens(store->fd, (struct timespec[2]){0});
}

static struct code_window *load_window(struct code_store *store, address_t address)
{
	struct code_region region;
	if (!store->source->find(store->source, address, store->time, &region) ||
	    region.until <= store->latest)
		return NULL;
	struct range range = range_sized(align_down(address, WINDOW_BYTES), WINDOW_BYTES);
	range = range_intersection(range, region.range);
	size_t size = MIN(region.range.end - range.begin, range.end - range.begin + INSN_MAX_BYTES);
	AUTO_FREE uint8_t *copy = xmalloc(size);
	size = store->source->read(store->source, &region, range.begin, copy, size);
	range.end = MIN(range.end, range.begin + size);
	if (!range_contains(range, address) || store->file_used + size > FILE_BYTES)
		return NULL;

	struct code_window window = {range, NULL, size, store->file_used, region.until};
	bool written = pwrite(store->fd, copy, size, window.offset) == (ssize_t)size;
	keep_file_time(store);
	if (!written)
		return NULL;
	window.bytes = mmap(NULL, size, PROT_READ, MAP_SHARED, store->fd, window.offset);
	if (window.bytes == MAP_FAILED)
		return NULL;
	store->file_used += align_up(size, PAGE_BYTES);
	store->until = MIN(store->until, window.until);
	vector_push(&store->mapped, window);
	vector_push(&store->windows, window);
	return &store->windows.items[store->windows.count - 1];
}

static struct code_window *get_window(struct code_store *store, address_t address)
{
	vector_each(window, &store->windows)
		if (range_contains(window->range, address))
			return window;
	return load_window(store, address);
}

/* Copies code that may cross windows, and returns how many bytes could be had. */
static size_t copy_code(struct code_store *store, address_t address, uint8_t *bytes, size_t size)
{
	size_t done = 0;
	for (const struct code_window *window;
	     done < size && (window = get_window(store, address + done));) {
		size_t part = MIN(size - done, window->range.end - (address + done));
		memcpy(bytes + done, window->bytes + (address + done - window->range.begin), part);
		done += part;
	}
	return done;
}

/* libipt calls this for an address that is in none of its sections, so a section is added here. */
static int read_for_libipt(uint8_t *bytes, size_t size, const struct pt_asid *asid,
			   uint64_t address, void *context)
{
	(void)asid;
	struct code_store *store = context;
	struct code_window *window = get_window(store, address);
	if (!window)
		return -pte_nomap;
	if (!window->section) {
		char path[32];
		snprintf(path, sizeof(path), "/proc/self/fd/%d", store->fd);
		window->section = pt_iscache_add_file(store->sections, path, window->offset,
						      window->range.end - window->range.begin,
						      window->range.begin);
	}
	if (window->section > 0)
		pt_image_add_cached(store->image, store->sections, window->section, NULL);
	return (int)copy_code(store, address, bytes, size);
}

struct error *code_store_create(struct code_source *source, struct code_store **result)
{
	CLEANUP(code_store_destroy) struct code_store *store = xcalloc(1, sizeof(*store));
	store->source = source;
	store->until = UINT64_MAX;
	store->fd = memfd_create("code", MFD_CLOEXEC);
	if (store->fd < 0 || ftruncate(store->fd, FILE_BYTES))
		return error_errno(errno, "cannot make a file in memory for the program's code");
	store->sections = pt_iscache_alloc(NULL);
	store->image = pt_image_alloc(NULL);
	if (!store->sections || !store->image)
		return error_new("libipt cannot make an image of the program's code");
	/* Without a limit, libipt drops a section's blocks whenever the trace leaves it. */
	pt_iscache_set_limit(store->sections, UINT64_MAX);
	pt_image_set_callback(store->image, read_for_libipt, store);
	*result = store;
	store = NULL;
	return NULL;
}

void code_store_destroy(struct code_store **pointer)
{
	struct code_store *store = *pointer;
	if (!store)
		return;
	pt_image_free(store->image);
	pt_iscache_free(store->sections);
	vector_each(window, &store->mapped)
		munmap((void *)window->bytes, window->size);
	vector_each(copy, &store->joined)
		free(*copy);
	vector_deinit(&store->windows);
	vector_deinit(&store->mapped);
	vector_deinit(&store->joined);
	vector_deinit(&store->insns);
	map_deinit(&store->joined_by_range);
	cleanup_close(&store->fd);
	free(store);
	*pointer = NULL;
}

void code_store_advance(struct code_store *store, uint64_t earliest, uint64_t latest)
{
	store->time = MIN(MAX(store->time, earliest), UINT64_MAX - 1);
	store->latest = MIN(MAX(store->time, latest), UINT64_MAX - 1);
	if (store->latest < store->until)
		return;
	store->until = UINT64_MAX;
	size_t kept = 0;
	vector_each(window, &store->windows) {
		if (window->until > store->latest) {
			store->until = MIN(store->until, window->until);
			store->windows.items[kept++] = *window;
		}
	}
	store->windows.count = kept;
	map_deinit(&store->joined_by_range);
	store->insns.count = 0;
	memset(store->insn_slots, 0, sizeof(store->insn_slots));
	/* The sections that are left come back as they are asked for. */
	pt_image_remove_by_asid(store->image, NULL);
}

uint64_t code_store_time(const struct code_store *store)
{
	return store->time;
}

const uint8_t *code_store_bytes(struct code_store *store, struct range range)
{
	uint64_t size = range.end - range.begin;
	const struct code_window *window = get_window(store, range.begin);
	if (!window || size >= MAX_JOINED_BYTES)
		return NULL;
	if (range.end - window->range.begin <= window->size)
		return window->bytes + (range.begin - window->range.begin);

	/* The window's place in the file and the offset in it stand for the address. */
	uint64_t key =
		(window->offset + range.begin - window->range.begin) * MAX_JOINED_BYTES + size;
	if (!map_get(&store->joined_by_range, key)) {
		uint8_t *copy = xmalloc(size);
		if (copy_code(store, range.begin, copy, size) < size) {
			free(copy);
			return NULL;
		}
		vector_push(&store->joined, copy);
		map_put(&store->joined_by_range, key, store->joined.count);
	}
	return store->joined.items[map_get(&store->joined_by_range, key) - 1];
}

static size_t slot_of(address_t address)
{
	return (address * UINT64_C(0x9e3779b97f4a7c15)) >> (64 - INSN_SLOT_BITS);
}

static __attribute__((noinline)) const struct code_insn *decode(struct code_store *store,
								address_t address)
{
	uint8_t bytes[INSN_MAX_BYTES];
	struct code_insn found = {.window_begin = address};
	size_t size = copy_code(store, address, bytes, sizeof(bytes));
	if (!insn_decode(&found.insn, address, bytes, size))
		return NULL;
	found.bytes = code_store_bytes(store, range_sized(address, found.insn.length));
	const struct code_window *window = get_window(store, address);
	if (found.bytes == window->bytes + (address - window->range.begin))
		found.window_begin = window->range.begin;
	uint32_t *slot = &store->insn_slots[slot_of(address)];
	vector_push(&store->insns, (struct chained_insn){found, *slot});
	*slot = store->insns.count;
	return &store->insns.items[*slot - 1].known;
}

const struct code_insn *code_store_insn(struct code_store *store, address_t address)
{
	for (uint32_t number = store->insn_slots[slot_of(address)]; number;) {
		const struct chained_insn *entry = &store->insns.items[number - 1];
		if (entry->known.insn.address == address)
			return &entry->known;
		number = entry->next;
	}
	return decode(store, address);
}

struct pt_image *code_store_image(struct code_store *store)
{
	return store->image;
}
