/* What the packet handlers debug: live processes, or a saved one. An implementation embeds `struct
 * target` in its own state. Threads and processes are named by id, and any id may be stale.
 *
 * Every target can be read, through `ops`. Anything more is a capability, which a target has whole
 * or not at all. The live target has all four and a saved one has none. Where one is missing, the
 * handlers give the answers that GDB needs in order to go through a history:
 *
 *   run     breakpoints succeed and do nothing, and a resume ends at once with "no more history"
 *   write   writes are refused
 *   launch  no process can be started, and killing or detaching only ends the session
 *   record  `record btrace` gives the history that there is, which outlasts `record stop` */
#pragma once

#include <signal.h>

#include "server/process/event.h"
#include "server/target/registers.h"

struct history;
struct history_mark;
struct target;
struct tracer_policy;

/* A thread is `resumed` from target_run.resume until an event of its own is handed out, or until
 * halt_all. Otherwise it is halted, and its registers can be read. */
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

/* The hooks that every target has. Only list_libraries may be NULL. */
struct target_ops {
	void (*destroy)(struct target *target);

	/* Appends every thread, oldest first, with the threads of each process together. */
	void (*list_threads)(struct target *target, thread_list *threads);
	bool (*find_thread)(struct target *target, pid_t tid, struct target_thread *thread);
	struct thread_details (*describe_thread)(struct target *target, pid_t tid);
	/* Returns the event that halted a thread, or NULL. A new client is shown the first thread
	 * that has one. */
	const struct event *(*last_event)(struct target *target, pid_t tid);

	/* Fills in registers->general and registers->known. */
	struct error *(*read_general)(struct target *target, pid_t tid,
				      struct registers *registers);
	/* Replaces the buffer's contents with the XSAVE area, or empties it if none was saved. */
	struct error *(*read_xstate)(struct target *target, pid_t tid, struct buffer *xstate);
	struct error *(*read_siginfo)(struct target *target, pid_t tid, siginfo_t *info);
	/* Returns how many bytes could be read. */
	size_t (*read_memory)(struct target *target, pid_t pid, address_t address, void *bytes,
			      size_t size);
	/* read_auxv and read_executable append to their buffers. */
	struct error *(*read_auxv)(struct target *target, pid_t pid, struct buffer *auxv);
	struct error *(*read_executable)(struct target *target, pid_t pid, struct buffer *path);
	/* Appends a <library-list-svr4> document. If this hook is NULL, the handler reads the
	 * dynamic linker's list from the process's memory. */
	struct error *(*list_libraries)(struct target *target, pid_t pid, struct buffer *xml);
	/* Does open(2) for GDB's file requests, as process `pid` sees the path, or as the stub does
	 * if `pid` is 0. Returns -1 and sets errno on failure. GDB also reads /proc/PID/... this
	 * way. */
	int (*open_file)(struct target *target, pid_t pid, const char *path, int flags,
			 mode_t mode);

	/* Returns the size of the thread's history in bytes, or 0 if it has none. */
	uint64_t (*history_size)(struct target *target, pid_t tid);
	/* Lends the thread's history to `use`, as recording_read in server/record/recording.h
	 * does. */
	struct error *(*read_history)(struct target *target, pid_t tid,
				      const struct history_mark *since,
				      struct error *(*use)(void *context, struct history *history),
				      void *context);
	/* Appends a trace with the history of the process's threads, as a core holds one. */
	struct error *(*read_trace)(struct target *target, pid_t pid, struct buffer *trace);
	/* Appends the path of a file in which the process's programs are packed, if there is one.
	 * This hook may be NULL. */
	void (*name_packed_file)(struct target *target, struct buffer *path);
	/* Appends the text of `monitor status`. */
	void (*describe)(struct target *target, struct buffer *text);
};

/* Describes a program to start. The target borrows every field for the length of the call. */
struct launch_request {
	char *const *argv;
	const char *shell_arguments; /* text for the shell to put after argv, or NULL */
	char *const *wrapper;        /* a command that execs its arguments, or NULL */
	char *const *envp;
	const char *directory; /* NULL for the stub's own */
	bool with_shell;       /* whether a shell may be used */
	bool no_randomization;
};

/* The capability to run threads and stop them. Each hook keeps the contract of the function with a
 * like name in server/process/tracer.h, and does nothing for a thread that is gone. */
struct target_run {
	/* Returns the target's own policy, which the caller may change. */
	struct tracer_policy *(*policy)(struct target *target);
	/* Once next_event has returned false, wait for this descriptor to be readable. */
	int (*event_fd)(struct target *target);
	/* Does not block. The event's `thread` is always NULL. */
	bool (*next_event)(struct target *target, struct event *event);
	bool (*any_resumed)(struct target *target);
	void (*resume)(struct target *target, pid_t tid, const struct resume *resume);
	void (*pass_breakpoint)(struct target *target, pid_t tid);
	void (*request_halt)(struct target *target, pid_t tid);
	void (*halt_all)(struct target *target);
	/* Inserts or removes one owner's breakpoint, and leaves any other owner's in place. An
	 * owner is one bit of enum breakpoint_owner. */
	struct error *(*set_breakpoint)(struct target *target, pid_t pid, unsigned owner,
					enum breakpoint_kind kind, struct range range,
					bool inserted);
	/* Removes all the software breakpoints of one owner. */
	void (*clear_breakpoints)(struct target *target, pid_t pid, unsigned owner);
	/* Returns the set of owners that have a software breakpoint at an address. */
	unsigned (*breakpoint_owners)(struct target *target, pid_t pid, address_t address);
};

/* The capability to change memory, and the state of halted threads. */
struct target_write {
	struct error *(*general)(struct target *target, pid_t tid,
				 const struct user_regs_struct *general);
	struct error *(*xstate)(struct target *target, pid_t tid, const struct buffer *xstate);
	struct error *(*siginfo)(struct target *target, pid_t tid, const siginfo_t *info);
	struct error *(*memory)(struct target *target, pid_t pid, address_t address,
				const void *bytes, size_t size);
};

/* The capability to take on real processes of this machine, and to end or leave them. A target that
 * has this capability can also run. */
struct target_launch {
	/* After start or attach, every thread of the new process is halted. */
	struct error *(*start)(struct target *target, const struct launch_request *request,
			       pid_t *pid);
	struct error *(*attach)(struct target *target, pid_t pid);
	bool (*was_attached)(struct target *target, pid_t pid);
	/* Neither kill nor detach gives an event. */
	void (*kill)(struct target *target, pid_t pid);
	void (*detach)(struct target *target, pid_t pid);
};

/* The capability to record new history, and to save it. Reading a history needs no capability. */
struct target_record {
	/* `size` is in bytes, and 0 for no preference. */
	struct error *(*start)(struct target *target, pid_t tid, uint64_t size);
	/* Drops the thread's history. */
	void (*stop)(struct target *target, pid_t tid);
	/* Starts or stops recording the threads whose name or id matches `glob`, and appends a
	 * message for the user. */
	struct error *(*pick_threads)(struct target *target, const char *glob, bool on,
				      struct buffer *text);
	/* Saves the thread's process, under a default name if `path` is NULL, and appends a message
	 * that names the file. */
	struct error *(*save_core)(struct target *target, pid_t tid, const char *path,
				   struct buffer *text);
};

struct target {
	const struct target_ops *ops;
	/* A capability that the target lacks is NULL. */
	const struct target_run *run;
	const struct target_write *write;
	const struct target_launch *launch;
	const struct target_record *record;
	struct xsave_layout layout; /* of the areas that read_xstate gives */
	bool runs_backwards; /* `run` heeds `backwards` in struct resume, and works in all-stop only
			      */
	struct past *past;   /* NULL unless past.h lies over the target */
};

static inline void target_destroy(struct target **target)
{
	if (*target)
		(*target)->ops->destroy(*target);
	*target = NULL;
}
