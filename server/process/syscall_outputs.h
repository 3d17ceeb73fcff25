/* Works out which of the caller's memory a system call wrote, once the call has returned. */
#pragma once

#include "base/vector.h"
#include "server/process/syscall_table.h"

typedef VECTOR(struct range) range_list;

/* Reads the program's memory. `read` returns how many bytes could be read. */
struct memory_reader {
	size_t (*read)(void *context, address_t address, void *bytes, size_t size);
	void *context;
};

enum syscall_outputs {
	/* The ranges hold everything that the call wrote. */
	OUTPUTS_KNOWN,
	/* The call may have written memory that cannot be named. */
	OUTPUTS_UNKNOWN,
	/* The call has arranged for the kernel or another party to write memory at later moments.
	 */
	OUTPUTS_LATER,
};

/* Appends to `written` each range that the call may have written. `result` may be a negative errno
 * or one of the kernel's restart codes. The function keeps no state, so any thread may call it, but
 * the program must not have changed the call's iovecs, headers or lengths since the call returned.
 *
 * The ranges are not empty and are in no order. They may overlap, hold bytes that were not written,
 * and reach into unmapped memory. They stay within the buffers that the program passed, unless the
 * kernel has replaced a buffer's length with a greater one.
 *
 * The ranges leave out what follows from a change to a mapping or to a mapped file, an exec, a
 * signal frame, the rseq area, the child's side of a clone, a thread's exit, and writes that are
 * aimed at a process, as by process_vm_writev. For restart_syscall, pass the original call.
 *
 * A count of bytes in the result is believed. The kernel can write beyond that count in a read with
 * O_DIRECT, in a read that a fault cut short, and for a datagram that it drops for a bad checksum.
 * A caller that suspects one of those cases can pass -EFAULT, which gives the whole buffers. */
enum syscall_outputs syscall_outputs(const struct syscall *call, int64_t result,
				     struct memory_reader memory, range_list *written);
