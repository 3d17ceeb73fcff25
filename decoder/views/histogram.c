#include "decoder/views/histogram.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/printable.h"
#include "base/sorted.h"
#include "decoder/views/output/json.h"

#define MAX_COLUMNS 8
#define BAR_WIDTH 30
#define LOG2_SUFFIX ".log2"

enum histogram_key_kind {
	KEY_FIELD,
	KEY_THREAD,
	KEY_PLACE,
	KEY_STACK,
};

struct histogram_key {
	char *name;
	enum histogram_key_kind kind; /* unless the hit has a field of that name */
	bool log2;
};

struct histogram_row {
	char *cells[MAX_COLUMNS];
	int64_t bucket; /* from the keys that have buckets, to sort by */
	uint64_t count;
	int64_t sums[MAX_COLUMNS];
};

struct histogram {
	VECTOR(struct histogram_key) keys;
	VECTOR(char *) sums;
	bool sums_are_given;
	VECTOR(struct histogram_row) rows;
	struct map by_hash; /* to the index + 1 */
	struct map stacks;  /* the hash of a stack, to its text */
};

static struct histogram_key read_key(char *word)
{
	static const struct histogram_key builtins[] = {
		{"thread", KEY_THREAD}, {"tid", KEY_THREAD},  {"place", KEY_PLACE},
		{"event", KEY_PLACE},   {"stack", KEY_STACK}, {"stacktrace", KEY_STACK}};
	size_t length = strlen(word), suffix = strlen(LOG2_SUFFIX);
	bool log2 = length > suffix && strchr(".:", word[length - suffix]) &&
		    !strcmp(word + length - suffix + 1, &LOG2_SUFFIX[1]);
	struct histogram_key key = {xasprintf("%.*s", (int)(log2 ? length - suffix : length), word),
				    KEY_FIELD, log2};
	for (size_t i = 0; i < ARRAY_SIZE(builtins); i++)
		if (!strcmp(word, builtins[i].name))
			key.kind = builtins[i].kind;
	return key;
}

struct error *histogram_create(const char *keys, const char *sums, struct histogram **result)
{
	struct histogram *self = *result = xcalloc(1, sizeof(*self));
	AUTO_FREE char *key_list = xstrdup(keys), *sum_list = xstrdup(sums ? sums : "");
	for (char *rest, *word = strtok_r(key_list, ", ", &rest); word;
	     word = strtok_r(NULL, ", ", &rest))
		vector_push(&self->keys, read_key(word));
	for (char *rest, *word = strtok_r(sum_list, ", ", &rest); word;
	     word = strtok_r(NULL, ", ", &rest))
		vector_push(&self->sums, xstrdup(word));
	self->sums_are_given = sums;
	if (!self->keys.count || self->keys.count > MAX_COLUMNS || self->sums.count > MAX_COLUMNS)
		return usage_error("--hist takes from 1 to %d keys, and --sum as many fields",
				   MAX_COLUMNS);
	return NULL;
}

void histogram_destroy(struct histogram **pointer)
{
	struct histogram *self = *pointer;
	if (!self)
		return;
	vector_each(key, &self->keys)
		free(key->name);
	vector_each(sum, &self->sums)
		free(*sum);
	vector_each(row, &self->rows)
		for (size_t i = 0; i < MAX_COLUMNS; i++)
			free(row->cells[i]);
	for (size_t i = 0; i < self->stacks.capacity; i++)
		free((void *)(uintptr_t)self->stacks.slots[i].value);
	vector_deinit(&self->keys);
	vector_deinit(&self->sums);
	vector_deinit(&self->rows);
	map_deinit(&self->by_hash);
	map_deinit(&self->stacks);
	free(self);
	*pointer = NULL;
}

bool histogram_needs_stacks(const struct histogram *self)
{
	vector_each(key, &self->keys)
		if (key->kind == KEY_STACK)
			return true;
	return false;
}

static struct error *check_field(const char *name, const struct trace *trace)
{
	CLEANUP(buffer_deinit) struct buffer known = {0};
	vector_each(site, &trace->sites) {
		for (size_t i = 0; *site && i < (*site)->fields.count; i++) {
			const char *own = (*site)->fields.items[i].name;
			AUTO_FREE char *shown = printable(own), *listed = xasprintf(" %s,", shown);
			if (!strcmp(own, name))
				return NULL;
			if (known.size < 200 && !strstr(buffer_text(&known), listed))
				buffer_append_text(&known, listed);
		}
	}
	return usage_error("no hit has a field '%s'; choose from%s thread, place and stack", name,
			   buffer_text(&known));
}

struct error *histogram_check(const struct histogram *self, const struct trace *trace)
{
	vector_each(key, &self->keys)
		if (key->kind == KEY_FIELD)
			TRY(check_field(key->name, trace));
	for (size_t i = 0; self->sums_are_given && i < self->sums.count; i++)
		TRY(check_field(self->sums.items[i], trace));
	return NULL;
}

static const struct hit_value *find_value(const struct hit *hit, const struct hit_value *values,
					  const char *name)
{
	for (size_t i = 0; i < hit->site->fields.count; i++)
		if (!strcmp(values[i].field->name, name) && !hit_value_is_list(&values[i]))
			return &values[i];
	return NULL;
}

static bool is_integer(const struct hit_value *value)
{
	return value && value->known && !format_is_counted(value->field->format) &&
	       value->field->format != FORMAT_FLOAT && value->field->format != FORMAT_BFLOAT;
}

/* Appends the power-of-two bucket of a value, and returns the bucket's place in the order. */
static int64_t append_bucket(struct buffer *text, const struct hit_value *value)
{
	enum field_format format = value->field->format;
	if ((int64_t)value->number < 0 && format != FORMAT_UNSIGNED && format != FORMAT_HEX) {
		buffer_append_text(text, "< 0");
		return -1;
	}
	int bits = value->number ? 64 - __builtin_clzll(value->number) : 0;
	uint64_t low = bits ? UINT64_C(1) << (bits - 1) : 0;
	buffer_printf(text, low > 1 ? "%" PRIu64 "..%" PRIu64 : "%" PRIu64, low, 2 * low - 1);
	return bits;
}

static void append_stack(struct histogram *self, struct buffer *text, struct symbols *symbols,
			 const struct hit *hit, const struct hit_context *around)
{
	size_t count = hit->site->fields.count;
	bool has_own = count && format_is_counted(hit->site->fields.items[count - 1].format);
	uint64_t hash = around && !has_own ? hit_stack_hash(around) : 0;
	const char *known = hash ? (const char *)(uintptr_t)map_get(&self->stacks, hash) : NULL;
	size_t start = text->size;
	if (known)
		buffer_append_text(text, known);
	else
		hit_append_stack(text, symbols, hit, around, 0);
	if (text->size == start)
		buffer_append_text(text,
				   "(no stack; record with times, or with 'do stacktrace')\n");
	if (hash && !known)
		map_put(&self->stacks, hash, (uintptr_t)xstrdup(buffer_text(text) + start));
}

/* Whether a field identifies something, as prev_pid does. A sum of such fields means nothing. */
static bool names_an_identity(const char *name)
{
	static const char *const words[] = {"id",  "pid", "tid",  "uid",   "gid",  "fd",
					    "dfd", "cpu", "prio", "state", "port", "flags"};
	const char *last = name + strlen(name);
	while (last > name && isalnum((uint8_t)last[-1]))
		last--;
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		if (!strcmp(last, words[i]))
			return true;
	return false;
}

static void choose_sums(struct histogram *self, const struct hit *hit,
			const struct hit_value *values)
{
	for (size_t i = 0; i < hit->site->fields.count && self->sums.count < MAX_COLUMNS / 2; i++) {
		const struct site_field *field = values[i].field;
		bool wanted =
			(field->format == FORMAT_SIGNED || field->format == FORMAT_UNSIGNED) &&
			hit->site->about.kind != SITE_COUNT &&
			(hit->site->about.kind != SITE_KERNEL || !names_an_identity(field->name));
		vector_each(key, &self->keys)
			wanted &= key->log2 || strcmp(key->name, field->name) != 0;
		vector_each(sum, &self->sums)
			wanted &= strcmp(*sum, field->name) != 0;
		if (wanted)
			vector_push(&self->sums, xstrdup(field->name));
	}
}

/* Finds or adds a row. `cells` holds a text for each key, each with a NUL after it. */
static struct histogram_row *row_for(struct histogram *self, struct buffer *cells, int64_t bucket)
{
	const char *cell = buffer_text(cells);
	uint64_t hash = map_hash_bytes(cell, cells->size);
	if (!map_get(&self->by_hash, hash)) {
		struct histogram_row row = {.bucket = bucket};
		for (size_t i = 0; i < self->keys.count; i++, cell += strlen(cell) + 1)
			row.cells[i] = xstrdup(cell);
		vector_push(&self->rows, row);
		map_put(&self->by_hash, hash, self->rows.count);
	}
	return &self->rows.items[map_get(&self->by_hash, hash) - 1];
}

void histogram_add(struct histogram *self, struct symbols *symbols, const struct hit *hit,
		   const struct hit_context *around)
{
	struct hit_value values[SITE_MAX_FIELDS];
	hit_values(hit->site, hit->raw, values);
	CLEANUP(buffer_deinit) struct buffer cells = {0};
	int64_t bucket = 0;
	vector_each(key, &self->keys) {
		const struct hit_value *value = find_value(hit, values, key->name);
		if (key->log2 && is_integer(value))
			bucket = bucket * 128 + append_bucket(&cells, value);
		else if (value)
			hit_append_value(&cells, symbols, hit, value);
		else if (key->kind == KEY_THREAD)
			buffer_printf(&cells, "%d", hit->thread->tid);
		else if (key->kind == KEY_PLACE)
			printable_append(&cells, hit->site->about.name);
		else if (key->kind == KEY_STACK)
			append_stack(self, &cells, symbols, hit, around);
		else
			return;
		buffer_append_byte(&cells, 0);
	}
	if (!self->sums_are_given)
		choose_sums(self, hit, values);
	struct histogram_row *row = row_for(self, &cells, bucket);
	row->count += hit->site->about.kind == SITE_COUNT && hit->raw->word_count
			      ? hit->raw->words[0]
			      : 1;
	for (size_t i = 0; i < self->sums.count; i++) {
		const struct hit_value *value = find_value(hit, values, self->sums.items[i]);
		row->sums[i] =
			(int64_t)((uint64_t)row->sums[i] + (is_integer(value) ? value->number : 0));
	}
}

static int compare_rows(const void *left, const void *right)
{
	const struct histogram_row *a = left, *b = right;
	if (a->bucket != b->bucket)
		return a->bucket < b->bucket ? -1 : 1;
	if (a->count != b->count)
		return a->count > b->count ? -1 : 1;
	return strverscmp(a->cells[0], b->cells[0]);
}

static bool is_stack(const char *cell)
{
	return strchr(cell, '\n');
}

static void write_json(const struct histogram *self, struct buffer *text)
{
	CLEANUP(json_deinit) struct json json = {0};
	json_open(&json, NULL, '[');
	vector_each(row, &self->rows) {
		json_open(&json, NULL, '{');
		json_open(&json, "keys", '{');
		for (size_t i = 0; i < self->keys.count; i++)
			(is_stack(row->cells[i]) ? lines_to_json : json_text)(
				&json, self->keys.items[i].name, row->cells[i]);
		json_close(&json, '}');
		json_number(&json, "count", row->count);
		json_open(&json, "sums", '{');
		for (size_t i = 0; i < self->sums.count; i++)
			json_format(&json, self->sums.items[i], "%" PRId64, row->sums[i]);
		json_close(&json, '}');
		json_close(&json, '}');
	}
	json_close(&json, ']');
	buffer_append(text, json.text.data, json.text.size);
}

static int sum_width(const char *name)
{
	return (int)MAX(strlen(name) + strlen("sum()"), 12);
}

static void write_row(const struct histogram *self, struct buffer *text,
		      const struct histogram_row *row, const int *widths, uint64_t most)
{
	static const char bar[BAR_WIDTH] = {[0 ... BAR_WIDTH - 1] = '#'};
	for (size_t i = 0; i < self->keys.count; i++)
		if (widths[i])
			buffer_printf(text, "%-*s  ", widths[i],
				      is_stack(row->cells[i]) ? "" : row->cells[i]);
	buffer_printf(text, "%10" PRIu64, row->count);
	for (size_t i = 0; i < self->sums.count; i++)
		buffer_printf(text, "  %*" PRId64, sum_width(self->sums.items[i]), row->sums[i]);
	int length = (int)((double)row->count / (double)most * BAR_WIDTH);
	buffer_printf(text, "  %.*s\n", MAX(length, 1), bar);
	for (size_t i = 0; i < self->keys.count; i++)
		if (is_stack(row->cells[i]))
			lines_indent(text, row->cells[i], "        ");
}

static void write_table(const struct histogram *self, struct buffer *text)
{
	int widths[MAX_COLUMNS] = {0};
	uint64_t most = 1;
	vector_each(row, &self->rows) {
		most = MAX(most, row->count);
		for (size_t i = 0; i < self->keys.count; i++)
			if (!is_stack(row->cells[i]))
				widths[i] =
					MAX(widths[i], (int)MAX(strlen(row->cells[i]),
								strlen(self->keys.items[i].name)));
	}
	for (size_t i = 0; i < self->keys.count; i++)
		if (widths[i])
			buffer_printf(text, "%-*s  ", widths[i], self->keys.items[i].name);
	buffer_printf(text, "%10s", "count");
	vector_each(sum, &self->sums) {
		AUTO_FREE char *shown = printable(*sum), *title = xasprintf("sum(%s)", shown);
		buffer_printf(text, "  %*s", sum_width(*sum), title);
	}
	buffer_append_byte(text, '\n');
	vector_each(row, &self->rows)
		write_row(self, text, row, widths, most);
}

void histogram_write(const struct histogram *self, struct buffer *text, bool as_json)
{
	struct histogram sorted = *self;
	sorted.rows = (__typeof__(sorted.rows)){0};
	vector_append(&sorted.rows, self->rows.items, self->rows.count);
	SORT_VECTOR(&sorted.rows, compare_rows);
	(as_json ? write_json : write_table)(&sorted, text);
	vector_deinit(&sorted.rows);
}
