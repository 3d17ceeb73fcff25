#include "server/translate/module_image.h"

#define PREFETCH_DISTANCE ((size_t)4)

/* Pages further apart than this share a rank, which does no harm. */
#define RANKS_OF_A_KIND 0x4000

static uint16_t rank_of(const struct stored_fragment *stored)
{
	return (stored->fragment.trace ? 0 : RANKS_OF_A_KIND) +
	       (stored->fragment.start - stored->module_base) / PAGE_BYTES % RANKS_OF_A_KIND;
}

/* This is a counting sort. Until the sums are taken, `code` and `first_exit` hold each fragment's
 * own size and count. */
static void lay_out(struct module_image *image, const struct stored_fragment *const *fragments,
		    size_t count)
{
	AUTO_FREE uint32_t *next = xcalloc((size_t)2 * RANKS_OF_A_KIND + 1, sizeof(*next));
	image->numbers = xreallocarray(NULL, count, sizeof(*image->numbers));
	for (size_t place = 0; place < count; place++) {
		stored_fragment_prefetch(fragments[MIN(place + 4 * PREFETCH_DISTANCE, count - 1)],
					 USUAL_STORED_BYTES / 4);
		image->numbers[place] = rank_of(fragments[place]);
		next[image->numbers[place] + 1]++;
	}
	for (size_t rank = 1; rank < (size_t)2 * RANKS_OF_A_KIND; rank++)
		next[rank] += next[rank - 1];
	vector_reserve_huge(&image->fragments, count);
	image->fragments.count = count;
	for (size_t place = 0; place < count; place++) {
		stored_fragment_prefetch(fragments[MIN(place + 4 * PREFETCH_DISTANCE, count - 1)],
					 USUAL_STORED_BYTES / 4);
		const struct fragment *fragment = &fragments[place]->fragment;
		image->numbers[place] = next[image->numbers[place]]++;
		image->fragments.items[image->numbers[place]] = (struct image_fragment){
			fragments[place], align_up(fragment->size, FRAGMENT_ALIGNMENT),
			fragment->entry, fragment->folding_entry, fragment->exit_count};
		image->segment_count += fragment->segment_count;
		image->path_bytes += fragment->path_size;
	}
	uint32_t exit_count = 0;
	vector_each(own, &image->fragments) {
		struct image_fragment alone = *own;
		own->code = image->code_bytes;
		own->entry += own->code;
		own->folding_entry += own->code;
		own->first_exit = exit_count;
		image->code_bytes += alone.code;
		exit_count += alone.first_exit;
	}
	vector_reserve_huge(&image->exits, exit_count);
}

static void prefetch_targets(const struct module_image *image, size_t number)
{
	const struct image_fragment *all = image->fragments.items;
	if (number + 2 * PREFETCH_DISTANCE >= image->fragments.count)
		return;
	stored_fragment_prefetch(all[number + 2 * PREFETCH_DISTANCE].stored,
				 USUAL_STORED_BYTES / 2);
	const struct stored_fragment *stored = all[number + PREFETCH_DISTANCE].stored;
	const struct fragment_exit *exits = stored_fragment_exits(stored);
	for (size_t i = 0; i < stored->fragment.exit_count; i++)
		map_prefetch(&image->places,
			     stored_key(exits[i].target - stored->module_base, false));
}

static void link_exits(struct module_image *image, const struct stored_fragment *stored)
{
	const struct fragment_exit *exits = stored_fragment_exits(stored);
	for (size_t i = 0; i < stored->fragment.exit_count; i++) {
		uint32_t number;
		struct image_exit exit = {NO_ENTRY};
		if (exits[i].kind == EXIT_BRANCH &&
		    module_image_find(image, exits[i].target - stored->module_base, &number)) {
			struct image_fragment *target = &image->fragments.items[number];
			exit = (struct image_exit){target->entry, target->folding_entry,
						   target->first_arrival};
			target->first_arrival = image->exits.count + 1;
		}
		vector_push(&image->exits, exit);
	}
}

struct module_image *module_image_create(const struct stored_fragment *const *fragments,
					 size_t count, const struct map *places)
{
	struct module_image *image = xcalloc(1, sizeof(*image));
	image->places = map_copy(places);
	lay_out(image, fragments, count);
	for (size_t number = 0; number < count; number++) {
		prefetch_targets(image, number);
		link_exits(image, image->fragments.items[number].stored);
	}
	return image;
}

void module_image_destroy(struct module_image *image)
{
	vector_deinit(&image->fragments);
	vector_deinit(&image->exits);
	free(image->numbers);
	map_deinit(&image->places);
	free(image);
}

uint32_t module_image_owner(const struct module_image *image, uint32_t exit)
{
	size_t low = 0, high = image->fragments.count;
	while (high - low > 1) {
		size_t middle = low + (high - low) / 2;
		*(image->fragments.items[middle].first_exit <= exit ? &low : &high) = middle;
	}
	return low;
}

uint32_t module_image_fragment_at(const struct module_image *image, uint32_t code)
{
	size_t low = 0, high = image->fragments.count;
	while (high - low > 1) {
		size_t middle = low + (high - low) / 2;
		*(image->fragments.items[middle].code <= code ? &low : &high) = middle;
	}
	return low;
}
