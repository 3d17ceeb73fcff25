#include "proto/reply.h"

#include <string.h>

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

/* Returns the length of the character at `text` if it is UTF-8 that XML allows, and otherwise 0. */
static size_t xml_character_length(const uint8_t *text)
{
	static const uint32_t least[] = {0, 0x20, 0x80, 0x800, 0x10000};
	if (text[0] < 0x80)
		return text[0] >= least[1];
	if (text[0] < 0xc0 || text[0] >= 0xf8)
		return 0;
	size_t length = text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
	uint32_t code = text[0] & (0x7f >> length);
	for (size_t i = 1; i < length; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (text[i] & 0x3f);
	}
	bool forbidden = (code >= 0xd800 && code < 0xe000) || code == 0xfffe || code == 0xffff;
	return code < least[length] || code > 0x10ffff || forbidden ? 0 : length;
}

void reply_xml_text(struct buffer *reply, const char *text)
{
	while (*text) {
		size_t length = xml_character_length((const uint8_t *)text);
		if (strchr("<>&\"'\t\n", *text))
			buffer_printf(reply, "&#%d;", *text);
		else
			buffer_append(reply, length ? text : "?", MAX(length, 1));
		text += MAX(length, 1);
	}
}
