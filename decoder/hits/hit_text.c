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

/* Widens a 16-bit float, which has 5 bits of exponent and 10 of fraction, to the bits of a float.
 */
static uint32_t widen_half(uint32_t half)
{
	uint32_t exponent = half >> 10 & 0x1f, fraction = half & 0x3ff;
	uint32_t bits = (exponent == 0x1f ? 0xff : exponent + 127 - 15) << 23 | fraction << 13;
	float subnormal = (float)fraction / (1 << 24);
	if (!exponent)
		memcpy(&bits, &subnormal, sizeof(bits));
	return (half & 0x8000) << 16 | bits;
}

/* Appends a float of 2, 4 or 8 bytes, with the fewest digits that read back as the same number. */
static void append_float(struct buffer *text, uint64_t bits, unsigned size)
{
	float single;
	double wide;
	bits = size == 2 ? widen_half(bits) : bits;
	memcpy(&single, &bits, sizeof(single));
	memcpy(&wide, &bits, sizeof(wide));
	bool is_single = size <= sizeof(single);
	char digits[40];
	for (int precision = size == 2 ? 5 : 6; precision <= 17; precision++) {
		snprintf(digits, sizeof(digits), "%.*g", precision, is_single ? single : wide);
		if (size == 2 ||
		    (is_single ? strtof(digits, NULL) == single : strtod(digits, NULL) == wide))
			break;
	}
	buffer_append_text(text, digits);
}

/* glibc declares these functions only for GCC. */
#if !__HAVE_FLOAT128
int strfromf128(char *text, size_t size, const char *format, __float128 number);
__float128 strtof128(const char *text, char **end);
#endif

static void append_quad(struct buffer *text, __float128 number)
{
	char digits[64];
	strfromf128(digits, sizeof(digits), "%.33g", number);
	if (strtof128(digits, NULL) != number)
		strfromf128(digits, sizeof(digits), "%.36g", number);
	buffer_append_text(text, digits);
}

static void append_128(struct buffer *text, unsigned __int128 number)
{
	if (number >= 10)
		append_128(text, number / 10);
	buffer_append_byte(text, '0' + number % 10);
}

/* Appends a number that takes more than one word. */
static void append_wide(struct buffer *text, const struct hit_value *value)
{
	union {
		uint64_t words[4];
		long double extended[2];
		__float128 quad;
		unsigned __int128 integer;
	} wide = {0};
	memcpy(&wide, value->bytes.data, MIN(value->bytes.size, sizeof(wide)));
	enum field_format format = value->field->format;
	bool negative = format == FORMAT_SIGNED_128 && wide.words[1] >> 63;
	if (format == FORMAT_EXTENDED) {
		buffer_printf(text, "%.18Lg", wide.extended[0]);
	} else if (format == FORMAT_QUAD) {
		append_quad(text, wide.quad);
	} else if (format != FORMAT_COMPLEX) {
		buffer_append_text(text, negative ? "-" : "");
		append_128(text, negative ? -wide.integer : wide.integer);
	} else if (value->bytes.size == sizeof(wide)) {
		buffer_printf(text, "%.18Lg + %.18Lgi", wide.extended[0], wide.extended[1]);
	} else {
		append_float(text, wide.words[0], value->field->size);
		buffer_append_text(text, " + ");
		append_float(text, wide.words[1], value->field->size);
		buffer_append_byte(text, 'i');
	}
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
	if (value->number & COUNTED_NULL) {
		buffer_append_text(text, "NULL");
	} else if (value->field->format == FORMAT_STRING) {
		append_quoted(text, value->bytes, '"');
	} else if (value->field->format >= FORMAT_EXTENDED &&
		   value->field->format <= FORMAT_COMPLEX) {
		append_wide(text, value);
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
		append_float(text, value->number, value->field->size);
	else if (format == FORMAT_BFLOAT)
		append_float(text, value->number << 16, sizeof(float));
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
