#include "server/process/stand_in.h"

#include <sys/syscall.h>
#include <zlib.h>

#include "server/process/internal.h"

uint64_t stand_in_inode(const char *path)
{
	return *path == '/' ? crc32_z(0, (const uint8_t *)path, strlen(path)) + UINT64_C(1) : 0;
}

void thread_pretend_to_move(struct thread *thread)
{
	NOTIFY(thread->process->tracer, moving, thread);
}

void thread_pretend_step(struct thread *thread, const struct step *step)
{
	NOTIFY(thread->process->tracer, stepped, thread, step);
	if (step->insn.class == INSN_SYSCALL)
		thread_pretend_return(thread);
}

void thread_pretend_handler(struct thread *thread, int signal)
{
	NOTIFY(thread->process->tracer, entered_handler, thread, signal);
}

/* Observers then take the pc as it is; see thread_returned_elsewhere. */
void thread_pretend_return(struct thread *thread)
{
	thread->syscall = SYS_rt_sigreturn;
	thread_edit_registers(thread)->orig_rax = -1;
	NOTIFY(thread->process->tracer, returned, thread);
}
