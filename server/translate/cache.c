#include "server/translate/cache.h"

#include <assert.h>

#include "server/translate/rseq.h"

#define ARENA_BYTES (256 << 10)

static _Atomic uint64_t *bucket_of(const struct cache *cache, address_t pc)
{
	return (_Atomic uint64_t *)(cache->region.data + REGION_LOOKUP) + pc % LOOKUP_ENTRIES;
}

static void forget_all(struct cache *cache)
{
	vector_deinit(&cache->fragments);
	for (size_t i = 0; i < ARRAY_SIZE(cache->arenas); i++) {
		vector_deinit(&cache->arenas[i].fragments);
		cache->arenas[i].free = cache->arenas[i].end = 0;
	}
	vector_deinit(&cache->exits);
	vector_deinit(&cache->marks);
	vector_deinit(&cache->segments);
	vector_deinit(&cache->destinations);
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
	/* Reserved memory costs nothing until it is touched, but growing a table copies all of it.
	 */
	vector_reserve(&cache->fragments, USUAL_FRAGMENTS);
	vector_reserve(&cache->exits, 4 * USUAL_FRAGMENTS);
	vector_reserve(&cache->marks, 16 * USUAL_FRAGMENTS);
	vector_reserve(&cache->destinations, 2 * USUAL_FRAGMENTS);
	vector_reserve(&cache->segments, USUAL_FRAGMENTS);
	vector_push(&cache->fragments, (struct fragment){0});
	vector_push(&cache->exits, (struct fragment_exit){0});
	vector_push(&cache->destinations, (struct destination){0});
	vector_push(&cache->page_links, (struct page_link){0});
	cache->first_indirects = xcalloc(LOOKUP_ENTRIES, sizeof(uint32_t));
	cache_address *table = (cache_address *)(cache->region.data + REGION_LOOKUP);
	prefault(cache->first_indirects, LOOKUP_ENTRIES * sizeof(uint32_t));
	prefault(table, LOOKUP_ENTRIES * sizeof(*table));
	for (size_t i = 0; i < LOOKUP_ENTRIES; i++)
		table[i] = region_address(&cache->region, runtime_offset(runtime_lookup_miss));
	cache->free = REGION_CODE + PAGE_BYTES; /* The first page holds runtime.S. */
	cache->wants_flush = false;
}

void cache_init(struct cache *cache)
{
	memcpy(cache->region.code, runtime_lookup_miss, runtime_offset(runtime_end) - REGION_CODE);
	cache_flush(cache);
}

static void forget_lost(void *cache, struct range range)
{
	cache_forget_mappings(cache, range);
}

#define COPY(field) vector_append(&cache->field, parent->field.items, parent->field.count)

void cache_init_as_copy(struct cache *cache, const struct cache *parent)
{
	memcpy(cache->region.code, parent->region.code, parent->free - REGION_CODE);
	memcpy(cache->region.data + REGION_LOOKUP, parent->region.data + REGION_LOOKUP,
	       LOOKUP_ENTRIES * sizeof(cache_address));
	memcpy(region_control(&cache->region)->stub_blocks, parent->stub_blocks.items,
	       parent->stub_blocks.count * sizeof(cache_offset));
	cache->free = parent->free;
	for (size_t i = 0; i < ARRAY_SIZE(cache->arenas); i++) {
		cache->arenas[i].free = parent->arenas[i].free;
		cache->arenas[i].end = parent->arenas[i].end;
		COPY(arenas[i].fragments);
	}
	COPY(fragments);
	COPY(exits);
	COPY(marks);
	COPY(segments);
	COPY(destinations);
	COPY(page_links);
	COPY(stub_blocks);
	COPY(tagged);
	COPY(sections);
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
	program_code_deinit(&cache->program);
	region_deinit(&cache->region);
}

bool cache_has_room(const struct cache *cache)
{
	return cache->free + STUB_BLOCK_BYTES + ARENA_BYTES <= cache->region.end;
}

/* Takes room from the end of the cache. A program that outgrows the first huge page's worth is
 * large enough to miss in the TLB, and to repay the cost of clearing whole huge pages. */
static cache_offset take(struct cache *cache, cache_offset size)
{
	cache->free += size;
	if (cache->free > REGION_CODE + HUGE_PAGE_BYTES) {
		if (!cache->huge_end) {
			region_make_huge(&cache->region, REGION_CONTROL);
			cache->huge_end = REGION_CODE;
		}
		for (; cache->huge_end < cache->free; cache->huge_end += HUGE_PAGE_BYTES)
			region_make_huge(&cache->region, cache->huge_end);
	}
	return cache->free - size;
}

/* Stubs run once at most, so they get pages of their own between the fragments. */
static void add_stub_block(struct cache *cache)
{
	cache_offset block = take(cache, STUB_BLOCK_BYTES);
	region_control(&cache->region)->stub_blocks[cache->stub_blocks.count] = block;
	vector_push(&cache->stub_blocks, block);
}

cache_offset cache_next_place(struct cache *cache, bool trace)
{
	if (cache->exits.count + FRAGMENT_MAX_EXITS > cache->stub_blocks.count * STUBS_PER_BLOCK)
		add_stub_block(cache);
	struct arena *arena = &cache->arenas[trace];
	if (arena->free + FRAGMENT_MAX_BYTES > arena->end) {
		if (arena->end != cache->free)
			arena->free = cache->free;
		arena->end = take(cache, ARENA_BYTES) + ARENA_BYTES;
	}
	return arena->free;
}

static cache_offset stub_of(const struct cache *cache, uint32_t exit)
{
	return cache->stub_blocks.items[exit / STUBS_PER_BLOCK] +
	       exit % STUBS_PER_BLOCK * STUB_BYTES;
}

static void make_stub(struct cache *cache, uint32_t exit)
{
	cache_offset stub = stub_of(cache, exit);
	struct __attribute__((packed)) {
		uint8_t store[4]; /* mov dword [r11+SPILL_FIRST], exit */
		uint32_t exit;
		uint8_t jump; /* jmp runtime_request */
		uint32_t distance;
		address_t target;
	} code = {{0x41, 0xc7, 0x43, SPILL_FIRST}, exit, 0xe9};
	_Static_assert(sizeof(code) == STUB_BYTES, "stub");
	code.distance = runtime_offset(runtime_request) - (stub + STUB_TARGET);
	code.target = rseq_after_preemption(cache, cache_exit(cache, exit)->target);
	memcpy(region_code(&cache->region, stub), &code, sizeof(code));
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
	return index ? index : find_in_arena(cache, &cache->arenas[false], offset);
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

static struct destination *destination_of(struct cache *cache, address_t pc)
{
	size_t index = map_get(&cache->destination_at, pc);
	if (!index) {
		index = cache->destinations.count;
		vector_push(&cache->destinations, (struct destination){0});
		map_put(&cache->destination_at, pc, index);
	}
	return &cache->destinations.items[index];
}

uint32_t cache_find(const struct cache *cache, address_t pc, bool indirect)
{
	return cache->destinations.items[map_get(&cache->destination_at, pc)].fragments[indirect];
}

/* Points every live exit to a destination at the fragment that is there now, or at its stub. */
static void point_exits_to(struct cache *cache, struct destination *destination)
{
	for (uint32_t *link = &destination->first_exit; *link;) {
		struct fragment_exit *exit = cache_exit(cache, *link);
		if (cache_fragment(cache, exit->fragment)->live) {
			point_exit(cache, *link, destination->fragments[false]);
			link = &exit->next;
		} else {
			*link = exit->next;
		}
	}
}

static cache_offset indirect_code(const struct cache *cache, uint32_t index)
{
	return index ? cache_fragment(cache, index)->code : runtime_offset(runtime_lookup_miss);
}

static uint32_t first_indirect(const struct cache *cache, address_t pc)
{
	return cache->first_indirects[pc % LOOKUP_ENTRIES];
}

static void set_first_indirect(struct cache *cache, address_t pc, uint32_t index)
{
	cache->first_indirects[pc % LOOKUP_ENTRIES] = index;
	atomic_store_explicit(bucket_of(cache, pc),
			      region_address(&cache->region, indirect_code(cache, index)).value,
			      memory_order_release);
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
	if (fragment->indirect)
		unchain(cache, index);
	for (uint32_t i = fragment->first_exit; i < fragment->first_exit + fragment->exit_count;
	     i++)
		if (cache_exit(cache, i)->kind == EXIT_BRANCH)
			point_exit(cache, i, 0);
}

void cache_drop(struct cache *cache, uint32_t index)
{
	const struct fragment *fragment = cache_fragment(cache, index);
	if (!fragment->live)
		return;
	retire(cache, index);
	struct destination *destination = destination_of(cache, fragment->start);
	destination->fragments[fragment->indirect] = 0;
	if (!fragment->indirect)
		point_exits_to(cache, destination);
}

static void list_by_page(struct cache *cache, uint32_t index, struct range range)
{
	for (address_t page = align_down(range.begin, PAGE_BYTES); page < range.end;
	     page += PAGE_BYTES) {
		uint32_t first = map_get(&cache->page_lists, page);
		if (cache->page_links.items[first].fragment == index)
			continue;
		map_put(&cache->page_lists, page, cache->page_links.count);
		vector_push(&cache->page_links, (struct page_link){index, first});
	}
}

static struct range segment_range(const struct cache *cache, const struct fragment *fragment,
				  size_t number)
{
	const struct path_segment *segment =
		&cache->segments.items[fragment->first_segment + number];
	return range_sized(segment->address, segment->size);
}

/* Copies the draft into the cache and its tables. No thread can reach the fragment yet. */
static uint32_t store(struct cache *cache, const struct draft *draft)
{
	uint32_t index = cache->fragments.count;
	vector_push(&cache->fragments, draft->fragment);
	struct fragment *fragment = cache_fragment(cache, index);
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
	for (size_t i = 0; i < fragment->segment_count; i++)
		list_by_page(cache, index, segment_range(cache, fragment, i));
	while (cache->tagged.count <= fragment->tag)
		vector_push(&cache->tagged, 0);
	if (fragment->tag)
		cache->tagged.items[fragment->tag] = index;
	cache->installed++;
	return index;
}

static void link_exit(struct cache *cache, uint32_t index, uint32_t owner)
{
	struct fragment_exit *exit = cache_exit(cache, index);
	uint32_t target = 0;
	assert(exit->site - cache_fragment(cache, owner)->code <
	       cache_fragment(cache, owner)->size);
	exit->fragment = owner;
	exit->folds |=
		exit->target / FOLD_WINDOW != cache_fragment(cache, owner)->start / FOLD_WINDOW;
	make_stub(cache, index);
	if (exit->kind == EXIT_BRANCH) {
		struct destination *destination = destination_of(cache, exit->target);
		exit->next = destination->first_exit;
		destination->first_exit = index;
		target = destination->fragments[false];
	}
	point_exit(cache, index, target);
}

uint32_t cache_install(struct cache *cache, const struct draft *draft)
{
	uint32_t index = store(cache, draft);
	const struct fragment *fragment = cache_fragment(cache, index);
	for (uint32_t i = fragment->first_exit; i < cache->exits.count; i++)
		link_exit(cache, i, index);

	struct destination *destination = destination_of(cache, fragment->start);
	uint32_t replaced = destination->fragments[fragment->indirect];
	destination->fragments[fragment->indirect] = index;
	if (fragment->indirect)
		chain(cache, index);
	else
		point_exits_to(cache, destination);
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
