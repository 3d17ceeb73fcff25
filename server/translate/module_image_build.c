/* Laying a module's fragments out as an image, and linking them. */
#include <assert.h>

#include "server/translate/module_image.h"
#include "server/translate/region.h"

#define PREFETCH_DISTANCE ((size_t)8)
#define CHUNK_BYTES (16 << 10) /* A chunk ends with the fragment that passes this size. */
#define INT3 0xcc

/* Pages further apart than this share a rank, which costs only time. */
#define PAGE_RANKS ((size_t)0x8000)

_Static_assert(CHUNK_BYTES + FRAGMENT_MAX_BYTES <= UINT16_MAX, "the site of a relocation");

/* Every table has its room from the start. */
#define TABLE_PUSH(table, ...) ((table)->items[(table)->count++] = (__VA_ARGS__))
#define TABLE_APPEND(table, source, n)                                                             \
	memcpy((table)->items + ((table)->count += (n)) - (n), source, (n)*vector_item_size(table))

static size_t page_rank(uint64_t offset)
{
	return offset / PAGE_BYTES % PAGE_RANKS;
}

static size_t rank_of(const struct fragment *fragment)
{
	return (fragment->trace ? 0 : PAGE_RANKS) + page_rank(fragment->start);
}

/* The middle step of a counting sort: each count becomes the sum of those before it. */
static void sum_up(uint32_t *counts, size_t ranks)
{
	for (uint32_t rank = 0, sum = 0; rank < ranks; rank++) {
		sum += counts[rank];
		counts[rank] = sum - counts[rank];
	}
}

static void count_room(struct module_image *image, const struct fragment_parts *parts)
{
	const struct fragment *fragment = parts->fragment;
	image->exits.count += fragment->exit_count;
	image->marks.count += fragment->mark_count;
	image->relocations.count += parts->relocation_count;
	image->segments.count += fragment->segment_count;
	image->path_code.count += fragment->path_size;
	image->code.count += align_up(fragment->size, FRAGMENT_ALIGNMENT);
	image->indirects.count += fragment->indirect;
}

/* Gives the image its memory, and returns the indexes of the fragments in the order of their code.
 */
static uint32_t *lay_out(struct module_image *image, const struct fragment_parts *fragments,
			 size_t count, struct spare_image *spare)
{
	AUTO_FREE uint32_t *next = xcalloc(2 * PAGE_RANKS, sizeof(*next));
	AUTO_FREE uint16_t *ranks = xreallocarray(NULL, count, sizeof(*ranks));
	for (size_t i = 0; i < count; i++) {
		__builtin_prefetch(fragments[MIN(i + PREFETCH_DISTANCE, count - 1)].fragment);
		ranks[i] = rank_of(fragments[i].fragment);
		next[ranks[i]]++;
		count_room(image, &fragments[i]);
	}
	sum_up(next, 2 * PAGE_RANKS);
	uint32_t *order = xreallocarray(NULL, count, sizeof(*order));
	for (size_t i = 0; i < count; i++)
		order[next[ranks[i]]++] = i;

	image->fragments.count = image->details.count = image->paths.count = count;
	image->slots.count = 2 * count;
	image->expected.count =
		2 * image->segments.count; /* A segment lies in at most two pages. */
	image->chunks.count = image->code.count / CHUNK_BYTES + 1;
	image->chunk_relocations.count = image->relocations.count;
	image->near_links.count = image->open_exits.count = image->exits.count;
	module_image_allocate(image, spare);
	image->slots.count = 2 * count;
	memset(image->slots.items, 0, image->slots.count * sizeof(struct image_slot));
	return order;
}

static void add_code(struct module_image *image, const struct fragment_parts *parts,
		     const struct fragment *placed)
{
	const struct movement moved = {.code = (uint64_t)placed->code - parts->fragment->code,
				       .tag = placed->tag - parts->fragment->tag};
	uint8_t *code = TABLE_APPEND(&image->code, parts->code, placed->size);
	while (image->code.count % FRAGMENT_ALIGNMENT)
		TABLE_PUSH(&image->code, INT3);
	/* See stored_fragment_pack for why this cannot fail. */
	relocate(code, placed->code, parts->relocations, parts->relocation_count, &moved);
	for (size_t i = 0; i < placed->exit_count; i++) {
		struct fragment_exit exit = parts->exits[i];
		exit.site += moved.code;
		exit.fragment = placed->tag;
		TABLE_PUSH(&image->exits, exit);
	}
}

static void add_fragment(struct module_image *image, const struct fragment_parts *parts)
{
	uint32_t number = image->fragments.count;
	struct fragment *fragment = &image->fragments.items[image->fragments.count++];
	*fragment = *parts->fragment;
	fragment->code = image->code.count;
	fragment->tag = number;
	fragment->first_mark = image->marks.count;
	fragment->first_exit = image->exits.count;
	fragment->first_segment = image->segments.count;
	TABLE_PUSH(&image->details,
		   (struct image_fragment){image->relocations.count, parts->relocation_count});
	TABLE_PUSH(&image->paths,
		   (struct path_entry){fragment->start, image->segments.count,
				       image->path_code.count, fragment->segment_count,
				       fragment->path_size, true});
	if (fragment->indirect)
		TABLE_PUSH(&image->indirects,
			   (struct image_indirect){fragment->start, number, fragment->code,
						   fragment->code + fragment->chain_site});
	*module_image_slot(image, stored_key_of(fragment)) =
		(struct image_slot){stored_key_of(fragment), number + 1};
	TABLE_APPEND(&image->marks, parts->marks, fragment->mark_count);
	TABLE_APPEND(&image->relocations, parts->relocations, parts->relocation_count);
	TABLE_APPEND(&image->segments, parts->segments, fragment->segment_count);
	TABLE_APPEND(&image->path_code, parts->path_code, fragment->path_size);
	add_code(image, parts, fragment);
}

/* Makes a chunk of the fragments from `first` to the last so far. */
static void add_chunk(struct module_image *image, uint32_t first)
{
	uint32_t code = image->fragments.items[first].code, next[RELOCATION_KINDS] = {0};
	size_t done = image->chunk_relocations.count;
	TABLE_PUSH(&image->chunks, (struct image_chunk){first, image->fragments.count - first, code,
							image->code.count - code, done,
							image->relocations.count - done});
	for (size_t i = done; i < image->relocations.count; i++)
		next[image->relocations.items[i].kind]++;
	sum_up(next, RELOCATION_KINDS);
	for (uint32_t number = first; number < image->fragments.count; number++) {
		struct fragment_parts parts = module_image_parts(image, number);
		for (size_t i = 0; i < parts.relocation_count; i++) {
			struct relocation relocation = parts.relocations[i];
			relocation.site += parts.fragment->code - code;
			image->chunk_relocations.items[done + next[relocation.kind]++] = relocation;
		}
	}
	image->chunk_relocations.count = image->relocations.count;
}

/* A module lies at a multiple of the page size, so only a jump within a page is sure to stay within
 * its FOLD_WINDOW. */
static void link_exit(struct module_image *image, uint32_t index)
{
	struct fragment_exit *exit = &image->exits.items[index];
	uint32_t number;
	exit->next = 0;
	if (exit->kind != EXIT_BRANCH || exit->target >= STORED_MODULE_SPAN ||
	    !module_image_find(image, stored_key(exit->target, false), &number)) {
		TABLE_PUSH(&image->open_exits, (struct open_exit){exit->target, exit->site, index});
		return;
	}
	const struct fragment *target = &image->fragments.items[number];
	uint64_t from = image->fragments.items[exit->fragment].start;
	bool folds = exit->folds || exit->target / PAGE_BYTES != from / PAGE_BYTES;
	uint32_t distance = target->code + (folds ? target->folding_entry : target->entry) -
			    (exit->site + sizeof(distance));
	memcpy(image->code.items + exit->site, &distance, sizeof(distance));
	if (folds && !exit->folds && exit->target - from < FOLD_WINDOW)
		TABLE_PUSH(&image->near_links,
			   (struct near_link){exit->site, from, exit->target,
					      target->entry - target->folding_entry});
	exit->next = image->details.items[number].first_arrival;
	image->details.items[number].first_arrival = index + 1;
}

/* Counts the pieces of a path in `next`, or with `place`, puts each where `next` says. */
static void sort_path(struct module_image *image, uint32_t number, uint32_t *next, bool place)
{
	const struct path_entry *path = &image->paths.items[number];
	uint32_t byte = path->first_byte;
	for (size_t i = 0; i < path->segment_count; i++) {
		struct path_segment left = image->segments.items[path->first_segment + i];
		while (left.size) {
			uint32_t size = MIN(left.size, PAGE_BYTES - left.address % PAGE_BYTES);
			uint32_t index = next[page_rank(left.address)]++;
			if (place)
				image->expected.items[index] =
					(struct expected_bytes){left.address, size, byte, number};
			image->expected.count += place;
			byte += size;
			left = (struct path_segment){left.address + size, left.size - size};
		}
	}
}

static void list_expected_bytes(struct module_image *image)
{
	AUTO_FREE uint32_t *next = xcalloc(PAGE_RANKS, sizeof(*next));
	for (uint32_t number = 0; number < image->paths.count; number++)
		sort_path(image, number, next, false);
	sum_up(next, PAGE_RANKS);
	for (uint32_t number = 0; number < image->paths.count; number++)
		sort_path(image, number, next, true);
}

static void prefetch_parts(const struct fragment_parts *parts)
{
	__builtin_prefetch(parts->fragment);
	__builtin_prefetch(parts->exits);
	__builtin_prefetch(parts->marks);
	__builtin_prefetch(parts->code);
	__builtin_prefetch(parts->path_code);
}

struct module_image *module_image_create(const struct fragment_parts *fragments, size_t count,
					 struct spare_image *spare)
{
	assert(count);
	struct module_image *image = xcalloc(1, sizeof(*image));
	AUTO_FREE uint32_t *order = lay_out(image, fragments, count, spare);
	for (size_t number = 0, first = 0; number < count; number++) {
		__builtin_prefetch(
			&fragments[order[MIN(number + 2 * PREFETCH_DISTANCE, count - 1)]]);
		prefetch_parts(&fragments[order[MIN(number + PREFETCH_DISTANCE, count - 1)]]);
		const struct fragment_parts *soon =
			&fragments[order[MIN(number + PREFETCH_DISTANCE / 2, count - 1)]];
		module_image_prefetch(image, stored_key_of(soon->fragment));
		add_fragment(image, &fragments[order[number]]);
		if (number + 1 == count ||
		    image->code.count - image->fragments.items[first].code >= CHUNK_BYTES) {
			add_chunk(image, first);
			first = number + 1;
		}
	}
	const struct fragment_exit *exits = image->exits.items;
	for (size_t i = 0; i < image->exits.count; i++) {
		size_t ahead = MIN(i + 2 * PREFETCH_DISTANCE, image->exits.count - 1);
		module_image_prefetch(image, stored_key(exits[ahead].target, false));
		link_exit(image, i);
	}
	list_expected_bytes(image);
	module_image_finish(image);
	return image;
}
