#include "server/rsp/transport/link.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sys/socket.h>

void link_init(struct link *link, struct connection connection)
{
	*link = (struct link){.connection = connection, .abort_fd = -1, .acknowledges = true};
}

void link_deinit(struct link *link)
{
	cleanup_close(&link->connection.in);
	cleanup_close(&link->connection.out);
	buffer_deinit(&link->scanner.payload);
	buffer_deinit(&link->input);
	buffer_deinit(&link->last_reply);
	buffer_deinit(&link->frame);
	link_init(link, (struct connection){-1, -1});
}

bool write_fully(int fd, const void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t written = write(fd, (const char *)bytes + done, size - done);
		if (written >= 0)
			done += written;
		else if (errno == EAGAIN)
			poll(&(struct pollfd){fd, POLLOUT}, 1, -1);
		else if (errno != EINTR)
			return false;
	}
	return true;
}

/* Writes without blocking. The descriptor may be shared with other processes, so it cannot be made
 * non-blocking. */
static ssize_t write_some(int fd, const void *bytes, size_t size)
{
	ssize_t written = send(fd, bytes, size, MSG_DONTWAIT);
	if (written >= 0 || errno != ENOTSOCK)
		return written;
	if (poll(&(struct pollfd){fd, POLLOUT}, 1, 0) > 0)
		return write(fd, bytes, MIN(size, PIPE_BUF));
	errno = EAGAIN;
	return -1;
}

static void put(struct link *link, const void *bytes, size_t size)
{
	struct pollfd waits[] = {{link->connection.out, POLLOUT}, {link->abort_fd, POLLIN}};
	link->broken |= link->connection.out < 0;
	for (size_t done = 0; done < size && !link->broken;) {
		ssize_t written =
			write_some(link->connection.out, (const char *)bytes + done, size - done);
		if (written >= 0)
			done += written;
		else if (errno == EAGAIN)
			link->broken = poll(waits, ARRAY_SIZE(waits), -1) > 0 && !waits[0].revents;
		else
			link->broken = errno != EINTR;
	}
}

void link_fill(struct link *link)
{
	const size_t step = 65536;
	if (link->scanned == link->input.size)
		link->scanned = link->input.size = 0;
	ssize_t got = read(link->connection.in, buffer_reserve(&link->input, step), step);
	if (got > 0)
		link->input.size += got;
	else if (got == 0 || (errno != EINTR && errno != EAGAIN))
		link->broken = true;
}

enum packet_token link_next(struct link *link)
{
	struct reader input = reader_over(link->input.data, link->input.size);
	input.offset = link->scanned;
	enum packet_token token = packet_scan(&link->scanner, &input);
	link->scanned = input.offset;
	if (!link->acknowledges)
		return token;
	if (token == PACKET_RESEND)
		put(link, link->last_reply.data, link->last_reply.size);
	else if (token == PACKET_BAD_CHECKSUM)
		put(link, "-", 1);
	else if (token == PACKET_PAYLOAD || token == PACKET_TOO_LONG)
		put(link, "+", 1);
	return token;
}

static void send_frame(struct link *link, struct buffer *frame, char lead,
		       const struct buffer *payload)
{
	frame->size = 0;
	packet_frame(frame, lead, payload->data, payload->size);
	put(link, frame->data, frame->size);
}

void link_send(struct link *link, const struct buffer *payload)
{
	send_frame(link, &link->last_reply, '$', payload);
}

void link_notify(struct link *link, const struct buffer *payload)
{
	send_frame(link, &link->frame, '%', payload);
}
