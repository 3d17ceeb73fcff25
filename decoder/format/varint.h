/* Unsigned LEB128: seven bits to a byte, the lowest first, with the top bit set on all but the
 * last. The functions are inline because a trace holds a varint for each call and each return. */
#pragma once

#include <string.h>

#include "base/buffer.h"
#include "base/reader.h"

#define VARINT_MAX_BYTES 10

/* Stores a varint at `out`, and returns the address after it. */
static inline uint8_t *varint_put(uint8_t *out, uint64_t value)
{
	for (; value >= 0x80; value >>= 7)
		*out++ = (uint8_t)(value | 0x80);
	*out++ = (uint8_t)value;
	return out;
}

static inline void varint_append(struct buffer *buffer, uint64_t value)
{
	uint8_t *start = buffer_reserve(buffer, VARINT_MAX_BYTES);
	buffer->size += varint_put(start, value) - start;
}

/* Appends a size, and then that many bytes. */
static inline void varint_append_counted(struct buffer *buffer, const void *bytes, size_t size)
{
	varint_append(buffer, size);
	buffer_append(buffer, bytes, size);
}

/* Reads the varint at `in`, and returns the address after it. Returns NULL if there is none before
 * `end`. */
static inline const uint8_t *varint_get(const uint8_t *in, const uint8_t *end, uint64_t *value)
{
	if (__builtin_expect(in < end && *in < 0x80, true)) {
		*value = *in;
		return in + 1;
	}
	*value = 0;
	for (unsigned shift = 0; shift < 64 && in < end; shift += 7) {
		*value |= (uint64_t)(*in & 0x7f) << shift;
		if (*in++ < 0x80)
			return in;
	}
	return NULL;
}

/* Returns the address after `count` varints, or NULL, and adds them to `*total`. */
static inline const uint8_t *varint_add_up(const uint8_t *in, const uint8_t *end, size_t count,
					   uint64_t *total)
{
	const uint64_t tops = UINT64_C(0x8080808080808080), evens = UINT64_C(0x00ff00ff00ff00ff);
	uint64_t sum = *total;
	while (in && count) {
		uint64_t bytes = tops, value = 0;
		if (count >= sizeof(bytes) && end - in >= (ptrdiff_t)sizeof(bytes))
			memcpy(&bytes, in, sizeof(bytes));
		if (bytes & tops) {
			in = varint_get(in, end, &value);
			count--;
		} else { /* Eight varints of one byte each are added up by a multiplication. */
			value = ((bytes & evens) + (bytes >> 8 & evens)) *
					UINT64_C(0x0001000100010001) >>
				48;
			in += sizeof(bytes);
			count -= sizeof(bytes);
		}
		sum += value;
	}
	*total = sum;
	return in;
}

static inline uint64_t varint_read(struct reader *reader)
{
	uint64_t value = 0;
	for (unsigned shift = 0; shift < 64 && !reader->failure && reader->offset < reader->size;
	     shift += 7) {
		uint8_t byte = reader->data[reader->offset++];
		value |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			return value;
	}
	reader_fail(reader, "a number is cut short or too long");
	return 0;
}
