#include "decoder/views/output/json.h"

#include <inttypes.h>

#include "base/printable.h"

/* Values that are deeper than this share a line. */
#define LINE_DEPTH 2

static void append_string(struct buffer *out, const char *text)
{
	size_t plain = 0;
	while (text[plain] >= ' ' && text[plain] < 0x7f && text[plain] != '"' &&
	       text[plain] != '\\')
		plain++;
	buffer_append_byte(out, '"');
	buffer_append(out, text, plain);
	AUTO_FREE char *rest = text[plain] ? printable(text + plain) : NULL;
	for (const char *next = rest; next && *next; next++) {
		if (*next == '"' || *next == '\\')
			buffer_append_byte(out, '\\');
		buffer_append_byte(out, *next);
	}
	buffer_append_byte(out, '"');
}

static void start_value(struct json *json, const char *key, bool is_container)
{
	if (json->needs_comma)
		buffer_append_byte(&json->text, ',');
	if (json->depth == 1 || (json->depth == LINE_DEPTH && is_container && !key))
		buffer_append_byte(&json->text, '\n');
	if (key) {
		append_string(&json->text, key);
		buffer_append_byte(&json->text, ':');
	}
	json->needs_comma = !is_container;
}

void json_open(struct json *json, const char *key, char bracket)
{
	start_value(json, key, true);
	buffer_append_byte(&json->text, bracket);
	json->depth++;
}

void json_close(struct json *json, char bracket)
{
	json->needs_comma = true;
	if (--json->depth)
		buffer_append_byte(&json->text, bracket);
	else
		buffer_printf(&json->text, "\n%c\n", bracket);
}

void json_text(struct json *json, const char *key, const char *text)
{
	if (!text) {
		json_format(json, key, "null");
		return;
	}
	start_value(json, key, false);
	append_string(&json->text, text);
}

void json_number(struct json *json, const char *key, uint64_t number)
{
	json_format(json, key, "%" PRIu64, number);
}

void json_flag(struct json *json, const char *key, bool flag)
{
	json_format(json, key, "%s", flag ? "true" : "false");
}

void json_format(struct json *json, const char *key, const char *format, ...)
{
	start_value(json, key, false);
	va_list arguments;
	va_start(arguments, format);
	buffer_vprintf(&json->text, format, arguments);
	va_end(arguments);
}

void json_deinit(struct json *json)
{
	buffer_deinit(&json->text);
}
