#include "base/reader.h"

#include <assert.h>
#include <string.h>

struct reader reader_over(const void *data, size_t size)
{
	return (struct reader){.data = data ? data : (const void *)"", .size = size};
}

size_t reader_left(const struct reader *reader)
{
	return reader->failure ? 0 : reader->size - reader->offset;
}

void reader_fail(struct reader *reader, const char *cause)
{
	if (!reader->failure)
		reader->failure = cause;
}

struct error *reader_check(const struct reader *reader, const char *what)
{
	if (!reader->failure)
		return NULL;
	return error_new("%s: %s at offset %zu", what, reader->failure, reader->offset);
}

int reader_peek(const struct reader *reader)
{
	return reader_left(reader) ? reader->data[reader->offset] : -1;
}

const uint8_t *reader_bytes(struct reader *reader, size_t size)
{
	if (reader->failure || size > reader_left(reader)) {
		reader_fail(reader, "unexpected end");
		return NULL;
	}
	reader->offset += size;
	return reader->data + reader->offset - size;
}

uint64_t reader_number(struct reader *reader, size_t size)
{
	uint64_t value = 0;
	assert(size <= sizeof(value));
	const uint8_t *bytes = reader_bytes(reader, size);
	if (bytes)
		memcpy(&value, bytes, size);
	return value;
}

const char *reader_text(struct reader *reader)
{
	size_t length = strnlen((const char *)reader->data + reader->offset, reader_left(reader));
	return (const char *)reader_bytes(reader, length + 1);
}
