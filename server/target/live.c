#include "server/target/live.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "server/process/proc.h"
#include "server/target/live_internal.h"

static struct error *get_thread(struct target *target, pid_t tid, struct thread **thread)
{
	*thread = tracer_find_thread(live_of(target)->tracer, tid);
	return *thread ? NULL : error_errno(ESRCH, "thread %d", tid);
}

static struct error *get_process(struct target *target, pid_t pid, struct process **process)
{
	*process = tracer_find_process(live_of(target)->tracer, pid);
	return *process ? NULL : error_errno(ESRCH, "process %d", pid);
}

/* Once the leader has exited, /proc shows a process only through its other threads. */
static pid_t living_tid(struct target *target, pid_t pid)
{
	struct process *process = tracer_find_process(live_of(target)->tracer, pid);
	struct thread *thread = process ? process_next_thread(process, NULL) : NULL;
	return thread ? thread_tid(thread) : pid;
}

static void destroy(struct target *target)
{
	struct live *live = live_of(target);
	live_reclaim_terminal(live, live->has_terminal);
	thread_choice_destroy(live->choice);
	tracer_destroy(live->tracer);
	if (live->recording)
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
	for (struct process *process = NULL; (process = tracer_next_process(tracer, process));) {
		if (process_is_unannounced(process))
			continue;
		for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));)
			if (!thread_is_unannounced(thread))
				vector_push(threads, summarize(thread));
	}
}

static bool find_thread(struct target *target, pid_t tid, struct target_thread *found)
{
	struct thread *thread = tracer_find_thread(live_of(target)->tracer, tid);
	if (thread)
		*found = summarize(thread);
	return thread;
}

/* /proc/TID/stat would add up the times of the whole process, for each of its threads. */
static void describe_thread(struct target *target, pid_t tid, struct thread_details *details)
{
	(void)target;
	const int core_field = 39;
	char text[1024];
	snprintf(text, sizeof(text), "task/%d/stat", tid);
	AUTO_CLOSE int fd = proc_open(tid, text, O_RDONLY);
	ssize_t size = fd < 0 ? 0 : read(fd, text, sizeof(text) - 1);
	text[MAX(size, 0)] = '\0';
	const char *name = strchr(text, '(');
	const char *field = strrchr(text, ')');
	if (!name || !field)
		return;
	snprintf(details->name, sizeof(details->name), "%.*s", (int)(field - name - 1), name + 1);
	for (int number = 2; field && number < core_field; number++)
		field = strchr(field + 1, ' ');
	if (field)
		details->core = (int)strtol(field, NULL, 10);
}

static const struct event *last_event(struct target *target, pid_t tid)
{
	struct thread *thread = tracer_find_thread(live_of(target)->tracer, tid);
	return thread ? thread_last_event(thread) : NULL;
}

static struct error *read_general(struct target *target, pid_t tid, struct registers *registers)
{
	struct thread *thread = NULL;
	TRY(get_thread(target, tid, &thread));
	registers->general = *thread_registers(thread);
	registers->known = GENERAL_ALL;
	return NULL;
}

static struct error *read_xstate(struct target *target, pid_t tid, struct buffer *xstate)
{
	struct thread *thread = NULL;
	TRY(get_thread(target, tid, &thread));
	return thread_read_xstate(thread, xstate);
}

static struct error *read_siginfo(struct target *target, pid_t tid, siginfo_t *info)
{
	struct thread *thread = NULL;
	TRY(get_thread(target, tid, &thread));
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
	struct process *process = tracer_find_process(live_of(target)->tracer, pid);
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
	/* As after an upgrade. The link itself still opens the file that runs. */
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
 * /proc stays ours, because GDB asks for it by the process ids that we gave. */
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
	struct thread *thread = tracer_find_thread(live_of(target)->tracer, tid);
	uint64_t size = thread ? recording_size(thread) : 0;
	return size && thread_choice_includes(live_of(target)->choice, thread) ? size : 0;
}

static struct error *read_history(struct target *target, pid_t tid,
				  const struct history_mark *since, history_fn *use, void *context)
{
	struct thread *thread = NULL;
	TRY(get_thread(target, tid, &thread));
	return recording_read(live_of(target)->recording, thread, since, use, context);
}

static void describe(struct target *target, struct buffer *text)
{
	recording_describe(live_of(target)->recording, live_of(target)->choice, text);
}

static const struct target_ops live_ops = {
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

static bool was_attached(struct target *target, pid_t pid)
{
	struct process *process = tracer_find_process(live_of(target)->tracer, pid);
	return process && process_was_attached(process);
}

static struct process *find_guest(struct live *live, pid_t host)
{
	struct process *process = NULL;
	while ((process = tracer_next_process(live->tracer, process)) &&
	       (process_host(process) != host || process_pid(process) == host))
		;
	return process;
}

static void release(struct target *target, pid_t pid, void (*how)(struct process *process))
{
	struct live *live = live_of(target);
	struct process *process = tracer_find_process(live->tracer, pid);
	if (process)
		how(process);
	while ((process = find_guest(live, pid)))
		how(process);
	live_reclaim_terminal(live, pid);
}

static void kill_process(struct target *target, pid_t pid)
{
	release(target, pid, process_kill);
}

static void detach_process(struct target *target, pid_t pid)
{
	release(target, pid, process_detach);
}

static struct tracer_policy *policy(struct target *target)
{
	return tracer_policy(live_of(target)->tracer);
}

static int event_fd(struct target *target)
{
	return tracer_fd(live_of(target)->tracer);
}

/* A guest, which is a process shown as a thread of its host, is let go once it no longer shares the
 * host's memory. */
static void show_as_thread(struct live *live, struct event *event)
{
	pid_t host = event->host;
	bool left = event->kind == EVENT_EXITED || event->kind == EVENT_EXEC;
	struct process *process;
	if (!host) {
		while (left && (process = find_guest(live, event->pid)))
			process_detach(process);
		return;
	}
	if (left && (process = tracer_find_process(live->tracer, event->pid)))
		process_detach(process);
	if (left)
		event->kind = EVENT_THREAD_EXITED;
	event->pid = host;
}

static bool next_event(struct target *target, struct event *event)
{
	struct live *live = live_of(target);
	if (live->deferred.count) {
		*event = live->deferred.items[0];
		vector_remove(&live->deferred, 0);
	} else if (!thread_choice_next_event(live->choice, event)) {
		return false;
	}
	event->thread = NULL;
	show_as_thread(live, event);
	if (event->kind == EVENT_EXITED)
		live_reclaim_terminal(live, event->pid);
	return true;
}

static bool any_resumed(struct target *target)
{
	return live_of(target)->deferred.count || tracer_any_resumed(live_of(target)->tracer);
}

static void resume(struct target *target, pid_t tid, const struct resume *how)
{
	struct thread *thread = tracer_find_thread(live_of(target)->tracer, tid);
	live_lend_terminal(live_of(target));
	if (thread)
		thread_resume(thread, how);
}

static void pass_breakpoint(struct target *target, pid_t tid)
{
	struct thread *thread = tracer_find_thread(live_of(target)->tracer, tid);
	if (thread)
		thread_pass_breakpoint(thread);
}

static void request_halt(struct target *target, pid_t tid)
{
	struct thread *thread = tracer_find_thread(live_of(target)->tracer, tid);
	if (thread)
		thread_request_halt(thread);
}

static void halt_all(struct target *target)
{
	tracer_halt_all(live_of(target)->tracer);
}

static struct error *write_general(struct target *target, pid_t tid,
				   const struct user_regs_struct *general)
{
	struct thread *thread = NULL;
	TRY(get_thread(target, tid, &thread));
	return thread_set_registers(thread, general);
}

static struct error *write_xstate(struct target *target, pid_t tid, const struct buffer *xstate)
{
	struct thread *thread = NULL;
	TRY(get_thread(target, tid, &thread));
	return thread_write_xstate(thread, xstate);
}

static struct error *write_siginfo(struct target *target, pid_t tid, const siginfo_t *info)
{
	struct thread *thread = NULL;
	TRY(get_thread(target, tid, &thread));
	return thread_write_siginfo(thread, info);
}

static struct error *write_memory(struct target *target, pid_t pid, address_t address,
				  const void *bytes, size_t size)
{
	struct process *process = NULL;
	TRY(get_process(target, pid, &process));
	return process_write(process, address, bytes, size);
}

/* A process that was killed from outside takes any breakpoint. GDB resumes only once they are all
 * in, and only a resume tells it of the death. */
static struct error *set_breakpoint(struct target *target, pid_t pid, enum breakpoint_kind kind,
				    struct range range, bool inserted)
{
	struct process *process = tracer_find_process(live_of(target)->tracer, pid);
	if (!process || !process_next_thread(process, NULL))
		return NULL;
	return (inserted ? process_insert_breakpoint : process_remove_breakpoint)(
		process, OWNER_DEBUGGER, kind, range.begin, range.end - range.begin);
}

static struct error *start_recording(struct target *target, pid_t tid, uint64_t size)
{
	struct thread *thread = NULL;
	TRY(get_thread(target, tid, &thread));
	return thread_choice_start(live_of(target)->choice, thread, size);
}

static void stop_recording(struct target *target, pid_t tid)
{
	struct thread *thread = tracer_find_thread(live_of(target)->tracer, tid);
	if (thread)
		thread_choice_stop(live_of(target)->choice, thread);
}

static struct error *pick_threads(struct target *target, const char *glob, bool on,
				  struct buffer *text)
{
	return thread_choice_pick(live_of(target)->choice, glob, on, text);
}

static const struct target_control live_control = {
	.launch = live_launch,
	.attach = live_attach,
	.was_attached = was_attached,
	.kill = kill_process,
	.detach = detach_process,
	.policy = policy,
	.event_fd = event_fd,
	.next_event = next_event,
	.any_resumed = any_resumed,
	.resume = resume,
	.pass_breakpoint = pass_breakpoint,
	.request_halt = request_halt,
	.halt_all = halt_all,
	.write_general = write_general,
	.write_xstate = write_xstate,
	.write_siginfo = write_siginfo,
	.write_memory = write_memory,
	.set_breakpoint = set_breakpoint,
	.start_recording = start_recording,
	.stop_recording = stop_recording,
	.save_core = live_save_core,
	.pick_threads = pick_threads,
};

struct error *live_target_create(const struct live_options *options, struct target **target)
{
	struct live *live = xcalloc(1, sizeof(*live));
	live->target = (struct target){&live_ops, &live_control, xsave_layout_of_host()};
	live->options = *options;
	live->core_trace = core_trace_create();
	live->options.recording.sink = core_trace_sink(live->core_trace);
	struct error *error = tracer_create(&live->tracer);
	if (!error)
		error = recording_create(live->tracer, &live->options.recording, &live->recording);
	if (error)
		destroy(&live->target);
	else
		live->choice =
			thread_choice_create(live->tracer, live->recording, options->threads);
	*target = error ? NULL : &live->target;
	return error;
}
