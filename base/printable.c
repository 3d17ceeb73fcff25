#include "base/printable.h"

#include <stdio.h>
#include <string.h>

size_t utf8_length(const uint8_t *text)
{
	static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
	if (text[0] < 0x80)
		return text[0] >= ' ';
	size_t length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
	if (text[0] < 0xc0 || text[0] > 0xf4)
		return 0;
	uint32_t code = text[0] & 0xff >> (length + 1);
	for (size_t i = 1; i < length; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (text[i] & 0x3f);
	}
	bool surrogate = code >> 11 == 0xd800 >> 11;
	bool allowed =
		code >= least[length] && code <= 0x10ffff && code != 0xfffe && code != 0xffff;
	return allowed && !surrogate ? length : 0;
}

/* Works like utf8_length, but gives 0 for DEL and for the control characters U+0080 to U+009F. */
static size_t character_length(const uint8_t *text)
{
	return text[0] == 0x7f || (text[0] == 0xc2 && text[1] < 0xa0) ? 0 : utf8_length(text);
}

void printable_append(struct buffer *out, const char *text)
{
	for (const uint8_t *next = (const uint8_t *)text; *next;) {
		size_t length = character_length(next);
		if (length)
			buffer_append(out, next, length);
		else
			buffer_printf(out, "\\x%02x", *next);
		next += MAX(length, 1);
	}
}

void printable_copy(char *out, size_t size, const char *text, bool keep_lines)
{
	const char *end = out + size - sizeof("\\xNN");
	for (const uint8_t *next = (const uint8_t *)text; *next && out <= end;) {
		size_t length = keep_lines && *next == '\n' ? 1 : character_length(next);
		if (length)
			out = mempcpy(out, next, length);
		else
			out += snprintf(out, sizeof("\\xNN"), "\\x%02x", *next);
		next += MAX(length, 1);
	}
	*out = '\0';
}

bool is_printable(const char *text)
{
	for (size_t length; (length = character_length((const uint8_t *)text));)
		text += length;
	return !*text;
}

char *printable(const char *text)
{
	struct buffer out = {0};
	printable_append(&out, text);
	return buffer_text(&out);
}
