#include "decoder/hits/allocations.h"

#include "base/reader.h"

#define POOL_IN_KEY 48

void allocations_deinit(struct allocations *table)
{
	vector_deinit(&table->blocks);
	map_deinit(&table->places);
	map_deinit(&table->latest);
	*table = (struct allocations){0};
}

struct allocations allocations_copy(const struct allocations *table)
{
	struct allocations copy = {.places = map_copy(&table->places)};
	vector_append(&copy.blocks, table->blocks.items, table->blocks.count);
	return copy;
}

static struct heap_block *block_at(struct allocations *table, const struct hit_site *site,
				   address_t address)
{
	uint64_t key = address ^ (uint64_t)(site->about.flags >> SITE_POOL_SHIFT) << POOL_IN_KEY;
	uint64_t place = map_get(&table->places, key);
	if (!place) {
		vector_push(&table->blocks, (struct heap_block){address});
		map_put(&table->places, key, place = table->blocks.count);
	}
	return &table->blocks.items[place - 1];
}

static struct hit_value value_called(const struct hit_site *site, const struct hit_value *values,
				     const char *name)
{
	for (size_t i = ALLOCATOR_CALLER + 1; i < site->fields.count; i++)
		if (!strcmp(values[i].field->name, name))
			return values[i];
	return (struct hit_value){0};
}

/* realloc counts as releasing its block as it is entered, since from then on another thread may be
 * given the address. If realloc fails, the release is taken back. */
static void end_resize(struct heap_block *old, pid_t tid, bool failed)
{
	if (!old->passing || old->release.tid != tid)
		return;
	if (failed && old->passing->about.flags & SITE_WRAPS)
		old->release = (struct allocator_call){0};
	old->passing = NULL;
}

/* Marks the blocks of the same pool that the thread has been given since it entered the allocator.
 */
static void mark_nested(struct allocations *table, struct allocator_call call, uint64_t entered)
{
	size_t place = map_get(&table->latest, call.tid);
	for (uint64_t before = UINT64_MAX; place;) {
		struct heap_block *inner = &table->blocks.items[place - 1];
		struct allocator_call made = inner->allocation;
		if (made.tid != call.tid || made.time < entered || made.time >= before)
			break;
		inner->internal |=
			!((made.site->about.flags ^ call.site->about.flags) >> SITE_POOL_SHIFT);
		before = made.time;
		place = inner->previous;
	}
}

static void allocate(struct allocations *table, const struct hit_value *values,
		     struct allocator_call call)
{
	address_t address = values[ALLOCATOR_ADDRESS].number;
	struct hit_value size = value_called(call.site, values, "size");
	struct hit_value old = value_called(call.site, values, "old");
	struct hit_value entered = value_called(call.site, values, "entered");
	if (old.number)
		end_resize(block_at(table, call.site, old.number), call.tid,
			   !address && size.number);
	if (!address && old.field)
		return;
	if (entered.number)
		mark_nested(table, call, entered.number);
	struct heap_block *block = block_at(table, call.site, address);
	size_t place = block - table->blocks.items + 1, latest = map_get(&table->latest, call.tid);
	*block = (struct heap_block){address,
				     size.number,
				     size.known,
				     call,
				     .internal = value_called(call.site, values, "own").number,
				     .previous = latest == place ? block->previous : latest};
	map_put(&table->latest, call.tid, place);
}

/* One release may pass through several releasers, as from delete to free, or from a program's own
 * free to the C library's. It never comes back to the first, nor goes from free to delete. */
static bool is_handed_on(const struct heap_block *block, struct allocator_call call)
{
	return block->passing && block->passing_tid == call.tid && block->passing != call.site &&
	       (block->release.site != call.site || block->release.tid != call.tid) &&
	       (block->passing->about.flags & SITE_WRAPS || !(call.site->about.flags & SITE_WRAPS));
}

static void mark_lost(struct allocations *table, struct bytes addresses)
{
	table->searched = true;
	for (struct reader list = reader_over(addresses.data, addresses.size);
	     reader_left(&list) >= sizeof(address_t);) {
		uint64_t place = map_get(&table->places, reader_number(&list, sizeof(address_t)));
		if (place)
			table->blocks.items[place - 1].lost = true;
	}
}

bool allocations_take(struct allocations *table, const struct hit_site *site,
		      const struct raw_hit *hit, pid_t tid, const void *origin,
		      struct bad_release *bad)
{
	struct hit_value values[SITE_MAX_FIELDS];
	hit_values(site, hit, values);
	if (site->about.kind == SITE_LOST_BLOCKS && site->fields.count) {
		mark_lost(table, values[0].bytes);
		return false;
	}
	if (site->fields.count <= ALLOCATOR_CALLER || !values[ALLOCATOR_ADDRESS].known)
		return false;
	struct allocator_call call = {site, values[ALLOCATOR_CALLER].number, hit->time, tid,
				      origin};
	if (site->about.kind == SITE_ALLOCATE) {
		allocate(table, values, call);
		return false;
	}
	/* Releasing what a failed allocator returned does no harm. */
	address_t address = values[ALLOCATOR_ADDRESS].number;
	bool is_failure = address == UINT64_MAX ||
			  (!address && values[ALLOCATOR_ADDRESS].field->format == FORMAT_HEX);
	struct heap_block *block = block_at(table, site, address);
	bool is_live = heap_block_is_live(block);
	if (!is_live && (is_failure || value_called(site, values, "own").number))
		return false;
	bool wrong = !is_live && !is_handed_on(block, call);
	if (wrong)
		*bad = (struct bad_release){*block, call};
	if (!block->release.site)
		block->release = call;
	block->passing = site;
	block->passing_tid = tid;
	return wrong;
}
