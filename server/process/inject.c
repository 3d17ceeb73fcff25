/* Making a stopped thread run a system call of ours. If the thread would outlive us, the call is
 * made from a trampoline, and the order of the steps is such that we may die between any two. */
#include <errno.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "server/process/internal.h"
#include "server/process/proc.h"

#define SEARCH_BYTES (1 << 20)
#define MAX_ERRNO 4095
#define RED_ZONE 128

static const uint8_t syscall_code[SYSCALL_BYTES] = {0x0f, 0x05};

static address_t search_mapping(const struct space *space, struct range range)
{
	size_t size = MIN(range.end - range.begin, SEARCH_BYTES);
	AUTO_FREE uint8_t *code = xmalloc(size);
	ssize_t got = pread(space->memory_fd, code, size, (off_t)range.begin);
	const uint8_t *found = memmem(code, MAX(got, 0), syscall_code, SYSCALL_BYTES);
	return found ? range.begin + (found - code) : 0;
}

struct error *space_find_syscall_site(struct space *space)
{
	if (space->syscall_site && space->memory_fd < 0) /* It is the parent's; see undumpable.c. */
		return NULL;
	uint8_t code[SYSCALL_BYTES];
	if (space->syscall_site &&
	    pread(space->memory_fd, code, sizeof(code), (off_t)space->syscall_site) ==
		    sizeof(code) &&
	    memcmp(code, syscall_code, sizeof(code)) == 0)
		return NULL;

	CLEANUP(mapping_list_deinit) struct mapping_list maps = {0};
	TRY(mapping_list_read(&maps, space->maps_fd));
	for (int vdso_only = 1; vdso_only >= 0; vdso_only--) {
		vector_each(mapping, &maps.all) {
			if (!mapping->executable ||
			    (vdso_only && strcmp(mapping->name, "[vdso]") != 0))
				continue;
			space->syscall_site = search_mapping(space, mapping->range);
			if (space->syscall_site)
				return NULL;
		}
	}
	return error_new("the program has no `syscall` instruction to borrow");
}

struct error *inject_advance(struct thread *thread, enum inject_goal goal)
{
	struct tracer *tracer = thread->process->tracer;
	thread_flush_registers(thread);
	thread->registers_valid = false;
	status_forget_kept(thread);
	for (int status, passed = 0;;) {
		if (goal == UNTIL_INTERRUPT)
			trace(PTRACE_INTERRUPT, thread->tid, 0, 0);
		trace(goal == UNTIL_SYSCALL ? PTRACE_SYSCALL : PTRACE_CONT, thread->tid, 0, passed);
		passed = 0;
		if (!wait_for_thread(tracer, thread->tid, &status)) {
			thread->motion = MOTION_ENDING;
			return error_errno(ESRCH, "thread %d is gone", thread->tid);
		}
		int event = status >> 16;
		if (!WIFSTOPPED(status) || event == PTRACE_EVENT_EXIT ||
		    event == PTRACE_EVENT_EXEC) {
			/* The status is left for wait_and_dispatch to act on. */
			vector_push(&tracer->waiter.backlog,
				    (struct wait_result){thread->tid, status});
			thread->motion = MOTION_ENDING;
			return error_errno(ESRCH, "thread %d has ended", thread->tid);
		}
		if (event == PTRACE_EVENT_STOP)
			thread->job_stopped = WSTOPSIG(status) != SIGTRAP;
		if (goal == UNTIL_INTERRUPT
			    ? event == PTRACE_EVENT_STOP
			    : !event && WSTOPSIG(status) ==
						(goal == UNTIL_SYSCALL ? SYSCALL_STOP : SIGTRAP))
			return NULL;
		/* SIGSTOP is the one signal that we could not block. If we sent it again later, it
		 * would undo a SIGCONT that came in between, so we defer it only when a debugger
		 * has to see it. */
		if (event == 0 && WSTOPSIG(status) == SIGSTOP && tracer->policy.job_control)
			passed = SIGSTOP;
		else if (event == 0 && WSTOPSIG(status) == SIGSTOP)
			thread->stop_deferred = true;
		else if (event == 0)
			return error_errno(EPERM, "the call raised SIG%s",
					   sigabbrev_np(WSTOPSIG(status)));
	}
}

static bool opens_descriptor(long number)
{
	return number == SYS_memfd_create || syscall_info(number)->flags & SYSCALL_OPENS;
}

/* Sets the registers for a call from the `syscall` instruction at `site`. If the thread is at the
 * entry of one of the program's calls, ours takes its place. */
static void set_up_call(struct thread *thread, address_t site, bool at_entry, long number,
			const uint64_t arguments[6])
{
	if (number == SYS_close && (int)arguments[0] == thread->injected_descriptor)
		thread->injected_descriptor = -1;
	struct user_regs_struct *registers = thread_edit_registers(thread);
	registers->rip = site + (at_entry ? SYSCALL_BYTES : 0);
	registers->eflags &= ~FLAG_TRAP;
	registers->orig_rax = at_entry ? number : -1;
	registers->rax = number;
	registers->rdi = arguments[0];
	registers->rsi = arguments[1];
	registers->rdx = arguments[2];
	registers->r10 = arguments[3];
	registers->r8 = arguments[4];
	registers->r9 = arguments[5];
	registers->rbx = (uint64_t)thread->injected_descriptor;
	thread_flush_registers(thread);
}

static struct error *call(struct thread *thread, bool at_entry, uint64_t *result, long number)
{
	if (!at_entry)
		TRY(inject_advance(thread, UNTIL_SYSCALL));
	TRY(inject_advance(thread, UNTIL_SYSCALL));
	uint64_t value = thread_registers(thread)->rax;
	if (value >= (uint64_t)-MAX_ERRNO)
		return error_errno((int)-value, "the call failed");
	if (thread->trampoline && opens_descriptor(number))
		thread->injected_descriptor = (int)value;
	if (result)
		*result = value;
	return NULL;
}

/* Finds or makes the `syscall` instruction for a call, after which the thread is to have `saved`
 * and `mask` again. */
static struct error *choose_site(struct thread *thread, long number, struct user_regs_struct saved,
				 uint64_t mask, address_t *site)
{
	restart_apply(&saved);
	if (trampoline_place(thread, &saved, mask, (struct range){0})) {
		*site = trampoline_address(thread, opens_descriptor(number) ? trampoline_open
									    : trampoline_call);
		return NULL;
	}
	TRY(space_find_syscall_site(thread->process->space));
	*site = thread->process->space->syscall_site;
	return NULL;
}

address_t thread_write_scratch(struct thread *thread, const void *bytes, size_t size)
{
	address_t copy = align_down(thread_registers(thread)->rsp - RED_ZONE - size, 16);
	int fd = thread->process->space->memory_fd;
	NOTIFY(thread->process->tracer, memory_written, thread->process->space,
	       range_sized(copy, size));
	return pwrite(fd, bytes, size, (off_t)copy) == (ssize_t)size ? copy : 0;
}

bool thread_can_inject(const struct thread *thread)
{
	return thread->stage == THREAD_ALIVE && thread->motion == MOTION_NONE &&
	       thread->stopped_at != STOPPED_AT_VFORK && thread->stopped_at != STOPPED_AT_EXIT;
}

bool thread_may_call(struct thread *thread, long number, const uint64_t arguments[6])
{
	const struct driver *driver = thread->process->tracer->driver;
	if (thread->driven && driver->permits)
		return driver->permits(thread, number, arguments);
	return !proc_has_own_seccomp(thread->tid);
}

void inject_end(struct thread *thread)
{
	const struct injection *before = thread->injection;
	/* A restart, and a job-control stop, take effect only from where signals are delivered. */
	if ((restart_is_code(before->registers.rax) || thread->job_stopped) &&
	    thread->motion == MOTION_NONE) {
		error_free(inject_advance(thread, UNTIL_INTERRUPT));
		thread->stopped_at = STOPPED_AT_TRAP;
	}
	thread_set_signal_mask(thread, before->mask);
	*thread_edit_registers(thread) = before->registers;
	thread->injection = NULL;
	/* Until our descriptor is closed, the kernel keeps the registers that would close it. */
	if (thread->injected_descriptor < 0)
		thread_secure_registers(thread);
	if (thread->stop_deferred)
		syscall(SYS_tgkill, thread->process->pid, thread->tid, SIGSTOP);
	thread->stop_deferred = false;
}

struct error *thread_inject(struct thread *thread, uint64_t *result, long number,
			    const uint64_t arguments[6])
{
	if (!thread_can_inject(thread))
		return error_errno(EBUSY, "thread %d cannot make a system call now", thread->tid);
	if (thread->stopped_at == STOPPED_AT_EVENT)
		TRY(inject_advance(thread, UNTIL_SYSCALL));
	bool at_entry = thread->stopped_at == STOPPED_AT_ENTRY;
	struct user_regs_struct saved =
		at_entry ? restart_take_back(thread) : *thread_registers(thread);
	uint64_t mask = thread_signal_mask(thread);
	address_t site = 0;
	TRY(choose_site(thread, number, saved, mask, &site));
	thread->stopped_at = STOPPED_AT_RETURN;
	thread->injection = &(struct injection){saved, mask};
	set_up_call(thread, site, at_entry, number, arguments);
	thread_set_signal_mask(thread, UINT64_MAX);

	struct error *error = call(thread, at_entry, result, number);
	inject_end(thread);
	return error;
}
