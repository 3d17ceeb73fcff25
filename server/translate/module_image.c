#include "server/translate/module_image.h"

#include <assert.h>
#include <stdatomic.h>

/* The heap keeps the pages of a smaller image by itself. */
#define LARGE_IMAGE_BYTES (16 << 20)

#define HEADER_FIELDS(type, name) uint32_t name##_at, name##_count;

/* An image's bytes start with this. The places count from there, and are multiples of 8. */
struct image_header {
	IMAGE_TABLES(HEADER_FIELDS)
};

static void free_image(struct module_image *image)
{
	if (!image)
		return;
	free(image->matched);
	free(image->memory);
	free(image);
}

/* Images grow, so new memory has room for a later one. Pages cost nothing until they are touched.
 */
static void allocate_large(struct module_image *image, size_t size, struct spare_image *spare)
{
	struct module_image *old = atomic_exchange(&spare->image, NULL);
	if (old && old->reusable_bytes >= size && old->reusable_bytes <= 2 * size) {
		image->memory = old->memory;
		image->reusable_bytes = old->reusable_bytes;
		old->memory = NULL;
	}
	free_image(old);
	if (!image->memory) {
		image->memory = malloc_populated(2 * size);
		image->reusable_bytes = image->memory ? 2 * size : 0;
	}
}

void module_image_allocate(struct module_image *image, struct spare_image *spare)
{
	size_t size = sizeof(struct image_header);
#define MEASURE(type, name) size += align_up(image->name.count * sizeof(type), 8);
	IMAGE_TABLES(MEASURE)
	if (size >= LARGE_IMAGE_BYTES)
		allocate_large(image, size, spare);
	if (!image->memory)
		image->memory = malloc_populated(size) ?: xmalloc(size);
	uint8_t *next = (uint8_t *)image->memory + sizeof(struct image_header);
#define PLACE(type, name)                                                                          \
	image->name.items = (void *)next;                                                          \
	next += align_up(image->name.count * sizeof(type), 8);                                     \
	image->name.count = 0;
	IMAGE_TABLES(PLACE)
}

/* Moves a table down to `*end`, if those before it have left room unused, and clears its padding.
 */
static void *close_up(uint8_t **end, const void *items, size_t size)
{
	uint8_t *start = *end;
	if (start != items)
		memmove(start, items, size);
	*end += align_up(size, 8);
	memset(start + size, 0, *end - (start + size));
	return start;
}

void module_image_finish(struct module_image *image)
{
	struct image_header *header = image->memory;
	uint8_t *start = image->memory, *end = start + sizeof(*header);
#define CLOSE_UP(type, name)                                                                       \
	header->name##_at = end - start;                                                           \
	header->name##_count = image->name.count;                                                  \
	image->name.items = close_up(&end, image->name.items, image->name.count * sizeof(type));
	IMAGE_TABLES(CLOSE_UP)
	assert(end - start <= UINT32_MAX);
	image->bytes = (struct bytes){start, end - start};
}

struct module_image *module_image_open(struct bytes bytes)
{
	const struct image_header *header = (const void *)bytes.data;
	if (bytes.size < sizeof(*header))
		return NULL;
	struct module_image image = {bytes};
	bool inside = true;
#define OPEN(type, name)                                                                           \
	image.name.items = (void *)(bytes.data + header->name##_at);                               \
	image.name.count = header->name##_count;                                                   \
	inside &= header->name##_at + image.name.count * sizeof(type) <= bytes.size;
	IMAGE_TABLES(OPEN)
	return inside && image.fragments.count && image.slots.count > image.fragments.count
		       ? xmemdup(&image, sizeof(image))
		       : NULL;
}

void module_image_destroy(struct module_image *image, struct spare_image *spare)
{
	free_image(image->reusable_bytes ? atomic_exchange(&spare->image, image) : image);
}

void spare_image_clear(struct spare_image *spare)
{
	free_image(atomic_exchange(&spare->image, NULL));
}

/* The multiplier is 2^32 over the golden ratio. */
static size_t first_slot(const struct module_image *image, uint64_t key)
{
	return (uint32_t)(key * UINT32_C(0x9e3779b9)) * image->slots.count >> 32;
}

void module_image_prefetch(const struct module_image *image, uint64_t key)
{
	__builtin_prefetch(&image->slots.items[first_slot(image, key)]);
}

struct image_slot *module_image_slot(const struct module_image *image, uint64_t key)
{
	struct image_slot *slots = image->slots.items;
	size_t index = first_slot(image, key);
	while (slots[index].number && slots[index].key != key)
		index = index + 1 == image->slots.count ? 0 : index + 1;
	return &slots[index];
}

bool module_image_find(const struct module_image *image, uint64_t key, uint32_t *number)
{
	uint32_t found = module_image_slot(image, key)->number;
	*number = found ? found - 1 : 0;
	return found;
}

struct fragment_parts module_image_parts(const struct module_image *image, uint32_t number)
{
	const struct fragment *fragment = &image->fragments.items[number];
	const struct image_fragment *details = &image->details.items[number];
	return (struct fragment_parts){
		.fragment = fragment,
		.segments = image->segments.items + fragment->first_segment,
		.exits = image->exits.items + fragment->first_exit,
		.marks = image->marks.items + fragment->first_mark,
		.relocations = image->relocations.items + details->first_relocation,
		.relocation_count = details->relocation_count,
		.code = image->code.items + fragment->code,
		.path_code = image->path_code.items + image->paths.items[number].first_byte,
	};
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

struct path_table module_image_paths(const struct module_image *image)
{
	return (struct path_table){
		.entries = {image->paths.items, image->paths.count},
		.segments = {image->segments.items, image->segments.count},
		.code = {image->path_code.items, image->path_code.count},
	};
}
