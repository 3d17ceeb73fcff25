#include "decoder/flow/path_table.h"

#include <assert.h>

void path_table_deinit(struct path_table *table)
{
	vector_deinit(&table->entries);
	vector_deinit(&table->segments);
	vector_deinit(&table->code);
	vector_deinit(&table->free_ids);
}

struct path_table path_table_copy(const struct path_table *table)
{
	struct path_table copy = {0};
	vector_append(&copy.entries, table->entries.items, table->entries.count);
	vector_append(&copy.segments, table->segments.items, table->segments.count);
	vector_append(&copy.code, table->code.items, table->code.count);
	vector_append(&copy.free_ids, table->free_ids.items, table->free_ids.count);
	return copy;
}

path_id path_table_next_id(const struct path_table *table)
{
	if (table->free_ids.count)
		return table->free_ids.items[table->free_ids.count - 1];
	return table->entries.count + 1;
}

/* Appends the path's segments and bytes, and returns the entry that names them. */
static struct path_entry store(struct path_table *table, const struct path *path)
{
	assert(path->size <= PATH_MAX_BYTES && path->segment_count <= PATH_MAX_BYTES);
	assert(table->code.count + path->size <= UINT32_MAX);
	struct path_entry entry = {
		.start = path->start,
		.first_segment = table->segments.count,
		.first_byte = table->code.count,
		.segment_count = path->segment_count,
		.size = path->size,
		.live = true,
	};
	vector_append(&table->segments, path->segments, path->segment_count);
	vector_append(&table->code, path->code, path->size);
	return entry;
}

path_id path_table_add(struct path_table *table, const struct path *path)
{
	path_id id = path_table_next_id(table);
	assert(id <= PATH_MAX_ID);
	struct path_entry entry = store(table, path);
	if (table->free_ids.count) {
		table->free_ids.count--;
		table->entries.items[id - 1] = entry;
	} else {
		vector_push(&table->entries, entry);
	}
	return id;
}

/* Growing a large table copies it, so it gets some room to spare. */
#define RESERVE_AMPLY(vector, extra) vector_reserve_huge(vector, (extra) + (extra) / 2)

/* Returns the first of `count` consecutive ids, whose entries the caller must fill in. */
static path_id take_ids(struct path_table *table, size_t count)
{
	path_id *unused = table->free_ids.items;
	for (size_t end = table->free_ids.count; end >= count; end--) {
		path_id first = unused[end - 1];
		if (unused[end - count] - first != count - 1)
			continue;
		memmove(unused + end - count, unused + end,
			(table->free_ids.count - end) * sizeof(*unused));
		table->free_ids.count -= count;
		return first;
	}
	RESERVE_AMPLY(&table->entries, count);
	table->entries.count += count;
	assert(table->entries.count <= PATH_MAX_ID);
	return table->entries.count - count + 1;
}

path_id path_table_add_all(struct path_table *table, const struct path_table *paths, uint64_t moved)
{
	assert(paths->entries.count && table->code.count + paths->code.count <= UINT32_MAX);
	path_id first = take_ids(table, paths->entries.count);
	struct path_entry *next = &table->entries.items[first - 1];
	vector_each(entry, &paths->entries) {
		*next = *entry;
		next->start += moved;
		next->first_segment += table->segments.count;
		next++->first_byte += table->code.count;
	}
	RESERVE_AMPLY(&table->segments, paths->segments.count);
	vector_each(segment, &paths->segments)
		table->segments.items[table->segments.count++] =
			(struct path_segment){segment->address + moved, segment->size};
	RESERVE_AMPLY(&table->code, paths->code.count);
	vector_append(&table->code, paths->code.items, paths->code.count);
	return first;
}

bool path_table_get(const struct path_table *table, path_id id, struct path *path)
{
	if (id == 0 || id > table->entries.count || !table->entries.items[id - 1].live)
		return false;
	const struct path_entry *entry = &table->entries.items[id - 1];
	*path = (struct path){
		.segments = table->segments.items + entry->first_segment,
		.code = table->code.items + entry->first_byte,
		.segment_count = entry->segment_count,
		.size = entry->size,
		.start = entry->start,
	};
	return true;
}

void path_table_sweep(struct path_table *table, const bool *keep)
{
	struct path_table swept = {0};
	for (path_id id = 1; id <= table->entries.count; id++) {
		struct path path;
		struct path_entry entry = {0};
		if (keep[id] && path_table_get(table, id, &path))
			entry = store(&swept, &path);
		vector_push(&swept.entries, entry);
	}
	/* The lowest ids are used again first. */
	for (path_id id = swept.entries.count; id > 0; id--)
		if (!swept.entries.items[id - 1].live)
			vector_push(&swept.free_ids, id);
	path_table_deinit(table);
	*table = swept;
}
