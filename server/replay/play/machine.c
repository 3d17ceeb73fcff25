#include "server/replay/play/machine.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "server/process/proc.h"

#define FILTER_AT (MACHINE_OWN_PAGE + 64)
#define PROGRAM_AT (MACHINE_OWN_PAGE + 16)
/* A copy is a child of ours, and not of the process that it was made from. */
#define COPY_FLAGS (CLONE_PARENT | SIGCHLD)
#define THREAD_FLAGS (CLONE_VM | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD)

#define INJECT(process, number, ...)                                                               \
	error_wrap(thread_inject(machine_thread(process), NULL, number,                            \
				 (const uint64_t[6]){__VA_ARGS__}),                                \
		   "%s in the replay process", &#number[strlen("SYS_")])

#define LOAD_FIELD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define ALLOW_IF(value)                                                                            \
	BPF_JUMP(BPF_JMP | BPF_JEQ, value, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)
#define KILL_UNLESS(value)                                                                         \
	BPF_JUMP(BPF_JMP | BPF_JEQ, value, 1, 0), BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS)

/* The process may change its own memory, wait for the translator, and make a thread or a copy of
 * itself. The only descriptor that it can get is the translator's memory file. Advice from
 * MADV_HWPOISON up would let root take the machine's pages out of use. */
static const struct sock_filter filter[] = {
	LOAD_FIELD(arch),
	KILL_UNLESS(AUDIT_ARCH_X86_64),
	LOAD_FIELD(nr),
	ALLOW_IF(SYS_futex),
	ALLOW_IF(SYS_mmap),
	ALLOW_IF(SYS_munmap),
	ALLOW_IF(SYS_mprotect),
	ALLOW_IF(SYS_mremap),
	ALLOW_IF(SYS_memfd_create),
	ALLOW_IF(SYS_close),
	ALLOW_IF(SYS_restart_syscall),
	BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_madvise, 0, 4),
	LOAD_FIELD(args[2]),
	BPF_JUMP(BPF_JMP | BPF_JGE, MADV_HWPOISON, 0, 1),
	BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
	BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	KILL_UNLESS(SYS_clone),
	LOAD_FIELD(args[0]),
	ALLOW_IF(THREAD_FLAGS),
	KILL_UNLESS(COPY_FLAGS),
	BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
};

static struct error *make_own_page(struct process *process)
{
	static const uint8_t code[] = {0x0f, 0x05, 0xcc}; /* syscall ; int3 */
	const struct sock_fprog program = {ARRAY_SIZE(filter), (struct sock_filter *)FILTER_AT};
	TRY(INJECT(process, SYS_mmap, MACHINE_OWN_PAGE, PAGE_BYTES, PROT_READ | PROT_EXEC,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1));
	TRY(process_write(process, MACHINE_OWN_PAGE, code, sizeof(code)));
	TRY(process_write(process, FILTER_AT, filter, sizeof(filter)));
	return process_write(process, PROGRAM_AT, &program, sizeof(program));
}

/* The process starts as our own program, of which it runs nothing. */
struct error *machine_create(struct tracer *tracer, struct process **result)
{
	struct launch launch = {
		(char *[]){"/proc/self/exe", NULL}, (char *[]){NULL},        "/", {-1, -1, -1},
		.own_process_group = true,          .dies_with_tracer = true};
	TRY(tracer_launch(tracer, &launch, result));
	struct process *process = *result;
	/* A kill by the filter would dump a core. At a limit of 1, not even a pipe is given one. */
	const struct rlimit no_core = {1, 1};
	if (prlimit(process_pid(process), RLIMIT_CORE, &no_core, NULL) < 0 && errno != EPERM)
		return error_errno(errno, "cannot limit the replay process");
	TRY(make_own_page(process));
	for (int fd = 0; fd < proc_status_number(process_pid(process), "FDSize", 10); fd++) {
		AUTO_FREE char *link = xasprintf("/proc/%d/fd/%d", process_pid(process), fd);
		if (readlink(link, &(char){0}, 1) > 0)
			TRY(INJECT(process, SYS_close, fd));
	}
	TRY(INJECT(process, SYS_munmap, MACHINE_OWN_PAGE + PAGE_BYTES,
		   (UINT64_C(1) << 47) - MACHINE_OWN_PAGE - 2 * PAGE_BYTES));
	/* The translator must start first, or it would take our filter for one that it cannot read.
	 */
	translator_start(machine_thread(process), RING_OVERRUN);
	translator_assume_plain(machine_thread(process));
	TRY(INJECT(process, SYS_prctl, PR_SET_NO_NEW_PRIVS, 1));
	return INJECT(process, SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, PROGRAM_AT);
}

bool machine_wait(struct tracer *tracer, struct event *event, int fd, int milliseconds)
{
	struct pollfd watched[] = {{tracer_fd(tracer), POLLIN}, {fd, POLLIN}};
	while (!tracer_next_event(tracer, event))
		if (poll(watched, ARRAY_SIZE(watched), milliseconds) == 0 || watched[1].revents)
			return false;
	return true;
}

/* Stores the id of the new thread or process, or 0. The call is stepped rather than injected, so
 * that the tracer and the translator take the child on. */
static struct error *spawn(struct thread *thread, uint64_t flags, pid_t *child)
{
	struct tracer *tracer = process_tracer(thread_process(thread));
	struct user_regs_struct saved = *thread_registers(thread), call = saved;
	call.rip = MACHINE_OWN_PAGE;
	call.rax = SYS_clone;
	call.rdi = flags;
	call.rsi = 0;
	call.orig_rax = -1;
	TRY(thread_set_registers(thread, &call));
	struct event spawned, returned = {0};
	thread_resume(thread, &(struct resume){.step = true, .clone_event = true});
	machine_wait(tracer, &spawned, -1, -1);
	if (spawned.kind == EVENT_FORK || spawned.kind == EVENT_CLONE) {
		thread_resume(thread, &(struct resume){.step = true});
		machine_wait(tracer, &returned, -1, -1);
	}
	*child = returned.kind == EVENT_STEPPED ? spawned.child : 0;
	return *child || spawned.kind == EVENT_STEPPED ? thread_set_registers(thread, &saved)
						       : NULL;
}

struct error *machine_copy(struct process *process, struct process **copy)
{
	struct tracer *tracer = process_tracer(process);
	pid_t child = 0;
	TRY(spawn(machine_thread(process), COPY_FLAGS, &child));
	*copy = child ? tracer_find_process(tracer, child) : NULL;
	if (!*copy)
		return error_new("cannot copy the replay process");
	return thread_set_registers(machine_thread(*copy),
				    thread_registers(machine_thread(process)));
}

struct error *machine_add_thread(struct process *process, struct thread **added)
{
	struct tracer *tracer = process_tracer(process);
	pid_t child = 0;
	TRY(spawn(process_next_thread(process, NULL), THREAD_FLAGS, &child));
	*added = child ? tracer_find_thread(tracer, child) : NULL;
	return *added ? NULL : error_new("cannot make a thread in the replay process");
}

struct error *machine_change_pages(struct process *process, const struct value_record *record)
{
	const struct value_pages *pages = (const void *)(record + 1);
	struct range range = range_sized(record->address, pages->bytes);
	if (range_contains(range, MACHINE_OWN_PAGE))
		return error_new("the program uses the address %#x, which replay needs",
				 MACHINE_OWN_PAGE);
	translator_forget_mappings(process_space(process), range);
	switch (record->kind) {
	case VALUE_MAP:
		return INJECT(process, SYS_mmap, range.begin, pages->bytes, pages->protection,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1);
	case VALUE_PROTECT:
		return INJECT(process, SYS_mprotect, range.begin, pages->bytes, pages->protection);
	case VALUE_SHARE: /* The replay then cannot use a byte that it does not have. */
		return INJECT(process, SYS_mprotect, range.begin, pages->bytes, PROT_NONE);
	case VALUE_DISCARD:
		return INJECT(process, SYS_madvise, range.begin, pages->bytes, MADV_DONTNEED);
	default:
		return INJECT(process, SYS_munmap, range.begin, pages->bytes);
	}
}
