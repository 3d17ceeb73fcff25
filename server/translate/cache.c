#include "server/translate/cache_internal.h"
#include "server/translate/rseq.h"

#define SMALL_PAGES_BYTES (3 << 20)

static _Atomic uint64_t *bucket_of(const struct cache *cache, address_t pc)
{
	return (_Atomic uint64_t *)region_code(&cache->region, REGION_LOOKUP) + pc % LOOKUP_ENTRIES;
}

/* A program that outgrows SMALL_PAGES_BYTES is large enough to miss in the TLB, and to
 * repay the cost of clearing whole huge pages. */
cache_offset cache_take(struct cache *cache, cache_offset size)
{
	cache->free += size;
	if (cache->starts_huge || cache->free > REGION_CODE + SMALL_PAGES_BYTES)
		code_memory_make_huge(&cache->region.code, cache->free);
	return cache->free - size;
}

void cache_prefault(struct cache *cache, cache_offset offset, size_t size)
{
	if (cache->region.code.huge_end < cache->free)
		prefault(region_code(&cache->region, offset), MIN(size, cache->free - offset));
}

/* Says that the fragments and exits that have just been added are not dormant. */
static void note_awake(struct cache *cache)
{
	while (cache->fragment_dormant.size < cache->fragments.count)
		buffer_append_byte(&cache->fragment_dormant, false);
	size_t added = cache->exits.count - cache->exit_dormant.size;
	memset(buffer_reserve(&cache->exit_dormant, added), false, added);
	cache->exit_dormant.size += added;
}

static void forget_all(struct cache *cache)
{
	images_forget(cache);
	buffer_deinit(&cache->fragment_dormant);
	buffer_deinit(&cache->exit_dormant);
	vector_deinit(&cache->fragments);
	for (size_t i = 0; i < ARRAY_SIZE(cache->arenas); i++) {
		vector_deinit(&cache->arenas[i].fragments);
		cache->arenas[i].free = cache->arenas[i].end = 0;
	}
	vector_deinit(&cache->exits);
	vector_deinit(&cache->marks);
	vector_deinit(&cache->segments);
	vector_deinit(&cache->page_links);
	vector_deinit(&cache->stub_blocks);
	vector_deinit(&cache->tagged);
	free(cache->first_indirects);
	map_deinit(&cache->destination_at);
	map_deinit(&cache->page_lists);
}

void cache_flush(struct cache *cache)
{
	forget_all(cache);
	/* Growing these would copy them, and most of an image's places in them are never touched.
	 */
	vector_reserve(&cache->fragments, USUAL_FRAGMENTS);
	vector_reserve(&cache->exits, 3 * USUAL_FRAGMENTS);
	map_reserve(&cache->destination_at, USUAL_FRAGMENTS / 4);
	vector_push(&cache->fragments, (struct fragment){0});
	vector_push(&cache->exits, (struct fragment_exit){0});
	vector_push(&cache->page_links, (struct page_link){0});
	note_awake(cache);
	cache->first_indirects = xcalloc(LOOKUP_ENTRIES, sizeof(uint32_t));
	cache_address *table = (cache_address *)region_code(&cache->region, REGION_LOOKUP);
	prefault(cache->first_indirects, LOOKUP_ENTRIES * sizeof(uint32_t));
	cache->free = REGION_CODE;
	cache_take(cache, REGION_RUNTIME + PAGE_BYTES - REGION_CODE);
	cache_prefault(cache, REGION_LOOKUP, LOOKUP_ENTRIES * sizeof(*table));
	cache_address miss = region_address(&cache->region, runtime_offset(runtime_lookup_miss));
	for (size_t i = 0; i < LOOKUP_ENTRIES; i++)
		table[i] = miss;
	cache->wants_flush = false;
	cache->dropped = 0;
}

void cache_init(struct cache *cache)
{
	cache_flush(cache);
	memcpy(region_code(&cache->region, REGION_RUNTIME), runtime_lookup_miss,
	       runtime_offset(runtime_end) - REGION_RUNTIME);
}

static void forget_lost(void *cache, struct range range)
{
	cache_forget_mappings(cache, range);
}

#define COPY(field) vector_append(&cache->field, parent->field.items, parent->field.count)

void cache_init_as_copy(struct cache *cache, struct cache *parent)
{
	images_dissolve(parent, (struct range){0, UINT64_MAX});
	cache_take(cache, parent->free);
	memcpy(cache->region.code.view, parent->region.code.view, parent->free - REGION_CODE);
	memcpy(region_control(&cache->region)->stub_blocks, parent->stub_blocks.items,
	       parent->stub_blocks.count * sizeof(cache_offset));
	for (size_t i = 0; i < ARRAY_SIZE(cache->arenas); i++) {
		cache->arenas[i].free = parent->arenas[i].free;
		cache->arenas[i].end = parent->arenas[i].end;
		COPY(arenas[i].fragments);
	}
	COPY(fragments);
	COPY(exits);
	COPY(marks);
	COPY(segments);
	COPY(page_links);
	COPY(stub_blocks);
	COPY(tagged);
	COPY(sections);
	note_awake(cache);
	cache->dropped = parent->dropped;
	cache->first_indirects =
		xmemdup(parent->first_indirects, LOOKUP_ENTRIES * sizeof(uint32_t));
	cache->destination_at = map_copy(&parent->destination_at);
	cache->page_lists = map_copy(&parent->page_lists);
	program_code_inherit(&cache->program, &parent->program, forget_lost, cache);
}

void cache_deinit(struct cache *cache)
{
	forget_all(cache);
	vector_deinit(&cache->sections);
	vector_deinit(&cache->watch.pages);
	program_code_deinit(&cache->program);
	region_deinit(&cache->region);
}

bool cache_has_room(const struct cache *cache)
{
	return !cache->wanted_end &&
	       cache->free + STUB_BLOCK_BYTES + ARENA_BYTES <= cache->region.code.end;
}

/* Stubs run once at most, so they get pages of their own between the fragments. */
void cache_add_stub_blocks(struct cache *cache)
{
	while (cache->exits.count + FRAGMENT_MAX_EXITS >
	       cache->stub_blocks.count * STUBS_PER_BLOCK) {
		cache_offset block = cache_take(cache, STUB_BLOCK_BYTES);
		region_control(&cache->region)->stub_blocks[cache->stub_blocks.count] = block;
		vector_push(&cache->stub_blocks, block);
	}
}

cache_offset cache_next_place(struct cache *cache, bool trace)
{
	cache_add_stub_blocks(cache);
	struct arena *arena = &cache->arenas[trace];
	if (arena->free + FRAGMENT_MAX_BYTES > arena->end) {
		if (arena->end != cache->free)
			arena->free = cache->free;
		arena->end = cache_take(cache, ARENA_BYTES) + ARENA_BYTES;
	}
	return arena->free;
}

uint32_t cache_stub_at(const struct cache *cache, cache_offset offset)
{
	for (size_t i = 0; i < cache->stub_blocks.count; i++) {
		cache_offset within = offset - cache->stub_blocks.items[i];
		size_t exit = i * STUBS_PER_BLOCK + within / STUB_BYTES;
		if (within < STUB_BLOCK_BYTES)
			return exit < cache->exits.count ? exit : 0;
	}
	return 0;
}

static uint32_t find_in_arena(const struct cache *cache, const struct arena *arena,
			      cache_offset offset)
{
	const uint32_t *indexes = arena->fragments.items;
	size_t low = 0, high = arena->fragments.count;
	if (!high)
		return 0;
	while (high - low > 1) {
		size_t middle = low + (high - low) / 2;
		*(cache_fragment(cache, indexes[middle])->code <= offset ? &low : &high) = middle;
	}
	const struct fragment *fragment = cache_fragment(cache, indexes[low]);
	return offset - fragment->code < fragment->size ? indexes[low] : 0;
}

uint32_t cache_fragment_at(const struct cache *cache, cache_offset offset)
{
	uint32_t index = find_in_arena(cache, &cache->arenas[true], offset);
	index = index ? index : find_in_arena(cache, &cache->arenas[false], offset);
	return index ? index : images_fragment_at(cache, offset);
}

/* The emitters keep each displacement that can change inside one aligned word. */
static void point_jump(struct cache *cache, cache_offset site, cache_offset target)
{
	uint32_t distance = target - (site + sizeof(distance));
	_Atomic uint64_t *word = (void *)region_code(&cache->region, align_down(site, 8));
	uint64_t bytes = atomic_load_explicit(word, memory_order_relaxed);
	assert(site % 8 <= 4);
	memcpy((char *)&bytes + site % 8, &distance, sizeof(distance));
	atomic_store_explicit(word, bytes, memory_order_release);
}

static void point_exit(struct cache *cache, uint32_t index, uint32_t target)
{
	const struct fragment_exit *exit = cache_exit(cache, index);
	const struct fragment *fragment = cache_fragment(cache, target);
	cache_offset entry = exit->folds ? fragment->folding_entry : fragment->entry;
	point_jump(cache, exit->site, target ? fragment->code + entry : stub_of(cache, index));
}

/* The value of a map is never 0. */
#define DESTINATION_PRESENT (UINT64_C(1) << 63)

static struct destination destination_in(uint64_t value)
{
	return (struct destination){(uint32_t)value, (value & ~DESTINATION_PRESENT) >> 32};
}

static uint64_t destination_value(struct destination destination)
{
	return DESTINATION_PRESENT | (uint64_t)destination.first_exit << 32 | destination.fragment;
}

/* Makes a fragment, or with 0 none, the one that direct branches to an address lead to. Returns the
 * one that they led to. */
static uint32_t set_destination(struct cache *cache, address_t pc, uint32_t index)
{
	uint64_t *value = map_claim(&cache->destination_at, pc, DESTINATION_PRESENT);
	struct destination destination = destination_in(*value);
	for (uint32_t *link = &destination.first_exit; *link;) {
		struct fragment_exit *exit = cache_exit(cache, *link);
		if (exit->retired) {
			*link = exit->next;
		} else {
			point_exit(cache, *link, index);
			link = &exit->next;
		}
	}
	*value = destination_value((struct destination){index, destination.first_exit});
	return destination.fragment;
}

static cache_offset indirect_code(const struct cache *cache, uint32_t index)
{
	return index ? images_code_of(cache, index) : runtime_offset(runtime_lookup_miss);
}

static uint32_t first_indirect(const struct cache *cache, address_t pc)
{
	return cache->first_indirects[pc % LOOKUP_ENTRIES];
}

uint32_t cache_find(const struct cache *cache, address_t pc, bool indirect)
{
	uint32_t index = indirect ? first_indirect(cache, pc)
				  : destination_in(map_get(&cache->destination_at, pc)).fragment;
	if (!indirect)
		return index ? index : images_find((struct cache *)cache, pc);
	while (index && cache_fragment(cache, index)->start != pc)
		index = cache_fragment(cache, index)->next_indirect;
	return index;
}

bool cache_has(const struct cache *cache, address_t pc, bool indirect)
{
	if (indirect)
		return images_chain_has(cache, first_indirect(cache, pc), pc);
	return destination_in(map_get(&cache->destination_at, pc)).fragment ||
	       images_dormant_entry(cache, pc, false);
}

void cache_prefetch(const struct cache *cache, address_t pc, bool indirect)
{
	if (indirect) {
		__builtin_prefetch(&cache->first_indirects[pc % LOOKUP_ENTRIES]);
		__builtin_prefetch(bucket_of(cache, pc));
	} else {
		map_prefetch(&cache->destination_at, pc);
	}
}

/* A program that writes to the table can spoil only its own code. */
cache_offset cache_chain_head(const struct cache *cache, address_t pc)
{
	return atomic_load_explicit(bucket_of(cache, pc), memory_order_relaxed) -
	       cache->region.base.value;
}

void cache_set_first_indirect(struct cache *cache, address_t pc, uint32_t index, cache_offset code)
{
	cache->first_indirects[pc % LOOKUP_ENTRIES] = index;
	atomic_store_explicit(bucket_of(cache, pc), region_address(&cache->region, code).value,
			      memory_order_release);
}

static void set_first_indirect(struct cache *cache, address_t pc, uint32_t index)
{
	cache_set_first_indirect(cache, pc, index, indirect_code(cache, index));
}

static void set_next_indirect(struct cache *cache, struct fragment *fragment, uint32_t next)
{
	fragment->next_indirect = next;
	point_jump(cache, fragment->code + fragment->chain_site, indirect_code(cache, next));
}

/* Adds a fragment to its chain. Traces go first, since each fragment that a thread passes on its
 * way costs a miss in the instruction cache. */
static void chain(struct cache *cache, uint32_t index)
{
	struct fragment *fragment = cache_fragment(cache, index);
	uint32_t before = 0, after = first_indirect(cache, fragment->start);
	while (after && (!fragment->trace || cache_fragment(cache, after)->trace)) {
		before = after;
		after = cache_fragment(cache, after)->next_indirect;
	}
	set_next_indirect(cache, fragment, after);
	if (before)
		set_next_indirect(cache, cache_fragment(cache, before), index);
	else
		set_first_indirect(cache, fragment->start, index);
}

static void unchain(struct cache *cache, uint32_t index)
{
	struct fragment *fragment = cache_fragment(cache, index);
	uint32_t before = first_indirect(cache, fragment->start);
	if (before == index)
		set_first_indirect(cache, fragment->start, fragment->next_indirect);
	for (; before && before != index; before = cache_fragment(cache, before)->next_indirect) {
		if (cache_fragment(cache, before)->next_indirect == index) {
			set_next_indirect(cache, cache_fragment(cache, before),
					  fragment->next_indirect);
			break;
		}
	}
	set_next_indirect(cache, fragment, 0);
}

/* Unlinks a fragment's exits too: a thread that is still inside must not go from it to another
 * fragment that is dropped later. */
static void retire(struct cache *cache, uint32_t index)
{
	struct fragment *fragment = cache_fragment(cache, index);
	fragment->live = false;
	cache->dropped++;
	if (fragment->indirect)
		unchain(cache, index);
	for (uint32_t i = fragment->first_exit; i < fragment->first_exit + fragment->exit_count;
	     i++) {
		cache_exit(cache, i)->retired = true;
		if (cache_exit(cache, i)->kind == EXIT_BRANCH)
			point_exit(cache, i, 0);
	}
}

void cache_drop(struct cache *cache, uint32_t index)
{
	const struct fragment *fragment = cache_fragment(cache, index);
	if (!fragment->live)
		return;
	if (!fragment->indirect)
		images_wake_arrivals(cache, fragment->start);
	retire(cache, index);
	if (!fragment->indirect)
		set_destination(cache, fragment->start, 0);
}

static void list_by_page(struct cache *cache, uint32_t index, struct range range)
{
	for (address_t page = align_down(range.begin, PAGE_BYTES); page < range.end;
	     page += PAGE_BYTES) {
		size_t link = cache->page_links.count;
		uint64_t *first = map_claim(&cache->page_lists, page, link);
		if (*first != link && cache->page_links.items[*first].fragment == index)
			continue;
		vector_push(&cache->page_links,
			    (struct page_link){index, *first == link ? 0 : *first});
		*first = link;
	}
}

static struct range segment_range(const struct cache *cache, const struct fragment *fragment,
				  size_t number)
{
	const struct path_segment *segment =
		&cache->segments.items[fragment->first_segment + number];
	return range_sized(segment->address, segment->size);
}

void cache_list_by_pages(struct cache *cache, uint32_t index)
{
	const struct fragment *fragment = cache_fragment(cache, index);
	for (size_t i = 0; i < fragment->segment_count; i++)
		list_by_page(cache, index, segment_range(cache, fragment, i));
}

/* Copies the draft into the cache and its tables. No thread can reach the fragment yet. */
static uint32_t store(struct cache *cache, const struct draft *draft)
{
	uint32_t index = cache->fragments.count;
	vector_reserve_huge(&cache->fragments, 1);
	vector_reserve_huge(&cache->marks, draft->fragment.mark_count);
	vector_reserve_huge(&cache->exits, draft->fragment.exit_count);
	vector_reserve_huge(&cache->segments, draft->fragment.segment_count);
	vector_push(&cache->fragments, draft->fragment);
	struct fragment *fragment = &cache->fragments.items[index];
	struct arena *arena = &cache->arenas[fragment->trace];
	assert(fragment->code == arena->free && fragment->size <= arena->end - arena->free);
	arena->free += align_up(fragment->size, FRAGMENT_ALIGNMENT);
	vector_push(&arena->fragments, index);
	memcpy(region_code(&cache->region, fragment->code), draft->code, fragment->size);

	fragment->live = true;
	fragment->first_mark = cache->marks.count;
	fragment->first_exit = cache->exits.count;
	fragment->first_segment = cache->segments.count;
	vector_append(&cache->marks, draft->marks.items, fragment->mark_count);
	vector_append(&cache->exits, draft->exits, fragment->exit_count);
	vector_append(&cache->segments, draft->segments, fragment->segment_count);
	note_awake(cache);
	cache_list_by_pages(cache, index);
	make_room_for_tag(cache, fragment->tag);
	if (fragment->tag)
		cache->tagged.items[fragment->tag] = index;
	cache->installed++;
	return index;
}

/* Makes an exit's stub, and lists the exit under its target. Returns the fragment there, or 0. */
static uint32_t list_exit(struct cache *cache, uint32_t index)
{
	struct fragment_exit *exit = cache_exit(cache, index);
	write_stub(cache, index, rseq_after_preemption(cache, exit->target));
	if (exit->kind != EXIT_BRANCH)
		return 0;
	uint64_t *value = map_claim(&cache->destination_at, exit->target, DESTINATION_PRESENT);
	struct destination destination = destination_in(*value);
	exit->next = destination.first_exit;
	*value = destination_value((struct destination){destination.fragment, index});
	return destination.fragment;
}

void cache_enter_in_table(struct cache *cache, uint32_t index)
{
	const struct fragment *fragment = cache_fragment(cache, index);
	for (uint32_t i = fragment->first_exit; i < fragment->first_exit + fragment->exit_count;
	     i++) {
		uint32_t target = list_exit(cache, i);
		if (target)
			point_exit(cache, i, target);
	}
	if (!fragment->indirect)
		set_destination(cache, fragment->start, index);
}

static void link_exit(struct cache *cache, uint32_t index, uint32_t owner)
{
	struct fragment_exit *exit = cache_exit(cache, index);
	const struct fragment *fragment = cache_fragment(cache, owner);
	assert(exit->site - fragment->code < fragment->size);
	exit->fragment = owner;
	exit->folds = exit_folds(exit, fragment->start, exit->target);
	uint32_t target = list_exit(cache, index);
	/* A dormant target can stay so. It wakes before it is dropped or replaced, and then finds
	 * the exit listed under its address. */
	cache_offset dormant = !target && exit->kind == EXIT_BRANCH
				       ? images_dormant_entry(cache, exit->target, exit->folds)
				       : 0;
	if (dormant)
		point_jump(cache, exit->site, dormant);
	else
		point_exit(cache, index, target);
}

uint32_t cache_install(struct cache *cache, const struct draft *draft)
{
	for (size_t i = 0; i < draft->fragment.exit_count; i++)
		cache_prefetch(cache, draft->exits[i].target, false);
	if (!draft->fragment.indirect)
		images_wake_arrivals(cache, draft->fragment.start);
	uint32_t index = store(cache, draft);
	const struct fragment *fragment = cache_fragment(cache, index);
	for (uint32_t i = fragment->first_exit; i < cache->exits.count; i++)
		link_exit(cache, i, index);

	uint32_t replaced = fragment->indirect ? cache_find(cache, fragment->start, true)
					       : set_destination(cache, fragment->start, index);
	if (fragment->indirect)
		chain(cache, index);
	if (replaced)
		retire(cache, replaced);
	return index;
}

static bool has_code_from(const struct cache *cache, const struct fragment *fragment,
			  struct range range)
{
	for (size_t i = 0; i < fragment->segment_count; i++)
		if (range_overlaps(segment_range(cache, fragment, i), range))
			return true;
	return false;
}

static void invalidate_page(struct cache *cache, address_t page, struct range range)
{
	uint32_t first = map_get(&cache->page_lists, page);
	for (uint32_t *link = &first; *link;) {
		struct page_link *entry = &cache->page_links.items[*link];
		const struct fragment *fragment = cache_fragment(cache, entry->fragment);
		if (fragment->live && has_code_from(cache, fragment, range))
			cache_drop(cache, entry->fragment);
		if (fragment->live)
			link = &entry->next;
		else
			*link = entry->next;
	}
	if (first)
		map_put(&cache->page_lists, page, first);
	else
		map_remove(&cache->page_lists, page);
}

void cache_invalidate(struct cache *cache, struct range range)
{
	images_dissolve(cache, range);
	program_code_drop_bytes(&cache->program, range);
	vector_each(area, &cache->program.areas) {
		address_t end = MIN(range.end, area->range.end);
		for (address_t page = align_down(MAX(range.begin, area->range.begin), PAGE_BYTES);
		     page < end; page += PAGE_BYTES)
			invalidate_page(cache, page, range);
	}
}

void cache_forget_mappings(struct cache *cache, struct range range)
{
	cache_invalidate(cache, range);
	rseq_forget(cache, range);
	program_code_drop_areas(&cache->program, range);
}
