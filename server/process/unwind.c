#include "server/process/unwind.h"

#include <elfutils/libdwfl.h>

#include "server/process/modules.h"

/* A damaged stack can lead in a circle. */
#define MAX_FRAMES 65536

struct unwinder {
	struct process *process;
	Dwfl *dwfl;            /* NULL if the process cannot be unwound */
	struct thread *thread; /* being read */
};

static int find_no_debuginfo(Dwfl_Module *module, void **context, const char *name, Dwarf_Addr base,
			     const char *file, const char *link, GElf_Word checksum, char **found)
{
	(void)module, (void)context, (void)name, (void)base;
	(void)file, (void)link, (void)checksum, (void)found;
	return -1;
}

static pid_t list_no_threads(Dwfl *dwfl, void *context, void **thread)
{
	(void)dwfl, (void)context, (void)thread;
	return 0;
}

static bool get_thread(Dwfl *dwfl, pid_t tid, void *context, void **thread)
{
	(void)dwfl, (void)tid;
	*thread = ((struct unwinder *)context)->thread;
	return true;
}

static bool read_word(Dwfl *dwfl, Dwarf_Addr address, Dwarf_Word *word, void *context)
{
	(void)dwfl;
	const struct unwinder *unwinder = context;
	return process_read(unwinder->process, address, word, sizeof(*word)) == sizeof(*word);
}

static bool set_registers(Dwfl_Thread *handle, void *thread)
{
	const struct user_regs_struct *r = thread_registers(thread);
	const Dwarf_Word in_dwarf_order[] = {r->rax, r->rdx, r->rcx, r->rbx, r->rsi, r->rdi,
					     r->rbp, r->rsp, r->r8,  r->r9,  r->r10, r->r11,
					     r->r12, r->r13, r->r14, r->r15, r->rip};
	return dwfl_thread_state_registers(handle, 0, ARRAY_SIZE(in_dwarf_order), in_dwarf_order);
}

struct unwinder *unwinder_create(struct process *process)
{
	static const Dwfl_Callbacks files = {.find_elf = dwfl_linux_proc_find_elf,
					     .find_debuginfo = find_no_debuginfo};
	static const Dwfl_Thread_Callbacks threads = {.next_thread = list_no_threads,
						      .get_thread = get_thread,
						      .memory_read = read_word,
						      .set_initial_registers = set_registers};
	struct unwinder *unwinder = xcalloc(1, sizeof(*unwinder));
	unwinder->process = process;
	pid_t tid = process_live_tid(process);
	Dwfl *dwfl = dwfl_begin(&files);
	if (dwfl && dwfl_linux_proc_report(dwfl, tid) == 0 &&
	    dwfl_report_end(dwfl, NULL, NULL) == 0 &&
	    dwfl_attach_state(dwfl, NULL, tid, &threads, unwinder))
		unwinder->dwfl = dwfl;
	else
		dwfl_end(dwfl);
	return unwinder;
}

void unwinder_destroy(struct unwinder **unwinder)
{
	if (*unwinder)
		dwfl_end((*unwinder)->dwfl);
	free(*unwinder);
	*unwinder = NULL;
}

static int take_frame(Dwfl_Frame *frame, void *context)
{
	struct backtrace *stack = context;
	Dwarf_Addr pc;
	if (stack->returns.count == MAX_FRAMES || !dwfl_frame_pc(frame, &pc, NULL))
		return DWARF_CB_ABORT;
	vector_push(&stack->returns, pc);
	return DWARF_CB_OK;
}

struct backtrace unwinder_read(struct unwinder *unwinder, struct thread *thread)
{
	struct backtrace stack = {.pc = thread_registers(thread)->rip};
	unwinder->thread = thread;
	stack.complete = unwinder->dwfl && dwfl_getthread_frames(unwinder->dwfl, thread_tid(thread),
								 take_frame, &stack) == 0;
	if (stack.returns.count)
		vector_remove(&stack.returns, 0);
	return stack;
}
