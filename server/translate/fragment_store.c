#include "server/translate/fragment_store.h"

#include <assert.h>

#include "base/lock.h"
#include "base/map.h"
#include "base/shortage.h"
#include "server/translate/store_folder.h"

#define MODULE_MOST_BYTES (192 << 20)
/* Modules that no process is using leave memory, oldest first, once there are more than this. */
#define IDLE_MOST_BYTES (256 << 20)
#define IDLE_MOST_MODULES 256
/* A fragment that an image lacks costs a process as much as laying out this many does. A trace
 * costs more, since nothing asks for it: the process has to find the hot code again. */
#define MISS_COST 4
#define TRACE_MISS_COST 16
/* An image that its file has already costs this many times as much, since the file is written
 * again. */
#define SAVED_IMAGE_COST 4
/* A file may serve many runs, so its image is made again if it lacks more than one in this many. */
#define MOST_LACKING 32
#define BLOCK_BYTES (64 << 10)
#define FIRST_BATCH 64
#define LARGEST_BATCH 2048

struct stored_module {
	struct fragment_store *store;
	struct store_name name;
	size_t users; /* under the store's lock */

	/* This is held, before `lock`, to hand the image out or to make it again. */
	pthread_mutex_t image_lock;
	pthread_mutex_t lock;       /* guards the fields below while the module has users */
	bool read;                  /* the folder has been asked for the module's file */
	struct module_image *image; /* the newest, or NULL; the module is one of its users */
	bool may_append;            /* the file is whole, and has that image */
	/* These fields are for the fragments that are newer than the image. */
	VECTOR(const struct stored_fragment *) newer;
	struct map places;            /* stored_key -> 1 + a place in `newer` */
	VECTOR(struct buffer) blocks; /* which hold them; a block never grows */
	size_t saved_blocks;          /* so many of those came from the file */
	size_t added; /* fragments in the blocks, of which some have been replaced */
	size_t added_bytes;
	size_t cost;   /* of doing without them, for one process */
	size_t missed; /* the sum of `cost` over each time that the image was handed out */
};

struct fragment_store {
	struct store_folder folder;
	pthread_mutex_t lock;
	VECTOR(struct stored_module *) modules; /* the one released last is at the end */
	struct spare_image spare;
	bool written; /* the folder may have outgrown its limit */
};

struct fragment_store *fragment_store_create(void)
{
	struct fragment_store *store = xcalloc(1, sizeof(*store));
	pthread_mutex_init(&store->lock, NULL);
	return store;
}

void fragment_store_use_folder(struct fragment_store *store, uint64_t limit)
{
	store_folder_init(&store->folder, limit);
}

static size_t count_in_image(const struct stored_module *module)
{
	return module->image ? module->image->fragments.count : 0;
}

static size_t bytes_held(const struct stored_module *module)
{
	return (module->image ? module->image->bytes.size : 0) + module->added_bytes;
}

static const struct stored_fragment *copy_in(struct stored_module *module,
					     const struct stored_fragment *stored)
{
	size_t count = module->blocks.count;
	struct buffer *block =
		count > module->saved_blocks ? &module->blocks.items[count - 1] : NULL;
	if (!block || block->size + stored->bytes > block->capacity) {
		vector_push(&module->blocks, (struct buffer){0});
		block = &module->blocks.items[count];
		buffer_reserve(block, MAX(stored->bytes, BLOCK_BYTES));
	}
	block->size += stored->bytes;
	return memcpy(block->data + block->size - stored->bytes, stored, stored->bytes);
}

static void put(struct stored_module *module, const struct stored_fragment *stored)
{
	size_t place = *map_claim(&module->places, stored_key_of(&stored->fragment),
				  module->newer.count + 1);
	module->added++;
	module->cost += stored->fragment.trace ? TRACE_MISS_COST : MISS_COST;
	module->added_bytes += stored->bytes;
	if (place <= module->newer.count)
		module->newer.items[place - 1] = copy_in(module, stored);
	else
		vector_push(&module->newer, copy_in(module, stored));
}

static void put_all(struct stored_module *module, struct bytes batch)
{
	for (const struct stored_fragment *stored; (stored = stored_fragment_take(&batch));)
		put(module, stored);
}

static void forget_newer(struct stored_module *module)
{
	vector_each(block, &module->blocks)
		buffer_deinit(block);
	vector_deinit(&module->blocks);
	vector_deinit(&module->newer);
	map_deinit(&module->places);
	module->saved_blocks = module->added = module->added_bytes = 0;
	module->cost = module->missed = 0;
}

static void unuse_image(struct module_image *image)
{
	if (image && !--image->users)
		module_image_destroy(image, &image->module->store->spare);
}

static void set_image(struct stored_module *module, struct module_image *image)
{
	unuse_image(module->image);
	module->image = image;
	image->module = module;
	image->users = 1;
}

/* Adds the newer fragments to those of the image, which stay where they are without the lock. */
static struct module_image *combine(const struct module_image *old,
				    const struct stored_fragment *const *newer, size_t count,
				    struct spare_image *spare)
{
	AUTO_VECTOR VECTOR(struct fragment_parts) all = {0};
	size_t old_count = old ? old->fragments.count : 0;
	vector_reserve_huge(&all, old_count + count);
	for (uint32_t number = 0; number < old_count; number++)
		vector_push(&all, module_image_parts(old, number));
	for (size_t i = 0; i < count; i++) {
		uint32_t number;
		if (old && module_image_find(old, stored_key_of(&newer[i]->fragment), &number))
			all.items[number] = stored_fragment_parts(newer[i]);
		else
			vector_push(&all, stored_fragment_parts(newer[i]));
	}
	return module_image_create(all.items, all.count, spare);
}

/* This needs `lock`, and `image_lock` if the module has users. It takes long, so it lets go of
 * `lock` for the misses of other processes, and what they add meanwhile stays newer than the image.
 */
static void make_image(struct stored_module *module)
{
	size_t count = module->newer.count;
	AUTO_FREE const struct stored_fragment **taken =
		xmemdup(module->newer.items, count * vector_item_size(&module->newer));
	pthread_mutex_unlock(&module->lock);
	struct module_image *image = combine(module->image, taken, count, &module->store->spare);
	pthread_mutex_lock(&module->lock);

	CLEANUP(buffer_deinit) struct buffer later = {0};
	for (size_t i = 0; i < module->newer.count; i++)
		if (i >= count || module->newer.items[i] != taken[i])
			buffer_append(&later, module->newer.items[i],
				      module->newer.items[i]->bytes);
	set_image(module, image);
	module->may_append = false;
	forget_newer(module);
	put_all(module, bytes_of(&later));
}

/* A file's first batch is an image, and the others hold newer fragments. */
static void read_module(const struct fragment_store *store, struct stored_module *module)
{
	CLEANUP(store_file_deinit)
	struct store_file file = store_folder_read(&store->folder, module->name);
	struct module_image *image =
		file.batches.count ? module_image_open(file.batches.items[0]) : NULL;
	if (!image)
		return;
	image->memory = file.memory;
	file.memory = NULL;
	set_image(module, image);
	for (size_t i = 1; i < file.batches.count; i++)
		put_all(module, file.batches.items[i]);
	module->saved_blocks = module->blocks.count;
	module->may_append = file.whole;
}

static void write_module(struct fragment_store *store, struct stored_module *module)
{
	WITH_LOCKED(&module->lock);
	if (!store->folder.path || shortage_reached() || !bytes_held(module) ||
	    (module->may_append && module->blocks.count == module->saved_blocks))
		return;
	if (module->added * MOST_LACKING > count_in_image(module))
		make_image(module);
	if (!module->may_append) {
		/* The file then gets pages that were just in use, which is quicker in a virtual
		 * machine. */
		if (module->image->reusable_bytes)
			spare_image_clear(&store->spare);
		store_folder_write(&store->folder, module->name, module->image->bytes, false);
		module->saved_blocks = 0;
	}
	CLEANUP(buffer_deinit) struct buffer batch = {0};
	for (size_t i = module->saved_blocks; i < module->blocks.count; i++)
		buffer_append(&batch, module->blocks.items[i].data, module->blocks.items[i].size);
	if (batch.size)
		store_folder_write(&store->folder, module->name, bytes_of(&batch), true);
	store->written = true;
}

static void retire_module(struct fragment_store *store, struct stored_module *module)
{
	assert(!module->users);
	write_module(store, module);
	unuse_image(module->image);
	forget_newer(module);
	pthread_mutex_destroy(&module->lock);
	pthread_mutex_destroy(&module->image_lock);
	free(module);
}

static void trim_folder(struct fragment_store *store)
{
	if (store->written)
		store_folder_trim(&store->folder);
	store->written = false;
}

void fragment_store_destroy(struct fragment_store *store)
{
	vector_each(module, &store->modules)
		retire_module(store, *module);
	spare_image_clear(&store->spare);
	trim_folder(store);
	vector_deinit(&store->modules);
	store_folder_deinit(&store->folder);
	pthread_mutex_destroy(&store->lock);
	free(store);
}

static struct stored_module *find_module(struct fragment_store *store, struct store_name name)
{
	WITH_LOCKED(&store->lock);
	for (size_t i = store->modules.count; i-- > 0;) {
		struct stored_module *module = store->modules.items[i];
		if (memcmp(&module->name, &name, sizeof(name)) == 0) {
			module->users++;
			return module;
		}
	}
	struct stored_module *module =
		xmemdup(&(struct stored_module){store, name, 1}, sizeof(*module));
	pthread_mutex_init(&module->lock, NULL);
	pthread_mutex_init(&module->image_lock, NULL);
	vector_push(&store->modules, module);
	return module;
}

struct stored_module *fragment_store_acquire(struct fragment_store *store, struct bytes description)
{
	struct stored_module *module = find_module(store, store_name_of(description));
	WITH_LOCKED(&module->lock);
	if (!module->read)
		read_module(store, module);
	module->read = true;
	return module;
}

/* Retiring goes down to half of the limits, so that the folder is seldom trimmed. */
static void retire_idle(struct fragment_store *store)
{
	size_t bytes = 0, count = 0;
	vector_each(module, &store->modules) {
		bytes += (*module)->users ? 0 : bytes_held(*module);
		count += !(*module)->users;
	}
	if (bytes <= IDLE_MOST_BYTES && count <= IDLE_MOST_MODULES)
		return;
	for (size_t i = 0; bytes > IDLE_MOST_BYTES / 2 || count > IDLE_MOST_MODULES / 2;) {
		struct stored_module *module = store->modules.items[i];
		if (module->users) {
			i++;
			continue;
		}
		bytes -= bytes_held(module);
		count--;
		vector_remove(&store->modules, i);
		retire_module(store, module);
	}
	trim_folder(store);
}

void stored_module_release(struct stored_module *module)
{
	struct fragment_store *store = module->store;
	WITH_LOCKED(&store->lock);
	if (--module->users)
		return;
	size_t index = store->modules.count - 1;
	while (store->modules.items[index] != module)
		index--;
	vector_remove(&store->modules, index);
	vector_push(&store->modules, module);
	retire_idle(store);
}

static struct module_image *use_image(struct stored_module *module, size_t most)
{
	WITH_LOCKED(&module->lock);
	size_t count = count_in_image(module) + module->newer.count;
	if (!count || count > most)
		return NULL;
	module->missed += module->cost;
	if (module->missed > count_in_image(module) * (module->may_append ? SAVED_IMAGE_COST : 1))
		make_image(module);
	module->image->users++;
	return module->image;
}

struct module_image *stored_module_acquire_image(struct stored_module *module, size_t most)
{
	pthread_mutex_lock(&module->image_lock);
	struct module_image *image = use_image(module, most);
	pthread_mutex_unlock(&module->image_lock);
	WITH_LOCKED(&module->store->lock);
	module->users += image != NULL;
	return image;
}

void stored_module_release_image(struct module_image *image)
{
	struct stored_module *module = image->module;
	pthread_mutex_lock(&module->lock);
	unuse_image(image);
	pthread_mutex_unlock(&module->lock);
	stored_module_release(module);
}

/* A module's order has the fragments of its image, and then the newer ones. */
static bool find(const struct stored_module *module, uint64_t key, size_t *place)
{
	size_t newer = map_get(&module->places, key);
	uint32_t number = 0;
	bool found = newer || (module->image && module_image_find(module->image, key, &number));
	*place = newer ? count_in_image(module) + newer - 1 : number;
	return found;
}

static struct fragment_parts parts_at(const struct stored_module *module, size_t place)
{
	return place < count_in_image(module)
		       ? module_image_parts(module->image, place)
		       : stored_fragment_parts(module->newer.items[place - count_in_image(module)]);
}

bool stored_module_copy(struct stored_module *module, uint64_t key, struct read_ahead *ahead,
			struct buffer *batch)
{
	WITH_LOCKED(&module->lock);
	size_t place;
	if (!find(module, key, &place))
		return false;
	size_t end = place + 1;
	if (ahead) {
		bool in_order = place - ahead->end < ahead->count;
		ahead->count = in_order ? MIN(2 * ahead->count, LARGEST_BATCH) : FIRST_BATCH;
		end = ahead->end = place + ahead->count;
	}
	batch->size = 0;
	for (; place < MIN(end, count_in_image(module) + module->newer.count); place++) {
		struct fragment_parts parts = parts_at(module, place);
		stored_fragment_append(batch, &parts);
	}
	return true;
}

void stored_module_add(struct stored_module *module, const struct stored_fragment *stored,
		       bool replace)
{
	WITH_LOCKED(&module->lock);
	size_t place;
	bool better = !find(module, stored_key_of(&stored->fragment), &place) || replace ||
		      (stored->fragment.trace && !parts_at(module, place).fragment->trace);
	if (better && bytes_held(module) < MODULE_MOST_BYTES && !shortage_reached())
		put(module, stored);
}
