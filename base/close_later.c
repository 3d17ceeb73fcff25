#include "base/close_later.h"

#include <string.h>
#include <sys/socket.h>

#include "base/util.h"

/* A thread of ours could do the closing, but our exit would wait for it. So the descriptor is sent
 * to a socket, along with that socket itself. Nothing else then refers to either, and the kernel
 * collects both on a thread of its own. If any step fails, the descriptor is simply closed. */
void close_later(int fd)
{
	AUTO_CLOSE int closed = fd;
	int ends[2];
	if (closed < 0 || socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, ends) < 0)
		return;
	const int sent[] = {closed, ends[1]};
	union {
		struct cmsghdr head;
		char bytes[CMSG_SPACE(sizeof(sent))];
	} control = {{CMSG_LEN(sizeof(sent)), SOL_SOCKET, SCM_RIGHTS}};
	memcpy(CMSG_DATA(&control.head), sent, sizeof(sent));
	sendmsg(ends[0],
		&(struct msghdr){.msg_control = &control, .msg_controllen = sizeof(control)},
		MSG_DONTWAIT);
	close(closed);
	closed = -1;
	close(ends[0]);
	close(ends[1]);
}
