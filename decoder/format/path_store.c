#include "decoder/format/path_store.h"

#include "base/lock.h"
#include "base/map.h"
#include "decoder/format/varint.h"

/* Tables that nobody holds are dropped once more than this is loaded. */
#define KEPT_BYTES (UINT64_C(32) << 20)
#define MAX_LOADED_BYTES (UINT64_C(1) << 30)
/* Damage may leave at most this many ids without a path, and no more than the file has bytes. */
#define MAX_MISSING (UINT32_C(1) << 22)

struct paths_part {
	struct chunk_paths paths;
	struct stored_body body;
};

struct stored_table {
	struct path_table table;
	struct path_store *store;
	VECTOR(struct paths_part) parts;
	bool loaded;
	bool damaged;
	size_t holders;
	size_t missing;
};

struct path_store {
	const struct trace *trace;
	pthread_mutex_t lock;
	struct map by_number; /* to index + 1 */
	VECTOR(struct stored_table *) tables;
	uint64_t loaded_bytes;
};

struct path_store *path_store_create(const struct trace *trace)
{
	struct path_store *store = xcalloc(1, sizeof(*store));
	store->trace = trace;
	pthread_mutex_init(&store->lock, NULL);
	return store;
}

void path_store_destroy(struct path_store *store)
{
	vector_each(stored, &store->tables) {
		path_table_deinit(&(*stored)->table);
		vector_deinit(&(*stored)->parts);
		free(*stored);
	}
	vector_deinit(&store->tables);
	map_deinit(&store->by_number);
	pthread_mutex_destroy(&store->lock);
	free(store);
}

static struct stored_table *table_of(struct path_store *store, uint32_t number)
{
	uint64_t found = map_get(&store->by_number, number);
	if (found)
		return store->tables.items[found - 1];
	struct stored_table *stored = xcalloc(1, sizeof(*stored));
	stored->store = store;
	vector_push(&store->tables, stored);
	map_put(&store->by_number, number, store->tables.count);
	return stored;
}

void path_store_add(struct path_store *store, const struct chunk_paths *paths,
		    const struct stored_body *body)
{
	struct stored_table *stored = table_of(store, paths->table);
	vector_push(&stored->parts, (struct paths_part){*paths, *body});
}

static uint64_t table_bytes(const struct path_table *table)
{
	return table->code.count + table->entries.count * sizeof(struct path_entry) +
	       table->segments.count * sizeof(struct path_segment);
}

static void read_path(struct reader *reader, struct path_table *table,
		      struct path_segment segments[PATH_MAX_BYTES])
{
	struct path path = {.start = varint_read(reader), .segments = segments};
	uint64_t count = varint_read(reader);
	for (; path.segment_count < count && !reader->failure; path.segment_count++) {
		address_t address = path.segment_count ? varint_read(reader) : path.start;
		uint64_t size = varint_read(reader);
		if (path.segment_count == PATH_MAX_BYTES || size > PATH_MAX_BYTES - path.size) {
			reader_fail(reader, "a path is too long");
			return;
		}
		segments[path.segment_count] = (struct path_segment){address, size};
		path.size += size;
	}
	path.code = reader_bytes(reader, path.size);
	if (!reader->failure)
		path_table_add(table, &path);
}

static bool has_room(const struct stored_table *stored)
{
	return stored->store->loaded_bytes + table_bytes(&stored->table) <= MAX_LOADED_BYTES;
}

static struct error *load_part(struct stored_table *stored, const struct paths_part *part)
{
	const struct trace *trace = stored->store->trace;
	struct path_table *table = &stored->table;
	uint64_t skipped = (uint64_t)part->paths.first_id - 1 - table->entries.count;
	if (skipped > MIN(MAX_MISSING, trace->source.size) - stored->missing)
		return error_new("%s: a chunk of paths is out of order", trace->name);
	for (stored->missing += skipped; skipped; skipped--)
		vector_push(&table->entries, (struct path_entry){.live = false});

	CLEANUP(buffer_deinit) struct buffer body = {0};
	TRY(trace_read_body(trace, &part->body, &body));
	AUTO_FREE struct path_segment *segments = xcalloc(PATH_MAX_BYTES, sizeof(*segments));
	struct reader reader = reader_over(body.data, body.size);
	for (uint32_t i = 0; i < part->paths.count && !reader.failure; i++) {
		read_path(&reader, table, segments);
		if (!has_room(stored))
			reader_fail(&reader, "the paths in use are past the limit of 1 GiB");
	}
	return error_wrap(reader_check(&reader, "a chunk of paths"), "%s", trace->name);
}

static void drop_idle_tables(struct path_store *store)
{
	vector_each(each, &store->tables) {
		struct stored_table *stored = *each;
		if (!stored->loaded || stored->holders)
			continue;
		store->loaded_bytes -= table_bytes(&stored->table);
		path_table_deinit(&stored->table);
		stored->loaded = false;
		stored->missing = 0;
	}
}

const struct path_table *path_store_take(struct path_store *store, uint32_t table)
{
	WITH_LOCKED(&store->lock);
	struct stored_table *stored = table_of(store, table);
	if (!stored->loaded) {
		if (store->loaded_bytes > KEPT_BYTES)
			drop_idle_tables(store);
		vector_each(part, &stored->parts)
			stored->damaged |=
				!has_room(stored) || error_report(load_part(stored, part));
		stored->damaged |= stored->missing || !stored->parts.count;
		store->loaded_bytes += table_bytes(&stored->table);
		stored->loaded = true;
	}
	stored->holders++;
	return &stored->table;
}

void path_store_release(const struct path_table *table)
{
	struct stored_table *stored = CONTAINER_OF(table, struct stored_table, table);
	WITH_LOCKED(&stored->store->lock);
	stored->holders--;
}

bool path_store_is_whole(const struct path_table *table)
{
	return !CONTAINER_OF(table, struct stored_table, table)->damaged;
}
