#include "server/record/untraceable.h"

#include <errno.h>
#include <fcntl.h>
#include <gelf.h>
#include <limits.h>
#include <linux/sched.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/auxv.h"
#include "server/process/call_path.h"
#include "server/process/proc.h"
#include "server/process/program.h"
#include "server/process/syscall_table.h"
#include "server/record/recorder.h"

static void let_go(struct process *process, const char *reason)
{
	if (!recording_skips(tracer_layers(process_tracer(process))->recording, process)) {
		notice("process %d runs on unrecorded: %s", process_pid(process), reason);
		process_stats_of(process)->unrecorded++;
	}
	process_let_go(process);
}

/* Returns whether an exec would start a program that the kernel gives other privileges. */
static bool executes_privileged(struct thread *thread, const struct syscall *call)
{
	AUTO_FREE char *path = thread_path_of_call(thread, call);
	return program_changes_privileges(path, thread_tid(thread));
}

static void before_ptrace(struct thread *thread, int request, pid_t tid)
{
	struct process *process = thread_process(thread);
	const struct thread *wanted = tracer_find_thread(process_tracer(process), tid);
	if (request == PTRACE_TRACEME)
		let_go(process, "it asks its parent to trace it");
	else if ((request == PTRACE_ATTACH || request == PTRACE_SEIZE) && wanted &&
		 thread_process(wanted) != process) /* The kernel refuses a thread's own process. */
		let_go(thread_process(wanted), "another process attaches to it");
}

static bool let_go_before(struct thread *thread, struct syscall call)
{
	struct process *process = thread_process(thread);
	if (!tracer_policy(process_tracer(process))->follow_children)
		return false;
	if (syscall_is(&call, SYSCALL_EXECS) && executes_privileged(thread, &call))
		let_go(process, "it starts a set-uid or otherwise privileged program");
	else if (call.number == SYS_ptrace)
		before_ptrace(thread, (int)call.arguments[0], (pid_t)call.arguments[1]);
	/* This is how LeakSanitizer, at exit, starts the helper that attaches to each thread. */
	else if (call.number == SYS_clone && call.arguments[0] & CLONE_UNTRACED)
		let_go(process,
		       "it makes a task that cannot be traced, as LeakSanitizer does at exit");
	return !thread_is_live(thread);
}

bool untraceable_call(struct thread *thread)
{
	return let_go_before(thread, syscall_of(thread_registers(thread)));
}

static void end_elf(Elf **elf)
{
	elf_end(*elf);
}

/* Returns whether the thread's program names ptrace, or a sanitizer that looks for leaks. The first
 * table of strings is that of the dynamic symbols, or in a static program that of all symbols. */
static bool may_call_ptrace(pid_t tid)
{
	static const char *const names[] = {"ptrace", "__asan_init", "__lsan_init"};
	AUTO_CLOSE int fd = proc_open(tid, "exe", O_RDONLY);
	elf_version(EV_CURRENT);
	CLEANUP(end_elf) Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
	GElf_Shdr header;
	Elf_Scn *section = NULL;
	do
		section = elf_nextscn(elf, section);
	while (section && (!gelf_getshdr(section, &header) || header.sh_type != SHT_STRTAB));
	const Elf_Data *strings = section ? elf_rawdata(section, NULL) : NULL;
	for (size_t i = 0; strings && strings->d_buf && i < ARRAY_SIZE(names); i++)
		if (memmem(strings->d_buf, strings->d_size, names[i], strlen(names[i]) + 1))
			return true;
	return false;
}

void untraceable_watch(struct thread *thread, bool executed)
{
	struct process *process = thread_process(thread);
	if (!thread_is_live(thread) || thread_recording_of(thread)->logger ||
	    !tracer_policy(process_tracer(process))->follow_children)
		return;
	pid_t tid = thread_tid(thread);
	thread_recording_watch(thread, WATCH_PTRACE, may_call_ptrace(tid));
	/* The kernel withholds no privileges from a program that root traces. */
	AUTO_FREE char *program = xasprintf("/proc/%d/exe", tid);
	thread_recording_watch(thread, WATCH_PRIVILEGES,
			       executed && geteuid() != 0 &&
				       program_changes_privileges(program, tid));
}

/* Finds the name by which a thread that has just called exec can run its program again. That is the
 * name that it used, unless that was a script's or a closed descriptor's. */
static void find_own_path(struct thread *thread, char path[PATH_MAX])
{
	pid_t tid = thread_tid(thread);
	CLEANUP(buffer_deinit) struct buffer auxv = {0};
	error_free(proc_read(tid, "auxv", &auxv));
	process_read(thread_process(thread), auxv_get(bytes_of(&auxv), AT_EXECFN), path,
		     PATH_MAX - 1);
	AUTO_FREE char *named =
		xasprintf("/proc/%d/%s/%s", tid, *path == '/' ? "root" : "cwd", path);
	AUTO_FREE char *program = xasprintf("/proc/%d/exe", tid);
	struct stat used, running;
	if (stat(named, &used) < 0 || stat(program, &running) < 0 ||
	    used.st_dev != running.st_dev || used.st_ino != running.st_ino)
		snprintf(path, PATH_MAX, "/proc/self/exe");
}

/* Makes a thread at its program's first instruction call exec again, with the arguments and the
 * environment that lie on its stack. The code that this overwrites is about to be replaced. */
static struct error *repeat_exec(struct thread *thread)
{
	static const uint8_t code[] = {
		0x0f, 0x05, /* syscall */
		0xbf, 126,
		0,    0,
		0, /* mov $126, %edi: as a shell ends if exec fails */
		0xb8, SYS_exit_group,
		0,    0,
		0,          /* mov $SYS_exit_group, %eax */
		0x0f, 0x05, /* syscall */
	};
	struct process *process = thread_process(thread);
	struct user_regs_struct registers = *thread_registers(thread);
	char path[PATH_MAX] = {0};
	find_own_path(thread, path);
	uint64_t count = 0;
	process_read(process, registers.rsp, &count, sizeof(count));
	registers.rax = SYS_execve;
	registers.rdi = registers.rsp - PATH_MAX;
	registers.rsi = registers.rsp + sizeof(count);
	registers.rdx = registers.rsi + (count + 1) * sizeof(address_t);
	TRY(process_write(process, registers.rdi, path, sizeof(path)));
	TRY(process_write(process, registers.rip, code, sizeof(code)));
	return thread_set_registers(thread, &registers);
}

void untraceable_going_on(struct thread *thread, const struct syscall *call)
{
	if (!thread_is_live(thread) || (call && let_go_before(thread, *call)))
		return;
	/* Until the exec has returned, its result would overwrite ours in rax. */
	if (!(thread_recording_of(thread)->watched & WATCH_PRIVILEGES) ||
	    (int64_t)thread_registers(thread)->rax == -ENOSYS)
		return;
	struct process *process = thread_process(thread);
	error_report(error_wrap(repeat_exec(thread),
				"process %d runs without its program's privileges",
				process_pid(process)));
	let_go(process, "it starts a set-uid or otherwise privileged program");
}
