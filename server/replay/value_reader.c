/* Reading a value_log.h, as it is being written or from a saved file, which is not trusted. */
#include "server/replay/saved_log.h"
#include "server/replay/value_log.h"

/* No writer makes a block this large, with its repeats or without. */
#define MOST_BLOCK_BYTES (2 << 20)

/* The writer may be in the middle of the block, whose checksum then fails. */
static bool load_live(struct value_reader *reader, const struct source *source, uint64_t block)
{
	uint8_t bytes[CHUNK_HEADER_BYTES];
	struct stored_body body;
	if (source_read(source, block, bytes, sizeof(bytes)) != sizeof(bytes) ||
	    !chunk_decode_header(&body.header, bytes))
		return false;
	body.offset = block + sizeof(bytes) + body.header.fields_size;
	reader->next = body.offset + body.header.stored_size;
	return source_read_body(source, &body, &reader->records);
}

/* Returns the record at an offset of a block's body, or NULL if no sound one is there. */
static const struct value_record *sound_record(const struct buffer *body, size_t at)
{
	if (at % sizeof(uint64_t) || at + sizeof(struct value_record) > body->size)
		return NULL;
	const struct value_record *record = (const void *)(body->data + at);
	size_t left = align_down(body->size - at - sizeof(*record), sizeof(uint64_t));
	return record->size <= left && value_record_is_sound(record) ? record : NULL;
}

static size_t stored_size(const struct value_record *record)
{
	return sizeof(*record) + align_up(record->size, sizeof(uint64_t));
}

/* The block that the last repeat was found in. */
struct repeated_block {
	const struct stored_body *where;
	struct buffer body;
};

static const struct value_record *find_repeated(const struct value_reader *reader,
						const struct source *source,
						const struct value_repeat *place,
						struct repeated_block *block)
{
	const struct stored_body *where =
		trace_find_value_block(reader->saved->trace, place->log, place->sequence);
	if (!where || where->header.body_size > MOST_BLOCK_BYTES ||
	    (where != block->where && !source_read_body(source, where, &block->body)))
		return NULL;
	block->where = where;
	const struct value_record *record = sound_record(&block->body, place->offset);
	return record && record->kind == VALUE_WRITE && record->size >= VALUE_LEAST_REPEAT ? record
											   : NULL;
}

/* Makes the reader's records of a block's body. Zeros follow them, so that a record of the wrong
 * kind can be misread without harm. */
static bool expand(struct value_reader *reader, const struct source *source,
		   const struct buffer *body)
{
	const size_t slack = 2 * sizeof(struct user_regs_struct);
	struct repeated_block repeated = {0};
	size_t at = 0;
	for (const struct value_record *record;
	     reader->records.size < MOST_BLOCK_BYTES && (record = sound_record(body, at));
	     at += stored_size(record)) {
		const struct value_record *full =
			record->kind == VALUE_REPEAT
				? find_repeated(reader, source, (const void *)(record + 1),
						&repeated)
				: record;
		if (!full)
			break;
		buffer_append(&reader->records,
			      &(struct value_record){full->kind, record->tid, record->address,
						     full->size},
			      sizeof(*full));
		buffer_append(&reader->records, full + 1, stored_size(full) - sizeof(*full));
	}
	buffer_deinit(&repeated.body);
	memset(buffer_reserve(&reader->records, slack), 0, slack);
	return at == body->size;
}

static bool load_saved(struct value_reader *reader, const struct source *source, uint64_t block)
{
	if (block >= reader->saved->count)
		return false;
	CLEANUP(buffer_deinit) struct buffer body = {0};
	reader->next = saved_log_block_after(reader->saved, block);
	reader->records.size = 0;
	if (source_read_body(source, &reader->saved->blocks[block].body, &body) &&
	    expand(reader, source, &body))
		return true;
	reader->records.size = 0;
	reader->met_damage = true;
	return false;
}

static bool load(struct value_reader *reader, uint64_t block)
{
	const struct source source = {reader->fd, .size = INT64_MAX};
	if (reader->records.size && reader->loaded == block)
		return true;
	if (!(reader->saved ? load_saved : load_live)(reader, &source, block))
		return false;
	reader->loaded = block;
	return true;
}

const struct value_record *value_read(struct value_reader *reader, struct value_cursor *cursor)
{
	if (!load(reader, cursor->block) || cursor->offset >= reader->records.size)
		return NULL;
	const struct value_record *record = (const void *)(reader->records.data + cursor->offset);
	if (reader->saved && record->kind == VALUE_EVENT &&
	    ((const struct value_event *)(record + 1))->position.ticks >= reader->saved->end_ticks)
		return NULL;
	cursor->offset += stored_size(record);
	if (cursor->offset >= reader->records.size)
		*cursor = (struct value_cursor){reader->next};
	return record;
}
