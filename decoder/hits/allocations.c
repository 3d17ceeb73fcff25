#include "decoder/hits/allocations.h"

#define POOL_IN_KEY 48

void allocations_deinit(struct allocations *table)
{
	vector_deinit(&table->blocks);
	map_deinit(&table->places);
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

/* realloc counts as releasing its block as it is entered, since from then on another thread may be
 * given the address. If realloc fails, the release is taken back. */
static void end_resize(struct heap_block *old, pid_t tid, bool failed)
{
	if (!old->passing || old->release.tid != tid)
		return;
	old->passing = NULL;
	if (failed)
		old->release = (struct allocator_call){0};
}

static void allocate(struct allocations *table, const struct hit_value *values,
		     struct allocator_call call)
{
	size_t count = call.site->fields.count;
	address_t address = values[ALLOCATION_ADDRESS].number;
	struct hit_value size =
		count > ALLOCATION_SIZE ? values[ALLOCATION_SIZE] : (struct hit_value){0};
	if (count > ALLOCATION_OLD && values[ALLOCATION_OLD].number)
		end_resize(block_at(table, call.site, values[ALLOCATION_OLD].number), call.tid,
			   !address && size.number);
	if (address || count <= ALLOCATION_OLD)
		*block_at(table, call.site, address) =
			(struct heap_block){address, size.number, size.known, call};
}

bool allocations_take(struct allocations *table, const struct hit_site *site,
		      const struct raw_hit *hit, pid_t tid, const void *origin,
		      struct bad_release *bad)
{
	_Static_assert((int)ALLOCATION_CALLER == (int)RELEASE_CALLER, "both start alike");
	struct hit_value values[SITE_MAX_FIELDS];
	hit_values(site, hit, values);
	if (site->fields.count <= RELEASE_CALLER || !values[RELEASE_ADDRESS].known)
		return false;
	struct allocator_call call = {site, values[RELEASE_CALLER].number, hit->time, tid, origin};
	if (site->about.kind == SITE_ALLOCATE) {
		allocate(table, values, call);
		return false;
	}
	struct heap_block *block = block_at(table, site, values[RELEASE_ADDRESS].number);
	bool handed_on = block->passing && block->passing != site && block->release.tid == tid;
	bool is_null = !block->address && values[RELEASE_ADDRESS].field->format == FORMAT_HEX;
	bool wrong = !handed_on && !heap_block_is_live(block) && !is_null;
	if (wrong)
		*bad = (struct bad_release){*block, call};
	if (!block->release.site)
		block->release = call;
	block->passing = site->about.flags & SITE_WRAPS ? site : NULL;
	return wrong;
}
