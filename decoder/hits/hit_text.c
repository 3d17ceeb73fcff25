#include "decoder/hits/hit_text.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/printable.h"
#include "decoder/symbols/debug_info.h"

#define SMALL_NUMBER 100000
#define MAX_ERRNO 4095

static void append_quoted(struct buffer *text, struct bytes bytes, uint8_t quote)
{
	static const char specials[] = "\n\t\r\\\0", escapes[] = "ntr\\0";
	CLEANUP(buffer_deinit) struct buffer escaped = {0};
	for (size_t i = 0; i < bytes.size; i++) {
		const char *special = memchr(specials, bytes.data[i], sizeof(specials) - 1);
		if (special || bytes.data[i] == quote)
			buffer_append_byte(&escaped, '\\');
		buffer_append_byte(&escaped, special ? escapes[special - specials] : bytes.data[i]);
	}
	buffer_append_byte(text, quote);
	printable_append(text, buffer_text(&escaped));
	buffer_append_byte(text, quote);
}

/* Appends a float with the fewest digits that read back as the same number. */
static void append_float(struct buffer *text, const struct hit_value *value)
{
	float single;
	double wide;
	memcpy(&single, &value->number, sizeof(single));
	memcpy(&wide, &value->number, sizeof(wide));
	bool is_single = value->field->size == sizeof(single);
	char digits[40];
	for (int precision = 6; precision <= 17; precision++) {
		snprintf(digits, sizeof(digits), "%.*g", precision, is_single ? single : wide);
		if (is_single ? strtof(digits, NULL) == single : strtod(digits, NULL) == wide)
			break;
	}
	buffer_append_text(text, digits);
}

static void append_choice(struct buffer *text, const struct hit_value *value)
{
	for (const char *at = value->field->choices; at && *at;) {
		char *name;
		uint64_t number = strtoll(at, &name, 10);
		at = strchrnul(name, ',');
		bool any = *name == '*';
		name += any;
		if (*name == '=' &&
		    (any || !((number ^ value->number) << (64 - 8 * value->field->size) % 64))) {
			AUTO_FREE char *copy = xasprintf("%.*s", (int)(at - name - 1), name + 1);
			printable_append(text, copy);
			return;
		}
		at += *at == ',';
	}
	buffer_printf(text, "%" PRId64, value->number);
}

void hit_append_place(struct buffer *text, struct symbols *symbols, const struct hit *hit,
		      address_t address, bool is_return)
{
	struct place place = symbols_place(symbols, hit->image, hit->epoch, address - is_return);
	if (place.function)
		buffer_append_text(text, symbols_label(symbols, place.function)->text);
	else
		buffer_printf(text, "0x%" PRIx64, address);
	if (!place.module || place.module->system)
		return;
	struct source_line line = debug_info_line(place.module, address - is_return - place.bias);
	if (!line.file)
		return;
	buffer_append_text(text, " (");
	source_line_append(text, line);
	buffer_append_byte(text, ')');
}

static void append_symbol(struct buffer *text, struct symbols *symbols, const struct hit *hit,
			  address_t address)
{
	struct place place = symbols_place(symbols, hit->image, hit->epoch, address);
	uint64_t offset =
		place.function ? address - place.bias - place.function->range.begin : address;
	if (place.function)
		buffer_append_text(text, symbols_label(symbols, place.function)->text);
	if (offset || !place.function)
		buffer_printf(text, "%s%#" PRIx64, place.function ? "+" : "", offset);
}

static void append_counted(struct buffer *text, const struct hit_value *value)
{
	long double extended = 0;
	if (value->number & COUNTED_NULL) {
		buffer_append_text(text, "NULL");
	} else if (value->field->format == FORMAT_STRING) {
		append_quoted(text, value->bytes, '"');
	} else if (value->field->format == FORMAT_EXTENDED) {
		memcpy(&extended, value->bytes.data, MIN(value->bytes.size, sizeof(extended)));
		buffer_printf(text, "%.18Lg", extended);
	} else {
		buffer_append_byte(text, '{');
		for (size_t i = 0; i < value->bytes.size; i++)
			buffer_printf(text, "%s%02x", i ? " " : "", value->bytes.data[i]);
		buffer_append_byte(text, '}');
	}
	if (value->number & COUNTED_CUT)
		buffer_append_text(text, "...");
}

/* Appends a character in quotes. A character of more than one byte is a Unicode code point. */
static void append_character(struct buffer *text, const struct hit_value *value)
{
	uint32_t code = value->field->size > 1 ? value->number : (uint8_t)value->number;
	size_t size = value->field->size == 1 || code < 0x80
			      ? 1
			      : 2 + (code >= 0x800) + (code >= 0x10000);
	uint8_t bytes[4];
	for (size_t i = size - 1; i > 0; i--, code >>= 6)
		bytes[i] = 0x80 | (code & 0x3f);
	bytes[0] = size > 1 ? 0xff00 >> size | code : code;
	append_quoted(text, (struct bytes){bytes, size}, '\'');
}

static void append_untyped(struct buffer *text, int64_t number)
{
	/* An int leaves the top of its register clear. */
	if (number >> 32 == 0 && (int32_t)number < 0 && (int32_t)number > -SMALL_NUMBER)
		number = (int32_t)number;
	if (number > -SMALL_NUMBER && number <= INT32_MAX)
		buffer_printf(text, "%" PRId64, number);
	else
		buffer_printf(text, "%#" PRIx64, number);
}

void hit_append_value(struct buffer *text, struct symbols *symbols, const struct hit *hit,
		      const struct hit_value *value)
{
	enum field_format format = value->field->format;
	if (!value->known)
		buffer_append_text(text, format == FORMAT_ABSENT  ? "<optimized out>"
					 : format == FORMAT_ERRNO ? "?"
								  : "<fault>");
	else if (format_is_counted(format))
		append_counted(text, value);
	else if (format == FORMAT_SIGNED)
		buffer_printf(text, "%" PRId64, value->number);
	else if (format == FORMAT_UNSIGNED)
		buffer_printf(text, "%" PRIu64, value->number);
	else if (format == FORMAT_OCTAL)
		buffer_printf(text, "%#" PRIo64, value->number);
	else if (format == FORMAT_CHAR)
		append_character(text, value);
	else if (format == FORMAT_BOOL)
		buffer_append_text(text, value->number ? "true" : "false");
	else if (format == FORMAT_FLOAT)
		append_float(text, value);
	else if (format == FORMAT_SYMBOL)
		append_symbol(text, symbols, hit, value->number);
	else if (format == FORMAT_ENUM)
		append_choice(text, value);
	else if (format == FORMAT_ERRNO && -value->number - 1 < MAX_ERRNO &&
		 strerrorname_np((int)-value->number))
		buffer_printf(text, "-%s", strerrorname_np((int)-value->number));
	else if (format == FORMAT_AUTO || format == FORMAT_ERRNO)
		append_untyped(text, (int64_t)value->number);
	else if (format == FORMAT_OPAQUE)
		buffer_append_text(text, "{...}");
	else
		buffer_printf(text, "0x%" PRIx64, value->number);
}

static bool is_positional(enum site_kind kind)
{
	return kind == SITE_ARGUMENTS || kind == SITE_RESULT || kind == SITE_SYSCALL;
}

void hit_append_values(struct buffer *text, struct symbols *symbols, const struct hit *hit)
{
	enum site_kind kind = hit->site->about.kind;
	size_t count = hit->site->fields.count;
	struct hit_value values[SITE_MAX_FIELDS];
	hit_values(hit->site, hit->raw, values);
	for (size_t i = 0; i < count && !hit_value_is_list(&values[i]); i++) {
		if (kind == SITE_SYSCALL && i == count - 1)
			buffer_append_text(text, ") = ");
		else if (i)
			buffer_append_text(text, is_positional(kind) ? ", " : " ");
		if (!is_positional(kind)) {
			printable_append(text, values[i].field->name);
			buffer_append_byte(text, '=');
		}
		hit_append_value(text, symbols, hit, &values[i]);
	}
}

void hit_append(struct buffer *text, struct symbols *symbols, const struct hit *hit)
{
	enum site_kind kind = hit->site->about.kind;
	printable_append(text, hit->site->about.name);
	size_t bare = text->size;
	buffer_append_text(text, kind == SITE_RESULT ? " = " : is_positional(kind) ? "(" : " ");
	hit_append_values(text, symbols, hit);
	if (kind == SITE_ARGUMENTS)
		buffer_append_byte(text, ')');
	if (text->size == bare + 1)
		text->size = bare;
}
