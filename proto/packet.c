#include "proto/packet.h"

#include <ctype.h>

#include "proto/fields.h"
#include "proto/reply.h"

static enum packet_token finish(const struct packet_scanner *scanner, uint8_t byte)
{
	int low = field_digit(byte);
	if (scanner->overflowed)
		return PACKET_TOO_LONG;
	if (scanner->checksum_high < 0 || low < 0 ||
	    scanner->checksum_high * 16 + low != scanner->sum)
		return PACKET_BAD_CHECKSUM;
	return PACKET_PAYLOAD;
}

static enum packet_token scan_byte(struct packet_scanner *scanner, uint8_t byte)
{
	/* '$' is never part of a payload, so a packet that was cut cannot swallow the next. */
	if (byte == '$') {
		*scanner = (struct packet_scanner){SCAN_PAYLOAD, scanner->payload};
		scanner->payload.size = 0;
		return PACKET_INCOMPLETE;
	}
	switch (scanner->state) {
	case SCAN_BETWEEN:
		if (byte == '+' || byte == '\r' || byte == '\n')
			break;
		return byte == '-' ? PACKET_RESEND : byte == 3 ? PACKET_INTERRUPT : PACKET_NOISE;
	case SCAN_PAYLOAD:
		if (byte == '#') {
			scanner->state = SCAN_CHECKSUM_HIGH;
		} else if (scanner->payload.size == PACKET_MAX_SIZE) {
			scanner->overflowed = true;
		} else {
			scanner->sum += byte;
			buffer_append_byte(&scanner->payload, byte);
		}
		break;
	case SCAN_CHECKSUM_HIGH:
		scanner->checksum_high = field_digit(byte);
		scanner->state = SCAN_CHECKSUM_LOW;
		break;
	case SCAN_CHECKSUM_LOW:
		scanner->state = SCAN_BETWEEN;
		return finish(scanner, byte);
	}
	return PACKET_INCOMPLETE;
}

enum packet_token packet_scan(struct packet_scanner *scanner, struct reader *input)
{
	enum packet_token token = PACKET_INCOMPLETE;
	while (token == PACKET_INCOMPLETE && reader_left(input))
		token = scan_byte(scanner, *reader_bytes(input, 1));
	return token;
}

char *packet_printable(const struct buffer *payload, size_t limit)
{
	struct buffer text = {0};
	for (size_t i = 0; i < MIN(payload->size, limit); i++)
		buffer_printf(&text, isprint(payload->data[i]) ? "%c" : "\\x%02x",
			      payload->data[i]);
	if (payload->size > limit)
		buffer_append_text(&text, "...");
	return buffer_text(&text);
}

/* Returns how many more copies of bytes[0] to write as "*N". N is the count plus 29, and must be
 * printable and neither '#' nor '$'. */
static size_t repeats(const uint8_t *bytes, size_t size)
{
	size_t count = 0;
	while (count + 1 < size && count < '~' - 29 && bytes[count + 1] == bytes[0])
		count++;
	if (count == '#' - 29 || count == '$' - 29)
		return '"' - 29;
	return count < 3 ? 0 : count;
}

void packet_frame(struct buffer *frame, char lead, const uint8_t *payload, size_t size)
{
	buffer_append_byte(frame, lead);
	uint8_t *begin = buffer_reserve(frame, size);
	uint8_t *out = begin;
	for (size_t i = 0; i < size; i++) {
		*out++ = payload[i];
		/* LLDB undoes escapes and runs in one pass, so no run starts inside an escape. */
		if (i + 3 >= size || payload[i + 3] != payload[i] || (i && payload[i - 1] == '}'))
			continue;
		size_t count = repeats(payload + i, size - i);
		if (count) {
			*out++ = '*';
			*out++ = count + 29;
			i += count;
		}
	}
	uint8_t sum = 0;
	for (const uint8_t *byte = begin; byte < out; byte++)
		sum += *byte;
	frame->size += out - begin;
	buffer_append_byte(frame, '#');
	reply_hex(frame, &sum, 1);
}
