/* Implements the printf of agent expressions. The format comes from outside, so it is never given
 * to the C library. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "proto/agent.h"
#include "proto/fields.h"

#define MAX_WIDTH 4096
#define MAX_STRING 65536
#define MAX_OUTPUT (1 << 20)

struct printf_conversion {
	bool left, plus, space, alternate, zeros;
	int width;
	int precision; /* -1 if there is none */
	int bits;      /* the width of the argument */
	int letter;
};

static uint8_t read_escape(struct reader *format)
{
	static const char letters[] = "abefnrtv";
	static const char values[] = "\a\b\033\f\n\r\t\v";
	int first = (int)reader_number(format, 1);
	const char *letter = first ? strchr(letters, first) : NULL;
	if (letter)
		return values[letter - letters];
	if (first < '0' || first > '7')
		return first;
	int value = first - '0';
	for (int i = 0; i < 2 && reader_peek(format) >= '0' && reader_peek(format) <= '7'; i++)
		value = value * 8 + (int)reader_number(format, 1) - '0';
	return value;
}

static int read_decimal(struct reader *format)
{
	int value = 0;
	while (reader_peek(format) >= '0' && reader_peek(format) <= '9') {
		value = value * 10 + (int)reader_number(format, 1) - '0';
		value = MIN(value, MAX_WIDTH);
	}
	return value;
}

static bool read_flag(struct reader *format, const char *text, bool *flag)
{
	bool found = field_accept(format, text);
	*flag |= found;
	return found;
}

static struct printf_conversion read_conversion(struct reader *format)
{
	struct printf_conversion spec = {.precision = -1, .bits = 32};
	while (read_flag(format, "-", &spec.left) || read_flag(format, "+", &spec.plus) ||
	       read_flag(format, " ", &spec.space) || read_flag(format, "#", &spec.alternate) ||
	       read_flag(format, "0", &spec.zeros) || field_accept(format, "'"))
		;
	spec.width = read_decimal(format);
	if (field_accept(format, "."))
		spec.precision = read_decimal(format);
	if (field_accept(format, "h"))
		spec.bits = field_accept(format, "h") ? 8 : 16;
	else if (field_accept(format, "ll") || field_accept(format, "l") ||
		 field_accept(format, "z") || field_accept(format, "j") ||
		 field_accept(format, "t"))
		spec.bits = 64;
	spec.letter = (int)reader_number(format, 1);
	return spec;
}

static void format_integer(const struct printf_conversion *spec, uint64_t value,
			   struct buffer *text)
{
	int spare = 64 - spec->bits;
	bool is_signed = spec->letter == 'd' || spec->letter == 'i';
	bool negative = is_signed && (int64_t)(value << spare) < 0;
	value = (negative ? -value : value) << spare >> spare;
	if (negative || (is_signed && (spec->plus || spec->space)))
		buffer_append_byte(text, negative ? '-' : spec->plus ? '+' : ' ');
	if (spec->alternate && value && (spec->letter == 'x' || spec->letter == 'X'))
		buffer_printf(text, "0%c", spec->letter);
	int digits = spec->precision;
	if (digits < 0 && spec->zeros && !spec->left)
		digits = MAX(spec->width - (int)text->size, 1);
	if (spec->letter == 'x')
		buffer_printf(text, "%.*" PRIx64, digits, value);
	else if (spec->letter == 'X')
		buffer_printf(text, "%.*" PRIX64, digits, value);
	else if (spec->letter == 'o')
		buffer_printf(text, spec->alternate ? "%#.*" PRIo64 : "%.*" PRIo64, digits, value);
	else
		buffer_printf(text, "%.*" PRIu64, digits, value);
}

/* Prints one argument. Returns false for a conversion that is not supported. */
static bool convert(const struct agent_host *host, const struct printf_conversion *spec,
		    uint64_t value)
{
	CLEANUP(buffer_deinit) struct buffer text = {0};
	if (spec->letter && strchr("diuxXo", spec->letter))
		format_integer(spec, value, &text);
	else if (spec->letter == 'c')
		buffer_append_byte(&text, value);
	else if (spec->letter != 'p' && spec->letter != 's')
		return false;
	else if (!value)
		buffer_append_text(&text, spec->letter == 'p' ? "(nil)" : "(null)");
	else if (spec->letter == 'p')
		buffer_printf(&text, "0x%" PRIx64, value);
	else if (!agent_read_string(host, value, spec->precision < 0 ? MAX_STRING : spec->precision,
				    &text) &&
		 !text.size && spec->precision)
		buffer_printf(&text, "<cannot read 0x%" PRIx64 ">", value);
	int padding = MAX(spec->width - (int)text.size, 0);
	buffer_printf(host->output, "%*s", spec->left ? 0 : padding, "");
	buffer_append(host->output, text.data, text.size);
	buffer_printf(host->output, "%*s", spec->left ? padding : 0, "");
	return true;
}

struct error *agent_printf(const struct agent_host *host, struct reader format,
			   const uint64_t *arguments, size_t count)
{
	size_t used = 0;
	while (reader_left(&format)) {
		if (host->output->size > MAX_OUTPUT)
			reader_fail(&format, "too much output");
		uint8_t byte = reader_number(&format, 1);
		if (byte != '%' || field_accept(&format, "%")) {
			buffer_append_byte(host->output,
					   byte == '\\' ? read_escape(&format) : byte);
			continue;
		}
		struct printf_conversion spec = read_conversion(&format);
		if (used == count)
			reader_fail(&format, "too few arguments");
		else if (!convert(host, &spec, arguments[used++]))
			reader_fail(&format, "only integers, pointers and strings can be printed");
	}
	return reader_check(&format, "printf format");
}
