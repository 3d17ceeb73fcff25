#include "server/process/unwind.h"

#include "decoder/symbols/stack_walk.h"
#include "server/process/modules.h"
#include "server/process/stand_in.h"

/* A damaged stack can lead in a circle. */
#define MAX_FRAMES 65536

struct unwinder {
	struct stack_walker walker; /* Its dwfl is NULL if the process cannot be unwound. */
};

static size_t read_process(void *process, address_t address, void *bytes, size_t size)
{
	return process_read(process, address, bytes, size);
}

/* Returns 0 if it has succeeded. A module spans the mappings of its file that lie together. */
static int report_modules(Dwfl *dwfl, struct process *process)
{
	struct stand_in *stand_in = process_stand_in(process);
	if (!stand_in)
		return dwfl_linux_proc_report(dwfl, process_live_tid(process));
	CLEANUP(mapping_list_deinit) struct mapping_list maps = {0};
	error_free(process_list_mappings(process, &maps));
	for (size_t first = 0, end = 0; first < maps.all.count; first = end) {
		const struct mapping *all = maps.all.items;
		while (end < maps.all.count && all[end].inode == all[first].inode)
			end++;
		const char *file =
			all[first].inode ? stand_in->locate(stand_in, all[first].name) : NULL;
		if (file)
			dwfl_report_module(dwfl, file, all[first].range.begin,
					   all[end - 1].range.end);
	}
	return 0;
}

struct unwinder *unwinder_create(struct process *process)
{
	static const Dwfl_Callbacks files = {dwfl_linux_proc_find_elf, stack_walk_no_debuginfo};
	Dwfl *dwfl = dwfl_begin(&files);
	if (dwfl &&
	    (report_modules(dwfl, process) != 0 || dwfl_report_end(dwfl, NULL, NULL) != 0)) {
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
