#include "decoder/format/hit.h"

#include "decoder/format/varint.h"

static void append_text(struct buffer *out, const char *text)
{
	buffer_append_text(out, text ? text : "");
	buffer_append_byte(out, 0);
}

void hit_site_encode(const struct hit_site *site, struct buffer *fields)
{
	vector_each(field, &site->fields) {
		buffer_append_byte(fields, field->format);
		buffer_append_byte(fields, field->size);
		append_text(fields, field->name);
		append_text(fields, field->choices);
	}
}

void hit_site_decode(struct hit_site *site)
{
	struct reader reader = reader_over(site->about.fields.data, site->about.fields.size);
	while (reader_left(&reader) && site->fields.count < SITE_MAX_FIELDS) {
		struct site_field field;
		field.format = reader_number(&reader, 1);
		field.size = reader_number(&reader, 1);
		field.size = MIN(field.size, sizeof(uint64_t));
		field.name = reader_text(&reader);
		field.choices = reader_text(&reader);
		if (!reader.failure)
			vector_push(&site->fields, field);
	}
}

void hit_encode(struct buffer *body, const struct raw_hit *hit, uint64_t *time)
{
	uint8_t *start = buffer_reserve(body, (size_t)(4 + hit->word_count) * VARINT_MAX_BYTES);
	uint8_t *out = varint_put(start, hit->site);
	out = varint_put(out, hit->time - *time);
	out = varint_put(out, hit->word_count << 1 | !!hit->faults);
	if (hit->faults)
		out = varint_put(out, hit->faults);
	for (size_t i = 0; i < hit->word_count; i++)
		out = varint_put(out, hit->words[i]);
	body->size += out - start;
	*time = hit->time;
}

bool hit_decode(struct reader *body, struct raw_hit *hit)
{
	hit->site = varint_read(body);
	hit->time += varint_read(body);
	uint64_t count = varint_read(body);
	hit->faults = count & 1 ? varint_read(body) : 0;
	if (count >> 1 > HIT_MAX_WORDS)
		reader_fail(body, "a hit is too large");
	hit->word_count = body->failure ? 0 : count >> 1;
	for (size_t i = 0; i < hit->word_count; i++)
		hit->words[i] = varint_read(body);
	return !body->failure;
}

static uint64_t extend(const struct site_field *field, uint64_t word)
{
	unsigned spare = field->size && field->size < 8 ? 64 - 8 * field->size : 0;
	bool is_signed = field->format == FORMAT_SIGNED || field->format == FORMAT_ENUM;
	return is_signed ? (uint64_t)((int64_t)(word << spare) >> spare) : word << spare >> spare;
}

void hit_values(const struct hit_site *site, const struct raw_hit *hit,
		struct hit_value values[SITE_MAX_FIELDS])
{
	size_t next = 0;
	for (size_t i = 0; i < site->fields.count; i++) {
		const struct site_field *field = &site->fields.items[i];
		values[i] = (struct hit_value){field};
		if (field->format == FORMAT_ABSENT || hit->faults >> i & 1 ||
		    next >= hit->word_count)
			continue;
		uint64_t word = hit->words[next++];
		values[i].known = true;
		if (!format_is_counted(field->format)) {
			values[i].number = extend(field, word);
			continue;
		}
		size_t size = MIN((uint32_t)word, (hit->word_count - next) * sizeof(word));
		values[i].number = word & ~(uint64_t)UINT32_MAX;
		values[i].bytes = (struct bytes){(const uint8_t *)(hit->words + next), size};
		next += align_up(size, sizeof(word)) / sizeof(word);
	}
}
