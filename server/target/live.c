/* Creates the live target, and reads and writes its processes. The run, launch and record
 * capabilities have a file each. */
#include "server/target/live.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "server/save/chunks.h"
#include "server/target/live_internal.h"

struct error *live_get_thread(struct target *target, pid_t tid, struct thread **thread)
{
	*thread = live_thread(target, tid);
	return *thread ? NULL : error_errno(ESRCH, "thread %d", tid);
}

/* Once the leader has exited, /proc shows a process only through its other threads. */
static pid_t living_tid(struct target *target, pid_t pid)
{
	struct process *process = live_process(target, pid);
	return process ? process_live_tid(process) : pid;
}

static void destroy(struct target *target)
{
	struct live *live = live_of(target);
	live_reclaim_terminal(live, live->has_terminal);
	thread_choice_destroy(live->choice);
	tracer_destroy(live->tracer);
	live_past_destroy(live);
	recording_destroy(live->recording);
	core_trace_destroy(live->core_trace);
	vector_deinit(&live->deferred);
	free(live);
}

static struct target_thread summarize(const struct thread *thread)
{
	return (struct target_thread){process_host(thread_process(thread)), thread_tid(thread),
				      thread_is_resumed(thread)};
}

static void list_threads(struct target *target, thread_list *threads)
{
	struct tracer *tracer = live_of(target)->tracer;
	for (struct thread *thread = NULL; (thread = tracer_next_thread(tracer, thread));)
		if (!process_is_unannounced(thread_process(thread)) &&
		    !thread_is_unannounced(thread))
			vector_push(threads, summarize(thread));
}

static bool find_thread(struct target *target, pid_t tid, struct target_thread *found)
{
	struct thread *thread = live_thread(target, tid);
	if (thread)
		*found = summarize(thread);
	return thread;
}

static struct thread_details describe_thread(struct target *target, pid_t tid)
{
	(void)target;
	struct stat_fields stat = thread_read_stat(tid);
	struct thread_details details = {.core = (int)stat.at[STAT_CPU]};
	memcpy(details.name, stat.name, sizeof(details.name));
	return details;
}

static const struct event *last_event(struct target *target, pid_t tid)
{
	struct thread *thread = live_thread(target, tid);
	return thread ? thread_last_event(thread) : NULL;
}

static struct error *read_general(struct target *target, pid_t tid, struct registers *registers)
{
	struct thread *thread = NULL;
	TRY(live_get_thread(target, tid, &thread));
	registers->general = *thread_last_registers(thread);
	registers->known = GENERAL_ALL;
	return NULL;
}

static struct error *read_xstate(struct target *target, pid_t tid, struct buffer *xstate)
{
	struct thread *thread = NULL;
	TRY(live_get_thread(target, tid, &thread));
	return thread_read_xstate(thread, xstate);
}

static struct error *read_siginfo(struct target *target, pid_t tid, siginfo_t *info)
{
	struct thread *thread = NULL;
	TRY(live_get_thread(target, tid, &thread));
	TRY(thread_read_siginfo(thread, info));
	/* Other debuggers halt a thread with SIGSTOP, and scripts look for that in $_siginfo. */
	if (info->si_signo == SIGTRAP && info->si_code >> 8 == PTRACE_EVENT_STOP) {
		*info = (siginfo_t){.si_signo = SIGSTOP, .si_code = SI_TKILL};
		info->si_pid = getpid();
		info->si_uid = getuid();
	}
	return NULL;
}

static size_t read_memory(struct target *target, pid_t pid, address_t address, void *bytes,
			  size_t size)
{
	struct process *process = live_process(target, pid);
	return process ? process_read(process, address, bytes, size) : 0;
}

static struct error *read_auxv(struct target *target, pid_t pid, struct buffer *auxv)
{
	return proc_read(living_tid(target, pid), "auxv", auxv);
}

static struct error *read_executable(struct target *target, pid_t pid, struct buffer *path)
{
	AUTO_FREE char *link = xasprintf("/proc/%d/exe", living_tid(target, pid));
	ssize_t size = readlink(link, (char *)buffer_reserve(path, PATH_MAX), PATH_MAX);
	if (size < 0)
		return error_errno(errno, "cannot read %s", link);
	path->size += size;
	/* If the file has been deleted, as by an upgrade, the link itself still opens the program
	 * that runs, so GDB gets the link's name. */
	struct stat status;
	if (stat(link, &status) == 0 && status.st_nlink == 0) {
		path->size -= size;
		buffer_append_text(path, link);
	}
	return NULL;
}

static bool in_other_mount_namespace(pid_t tid)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/ns/mnt", tid);
	struct stat ours;
	struct stat theirs;
	return stat("/proc/self/ns/mnt", &ours) == 0 && stat(path, &theirs) == 0 &&
	       ours.st_ino != theirs.st_ino;
}

/* A container's libraries are found under its root, and so are the targets of its absolute links.
 * Paths under /proc stay the stub's own, because GDB names them by the process ids that we gave
 * it. */
static int open_file(struct target *target, pid_t pid, const char *path, int flags, mode_t mode)
{
	pid_t tid = pid ? living_tid(target, pid) : 0;
	if (!tid || path[0] != '/' || !strncmp(path, "/proc/", 6) || !in_other_mount_namespace(tid))
		return open(path, flags, mode);
	int root = proc_open(tid, "root", O_PATH | O_DIRECTORY);
	if (root < 0)
		return -1;
	struct open_how how = {.flags = flags, .mode = mode, .resolve = RESOLVE_IN_ROOT};
	int fd = (int)syscall(SYS_openat2, root, path, &how, sizeof(how));
	if (fd < 0 && errno == ENOSYS)
		fd = openat(root, path + strspn(path, "/"), flags, mode);
	int cause = errno;
	close(root);
	errno = cause;
	return fd;
}

static uint64_t history_size(struct target *target, pid_t tid)
{
	struct thread *thread = live_thread(target, tid);
	uint64_t size = thread ? recording_size(thread) : 0;
	return size && thread_choice_includes(live_of(target)->choice, thread) ? size : 0;
}

static struct error *read_history(struct target *target, pid_t tid,
				  const struct history_mark *since, history_fn *use, void *context)
{
	struct thread *thread = NULL;
	TRY(live_get_thread(target, tid, &thread));
	return recording_read(live_of(target)->recording, thread, since, use, context);
}

static void describe(struct target *target, struct buffer *text)
{
	recording_describe(live_of(target)->recording, live_of(target)->choice, text);
}

const struct target_ops live_ops = {
	.destroy = destroy,
	.list_threads = list_threads,
	.find_thread = find_thread,
	.describe_thread = describe_thread,
	.last_event = last_event,
	.read_general = read_general,
	.read_xstate = read_xstate,
	.read_siginfo = read_siginfo,
	.read_memory = read_memory,
	.read_auxv = read_auxv,
	.read_executable = read_executable,
	.open_file = open_file,
	.history_size = history_size,
	.read_history = read_history,
	.read_trace = live_read_trace,
	.describe = describe,
};

static struct error *write_general(struct target *target, pid_t tid,
				   const struct user_regs_struct *general)
{
	struct thread *thread = NULL;
	TRY(live_get_thread(target, tid, &thread));
	return thread_set_registers(thread, general);
}

static struct error *write_xstate(struct target *target, pid_t tid, const struct buffer *xstate)
{
	struct thread *thread = NULL;
	TRY(live_get_thread(target, tid, &thread));
	return thread_write_xstate(thread, xstate);
}

static struct error *write_siginfo(struct target *target, pid_t tid, const siginfo_t *info)
{
	struct thread *thread = NULL;
	TRY(live_get_thread(target, tid, &thread));
	return thread_write_siginfo(thread, info);
}

static struct error *write_memory(struct target *target, pid_t pid, address_t address,
				  const void *bytes, size_t size)
{
	struct process *process = live_process(target, pid);
	return process ? process_write(process, address, bytes, size)
		       : error_errno(ESRCH, "process %d", pid);
}

const struct target_write live_write_ops = {
	.general = write_general,
	.xstate = write_xstate,
	.siginfo = write_siginfo,
	.memory = write_memory,
};

struct error *live_target_create(const struct live_options *options, struct target **target)
{
	struct live *live = xcalloc(1, sizeof(*live));
	live->target = (struct target){&live_ops,        &live_run_ops,    &live_write_ops,
				       &live_launch_ops, &live_record_ops, xsave_layout_of_host()};
	live->options = *options;
	live->options.record |= options->values;
	if (options->values)
		live->options.recording.needs |= RECORDER_TRANSLATES;
	live->core_trace = core_trace_create();
	live->options.recording.sink = core_trace_sink(live->core_trace);
	struct error *error = tracer_create(&live->tracer);
	if (!error)
		error = recording_create(live->tracer, &live->options.recording, &live->recording);
	if (!error && options->values)
		error = live_past_create(live);
	if (error) {
		destroy(&live->target);
		return error;
	}
	live->choice = thread_choice_create(live->tracer, live->recording, options->threads);
	core_trace_set_choice(live->core_trace, live->choice);
	*target = &live->target;
	return NULL;
}
