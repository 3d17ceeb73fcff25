#include "base/buffer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/vector.h"

void buffer_deinit(struct buffer *buffer)
{
	free(buffer->data);
	*buffer = (struct buffer){0};
}

uint8_t *buffer_reserve(struct buffer *buffer, size_t extra)
{
	buffer->data = vector_grown(buffer->data, &buffer->capacity, buffer->size + extra, 1);
	return buffer->data + buffer->size;
}

void buffer_append(struct buffer *buffer, const void *bytes, size_t size)
{
	if (size)
		memcpy(buffer_reserve(buffer, size), bytes, size);
	buffer->size += size;
}

void buffer_append_byte(struct buffer *buffer, uint8_t byte)
{
	buffer_append(buffer, &byte, 1);
}

void buffer_append_text(struct buffer *buffer, const char *text)
{
	buffer_append(buffer, text, strlen(text));
}

void buffer_vprintf(struct buffer *buffer, const char *format, va_list arguments)
{
	for (size_t room = 128;;) {
		va_list copy;
		va_copy(copy, arguments);
		int length = vsnprintf((char *)buffer_reserve(buffer, room), room, format, copy);
		va_end(copy);
		if (length < 0)
			return;
		if ((size_t)length < room) {
			buffer->size += length;
			return;
		}
		room = (size_t)length + 1;
	}
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	buffer_vprintf(buffer, format, arguments);
	va_end(arguments);
}

char *buffer_text(struct buffer *buffer)
{
	*buffer_reserve(buffer, 1) = '\0';
	return (char *)buffer->data;
}

struct error *buffer_read_fd(struct buffer *buffer, int fd)
{
	const size_t step = 16384;
	for (;;) {
		ssize_t got = read(fd, buffer_reserve(buffer, step), step);
		if (got == 0)
			return NULL;
		if (got > 0)
			buffer->size += got;
		else if (errno != EINTR)
			return error_errno(errno, "cannot read");
	}
}

struct error *buffer_read_file(struct buffer *buffer, const char *path)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return error_errno(errno, "cannot open %s", path);
	return error_wrap(buffer_read_fd(buffer, fd), "%s", path);
}

struct error *bytes_write_fd(struct bytes bytes, int fd)
{
	for (size_t done = 0; done < bytes.size;) {
		ssize_t count = TEMP_FAILURE_RETRY(write(fd, bytes.data + done, bytes.size - done));
		if (count <= 0)
			return error_errno(count ? errno : ENOSPC, "a write failed");
		done += count;
	}
	return NULL;
}
