/* Runs of bytes: a growable buffer that owns its contents, and a borrowed view. A zeroed buffer is
 * empty. */
#pragma once

#include <stdarg.h>

#include "base/error.h"

struct buffer {
	uint8_t *data;
	size_t size;
	size_t capacity;
};

/* A run of bytes that belong to someone else. */
struct bytes {
	const uint8_t *data;
	size_t size;
};

/* Returns a view of the contents, which is valid until the buffer next changes. Its `data` is
 * never NULL, so that an offset of 0 may be added to it. */
static inline struct bytes bytes_of(const struct buffer *buffer)
{
	return (struct bytes){buffer->data ?: (const uint8_t *)"", buffer->size};
}

void buffer_deinit(struct buffer *buffer);
/* Makes room for `extra` more bytes and returns where they go. The size does not change. */
uint8_t *buffer_reserve(struct buffer *buffer, size_t extra);
void buffer_append(struct buffer *buffer, const void *bytes, size_t size);
void buffer_append_byte(struct buffer *buffer, uint8_t byte);
void buffer_append_text(struct buffer *buffer, const char *text);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
void buffer_vprintf(struct buffer *buffer, const char *format, va_list arguments) PRINTF_LIKE(2, 0);
/* Returns the contents with a NUL after them, which the size does not count. */
char *buffer_text(struct buffer *buffer);

/* buffer_read_fd and buffer_read_file append all that is left to read. They do not ask for a size,
 * so they suit the files of /proc, which have none. */
struct error *buffer_read_fd(struct buffer *buffer, int fd) MUST_CHECK;
struct error *buffer_read_file(struct buffer *buffer, const char *path) MUST_CHECK;
/* Writes all the bytes, to a descriptor that blocks. */
struct error *bytes_write_fd(struct bytes bytes, int fd) MUST_CHECK;
