#include "server/rsp/transport/console.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "server/rsp/transport/link.h"

#define PIPE_BYTES 65536
#define HELD_LIMIT (1 << 20)

static pid_t peer_of(int fd)
{
	struct ucred peer = {0};
	socklen_t size = sizeof(peer);
	return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? peer.pid : 0;
}

/* Returns the pid of the GDB that reads our stderr, or 0. GDB makes two socket pairs for a pipe
 * command. A shell's 2>FILE leaves only one, and inetd gives the same socket twice. */
static pid_t client_behind_stderr(void)
{
	struct stat protocol;
	struct stat messages;
	if (fstat(STDOUT_FILENO, &protocol) < 0 || fstat(STDERR_FILENO, &messages) < 0 ||
	    protocol.st_ino == messages.st_ino || peer_of(STDERR_FILENO) != peer_of(STDOUT_FILENO))
		return 0;
	return peer_of(STDERR_FILENO);
}

void console_init(struct console *console, bool stdio)
{
	*console = (struct console){-1, -1, -1, stdio ? client_behind_stderr() : 0};
	int ends[2];
	if (console->client <= 0 || pipe2(ends, O_CLOEXEC) < 0)
		return;
	console->our_end = ends[0];
	console->program_end = ends[1];
	fcntl(console->our_end, F_SETFL, O_NONBLOCK);
}

void console_deinit(struct console *console)
{
	console_collect(console);
	cleanup_close(&console->program_end);
	cleanup_close(&console->our_end);
	cleanup_close(&console->notices_end);
	buffer_deinit(&console->held);
}

/* Returns the descriptor that replaces stderr. Our notices cannot wait for the program to run
 * again, so they go straight to GDB's own stderr if that can be opened anew. A regular file will
 * not do, because GDB would write over them. */
static int open_notices(struct console *console)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/fd/2", console->client);
	struct stat status;
	if (stat(path, &status) == 0 && (S_ISCHR(status.st_mode) || S_ISFIFO(status.st_mode))) {
		int fd = open(path, O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
		if (fd >= 0 && fcntl(fd, F_SETFL, 0) == 0)
			return fd;
		cleanup_close(&fd);
	}
	int ends[2];
	/* We are this pipe's only reader, so writing to it must not block. */
	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
		return -1;
	console->notices_end = ends[0];
	return ends[1];
}

void console_hold(struct console *console)
{
	if (console->our_end < 0 || console->holding)
		return;
	console_collect(console);
	AUTO_CLOSE int notices = open_notices(console);
	if (notices < 0)
		return;
	shutdown(STDERR_FILENO, SHUT_WR);
	dup2(notices, STDERR_FILENO);
	dup2(notices, STDOUT_FILENO);
	console->holding = true;
}

bool console_has_room(const struct console *console)
{
	return console->held.size < HELD_LIMIT;
}

/* Reads only once: that empties the pipe, and a program that never stops writing cannot keep us
 * here. */
static void collect_from(struct console *console, int fd)
{
	ssize_t got = fd < 0 ? 0 : read(fd, buffer_reserve(&console->held, PIPE_BYTES), PIPE_BYTES);
	if (got > 0)
		console->held.size += got;
}

void console_collect(struct console *console)
{
	collect_from(console, console->our_end);
	collect_from(console, console->notices_end);
	if (!console->holding) {
		write_fully(STDERR_FILENO, console->held.data, console->held.size);
		console->held.size = 0;
	}
}

void console_write(struct console *console, const struct buffer *text)
{
	console_collect(console);
	if (!console->holding)
		write_fully(STDOUT_FILENO, text->data, text->size);
	else if (console_has_room(console))
		buffer_append(&console->held, text->data, text->size);
}
