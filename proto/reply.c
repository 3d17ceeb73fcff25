#include "proto/reply.h"

#include <string.h>

#include "base/printable.h"

void reply_hex(struct buffer *reply, const void *bytes, size_t size)
{
	static const char digits[] = "0123456789abcdef";
	const uint8_t *in = bytes;
	uint8_t *out = buffer_reserve(reply, 2 * size);
	for (size_t i = 0; i < size; i++) {
		out[2 * i] = digits[in[i] >> 4];
		out[2 * i + 1] = digits[in[i] & 15];
	}
	reply->size += 2 * size;
}

void reply_hex_text(struct buffer *reply, const char *text)
{
	reply_hex(reply, text, strlen(text));
}

static bool is_special(uint8_t byte)
{
	return byte == '$' || byte == '#' || byte == '}' || byte == '*';
}

size_t reply_binary(struct buffer *reply, const void *bytes, size_t size, size_t room)
{
	const uint8_t *in = bytes;
	uint8_t *out = buffer_reserve(reply, MIN(room, 2 * size));
	size_t used = 0;
	size_t taken = 0;
	for (; taken < size && used + is_special(in[taken]) < room; taken++) {
		bool special = is_special(in[taken]);
		if (special)
			out[used++] = '}';
		out[used++] = special ? in[taken] ^ 0x20 : in[taken];
	}
	reply->size += used;
	return taken;
}

void reply_error_text(struct buffer *reply, const char *text)
{
	buffer_append_text(reply, "E.");
	for (; *text; text++)
		buffer_append_byte(reply, is_special(*text) ? '?' : *text);
}

void reply_xml_text(struct buffer *reply, const char *text)
{
	while (*text) {
		size_t length = utf8_length((const uint8_t *)text);
		if (strchr("<>&\"'\t\n", *text))
			buffer_printf(reply, "&#%d;", *text);
		else
			buffer_append(reply, length ? text : "?", MAX(length, 1));
		text += MAX(length, 1);
	}
}
