#include "server/translate/image_check.h"

#include "server/translate/client.h"
#include "server/translate/rseq.h"

/* The program's code is read this much at a time, which stays in the CPU's cache. */
#define RUN_BYTES (16 * PAGE_BYTES)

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

void image_list_unfit(struct cache *cache, const struct module_image *image,
		      const struct code_area *area, address_t base, fragment_numbers *unfit)
{
	list_special(cache, image, base, unfit);
	list_changed(cache, image, area, base, unfit);
}
