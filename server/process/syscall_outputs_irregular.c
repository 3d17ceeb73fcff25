/* The outputs of the calls that no rule of the table describes. */
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/futex.h>
#include <linux/sched.h>
#include <sys/syscall.h>

#include "server/process/syscall_outputs_internal.h"

/* These values are newer than the oldest kernel headers that we build with. */
#define FUTEX_COMMAND_LOCK_PI2 13
#define FUTEX_FLAG_ROBUST_UNLOCK 0x200
#define FUTEX_FLAG_ROBUST_LIST32 0x400
#define FUTEX2_FLAG_NUMA 0x4
#define FUTEX2_MAX_WAITERS 128
#define HANDLE_FLAG_UNIQUE_MOUNT_ID 0x1

#define SYSFS_NAME_OF_INDEX 2
#define FILE_SYSTEM_NAME_MAX 256

/* An operation on a futex can change its word and then fail, so the result does not matter. */
static void add_futex(struct output_query *query)
{
	uint32_t operation = outputs_argument(query, 2);
	address_t word = outputs_argument(query, 1), second = outputs_argument(query, 5);
	if (operation & FUTEX_FLAG_ROBUST_UNLOCK) {
		/* The kernel releases the lock, and clears the robust list's pending entry. */
		outputs_add(query, word, sizeof(uint32_t));
		outputs_add(query, second, operation & FUTEX_FLAG_ROBUST_LIST32 ? 4 : 8);
	}
	switch (operation & ~(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME | FUTEX_FLAG_ROBUST_UNLOCK |
			      FUTEX_FLAG_ROBUST_LIST32)) {
	case FUTEX_WAIT:
	case FUTEX_WAKE:
	case FUTEX_REQUEUE:
	case FUTEX_CMP_REQUEUE:
	case FUTEX_WAIT_BITSET:
	case FUTEX_WAKE_BITSET:
		break;
	case FUTEX_LOCK_PI:
	case FUTEX_COMMAND_LOCK_PI2:
	case FUTEX_TRYLOCK_PI:
	case FUTEX_UNLOCK_PI:
		outputs_add(query, word, sizeof(uint32_t));
		break;
	case FUTEX_WAKE_OP:
	case FUTEX_WAIT_REQUEUE_PI:
	case FUTEX_CMP_REQUEUE_PI:
		outputs_add(query, second, sizeof(uint32_t));
		break;
	default:
		outputs_unknown(query);
	}
}

/* A NUMA futex has a second word, in which the kernel stores the node that it chose. */
static void add_futex_node(struct output_query *query, address_t word, uint32_t flags)
{
	if (flags & FUTEX2_FLAG_NUMA)
		outputs_add(query, word + sizeof(uint32_t), sizeof(uint32_t));
}

static void add_futex_nodes(struct output_query *query, uint32_t count)
{
	struct {
		uint64_t value;
		address_t word;
		uint32_t flags, reserved;
	} waiters[FUTEX2_MAX_WAITERS];
	if (count > ARRAY_SIZE(waiters) ||
	    !outputs_read(query, outputs_argument(query, 1), waiters, count * sizeof(*waiters)))
		return;
	for (size_t i = 0; i < count; i++)
		add_futex_node(query, waiters[i].word, waiters[i].flags);
}

/* The kernel stores a pidfd before the last checks that can fail a clone. */
static void add_clone(struct output_query *query, uint64_t flags, address_t pidfd,
		      address_t parent_tid)
{
	if (flags & CLONE_PIDFD)
		outputs_add(query, pidfd, sizeof(int));
	if (flags & CLONE_PARENT_SETTID)
		outputs_add(query, parent_tid, sizeof(pid_t));
}

static void add_clone3(struct output_query *query)
{
	struct clone_args request;
	if (outputs_read(query, outputs_argument(query, 1), &request, CLONE_ARGS_SIZE_VER0))
		add_clone(query, request.flags, request.pidfd, request.parent_tid);
}

static void add_capabilities(struct output_query *query)
{
	uint32_t version;
	if (!outputs_delivered(query) ||
	    !outputs_read(query, outputs_argument(query, 1), &version, sizeof(version)))
		return;
	size_t count = version == _LINUX_CAPABILITY_VERSION_1 ? _LINUX_CAPABILITY_U32S_1
							      : _LINUX_CAPABILITY_U32S_3;
	outputs_add(query, outputs_argument(query, 2),
		    count * sizeof(struct __user_cap_data_struct));
}

/* A handle that does not fit fails with EOVERFLOW, and its header then gives the size needed. */
static void add_file_handle(struct output_query *query)
{
	address_t address = outputs_argument(query, 3);
	struct file_handle handle;
	if ((!outputs_delivered(query) && query->result != -EOVERFLOW) ||
	    !outputs_read(query, address, &handle, sizeof(handle)))
		return;
	size_t size = outputs_delivered(query) ? MIN(handle.handle_bytes, MAX_HANDLE_SZ) : 0;
	outputs_add(query, address, sizeof(handle) + size);
	outputs_add(query, outputs_argument(query, 4),
		    outputs_argument(query, 5) & HANDLE_FLAG_UNIQUE_MOUNT_ID ? 8 : 4);
}

static void add_attribute_value(struct output_query *query)
{
	struct {
		address_t value;
		uint32_t size, flags;
	} request;
	if (outputs_delivered(query) &&
	    outputs_read(query, outputs_argument(query, 5), &request, sizeof(request)))
		outputs_add(query, request.value, MIN(request.size, outputs_count(query)));
}

static void add_file_system_name(struct output_query *query)
{
	if ((int)outputs_argument(query, 1) != SYSFS_NAME_OF_INDEX || !outputs_delivered(query))
		return;
	char name[FILE_SYSTEM_NAME_MAX];
	address_t address = outputs_argument(query, 3);
	size_t size = query->memory.read(query->memory.context, address, name, sizeof(name));
	outputs_add(query, address, strnlen(name, size) + 1);
}

/* A message is a long, which is its type, and then its text. The result counts only the text. */
static void add_queued_message(struct output_query *query)
{
	if (outputs_delivered(query))
		outputs_add(query, outputs_argument(query, 2),
			    sizeof(long) + MIN(outputs_argument(query, 3), outputs_count(query)));
}

/* get_mempolicy takes a number of nodes that is one more than the bits in the mask. */
static void add_node_mask(struct output_query *query)
{
	if (outputs_delivered(query))
		outputs_add(query, outputs_argument(query, 2),
			    align_up(outputs_argument(query, 3) - 1, 64) / 8);
}

void outputs_of_irregular_call(struct output_query *query)
{
	const uint64_t *argument = query->call->arguments;
	switch (query->call->number) {
	case SYS_ioctl:
		outputs_of_ioctl(query);
		break;
	case SYS_recvmsg:
		outputs_of_recvmsg(query);
		break;
	case SYS_recvmmsg:
		outputs_of_recvmmsg(query);
		break;
	case SYS_getsockopt:
		outputs_of_getsockopt(query);
		break;
	case SYS_setsockopt:
		outputs_of_setsockopt(query);
		break;
	case SYS_futex:
		add_futex(query);
		break;
	case NUMBER_futex_wake:
	case NUMBER_futex_wait:
		add_futex_node(query, argument[0], argument[3]);
		break;
	case NUMBER_futex_waitv:
		add_futex_nodes(query, argument[1]);
		break;
	case NUMBER_futex_requeue:
		add_futex_nodes(query, 2);
		break;
	case SYS_clone:
		add_clone(query, argument[0], argument[2], argument[2]);
		break;
	case SYS_clone3:
		add_clone3(query);
		break;
	case SYS_capget:
		add_capabilities(query);
		break;
	case SYS_name_to_handle_at:
		add_file_handle(query);
		break;
	case NUMBER_getxattrat:
		add_attribute_value(query);
		break;
	case SYS_sysfs:
		add_file_system_name(query);
		break;
	case SYS_msgrcv:
		add_queued_message(query);
		break;
	case SYS_get_mempolicy:
		add_node_mask(query);
		break;
	case SYS_mincore:
		/* The call fails at a hole in the range, after it has reported the pages before. */
		outputs_add(query, argument[2], align_up(argument[1], PAGE_BYTES) / PAGE_BYTES);
		break;
	default:
		outputs_of_option(query);
	}
}
