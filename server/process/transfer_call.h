/* The system calls that transfer.c can finish, and what their arguments mean. Any thread of ours
 * may use these functions. `memory_fd` is the program's /proc/PID/mem. */
#pragma once

#include "server/process/syscall_table.h"
#include "server/process/tracer.h"

#define MOST_IN_ONE_CALL UINT64_C(0x7ffff000)

enum transfer_kind {
	KIND_FILLS, /* It does not wait, but looks for a signal after each page. */
	KIND_SENDS,
	KIND_RECEIVES,
	/* It copies between two descriptors, in a loop that looks for a signal each time round. A
	 * second call does just what the next round would have done. */
	KIND_SENDS_FILE,
};

/* What the argument `data` points to. */
enum transfer_layout {
	LAYOUT_NONE,
	LAYOUT_BYTES,
	LAYOUT_IOVECS,
	LAYOUT_MSGHDR,
};

/* The last four fields are numbers of arguments, from 1, or 0 if the call has no such argument. */
struct transfer_call {
	uint16_t number;
	enum transfer_kind kind;
	enum transfer_layout layout;
	uint8_t descriptor; /* Of two, this is the one that is written. */
	uint8_t data, count;
	uint8_t message_flags;
};

/* Returns NULL for any other call, and for one whose flags rule out a second call. */
const struct transfer_call *transfer_call_of(const struct syscall *call);

/* The functions below need a call for which transfer_call_of has an answer. */

/* Returns -1 for a call that has none. */
int transfer_call_descriptor(const struct syscall *call);
/* The next run of bytes after the first `done`: their addresses, or for LAYOUT_NONE their places
 * in the whole transfer. It is empty if there are none, or if a second call cannot move them. */
struct range transfer_call_rest(const struct syscall *call, int memory_fd, uint64_t done);
/* The same call for those bytes alone. For LAYOUT_IOVECS and LAYOUT_MSGHDR, `description` is the
 * address of a structure of that kind which names them. */
struct syscall transfer_call_for_rest(const struct syscall *call, struct range rest,
				      address_t description);

/* Whether a signal may be why any call of that thread has returned this count. */
bool transfer_call_may_be_cut(const struct syscall *call, int memory_fd,
			      const struct thread *thread, uint64_t done);
