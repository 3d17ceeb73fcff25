#include "decoder/symbols/stack_walk.h"

#include <string.h>

#include "base/util.h"

#define DWARF_STACK_POINTER 7
/* libdw wants ids for the process and the thread, and only hands them back. */
#define ANY_ID 1

struct stack_walk {
	const struct user_regs_struct *registers;
	stack_frame_fn *take;
	void *context;
	bool started;
	Dwarf_Addr last_pc;
	Dwarf_Word last_stack_pointer;
	/* libdw reads a word at a time, which in a live process would be a system call each. */
	struct range window;
	uint8_t window_bytes[2048];
};

int stack_walk_no_debuginfo(Dwfl_Module *module, void **context, const char *name, Dwarf_Addr base,
			    const char *file, const char *link, GElf_Word checksum, char **found)
{
	(void)module, (void)context, (void)name, (void)base;
	(void)file, (void)link, (void)checksum, (void)found;
	return -1;
}

static pid_t next_thread(Dwfl *dwfl, void *walker, void **walk)
{
	(void)dwfl;
	*walk = ((struct stack_walker *)walker)->walk;
	return ANY_ID;
}

static bool read_word(Dwfl *dwfl, Dwarf_Addr address, Dwarf_Word *word, void *context)
{
	(void)dwfl;
	const struct stack_walker *walker = context;
	struct stack_walk *walk = walker->walk;
	if (!range_contains(walk->window, address) || walk->window.end - address < sizeof(*word))
		walk->window = range_sized(address, walker->read(walker->context, address,
								 walk->window_bytes,
								 sizeof(walk->window_bytes)));
	if (walk->window.end - address < sizeof(*word))
		return false;
	memcpy(word, walk->window_bytes + (address - walk->window.begin), sizeof(*word));
	return true;
}

static bool set_registers(Dwfl_Thread *thread, void *walk)
{
	const struct user_regs_struct *r = ((struct stack_walk *)walk)->registers;
	const Dwarf_Word in_dwarf_order[] = {r->rax, r->rdx, r->rcx, r->rbx, r->rsi, r->rdi,
					     r->rbp, r->rsp, r->r8,  r->r9,  r->r10, r->r11,
					     r->r12, r->r13, r->r14, r->r15, r->rip};
	return dwfl_thread_state_registers(thread, 0, ARRAY_SIZE(in_dwarf_order), in_dwarf_order);
}

/* libdw starts with the innermost frame, which is no caller. On a damaged stack a frame can be its
 * own caller, and libdw would go round for ever. */
static int take_frame(Dwfl_Frame *frame, void *context)
{
	struct stack_walk *walk = context;
	Dwarf_Addr pc;
	Dwarf_Word stack_pointer = 0;
	dwfl_frame_reg(frame, DWARF_STACK_POINTER, &stack_pointer);
	if (!dwfl_frame_pc(frame, &pc, NULL))
		return DWARF_CB_ABORT;
	bool stuck = pc == walk->last_pc && stack_pointer == walk->last_stack_pointer;
	if (walk->started && (stuck || !walk->take(walk->context, pc)))
		return DWARF_CB_ABORT;
	walk->started = true;
	walk->last_pc = pc;
	walk->last_stack_pointer = stack_pointer;
	return DWARF_CB_OK;
}

bool stack_walk(struct stack_walker *walker, const struct user_regs_struct *registers,
		stack_frame_fn *take, void *context)
{
	static const Dwfl_Thread_Callbacks callbacks = {.next_thread = next_thread,
							.memory_read = read_word,
							.set_initial_registers = set_registers};
	if (!walker->attached)
		walker->attached =
			dwfl_attach_state(walker->dwfl, NULL, ANY_ID, &callbacks, walker);
	walker->walk = &(struct stack_walk){registers, take, context};
	bool complete = walker->attached &&
			dwfl_getthread_frames(walker->dwfl, ANY_ID, take_frame, walker->walk) == 0;
	walker->walk = NULL;
	return complete;
}
