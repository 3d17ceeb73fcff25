#include "server/process/channel.h"

#include <fcntl.h>
#include <linux/major.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "server/process/internal.h"
#include "server/process/proc.h"

#define PIDFD_OF_THREAD O_EXCL /* since Linux 6.9; it works after the first thread has exited */

static int copy_descriptor(const struct thread *thread, int fd)
{
	AUTO_CLOSE int owner = (int)syscall(SYS_pidfd_open, thread->tid, PIDFD_OF_THREAD);
	if (owner < 0)
		owner = (int)syscall(SYS_pidfd_open, thread->process->pid, 0);
	return (int)syscall(SYS_pidfd_getfd, owner, fd, 0);
}

bool channel_option(struct thread *thread, int option, void *value, socklen_t size)
{
	AUTO_CLOSE int fd = copy_descriptor(thread, (int)thread_registers(thread)->rdi);
	return getsockopt(fd, SOL_SOCKET, option, value, &size) == 0;
}

static bool is_nonblocking(pid_t tid, int fd)
{
	char name[32], text[128] = "";
	snprintf(name, sizeof(name), "fdinfo/%d", fd);
	AUTO_CLOSE int info = proc_open(tid, name, O_RDONLY);
	const char *flags = read(info, text, sizeof(text) - 1) > 0 ? strstr(text, "flags:") : NULL;
	return flags && strtoul(flags + strlen("flags:"), NULL, 8) & O_NONBLOCK;
}

/* The result is zeroed if the file is not known. This asks /proc, because closing a copy of a
 * descriptor would flush a file. The file's server may be waiting for us, and is not asked. */
static struct statx file_status(pid_t tid, int fd)
{
	char path[64];
	struct statx status;
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", tid, fd);
	return statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_TYPE, &status) < 0
		       ? (struct statx){0}
		       : status;
}

static mode_t file_type(pid_t tid, int fd)
{
	return file_status(tid, fd).stx_mode & S_IFMT;
}

bool channel_is_endless(struct thread *thread)
{
	enum {
		ZERO = 5,
		FULL = 7,
		RANDOM,
		URANDOM
	};
	struct statx status = file_status(thread->tid, (int)thread_registers(thread)->rdi);
	unsigned device = status.stx_rdev_minor;
	return S_ISCHR(status.stx_mode) && status.stx_rdev_major == MEM_MAJOR &&
	       (device == ZERO || device == FULL || device == RANDOM || device == URANDOM);
}

bool channel_may_break(pid_t tid, int fd, bool sends_file)
{
	if (is_nonblocking(tid, fd))
		return false;
	mode_t type = file_type(tid, fd);
	return sends_file ? type == S_IFSOCK : type != S_IFREG && type != S_IFBLK;
}

static int socket_number(int fd, int option)
{
	int value = -1;
	getsockopt(fd, SOL_SOCKET, option, &value, &(socklen_t){sizeof(value)});
	return value;
}

static void describe_stream(struct channel *channel)
{
	struct timeval limit = {0};
	getsockopt(channel->fd, SOL_SOCKET, channel->receives ? SO_RCVTIMEO : SO_SNDTIMEO, &limit,
		   &(socklen_t){sizeof(limit)});
	channel->kind = CHANNEL_STREAM;
	channel->timeout = limit.tv_sec * NANOSECONDS_PER_SECOND + limit.tv_usec * 1000;
	channel->renews = !channel->receives && socket_number(channel->fd, SO_DOMAIN) == AF_UNIX;
}

/* A signal ends a sendfile even where it does not wait. But its count does not show whether its
 * file has ended, so it is finished only where a needless second call returns at once and does no
 * harm. That rules out a file, which has limits on its size, and a socket with a timeout. */
static struct channel open_for_sendfile(struct thread *thread, int fd)
{
	struct channel channel = {-1, false, CHANNEL_UNBROKEN};
	if (file_type(thread->tid, fd) != S_IFSOCK)
		return channel;
	channel.fd = copy_descriptor(thread, fd);
	if (socket_number(channel.fd, SO_TYPE) == SOCK_STREAM)
		describe_stream(&channel);
	if (channel.timeout)
		channel.kind = CHANNEL_UNBROKEN;
	return channel;
}

struct channel channel_open(struct thread *thread, const struct syscall *call)
{
	enum transfer_kind kind = transfer_call_of(call)->kind;
	int fd = transfer_call_descriptor(call);
	if (kind == KIND_SENDS_FILE)
		return open_for_sendfile(thread, fd);
	struct channel channel = {-1, kind == KIND_RECEIVES, CHANNEL_UNBROKEN};
	if (kind == KIND_FILLS || !channel_may_break(thread->tid, fd, false))
		return channel;
	mode_t type = file_type(thread->tid, fd);
	if (type != S_IFIFO)
		channel.fd = copy_descriptor(thread, fd);
	if (type == S_IFIFO || (type == S_IFCHR && isatty(channel.fd)))
		channel.kind = CHANNEL_PIPE;
	else if (channel.fd < 0)
		channel.kind = CHANNEL_UNKNOWN;
	else if (socket_number(channel.fd, SO_TYPE) == SOCK_STREAM)
		describe_stream(&channel);
	return channel;
}

void channel_close(struct channel *channel)
{
	cleanup_close(&channel->fd);
}

/* A receive takes the bytes that have come before it heeds an error, the end, or an urgent byte. */
enum stream_state channel_state(const struct channel *channel)
{
	struct pollfd stream = {channel->fd, channel->receives ? POLLIN | POLLRDHUP : POLLOUT};
	int queued = 0;
	if (poll(&stream, 1, 0) <= 0)
		return STREAM_WOULD_BLOCK;
	if (channel->receives && ioctl(channel->fd, FIONREAD, &queued) == 0 && queued)
		return STREAM_READY;
	return stream.revents & (POLLIN | POLLRDHUP | POLLHUP) ? STREAM_ENDED : STREAM_READY;
}
