#include "proto/fields.h"

#include <limits.h>
#include <string.h>

int field_digit(int byte)
{
	if (byte >= '0' && byte <= '9')
		return byte - '0';
	if ((byte >= 'a' && byte <= 'f') || (byte >= 'A' && byte <= 'F'))
		return (byte | 0x20) - 'a' + 10;
	return -1;
}

bool field_accept(struct reader *reader, const char *text)
{
	size_t length = strlen(text);
	if (length > reader_left(reader) ||
	    (length && memcmp(reader->data + reader->offset, text, length) != 0))
		return false;
	reader->offset += length;
	return true;
}

void field_expect(struct reader *reader, char separator)
{
	if (reader_peek(reader) == separator)
		reader_bytes(reader, 1);
	else
		reader_fail(reader, "a separator is missing");
}

struct reader field_until(struct reader *reader, const char *separators)
{
	struct reader part = *reader;
	for (int byte; (byte = reader_peek(reader)) >= 0 && !(byte && strchr(separators, byte));)
		reader_bytes(reader, 1);
	part.size = reader->offset;
	return part;
}

bool field_is(const struct reader *reader, const char *text)
{
	struct reader copy = *reader;
	return field_accept(&copy, text) && !reader_left(&copy);
}

uint64_t field_hex(struct reader *reader)
{
	if (field_digit(reader_peek(reader)) < 0)
		reader_fail(reader, "a hexadecimal number is missing");
	uint64_t value = 0;
	for (int digit; !reader->failure && (digit = field_digit(reader_peek(reader))) >= 0;) {
		if (value >> 60)
			reader_fail(reader, "a number has over 64 bits");
		value = value << 4 | digit;
		reader_bytes(reader, 1);
	}
	return reader->failure ? 0 : value;
}

uint64_t field_hex_after(struct reader *reader, char separator)
{
	field_expect(reader, separator);
	return field_hex(reader);
}

void field_hex_bytes(struct reader *reader, struct buffer *bytes, size_t limit)
{
	for (; limit && reader_left(reader) && field_digit(reader_peek(reader)) >= 0; limit--) {
		const uint8_t *pair = reader_bytes(reader, 2);
		if (!pair || field_digit(pair[1]) < 0) {
			reader_fail(reader, "a byte lacks its second digit");
			return;
		}
		buffer_append_byte(bytes, field_digit(pair[0]) * 16 + field_digit(pair[1]));
	}
}

char *field_hex_text(struct reader *reader)
{
	struct buffer text = {0};
	field_hex_bytes(reader, &text, SIZE_MAX);
	if (strlen(buffer_text(&text)) != text.size)
		reader_fail(reader, "a string holds a NUL");
	return buffer_text(&text);
}

char *field_hex_text_after(struct reader *reader, char separator)
{
	field_expect(reader, separator);
	return field_hex_text(reader);
}

void field_binary(struct reader *reader, struct buffer *bytes)
{
	while (reader_left(reader)) {
		uint8_t byte = reader_number(reader, 1);
		buffer_append_byte(bytes, byte == '}' ? reader_number(reader, 1) ^ 0x20 : byte);
	}
}

static pid_t id_part(struct reader *reader)
{
	if (field_accept(reader, "-1"))
		return ID_ALL;
	uint64_t value = field_hex(reader);
	if (value == UINT32_MAX || value == UINT64_MAX) /* Some clients print -1 unsigned. */
		return ID_ALL;
	if (value > INT_MAX)
		reader_fail(reader, "a thread id is out of range");
	return (pid_t)(value & INT_MAX);
}

struct thread_id field_thread_id(struct reader *reader)
{
	if (!field_accept(reader, "p"))
		return (struct thread_id){ID_ANY, id_part(reader)};
	pid_t pid = id_part(reader);
	return (struct thread_id){pid, field_accept(reader, ".") ? id_part(reader) : ID_ALL};
}

bool thread_id_matches(struct thread_id pattern, pid_t pid, pid_t tid)
{
	return (pattern.pid <= 0 || pattern.pid == pid) && (pattern.tid <= 0 || pattern.tid == tid);
}

struct error *field_end(struct reader *reader)
{
	if (reader_left(reader))
		reader_fail(reader, "unexpected bytes");
	return reader_check(reader, "malformed packet");
}
