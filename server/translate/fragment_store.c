#include "server/translate/fragment_store.h"

#include <assert.h>

#include "base/lock.h"
#include "base/map.h"
#include "base/shortage.h"
#include "server/translate/store_folder.h"

#define MODULE_MOST_BYTES (128 << 20)
/* Modules that no process is using leave memory, oldest first, once there are more than this. */
#define IDLE_MOST_BYTES (128 << 20)
#define IDLE_MOST_MODULES 256
/* A fragment that an image lacks costs a process as much as laying out this many does. */
#define MISS_COST 64
#define BLOCK_BYTES (64 << 10)

struct stored_module {
	struct fragment_store *store;
	struct store_name name;
	size_t users; /* under the store's lock */

	pthread_mutex_t lock; /* guards the fields below while the module has users */
	bool read;            /* the folder has been asked for the module's file */
	struct store_file file;
	VECTOR(const struct stored_fragment *) order;
	struct map places; /* stored_key -> 1 + a place in `order` */
	size_t bytes;      /* of all fragments, with those that have been replaced */
	size_t replaced_bytes;
	struct module_image *image; /* the newest, or NULL; the module is one of its users */
	size_t changes;             /* fragments that the image lacks */
	size_t changes_missed; /* the sum of `changes` over each time that the image was handed out
				*/
	VECTOR(struct buffer) blocks; /* the fragments that the file lacks; a block never grows */
};

struct fragment_store {
	struct store_folder folder;
	pthread_mutex_t lock;
	VECTOR(struct stored_module *) modules; /* the one released last is at the end */
	bool written;                           /* the folder may have outgrown its limit */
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

static void put(struct stored_module *module, const struct stored_fragment *stored)
{
	size_t place =
		*map_claim(&module->places, stored_fragment_key(stored), module->order.count + 1);
	module->bytes += stored->bytes;
	module->changes++;
	if (place <= module->order.count) {
		module->replaced_bytes += module->order.items[place - 1]->bytes;
		module->order.items[place - 1] = stored;
	} else {
		vector_push(&module->order, stored);
	}
}

static void read_module(const struct fragment_store *store, struct stored_module *module)
{
	module->file = store_folder_read(&store->folder, module->name);
	map_reserve(&module->places, module->file.memory_bytes / USUAL_STORED_BYTES);
	vector_each(batch, &module->file.batches) {
		struct bytes left = *batch;
		for (const struct stored_fragment *stored; (stored = stored_fragment_at(left));) {
			__builtin_prefetch(left.data + 8 * USUAL_STORED_BYTES);
			put(module, stored);
			left = (struct bytes){left.data + stored->bytes, left.size - stored->bytes};
		}
	}
}

/* New fragments are appended to the file, unless it is damaged or a good part of it is out of date.
 * That is so when several trstubs have each appended the same. */
static void write_module(struct fragment_store *store, const struct stored_module *module)
{
	bool append = module->file.whole && module->replaced_bytes <= module->bytes / 4;
	if (!store->folder.path || shortage_reached() || !module->order.count ||
	    (append && !module->blocks.count))
		return;
	CLEANUP(buffer_deinit) struct buffer batch = {0};
	if (append) {
		vector_each(block, &module->blocks)
			buffer_append(&batch, block->data, block->size);
	} else {
		buffer_reserve(&batch, module->bytes - module->replaced_bytes);
		vector_each(stored, &module->order)
			buffer_append(&batch, *stored, (*stored)->bytes);
	}
	store_folder_write(&store->folder, module->name, bytes_of(&batch), append);
	store->written = true;
}

static void retire_module(struct fragment_store *store, struct stored_module *module)
{
	assert(!module->users);
	write_module(store, module);
	if (module->image)
		module_image_destroy(module->image);
	vector_each(block, &module->blocks)
		buffer_deinit(block);
	vector_deinit(&module->blocks);
	vector_deinit(&module->order);
	map_deinit(&module->places);
	store_file_deinit(&module->file);
	pthread_mutex_destroy(&module->lock);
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
		bytes += (*module)->users ? 0 : (*module)->bytes;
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
		bytes -= module->bytes;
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

static void unuse_image(struct module_image *image)
{
	if (image && !--image->users)
		module_image_destroy(image);
}

static struct module_image *use_image(struct stored_module *module, size_t most)
{
	WITH_LOCKED(&module->lock);
	if (!module->order.count || module->order.count > most)
		return NULL;
	module->changes_missed += module->changes;
	if (module->changes_missed * MISS_COST > module->order.count) {
		unuse_image(module->image);
		module->image = module_image_create(module->order.items, module->order.count,
						    &module->places);
		module->image->module = module;
		module->image->users = 1;
		module->changes = module->changes_missed = 0;
	}
	module->image->users++;
	return module->image;
}

struct module_image *stored_module_acquire_image(struct stored_module *module, size_t most)
{
	struct module_image *image = use_image(module, most);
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

bool stored_module_find(struct stored_module *module, uint64_t key, size_t *place)
{
	WITH_LOCKED(&module->lock);
	size_t found = map_get(&module->places, key);
	*place = found - 1;
	return found;
}

size_t stored_module_list(struct stored_module *module, size_t place,
			  const struct stored_fragment **fragments, size_t most)
{
	WITH_LOCKED(&module->lock);
	size_t count = MIN(most, module->order.count - place);
	for (size_t i = 0; i < count; i++)
		fragments[i] = module->order.items[place + i];
	return count;
}

static const struct stored_fragment *copy_in(struct stored_module *module,
					     const struct stored_fragment *stored)
{
	size_t count = module->blocks.count;
	struct buffer *block = count ? &module->blocks.items[count - 1] : NULL;
	if (!block || block->size + stored->bytes > block->capacity) {
		vector_push(&module->blocks, (struct buffer){0});
		block = &module->blocks.items[count];
		buffer_reserve(block, MAX(stored->bytes, BLOCK_BYTES));
	}
	block->size += stored->bytes;
	return memcpy(block->data + block->size - stored->bytes, stored, stored->bytes);
}

void stored_module_add(struct stored_module *module, const struct stored_fragment *stored,
		       bool replace)
{
	WITH_LOCKED(&module->lock);
	size_t place = map_get(&module->places, stored_fragment_key(stored));
	bool better = !place || replace ||
		      (stored->fragment.trace && !module->order.items[place - 1]->fragment.trace);
	if (better && module->bytes < MODULE_MOST_BYTES && !shortage_reached())
		put(module, copy_in(module, stored));
}
