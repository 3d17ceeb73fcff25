#include "server/translate/image_check.h"

#include "server/translate/client.h"
#include "server/translate/file_version.h"
#include "server/translate/rseq.h"

/* The program's code is read this much at a time, which stays in the CPU's cache. */
#define RUN_BYTES (16 * PAGE_BYTES)

struct page_hash {
	uint64_t offset;
	uint64_t hash;
};

/* A version of a file that has been seen to hold all the bytes that an image expects. */
struct matched_file {
	struct mapped_version version;
	size_t page_count;
	struct page_hash pages[]; /* those that the image has code from, for the code watch */
};

bool path_is_special(const struct cache *cache, const struct path *path)
{
	clients_each(i, client, cache->clients, is_special)
		if (client->is_special(cache, path))
			return true;
	return path_covers_key(path, cache->breaks) || rseq_overlaps(cache, path);
}

static void list_special(const struct cache *cache, const struct module_image *image,
			 address_t base, fragment_numbers *unfit)
{
	bool possible = cache->breaks->count || cache->sections.count;
	clients_each(i, client, cache->clients, is_special)
		possible = true;
	const struct path_table paths = module_image_paths(image);
	for (uint32_t number = 0; possible && number < paths.entries.count; number++) {
		struct path_segment segments[FRAGMENT_MAX_SEGMENTS];
		struct path path;
		path_table_get(&paths, number + 1, &path);
		path = path_moved(&path, base, segments);
		if (path_is_special(cache, &path))
			vector_push(unfit, number);
	}
}

/* Returns the end of the entries from `first` on that lie in consecutive pages. Stores those. */
static size_t find_run(const struct module_image *image, size_t first, struct range *pages)
{
	const struct expected_bytes *all = image->expected.items;
	*pages = range_sized(align_down(all[first].offset, PAGE_BYTES), PAGE_BYTES);
	size_t end = first;
	for (; end < image->expected.count; end++) {
		if (range_contains(*pages, all[end].offset))
			continue;
		if (align_down(all[end].offset, PAGE_BYTES) != pages->end ||
		    pages->end - pages->begin == RUN_BYTES)
			break;
		pages->end += PAGE_BYTES;
	}
	return end;
}

static void list_changed(struct cache *cache, const struct module_image *image,
			 const struct code_area *area, address_t base, fragment_numbers *unfit)
{
	AUTO_FREE uint8_t *actual = xmalloc(RUN_BYTES);
	for (size_t next = 0; next < image->expected.count;) {
		struct range pages;
		size_t end = find_run(image, next, &pages);
		pages = (struct range){MAX(pages.begin + base, area->range.begin),
				       MIN(pages.end + base, area->range.end)};
		if (pages.begin < pages.end)
			pages.end = program_code_read(&cache->program, area, pages, actual);
		for (; next < end; next++) {
			const struct expected_bytes *expected = &image->expected.items[next];
			address_t address = base + expected->offset;
			if (address < pages.begin || address + expected->size > pages.end ||
			    memcmp(actual + (address - pages.begin),
				   image->path_code.items + expected->first_byte,
				   expected->size) != 0)
				vector_push(unfit, expected->number);
		}
	}
}

static void note_match(const struct program_code *program, struct module_image *image,
		       const struct mapped_version *version, address_t base)
{
	AUTO_VECTOR VECTOR(struct page_hash) pages = {0};
	vector_each(expected, &image->expected) {
		uint64_t offset = align_down(expected->offset, PAGE_BYTES);
		if (pages.count && pages.items[pages.count - 1].offset == offset)
			continue;
		uint64_t hash = map_get(&program->hashes, base + offset);
		if (!hash || hash & HASH_PRIVATE) /* The process has had other bytes there. */
			return;
		vector_push(&pages, (struct page_hash){offset, hash});
	}
	if (!pages.count)
		return;
	size_t size = pages.count * sizeof(*pages.items);
	struct matched_file *matched = xmalloc(sizeof(*matched) + size), *none = NULL;
	*matched = (struct matched_file){*version, pages.count};
	memcpy(matched->pages, pages.items, size);
	if (!atomic_compare_exchange_strong(&image->matched, &none, matched))
		free(matched);
}

static bool is_version(const struct program_code *program, const struct code_area *area,
		       const struct mapped_version *version)
{
	struct mapped_version now;
	return file_version_of(program, area, &now) && memcmp(&now, version, sizeof(now)) == 0;
}

/* Reading the process's code would cost more than copying the image, so it is done once for each
 * version of a file. The version is asked for before and after, in case it changes meanwhile. */
void image_list_unfit(struct cache *cache, struct module_image *image, const struct code_area *area,
		      address_t base, fragment_numbers *unfit)
{
	struct program_code *program = &cache->program;
	list_special(cache, image, base, unfit);
	const struct matched_file *matched = image->matched;
	if (matched && is_version(program, area, &matched->version)) {
		for (size_t i = 0; i < matched->page_count; i++)
			program_code_note_hash(program, area, base + matched->pages[i].offset,
					       matched->pages[i].hash);
		return;
	}
	struct mapped_version version;
	bool worth_noting = !matched && file_version_of(program, area, &version);
	size_t before = unfit->count;
	list_changed(cache, image, area, base, unfit);
	if (worth_noting && unfit->count == before && is_version(program, area, &version) &&
	    file_version_is_reliable(program, area))
		note_match(program, image, &version, base);
}
