#include "server/process/unwind.h"

#include "decoder/symbols/stack_walk.h"
#include "server/process/modules.h"

/* A damaged stack can lead in a circle. */
#define MAX_FRAMES 65536

struct unwinder {
	struct stack_walker walker; /* Its dwfl is NULL if the process cannot be unwound. */
};

static size_t read_process(void *process, address_t address, void *bytes, size_t size)
{
	return process_read(process, address, bytes, size);
}

struct unwinder *unwinder_create(struct process *process)
{
	static const Dwfl_Callbacks files = {dwfl_linux_proc_find_elf, stack_walk_no_debuginfo};
	Dwfl *dwfl = dwfl_begin(&files);
	if (dwfl && (dwfl_linux_proc_report(dwfl, process_live_tid(process)) != 0 ||
		     dwfl_report_end(dwfl, NULL, NULL) != 0)) {
		dwfl_end(dwfl);
		dwfl = NULL;
	}
	return xmemdup(&(struct unwinder){{dwfl, read_process, process}}, sizeof(struct unwinder));
}

void unwinder_destroy(struct unwinder **unwinder)
{
	if (*unwinder)
		dwfl_end((*unwinder)->walker.dwfl);
	free(*unwinder);
	*unwinder = NULL;
}

static bool take_frame(void *context, address_t pc)
{
	struct backtrace *stack = context;
	vector_push(&stack->returns, pc);
	return stack->returns.count + 1 < MAX_FRAMES;
}

struct backtrace unwinder_read(struct unwinder *unwinder, struct thread *thread)
{
	const struct user_regs_struct *registers = thread_registers(thread);
	struct backtrace stack = {.pc = registers->rip};
	stack.complete = unwinder->walker.dwfl &&
			 stack_walk(&unwinder->walker, registers, take_frame, &stack);
	return stack;
}
