#include "server/translate/reuse.h"

#include <inttypes.h>

#include "server/translate/cache_image.h"
#include "server/translate/client.h"
#include "server/translate/image_check.h"
#include "server/translate/rseq.h"

/* A server may fork hundreds of workers that each run little of its code, so a forked child takes
 * the image of a module only if that has at most this many fragments. */
#define MOST_FOR_FORKED 8192

/* A stored module as one area of the process holds it. */
struct mapped_module {
	struct code_area area;
	address_t base; /* where the start of its file would lie */
	struct stored_module *stored;
	/* A forked child mostly runs a little of its parent's code and then calls exec. So what
	 * such children run is stored as a module of its own, which is filled from this one. */
	struct stored_module *parents; /* NULL unless the process is such a child */
	/* An image is not installed again after a flush, since it may be what filled the cache. */
	enum {
		IMAGE_UNTRIED,
		IMAGE_AWAITS_ROOM,
		IMAGE_TRIED
	} image;
	struct read_ahead ahead;
};

struct reuse {
	struct cache *cache;
	struct fragment_store *store;
	bool forked;
	VECTOR(struct mapped_module) modules;
	address_t stale_pc; /* the last fragment that was asked for and is out of date, or 0 */
	struct buffer packed;
	struct buffer batch; /* stored fragments, one after another */
	struct path_segment segments[FRAGMENT_MAX_SEGMENTS];
	struct draft draft;
};

bool reuse_is_possible(const struct client_list *clients)
{
	for (size_t i = 0; i < clients->count; i++)
		if (!clients->items[i]->code_name)
			return false;
	return true;
}

struct reuse *reuse_create(struct cache *cache, struct fragment_store *store, bool forked)
{
	if (!reuse_is_possible(cache->clients))
		return NULL;
	struct reuse *reuse = xcalloc(1, sizeof(*reuse));
	reuse->cache = cache;
	reuse->store = store;
	reuse->forked = forked;
	return reuse;
}

static void release(const struct mapped_module *module)
{
	stored_module_release(module->stored);
	if (module->parents)
		stored_module_release(module->parents);
}

void reuse_destroy(struct reuse *reuse)
{
	if (!reuse)
		return;
	vector_each(module, &reuse->modules)
		release(module);
	vector_deinit(&reuse->modules);
	vector_deinit(&reuse->draft.marks);
	buffer_deinit(&reuse->packed);
	buffer_deinit(&reuse->batch);
	free(reuse);
}

/* Appends all that emitted code depends on, apart from the program's bytes and the relocations. */
static void describe_emitter(const struct cache *cache, struct buffer *text)
{
	const struct emit_options *options = &cache->options;
	buffer_printf(text, "%d %d %d %d %d %d %x %" PRIx64, options->bmi2, options->quick_loop,
		      options->gs_instructions, options->has_tsc, options->drains_ring,
		      options->watches_syscalls, options->wait_word, cache->region.ring_bytes);
	for (size_t i = 0; i < cache->clients->count; i++)
		buffer_printf(text, " %s", cache->clients->items[i]->code_name);
}

/* A file is told from others by its first page, which holds its headers and its build id. Returns
 * where the file's start would lie, if all of it were mapped as the area is. */
static address_t describe_file(const struct program_code *program, const struct code_area *area,
			       struct buffer *text)
{
	address_t base = area->range.begin, first_page = area->range.begin;
	vector_each(mapping, &program->maps.all) {
		if (area->inode && mapping->inode == area->inode && !mapping->offset)
			first_page = mapping->range.begin;
		if (range_contains(mapping->range, area->range.begin)) {
			base = mapping->range.begin - mapping->offset;
			break;
		}
	}
	bool movable = area->range.begin >= LOWEST_MOVABLE;
	buffer_printf(text, " %d %" PRIx64 " ", movable, movable ? 0 : base);
	ssize_t got = pread(program->memory_fd, buffer_reserve(text, PAGE_BYTES), PAGE_BYTES,
			    (off_t)first_page);
	text->size += MAX(got, 0);
	return base;
}

/* Returns the module that has code at an address, or NULL if that code is not from a fixed file. */
static struct mapped_module *module_at(struct reuse *reuse, address_t pc)
{
	struct code_area area;
	if (!program_code_find(&reuse->cache->program, pc, true, &area) || !area.fixed)
		return NULL;
	for (size_t i = reuse->modules.count; i-- > 0;) {
		struct mapped_module *known = &reuse->modules.items[i];
		if (known->area.inode == area.inode &&
		    memcmp(&known->area.range, &area.range, sizeof(area.range)) == 0)
			return known;
		if (range_overlaps(known->area.range, area.range)) {
			release(known);
			vector_remove(&reuse->modules, i);
		}
	}
	CLEANUP(buffer_deinit) struct buffer description = {0};
	describe_emitter(reuse->cache, &description);
	struct mapped_module module = {area,
				       describe_file(&reuse->cache->program, &area, &description)};
	if (reuse->forked) {
		module.parents = fragment_store_acquire(reuse->store, bytes_of(&description));
		buffer_append_text(&description, "forked");
	}
	module.stored = fragment_store_acquire(reuse->store, bytes_of(&description));
	vector_push(&reuse->modules, module);
	return &reuse->modules.items[reuse->modules.count - 1];
}

static bool program_has(struct cache *cache, const struct code_area *area, const struct path *path)
{
	const uint8_t *code = path->code;
	for (size_t i = 0; i < path->segment_count; code += path->segments[i++].size)
		if (!program_code_matches(&cache->program, area, path->segments[i].address,
					  (struct bytes){code, path->segments[i].size}))
			return false;
	return true;
}

/* Returns the new fragment's index, or 0. It sets `stale` if the stored one is at fault. */
static uint32_t install(struct reuse *reuse, const struct mapped_module *module,
			const struct stored_fragment *stored, bool *stale)
{
	struct cache *cache = reuse->cache;
	const struct fragment_parts parts = stored_fragment_parts(stored);
	struct path path = stored_path(&parts, module->base, reuse->segments);
	if (cache_has(cache, path.start, stored->fragment.indirect) ||
	    path_is_special(cache, &path))
		return 0;
	*stale = !program_has(cache, &module->area, &path) ||
		 !stored_fragment_unpack(&parts, &path, cache->region.base,
					 cache_next_place(cache, stored->fragment.trace),
					 clients_tag_path(cache, &path), &reuse->draft);
	cache->reused += !*stale;
	return *stale ? 0 : cache_install(cache, &reuse->draft);
}

/* Installing is bound by misses in the CPU's caches, so the places in the tables that the next
 * fragment names are fetched ahead. */
static void prefetch(const struct cache *cache, address_t base, struct bytes left)
{
	const struct stored_fragment *stored = stored_fragment_take(&left);
	if (!stored)
		return;
	const struct fragment_exit *exits = stored_fragment_parts(stored).exits;
	cache_prefetch(cache, stored->fragment.start + base, stored->fragment.indirect);
	for (size_t i = 0; i < stored->fragment.exit_count; i++)
		cache_prefetch(cache, exits[i].target + base, false);
}

/* Installs the module's image, or asks once for the room that it needs. */
static void try_image(struct reuse *reuse, struct mapped_module *module)
{
	struct cache *cache = reuse->cache;
	bool may_ask = module->image == IMAGE_UNTRIED;
	module->image = IMAGE_TRIED;
	struct module_image *image =
		cache_has_code_from(cache, module->area.range)
			? NULL
			: stored_module_acquire_image(module->stored,
						      reuse->forked || cache->may_run_little
							      ? MOST_FOR_FORKED
							      : SIZE_MAX);
	if (!image)
		return;
	uint64_t end = cache_end_with_image(cache, image);
	if (end <= cache->region.code.end) {
		cache_install_image(cache, image, &module->area, module->base);
		return;
	}
	end = align_up(end + (end - REGION_CODE) / 2, HUGE_PAGE_BYTES);
	if (may_ask && end <= REGION_END) {
		cache->wanted_end = end;
		module->image = IMAGE_AWAITS_ROOM;
	}
	stored_module_release_image(image);
}

static uint32_t install_batch(struct reuse *reuse, const struct mapped_module *module, bool *stale)
{
	struct bytes left = bytes_of(&reuse->batch);
	uint32_t index = install(reuse, module, stored_fragment_take(&left), stale);
	while (index && left.size && cache_has_room(reuse->cache)) {
		const struct stored_fragment *stored = stored_fragment_take(&left);
		prefetch(reuse->cache, module->base, left);
		install(reuse, module, stored, &(bool){false});
	}
	return index;
}

static uint32_t install_from_parents(struct reuse *reuse, const struct mapped_module *module)
{
	uint32_t index = install_batch(reuse, module, &(bool){false});
	if (index)
		stored_module_add(module->stored, (const void *)reuse->batch.data, false);
	return index;
}

uint32_t reuse_install(struct reuse *reuse, address_t pc, bool indirect)
{
	struct mapped_module *module = module_at(reuse, pc);
	reuse->stale_pc = 0;
	if (!module)
		return 0;
	program_code_begin(&reuse->cache->program);
	if (module->image != IMAGE_TRIED) {
		try_image(reuse, module);
		uint32_t index = cache_find(reuse->cache, pc, indirect);
		if (index || !cache_has_room(reuse->cache))
			return index;
	}
	uint64_t key = stored_key(pc - module->base, indirect);
	if (stored_module_copy(module->stored, key, &module->ahead, &reuse->batch)) {
		bool stale = false;
		uint32_t index = install_batch(reuse, module, &stale);
		reuse->stale_pc = stale ? pc : 0;
		return index;
	}
	return module->parents && stored_module_copy(module->parents, key, NULL, &reuse->batch)
		       ? install_from_parents(reuse, module)
		       : 0;
}

void reuse_offer(struct reuse *reuse, const struct draft *draft, const struct plan *plan)
{
	const struct cache *cache = reuse->cache;
	if (draft->pinned || !plan->fixed || path_is_special(cache, &plan->path))
		return;
	for (size_t i = 0; cache->sections.count && i < plan->count; i++)
		if (rseq_is_named_by(cache, &plan->operations[i]))
			return;
	const struct mapped_module *module = module_at(reuse, plan->path.start);
	if (module && stored_fragment_pack(&reuse->packed, draft, plan->code, module->base,
					   cache->region.base))
		stored_module_add(module->stored, (const void *)reuse->packed.data,
				  reuse->stale_pc == plan->path.start);
}
