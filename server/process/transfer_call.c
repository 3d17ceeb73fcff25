#include "server/process/transfer_call.h"

#include <limits.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "server/process/channel.h"

/* This holds more than the 253 descriptors that a message can carry. */
#define MOST_CONTROL_BYTES 8192

/* translate/runtime.S picks out the short returns of these calls too. */
static const struct transfer_call calls[] = {
	{SYS_read, KIND_FILLS, LAYOUT_BYTES, 1, 2, 3},
	{SYS_getrandom, KIND_FILLS, LAYOUT_BYTES, 0, 1, 2},
	{SYS_write, KIND_SENDS, LAYOUT_BYTES, 1, 2, 3},
	{SYS_writev, KIND_SENDS, LAYOUT_IOVECS, 1, 2, 3},
	{SYS_sendto, KIND_SENDS, LAYOUT_BYTES, 1, 2, 3, 4},
	{SYS_sendmsg, KIND_SENDS, LAYOUT_MSGHDR, 1, 2, 0, 3},
	{SYS_recvfrom, KIND_RECEIVES, LAYOUT_BYTES, 1, 2, 3, 4},
	{SYS_recvmsg, KIND_RECEIVES, LAYOUT_MSGHDR, 1, 2, 0, 3},
	{SYS_sendfile, KIND_SENDS_FILE, LAYOUT_NONE, 1, 0, 4},
};

/* A second send would connect again, or add a notice of completion. The pieces of a message are
 * sent one by one, and each would end in an urgent byte. */
static bool flags_allow_more(const struct transfer_call *row, const struct syscall *call)
{
	uint64_t flags = row->message_flags ? syscall_argument(call, row->message_flags) : 0;
	if (row->layout == LAYOUT_MSGHDR && flags & MSG_OOB)
		return false;
	if (row->kind != KIND_RECEIVES)
		return !(flags & (MSG_DONTWAIT | MSG_FASTOPEN | MSG_ZEROCOPY));
	return flags & MSG_WAITALL && !(flags & (MSG_DONTWAIT | MSG_PEEK | MSG_ERRQUEUE));
}

const struct transfer_call *transfer_call_of(const struct syscall *call)
{
	for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
		if (calls[i].number == call->number)
			return flags_allow_more(&calls[i], call) ? &calls[i] : NULL;
	return NULL;
}

int transfer_call_descriptor(const struct syscall *call)
{
	unsigned argument = transfer_call_of(call)->descriptor;
	return argument ? (int)syscall_argument(call, argument) : -1;
}

static struct range rest_of_iovecs(int memory_fd, address_t address, uint64_t count, uint64_t done)
{
	struct iovec pieces[IOV_MAX];
	ssize_t size =
		pread(memory_fd, pieces, MIN(count, IOV_MAX) * sizeof(*pieces), (off_t)address);
	uint64_t most = MOST_IN_ONE_CALL - done;
	for (size_t i = 0; i < MAX(size, 0) / sizeof(*pieces); done -= pieces[i++].iov_len)
		if (done < pieces[i].iov_len)
			return range_sized((uintptr_t)pieces[i].iov_base + done,
					   MIN(pieces[i].iov_len - done, most));
	return (struct range){0};
}

/* Descriptors have gone with the first byte, so the rest is sent with no ancillary data. Other
 * kinds, such as credentials or the type of a TLS record, apply to every byte. */
static bool carries_only_descriptors(int memory_fd, struct msghdr message)
{
	_Alignas(struct cmsghdr) char control[MOST_CONTROL_BYTES];
	size_t size = message.msg_controllen;
	if (!size)
		return true;
	if (size > sizeof(control) ||
	    pread(memory_fd, control, size, (off_t)message.msg_control) != (ssize_t)size)
		return false;
	message.msg_control = control;
	for (struct cmsghdr *each = CMSG_FIRSTHDR(&message); each;
	     each = CMSG_NXTHDR(&message, each))
		if (each->cmsg_level != SOL_SOCKET || each->cmsg_type != SCM_RIGHTS)
			return false;
	return true;
}

/* A receive has written over the size of its buffer for ancillary data, so a second one could lose
 * some. If it has no such buffer, MSG_CTRUNC says that it has ended at some. */
static struct range rest_of_message(int memory_fd, address_t address, bool receives, uint64_t done)
{
	struct msghdr message;
	if (pread(memory_fd, &message, sizeof(message), (off_t)address) != sizeof(message) ||
	    (receives ? message.msg_control || message.msg_flags & MSG_CTRUNC
		      : !carries_only_descriptors(memory_fd, message)))
		return (struct range){0};
	return rest_of_iovecs(memory_fd, (uintptr_t)message.msg_iov, message.msg_iovlen, done);
}

struct range transfer_call_rest(const struct syscall *call, int memory_fd, uint64_t done)
{
	const struct transfer_call *row = transfer_call_of(call);
	address_t data = row->data ? syscall_argument(call, row->data) : 0;
	uint64_t count = row->count ? syscall_argument(call, row->count) : 0;
	if (!done || done >= MOST_IN_ONE_CALL)
		return (struct range){0};
	if (row->layout == LAYOUT_IOVECS)
		return rest_of_iovecs(memory_fd, data, count, done);
	if (row->layout == LAYOUT_MSGHDR)
		return rest_of_message(memory_fd, data, row->kind == KIND_RECEIVES, done);
	return range_sized(data + done, MIN(count, MOST_IN_ONE_CALL) - MIN(count, done));
}

/* The kernel has itself moved on any file offsets. */
struct syscall transfer_call_for_rest(const struct syscall *call, struct range rest,
				      address_t description)
{
	const struct transfer_call *row = transfer_call_of(call);
	struct syscall second = *call;
	if (row->data)
		second.arguments[row->data - 1] =
			row->layout == LAYOUT_BYTES ? rest.begin : description;
	if (row->count)
		second.arguments[row->count - 1] =
			row->layout == LAYOUT_IOVECS ? 1 : rest.end - rest.begin;
	return second;
}

/* Most reads are short, so it would cost too much to ask what each one has read from. */
bool transfer_call_may_be_cut(const struct syscall *call, int memory_fd,
			      const struct thread *thread, uint64_t done)
{
	const struct transfer_call *row = transfer_call_of(call);
	if (!row || call->number == SYS_read)
		return false;
	struct range rest = transfer_call_rest(call, memory_fd, done);
	return rest.begin < rest.end &&
	       (!row->descriptor ||
		channel_may_break(thread_tid(thread), transfer_call_descriptor(call),
				  row->kind == KIND_SENDS_FILE));
}
