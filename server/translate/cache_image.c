#include "server/translate/cache_image.h"

#include "server/translate/cache_internal.h"
#include "server/translate/client.h"
#include "server/translate/fragment_store.h"
#include "server/translate/image_check.h"
#include "server/translate/rseq.h"

#define PREFETCH_DISTANCE 8

/* The byte of a dormant fragment in `fragment_dormant` is 1 plus its sightings, or else this. */
#define NEVER_WORTH_A_LOOK UINT8_MAX
#define SIGHTINGS_TO_WAKE 32

/* All that a process knows of a dormant fragment beyond what the image says. */
struct dormant_fragment {
	uint32_t next_indirect : 31;
	bool unfit : 1; /* no thread can reach it, and it wakes as a dropped fragment */
};

struct installed_image {
	struct module_image *image;
	struct range range; /* of the area */
	address_t base;
	cache_offset code;
	uint32_t first_fragment;
	uint32_t first_exit;
	uint32_t first_tag; /* 0 if no client gives tags */
	struct dormant_fragment *dormant;
};

bool cache_has_code_from(const struct cache *cache, struct range range)
{
	vector_each(installed, &cache->images)
		if (range_overlaps((*installed)->range, range))
			return true;
	const struct map *pages = &cache->page_lists;
	for (size_t i = 0; i < pages->capacity; i++)
		if (pages->slots[i].value && range_contains(range, pages->slots[i].key))
			return true;
	return false;
}

size_t cache_fragments_in_images(const struct cache *cache)
{
	size_t count = 0;
	vector_each(installed, &cache->images)
		count += (*installed)->image->fragments.count;
	return count;
}

uint64_t cache_end_with_image(const struct cache *cache, const struct module_image *image)
{
	return (uint64_t)cache->free + image->code.count + image->exits.count * STUB_BYTES +
	       (uint64_t)3 * (STUB_BLOCK_BYTES + ARENA_BYTES);
}

/* No thread can reach the jump yet, so a plain store will do. */
static void set_jump(struct cache *cache, cache_offset site, cache_offset target)
{
	uint32_t distance = target - (site + sizeof(distance));
	memcpy(region_code(&cache->region, site), &distance, sizeof(distance));
}

/* An exit of the image, as it is in this process. */
static struct fragment_exit exit_in(const struct installed_image *installed, uint32_t number)
{
	struct fragment_exit exit = installed->image->exits.items[number];
	address_t start = installed->base + installed->image->fragments.items[exit.fragment].start;
	exit.target += installed->base;
	exit.site += installed->code;
	exit.fragment += installed->first_fragment;
	exit.folds = exit_folds(&exit, start, exit.target);
	return exit;
}

static void point_at_stub(struct cache *cache, const struct installed_image *installed,
			  struct open_exit exit)
{
	address_t target = installed->base + exit.target;
	if (cache->sections.count)
		target = rseq_after_preemption(cache, target);
	set_jump(cache, installed->code + exit.site,
		 write_stub(cache, installed->first_exit + exit.number, target));
}

/* Lists the fragments that have an operand out of reach. */
static void copy_chunk(struct cache *cache, const struct installed_image *installed,
		       const struct image_chunk *chunk, fragment_numbers *unfit)
{
	const struct module_image *image = installed->image;
	const struct movement moved = {installed->base, cache->region.base.value, installed->code,
				       installed->first_tag};
	uint8_t *code = region_code(&cache->region, installed->code);
	memcpy(code + chunk->code, image->code.items + chunk->code, chunk->size);
	if (relocate(code + chunk->code, installed->code + chunk->code,
		     image->chunk_relocations.items + chunk->first_relocation,
		     chunk->relocation_count, &moved))
		return;
	for (uint32_t i = 0; i < chunk->fragment_count; i++) {
		struct fragment_parts parts = module_image_parts(image, chunk->first_fragment + i);
		if (!relocate(memcpy(code + parts.fragment->code, parts.code, parts.fragment->size),
			      installed->code + parts.fragment->code, parts.relocations,
			      parts.relocation_count, &moved))
			vector_push(unfit, chunk->first_fragment + i);
	}
}

static void skip_needless_fold(struct cache *cache, const struct installed_image *installed,
			       const struct near_link *link)
{
	uint8_t *site = region_code(&cache->region, installed->code + link->site);
	uint32_t distance;
	memcpy(&distance, site, sizeof(distance));
	if (in_one_fold_window(installed->base + link->from, installed->base + link->to))
		distance += link->fold_bytes;
	memcpy(site, &distance, sizeof(distance));
}

/* The lists of exits are in the order of the code, so each chunk is finished in one go. */
static void copy_code(struct cache *cache, const struct installed_image *installed,
		      fragment_numbers *unfit)
{
	const struct module_image *image = installed->image;
	size_t near = 0, open = 0;
	vector_each(chunk, &image->chunks) {
		uint32_t end = chunk->code + chunk->size;
		copy_chunk(cache, installed, chunk, unfit);
		while (near < image->near_links.count && image->near_links.items[near].site < end)
			skip_needless_fold(cache, installed, &image->near_links.items[near++]);
		while (open < image->open_exits.count && image->open_exits.items[open].site < end)
			point_at_stub(cache, installed, image->open_exits.items[open++]);
	}
}

/* Returns false if the fragment had been cut off already. */
static bool cut_off(struct cache *cache, struct installed_image *installed, uint32_t number)
{
	const struct module_image *image = installed->image;
	if (installed->dormant[number].unfit)
		return false;
	installed->dormant[number].unfit = true;
	for (uint32_t arrival = image->details.items[number].first_arrival; arrival--;
	     arrival = image->exits.items[arrival].next) {
		const struct fragment_exit *exit = &image->exits.items[arrival];
		point_at_stub(cache, installed,
			      (struct open_exit){exit->target, exit->site, arrival});
	}
	return true;
}

/* Puts a fragment first in its chain, from where running threads can reach it. */
static void chain_first(struct cache *cache, struct installed_image *installed,
			const struct image_indirect *fragment)
{
	address_t start = installed->base + fragment->start;
	uint32_t next = cache->first_indirects[start % LOOKUP_ENTRIES];
	installed->dormant[fragment->number].next_indirect = next;
	set_jump(cache, installed->code + fragment->chain_site, cache_chain_head(cache, start));
	cache_set_first_indirect(cache, start, installed->first_fragment + fragment->number,
				 installed->code + fragment->code);
}

/* The image lists its traces first, and they are to come first in their chains too. */
static void chain_all(struct cache *cache, struct installed_image *installed)
{
	const struct image_indirect *all = installed->image->indirects.items;
	for (size_t i = installed->image->indirects.count; i-- > 0;) {
		const struct image_indirect *ahead = &all[i - MIN(i, PREFETCH_DISTANCE)];
		__builtin_prefetch(
			region_code(&cache->region, installed->code + ahead->chain_site));
		if (!installed->dormant[all[i].number].unfit)
			chain_first(cache, installed, &all[i]);
	}
}

static void tag_all(struct cache *cache, struct installed_image *installed)
{
	const struct path_table paths = module_image_paths(installed->image);
	clients_each(i, client, cache->clients, tag_paths)
		installed->first_tag = client->tag_paths(cache, &paths, installed->base);
	if (!installed->first_tag)
		return;
	make_room_for_tag(cache, installed->first_tag + paths.entries.count - 1);
	for (uint32_t number = 0; number < paths.entries.count; number++)
		cache->tagged.items[installed->first_tag + number] =
			installed->first_fragment + number;
}

/* Gives the image its room and its indexes. Their places in the tables stay untouched. */
static struct installed_image *reserve(struct cache *cache, struct module_image *image,
				       struct range range, address_t base)
{
	size_t count = image->fragments.count, exit_count = image->exits.count;
	struct installed_image *installed = xmalloc(sizeof(*installed));
	*installed = (struct installed_image){
		.image = image,
		.range = range,
		.base = base,
		.code = cache_take(cache, image->code.count),
		.first_fragment = cache->fragments.count,
		.first_exit = cache->exits.count,
		.dormant = xcalloc(count, sizeof(struct dormant_fragment)),
	};
	vector_push(&cache->images, installed);
	/* Growing a table would touch all of it, so some room is left for what comes later. */
	vector_reserve(&cache->fragments, 2 * count);
	vector_reserve(&cache->exits, 2 * exit_count);
	memset(buffer_reserve(&cache->fragment_dormant, count), true, count);
	memset(buffer_reserve(&cache->exit_dormant, exit_count + 1), true, exit_count);
	cache->fragment_dormant.size = cache->fragments.count += count;
	cache->exit_dormant.size = cache->exits.count += exit_count;
	cache_add_stub_blocks(cache);
	cache_prefault(cache, installed->code, image->code.count + exit_count * STUB_BYTES);
	return installed;
}

void cache_install_image(struct cache *cache, struct module_image *image,
			 const struct code_area *area, address_t base)
{
	assert(cache_end_with_image(cache, image) <= cache->region.code.end);
	struct installed_image *installed = reserve(cache, image, area->range, base);
	AUTO_VECTOR fragment_numbers unfit = {0};
	size_t count = image->fragments.count;
	image_list_unfit(cache, image, area, base, &unfit);
	tag_all(cache, installed);
	copy_code(cache, installed, &unfit);
	vector_each(number, &unfit)
		count -= cut_off(cache, installed, *number);
	/* A thread that enters by one chain can reach other fragments of the image only by direct
	 * branches, which are all in place by now, or through the lookup table. */
	chain_all(cache, installed);
	cache->installed += count;
	cache->reused += count;
	cache->dropped += image->fragments.count - count;
}

static void wake(struct cache *cache, const struct installed_image *installed, uint32_t number)
{
	uint32_t index = installed->first_fragment + number;
	if (!cache->fragment_dormant.data[index])
		return;
	cache->fragment_dormant.data[index] = false;
	const struct fragment_parts parts = module_image_parts(installed->image, number);
	struct fragment *fragment = cache_fragment(cache, index);
	*fragment = *parts.fragment;
	fragment->code += installed->code;
	fragment->tag = installed->first_tag ? installed->first_tag + number : 0;
	fragment->next_indirect = installed->dormant[number].next_indirect;
	fragment->live = !installed->dormant[number].unfit;

	fragment->first_mark = cache->marks.count;
	vector_append(&cache->marks, parts.marks, fragment->mark_count);
	fragment->first_segment = cache->segments.count;
	vector_reserve(&cache->segments, fragment->segment_count);
	fragment->start =
		stored_path(&parts, installed->base, cache->segments.items + cache->segments.count)
			.start;
	cache->segments.count += fragment->segment_count;
	fragment->first_exit += installed->first_exit;
	for (uint32_t i = 0; i < fragment->exit_count; i++) {
		cache->exit_dormant.data[fragment->first_exit + i] = false;
		*cache_exit(cache, fragment->first_exit + i) =
			exit_in(installed, parts.fragment->first_exit + i);
	}
	if (fragment->live)
		cache_enter_in_table(cache, index);
}

/* Images are listed in the order of their indexes. */
static const struct installed_image *image_with_fragment(const struct cache *cache, uint32_t index)
{
	size_t after = cache->images.count;
	while (cache->images.items[after - 1]->first_fragment > index)
		after--;
	return cache->images.items[after - 1];
}

void cache_wake_fragment(const struct cache *cache, uint32_t index)
{
	const struct installed_image *installed = image_with_fragment(cache, index);
	wake((struct cache *)cache, installed, index - installed->first_fragment);
}

bool cache_is_worth_a_look(struct cache *cache, uint32_t index)
{
	uint8_t *state = &cache->fragment_dormant.data[index];
	if (!*state || *state == NEVER_WORTH_A_LOOK)
		return !*state;
	if (++*state <= SIGHTINGS_TO_WAKE)
		return false;
	const struct installed_image *installed = image_with_fragment(cache, index);
	if (installed->image->fragments.items[index - installed->first_fragment].final)
		*state = NEVER_WORTH_A_LOOK;
	return *state != NEVER_WORTH_A_LOOK;
}

void cache_wake_exit(const struct cache *cache, uint32_t index)
{
	size_t after = cache->images.count;
	while (cache->images.items[after - 1]->first_exit > index)
		after--;
	const struct installed_image *installed = cache->images.items[after - 1];
	wake((struct cache *)cache, installed,
	     installed->image->exits.items[index - installed->first_exit].fragment);
}

cache_offset images_code_of(const struct cache *cache, uint32_t index)
{
	if (!cache->fragment_dormant.data[index])
		return cache_fragment(cache, index)->code;
	const struct installed_image *installed = image_with_fragment(cache, index);
	return installed->code +
	       installed->image->fragments.items[index - installed->first_fragment].code;
}

/* Returns the image that has a fragment for direct branches to an address, or NULL. */
static const struct installed_image *image_for(const struct cache *cache, address_t pc,
					       uint32_t *number)
{
	vector_each(each, &cache->images) {
		const struct installed_image *installed = *each;
		if (range_contains(installed->range, pc))
			return module_image_find(installed->image,
						 stored_key(pc - installed->base, false), number)
				       ? installed
				       : NULL;
	}
	return NULL;
}

uint32_t images_find(struct cache *cache, address_t pc)
{
	uint32_t number;
	const struct installed_image *installed = image_for(cache, pc, &number);
	uint32_t index = installed ? installed->first_fragment + number : 0;
	return cache_fragment(cache, index)->live ? index : 0;
}

cache_offset images_dormant_entry(const struct cache *cache, address_t pc, bool folds)
{
	uint32_t number;
	const struct installed_image *installed = image_for(cache, pc, &number);
	if (!installed || !cache->fragment_dormant.data[installed->first_fragment + number] ||
	    installed->dormant[number].unfit)
		return 0;
	const struct fragment *fragment = &installed->image->fragments.items[number];
	return installed->code + fragment->code +
	       (folds ? fragment->folding_entry : fragment->entry);
}

bool images_chain_has(const struct cache *cache, uint32_t index, address_t pc)
{
	while (index) {
		address_t start;
		if (cache->fragment_dormant.data[index]) {
			const struct installed_image *installed = image_with_fragment(cache, index);
			uint32_t number = index - installed->first_fragment;
			start = installed->base + installed->image->fragments.items[number].start;
			index = installed->dormant[number].next_indirect;
		} else {
			start = cache->fragments.items[index].start;
			index = cache->fragments.items[index].next_indirect;
		}
		if (start == pc)
			return true;
	}
	return false;
}

void images_wake_arrivals(struct cache *cache, address_t pc)
{
	uint32_t number;
	const struct installed_image *installed = image_for(cache, pc, &number);
	if (!installed)
		return;
	const struct module_image *image = installed->image;
	wake(cache, installed, number);
	for (uint32_t arrival = image->details.items[number].first_arrival; arrival--;
	     arrival = image->exits.items[arrival].next)
		if (cache->exit_dormant.data[installed->first_exit + arrival])
			wake(cache, installed, image->exits.items[arrival].fragment);
}

uint32_t images_fragment_at(const struct cache *cache, cache_offset offset)
{
	vector_each(each, &cache->images) {
		const struct installed_image *installed = *each;
		if (offset - installed->code >= installed->image->code.count)
			continue;
		uint32_t index =
			installed->first_fragment +
			module_image_fragment_at(installed->image, offset - installed->code);
		const struct fragment *fragment = cache_fragment(cache, index);
		return offset - fragment->code < fragment->size ? index : 0;
	}
	return 0;
}

static void release(struct installed_image *installed)
{
	stored_module_release_image(installed->image);
	free(installed->dormant);
	free(installed);
}

static void dissolve(struct cache *cache, const struct installed_image *installed)
{
	const struct module_image *image = installed->image;
	size_t count = image->fragments.count;
	for (uint32_t number = 0; number < count; number++) {
		wake(cache, installed, number);
		if (cache_fragment(cache, installed->first_fragment + number)->live)
			cache_list_by_pages(cache, installed->first_fragment + number);
	}
	/* They join the cold arena's list, which stays in order only if the arena moves past them.
	 */
	struct arena *arena = &cache->arenas[false];
	__typeof__(&arena->fragments) list = &arena->fragments;
	if (arena->end <= installed->code)
		arena->free = arena->end = 0;
	size_t at = list->count;
	while (at && cache_fragment(cache, list->items[at - 1])->code > installed->code)
		at--;
	vector_reserve(list, count);
	memmove(list->items + at + count, list->items + at, (list->count - at) * sizeof(uint32_t));
	list->count += count;
	for (size_t i = 0; i < count; i++)
		list->items[at + i] = installed->first_fragment + i;
}

void images_dissolve(struct cache *cache, struct range range)
{
	for (size_t i = cache->images.count; i-- > 0;) {
		struct installed_image *installed = cache->images.items[i];
		if (!range_overlaps(installed->range, range))
			continue;
		dissolve(cache, installed);
		vector_remove(&cache->images, i);
		release(installed);
	}
}

void images_forget(struct cache *cache)
{
	vector_each(installed, &cache->images)
		release(*installed);
	vector_deinit(&cache->images);
}
