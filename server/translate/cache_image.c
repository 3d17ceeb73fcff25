#include "server/translate/cache_image.h"

#include "server/translate/cache_internal.h"
#include "server/translate/client.h"
#include "server/translate/fragment_store.h"
#include "server/translate/rseq.h"

#define PREFETCH_DISTANCE 6

/* All that a process knows of a dormant fragment beyond what the image says. */
struct dormant_fragment {
	uint32_t tag;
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
	struct dormant_fragment *dormant;
};

/* A fragment for indirect branches that is yet to be chained. */
struct unchained {
	address_t start;
	uint32_t number;
	cache_offset chain_site;
};

struct image_installer {
	struct cache *cache;
	struct installed_image *installed;
	const struct code_area *area;
	path_check *fits;
	VECTOR(struct unchained) unchained[2]; /* indexed by `trace` */
	VECTOR(uint32_t) unfit;
	struct path_segment segments[FRAGMENT_MAX_SEGMENTS];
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

uint64_t cache_end_with_image(const struct cache *cache, const struct module_image *image)
{
	return (uint64_t)cache->free + image->code_bytes + image->exits.count * STUB_BYTES +
	       (uint64_t)3 * (STUB_BLOCK_BYTES + ARENA_BYTES);
}

/* No thread can reach the jump yet, so a plain store will do. */
static void set_jump(struct cache *cache, cache_offset site, cache_offset target)
{
	uint32_t distance = target - (site + sizeof(distance));
	memcpy(region_code(&cache->region, site), &distance, sizeof(distance));
}

/* One of a fragment's exits, as it is in this process. */
static inline struct fragment_exit exit_in(const struct installed_image *installed, uint32_t number,
					   const struct fragment_exit *exits, uint32_t which)
{
	const struct image_fragment *own = &installed->image->fragments.items[number];
	uint64_t moved = installed->base - own->stored->module_base;
	struct fragment_exit exit = exits[which];
	exit.target += moved;
	exit.site += installed->code + own->code - own->stored->fragment.code;
	exit.fragment = installed->first_fragment + number;
	exit.folds = exit_folds(&exit, own->stored->fragment.start + moved, exit.target);
	return exit;
}

static void point_at_stub(struct cache *cache, uint32_t index, const struct fragment_exit *exit)
{
	address_t target =
		cache->sections.count ? rseq_after_preemption(cache, exit->target) : exit->target;
	set_jump(cache, exit->site, write_stub(cache, index, target));
}

static void link_exits(struct cache *cache, const struct installed_image *installed,
		       uint32_t number)
{
	const struct image_fragment *own = &installed->image->fragments.items[number];
	const struct image_exit *links = &installed->image->exits.items[own->first_exit];
	const struct fragment_exit *exits = stored_fragment_exits(own->stored);
	for (uint32_t i = 0; i < own->stored->fragment.exit_count; i++) {
		struct fragment_exit exit = exit_in(installed, number, exits, i);
		if (links[i].entry == NO_ENTRY)
			point_at_stub(cache, installed->first_exit + own->first_exit + i, &exit);
		else
			set_jump(cache, exit.site,
				 installed->code +
					 (exit.folds ? links[i].folding_entry : links[i].entry));
	}
}

static void copy_fragment(struct image_installer *self, uint32_t number)
{
	struct cache *cache = self->cache;
	struct installed_image *installed = self->installed;
	const struct image_fragment *own = &installed->image->fragments.items[number];
	const struct fragment *fragment = &own->stored->fragment;
	struct path path = stored_fragment_path(own->stored, installed->base, self->segments);
	cache_offset code = installed->code + own->code;
	bool fits = self->fits(cache, self->area, &path);
	uint32_t tag = fits ? clients_tag_path(cache, &path) : 0;
	fits = fits && stored_fragment_copy_code(own->stored, &path, cache->region.base, code, tag,
						 region_code(&cache->region, code));
	installed->dormant[number] = (struct dormant_fragment){tag, 0, !fits};
	if (!fits) {
		vector_push(&self->unfit, number);
		return;
	}
	link_exits(cache, installed, number);
	set_tagged(cache, tag, installed->first_fragment + number);
	if (fragment->indirect)
		vector_push(&self->unchained[fragment->trace],
			    (struct unchained){path.start, number, code + fragment->chain_site});
}

static void unlink_arrivals(struct cache *cache, const struct installed_image *installed,
			    uint32_t number)
{
	const struct module_image *image = installed->image;
	for (uint32_t arrival = image->fragments.items[number].first_arrival; arrival--;
	     arrival = image->exits.items[arrival].next_arrival) {
		uint32_t owner = module_image_owner(image, arrival);
		const struct image_fragment *own = &image->fragments.items[owner];
		struct fragment_exit exit =
			exit_in(installed, owner, stored_fragment_exits(own->stored),
				arrival - own->first_exit);
		point_at_stub(cache, installed->first_exit + arrival, &exit);
	}
}

/* Puts a fragment first in its chain, from where running threads can reach it. */
static void chain_first(struct cache *cache, struct installed_image *installed,
			const struct unchained *fragment)
{
	uint32_t next = cache->first_indirects[fragment->start % LOOKUP_ENTRIES];
	installed->dormant[fragment->number].next_indirect = next;
	set_jump(cache, fragment->chain_site,
		 next ? images_code_of(cache, next) : runtime_offset(runtime_lookup_miss));
	cache_set_first_indirect(
		cache, fragment->start, installed->first_fragment + fragment->number,
		installed->code + installed->image->fragments.items[fragment->number].code);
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
		.code = cache_take(cache, image->code_bytes),
		.first_fragment = cache->fragments.count,
		.first_exit = cache->exits.count,
		.dormant = xreallocarray(NULL, count, sizeof(struct dormant_fragment)),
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
	prefault(region_code(&cache->region, installed->code),
		 MIN(image->code_bytes + exit_count * STUB_BYTES, cache->free - installed->code));
	clients_each(i, client, cache->clients, will_tag)
		client->will_tag(cache, count, image->segment_count, image->path_bytes);
	return installed;
}

void cache_install_image(struct cache *cache, struct module_image *image,
			 const struct code_area *area, address_t base, path_check *fits)
{
	assert(cache_end_with_image(cache, image) <= cache->region.end);
	struct image_installer self = {cache, reserve(cache, image, area->range, base), area, fits};
	size_t count = image->fragments.count;
	for (uint32_t number = 0; number < count; number++) {
		if (number + PREFETCH_DISTANCE < count)
			stored_fragment_prefetch(
				image->fragments.items[number + PREFETCH_DISTANCE].stored,
				USUAL_STORED_BYTES);
		copy_fragment(&self, number);
	}
	vector_each(number, &self.unfit)
		unlink_arrivals(cache, self.installed, *number);
	/* A thread that enters by one chain can reach other fragments of the image only by direct
	 * branches, which are all in place by now, or through the lookup table. */
	for (size_t trace = 0; trace < ARRAY_SIZE(self.unchained); trace++) {
		vector_each(fragment, &self.unchained[trace])
			chain_first(cache, self.installed, fragment);
		vector_deinit(&self.unchained[trace]);
	}
	cache->installed += count - self.unfit.count;
	cache->reused += count - self.unfit.count;
	cache->dropped += self.unfit.count;
	vector_deinit(&self.unfit);
}

static void wake(struct cache *cache, const struct installed_image *installed, uint32_t number)
{
	uint32_t index = installed->first_fragment + number;
	if (!cache->fragment_dormant.data[index])
		return;
	cache->fragment_dormant.data[index] = false;
	const struct image_fragment *own = &installed->image->fragments.items[number];
	struct dormant_fragment dormant = installed->dormant[number];
	struct fragment *fragment = cache_fragment(cache, index);
	*fragment = own->stored->fragment;
	fragment->code = installed->code + own->code;
	fragment->tag = dormant.tag;
	fragment->next_indirect = dormant.next_indirect;
	fragment->live = !dormant.unfit;

	fragment->first_mark = cache->marks.count;
	vector_append(&cache->marks, stored_fragment_marks(own->stored), fragment->mark_count);
	fragment->first_segment = cache->segments.count;
	vector_reserve(&cache->segments, fragment->segment_count);
	fragment->start = stored_fragment_path(own->stored, installed->base,
					       cache->segments.items + cache->segments.count)
				  .start;
	cache->segments.count += fragment->segment_count;
	fragment->first_exit = installed->first_exit + own->first_exit;
	for (uint32_t i = 0; i < fragment->exit_count; i++) {
		cache->exit_dormant.data[fragment->first_exit + i] = false;
		*cache_exit(cache, fragment->first_exit + i) =
			exit_in(installed, number, stored_fragment_exits(own->stored), i);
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

void cache_wake_exit(const struct cache *cache, uint32_t index)
{
	size_t after = cache->images.count;
	while (cache->images.items[after - 1]->first_exit > index)
		after--;
	const struct installed_image *installed = cache->images.items[after - 1];
	wake((struct cache *)cache, installed,
	     module_image_owner(installed->image, index - installed->first_exit));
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
			return module_image_find(installed->image, pc - installed->base, number)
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

void images_wake_arrivals(struct cache *cache, address_t pc)
{
	uint32_t number;
	const struct installed_image *installed = image_for(cache, pc, &number);
	if (!installed)
		return;
	const struct module_image *image = installed->image;
	wake(cache, installed, number);
	for (uint32_t arrival = image->fragments.items[number].first_arrival; arrival--;
	     arrival = image->exits.items[arrival].next_arrival)
		if (cache->exit_dormant.data[installed->first_exit + arrival])
			wake(cache, installed, module_image_owner(image, arrival));
}

uint32_t images_fragment_at(const struct cache *cache, cache_offset offset)
{
	vector_each(each, &cache->images) {
		const struct installed_image *installed = *each;
		if (offset - installed->code >= installed->image->code_bytes)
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
