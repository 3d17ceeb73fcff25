#include "server/probe/points/goroutine.h"

/* The start of the runtime's `g`. */
struct goroutine_head {
	struct range stack;
	uint64_t guards[2];
	address_t panic, defer, machine;
	address_t saved_sp; /* while the goroutine is not on its own stack */
};

static struct goroutine_head read_head(struct process *process, address_t g)
{
	struct goroutine_head head = {0};
	process_read(process, g, &head, sizeof(head));
	return head;
}

struct goroutine_call goroutine_call_at(struct thread *thread, address_t sp)
{
	address_t g = thread_registers(thread)->r14;
	struct range stack = read_head(thread_process(thread), g).stack;
	return range_contains(stack, sp) ? (struct goroutine_call){g, stack.end - sp}
					 : (struct goroutine_call){0};
}

address_t goroutine_call_find(struct process *process, struct goroutine_call call)
{
	struct goroutine_head head = read_head(process, call.g);
	address_t sp = head.saved_sp, place = head.stack.end - call.depth;
	for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));)
		if (range_contains(head.stack, thread_registers(thread)->rsp))
			sp = thread_registers(thread)->rsp;
	return range_contains(head.stack, sp) && sp <= place ? place : 0;
}
