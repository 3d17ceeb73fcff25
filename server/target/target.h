/* What the packet handlers debug: live processes, or a saved one. An implementation embeds `struct
 * target` in its own state. Threads and processes are named by id, and any id may be stale.
 *
 * A target without `control` is a saved one, and the handlers give it the answers that GDB needs in
 * order to replay: breakpoints succeed and do nothing, writes are refused, a resume ends at once
 * with "no more history", and the history outlasts `record stop`. */
#pragma once

#include "server/record/recording.h"
#include "server/target/registers.h"

struct target;

struct target_thread {
	pid_t pid;
	pid_t tid;
	bool resumed;
};

typedef VECTOR(struct target_thread) thread_list;

struct thread_details {
	char name[64]; /* empty if not known */
	int core;      /* -1 if not known */
};

struct target_ops {
	void (*destroy)(struct target *target);

	/* Appends every thread, each process's together, oldest first. */
	void (*list_threads)(struct target *target, thread_list *threads);
	bool (*find_thread)(struct target *target, pid_t tid, struct target_thread *thread);
	void (*describe_thread)(struct target *target, pid_t tid, struct thread_details *details);
	/* Why a halted thread stopped, or NULL. A new client is shown the first that has a reason.
	 */
	const struct event *(*last_event)(struct target *target, pid_t tid);

	/* Fills `general` and `known`. */
	struct error *(*read_general)(struct target *target, pid_t tid,
				      struct registers *registers);
	/* Leaves the buffer empty if the state was not saved. */
	struct error *(*read_xstate)(struct target *target, pid_t tid, struct buffer *xstate);
	struct error *(*read_siginfo)(struct target *target, pid_t tid, siginfo_t *info);
	/* Returns how many bytes could be had. */
	size_t (*read_memory)(struct target *target, pid_t pid, address_t address, void *bytes,
			      size_t size);
	/* These two append. */
	struct error *(*read_auxv)(struct target *target, pid_t pid, struct buffer *auxv);
	struct error *(*read_executable)(struct target *target, pid_t pid, struct buffer *path);
	/* Appends a <library-list-svr4>. If NULL, the dynamic linker's list is read from memory. */
	struct error *(*list_libraries)(struct target *target, pid_t pid, struct buffer *xml);
	/* open(2) for GDB's file requests, as process `pid` sees the path, or as we do if that is
	 * 0. Returns -1 and sets errno on failure. GDB reads /proc/PID/... this way too. */
	int (*open_file)(struct target *target, pid_t pid, const char *path, int flags,
			 mode_t mode);

	/* In bytes; 0 if the thread has no history. */
	uint64_t (*history_size)(struct target *target, pid_t tid);
	/* As recording_read. */
	struct error *(*read_history)(struct target *target, pid_t tid,
				      const struct history_mark *since, history_fn *use,
				      void *context);
	/* Appends a trace with the history of the process's threads, as a core holds one. */
	struct error *(*read_trace)(struct target *target, pid_t pid, struct buffer *trace);
	/* Appends the text of `monitor status`. */
	void (*describe)(struct target *target, struct buffer *text);
};

struct target_launch {
	char *const *argv;
	const char *shell_arguments; /* text for the shell to put after argv, or NULL */
	char *const *wrapper;        /* a command that execs its arguments, or NULL */
	char *const *envp;
	const char *directory; /* NULL: ours */
	bool with_shell;
	bool no_randomization;
};

/* Each does what its namesake in tracer.h or recording.h does. */
struct target_control {
	struct error *(*launch)(struct target *target, const struct target_launch *launch,
				pid_t *pid);
	struct error *(*attach)(struct target *target, pid_t pid);
	bool (*was_attached)(struct target *target, pid_t pid);
	void (*kill)(struct target *target, pid_t pid);
	void (*detach)(struct target *target, pid_t pid);

	struct tracer_policy *(*policy)(struct target *target);
	int (*event_fd)(struct target *target);
	bool (*next_event)(struct target *target, struct event *event);
	bool (*any_resumed)(struct target *target);
	void (*resume)(struct target *target, pid_t tid, const struct resume *resume);
	void (*pass_breakpoint)(struct target *target, pid_t tid);
	void (*request_halt)(struct target *target, pid_t tid);
	void (*halt_all)(struct target *target);

	struct error *(*write_general)(struct target *target, pid_t tid,
				       const struct user_regs_struct *general);
	struct error *(*write_xstate)(struct target *target, pid_t tid,
				      const struct buffer *xstate);
	struct error *(*write_siginfo)(struct target *target, pid_t tid, const siginfo_t *info);
	struct error *(*write_memory)(struct target *target, pid_t pid, address_t address,
				      const void *bytes, size_t size);
	struct error *(*set_breakpoint)(struct target *target, pid_t pid, enum breakpoint_kind kind,
					struct range range, bool inserted);

	struct error *(*start_recording)(struct target *target, pid_t tid, uint64_t size);
	void (*stop_recording)(struct target *target, pid_t tid);
	/* Saves the thread's process, under a name of its own if `path` is NULL, and says where. */
	struct error *(*save_core)(struct target *target, pid_t tid, const char *path,
				   struct buffer *text);
	/* As thread_choice_pick. */
	struct error *(*pick_threads)(struct target *target, const char *glob, bool on,
				      struct buffer *text);
};

struct target {
	const struct target_ops *ops;
	const struct target_control *control; /* NULL for a saved target */
	struct xsave_layout layout;
};

static inline void target_destroy(struct target **target)
{
	if (*target)
		(*target)->ops->destroy(*target);
	*target = NULL;
}

static inline void thread_list_deinit(thread_list *threads)
{
	vector_deinit(threads);
}
