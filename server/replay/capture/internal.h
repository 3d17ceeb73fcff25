/* The state behind capture.h. */
#pragma once

#include "server/process/modules.h"
#include "server/process/syscall_outputs.h"
#include "server/replay/access_filter.h"
#include "server/replay/capture/capture.h"
#include "server/replay/capture/chaos.h"
#include "server/replay/ticks.h"
#include "server/replay/value_log.h"
#include "server/translate/call_buffer.h"

struct capturer {
	struct tracer *tracer;
	capture_log_fn *on_log;
	void *context;
	int timer_fd;
	uint64_t wake_at;   /* what the timer is set to, in CLOCK_MONOTONIC ns, or 0 */
	int inotify_fd;     /* watches the files that programs have mapped */
	size_t xsave_bytes; /* of the largest XSAVE area; cpuid is slow in a virtual machine */
	bool keeps;         /* `keeping` is set */
	struct capture_keeping keeping;
	struct repeat_table repeats; /* of the sink's logs */
	uint32_t logs;               /* how many have been started */
	bool ended;
	bool chaos;
	_Atomic bool reading_news; /* from that descriptor */
};

/* A mapping whose bytes have been copied into the log. */
struct mapped_file {
	struct range range;
	int watch; /* inotify's descriptor */
	int fd;    /* of a data file, to ask whether it has writers; or else -1 */
};

/* The files of a rolling log as they were at one time, and the marks in the newer one. */
struct kept_log {
	struct value_file older, file;
	uint64_t sequence;              /* of the block after them */
	uint64_t first_mark, last_mark; /* as capture_mark gave them; 0 if there is none */
	uint64_t mark_time;             /* of the last, in CLOCK_MONOTONIC ns */
};

/* When a capture last had a snapshot, and what that was like. */
struct snapshot_state {
	uint64_t time;         /* in CLOCK_MONOTONIC ns, like `next_look` */
	uint64_t cpu_time;     /* of the process then, in ns */
	uint64_t events;       /* that the log had then */
	uint64_t pause;        /* how many ns it took */
	uint64_t next_look;    /* whether another is due */
	uint64_t quiet_ticks;  /* no mapped file had been written to by this count */
	bool finished;         /* capture_finish has been called */
	bool omits_memory;     /* it, or an event since, has left out memory marked MADV_DONTDUMP */
	bool holds_undumpable; /* the log has some of that memory, and so must not be saved */
	range_list omitted;    /* the mappings that the snapshot now being written leaves out */
	range_set untouched;   /* the anonymous ones in which it has no page to read */
	struct repeat_table repeats; /* of the file that a rolling log is writing */
	struct shortcut *shortcut;   /* of the replayer that follows the log, or NULL */
	uint64_t ticks;              /* that the log had at `time` */
	struct kept_log marks;       /* has only the marks, of that file */
	struct kept_log pinned;      /* owns its files, if it has a mark */
};

/* Memory that has changed, and whose bytes the next event will carry. */
struct changed_memory {
	struct range range;
	pid_t tid;
};

struct hashed_page {
	address_t address;
	uint64_t hash;
};

typedef VECTOR(struct hashed_page) hashed_pages;

/* The memory as it was when a thread lent it to the child of a vfork. */
struct lent_memory {
	pid_t tid;
	hashed_pages pages; /* by address */
};

/* A function of the vDSO that we have replaced, and what was there. */
struct vdso_patch {
	address_t address;
	size_t size;
	uint8_t original[24];
};

struct captured_thread {
	pid_t tid;
	bool in_call;       /* it has entered `call`, which has yet to return */
	bool call_is_quick; /* it keeps its turn through that call */
	bool xstate_changed;
	struct syscall call;
	address_t call_pc;
	uint64_t call_began;    /* CLOCK_MONOTONIC ns */
	uint64_t waiting_since; /* for its turn, on the same clock; or 0 */
	uint64_t held_until;    /* it gets no turn before this time */
	struct chaos_thread chaos;
	siginfo_t delivering;  /* the signal that it last stopped for */
	bool entered_handler;  /* of that signal, since its last event */
	address_t tid_address; /* the word that the kernel clears as the thread exits */
	bool stopped_at_exit;  /* the debugger has had its last look */
};

/* The system calls that the current thread makes without waiting for the stub. */
struct buffered_calls {
	struct call_buffer buffer;
	struct buffer taken; /* from there, and not yet logged */
	uint64_t word; /* the value of the thread's word up to which ticks have been counted */
};

/* The capture of one address space. */
struct capture {
	/* The lock guards this structure and the space's captured threads against the translator's
	 * thread. Take the translator's lock first, if both are needed. */
	pthread_mutex_t lock;
	struct capturer *capturer;
	struct space *space;
	pid_t pid;
	bool started;
	uint64_t next_try;           /* to start it, in CLOCK_MONOTONIC ns */
	char *_Atomic ended_because; /* NULL while the capture goes on */
	bool ended_loudly;           /* the user has been told that reason */
	_Atomic bool starts_afresh;  /* a new capture takes its place when a thread next moves */
	bool stopped;                /* it has ended because the user said so */
	void *data;                  /* see capture_log_fn */
	struct value_writer log;
	struct snapshot_state snapshots;

	/* Where a replay of the log so far will be: `current` is the thread that it runs. */
	struct captured_thread *current; /* NULL at first, and when that thread has ended */
	struct value_event last; /* where `current` last stopped running the program's code */
	struct user_regs_struct registers; /* of that thread there, if `has_registers` */
	bool has_registers;
	struct value_event synced; /* `last`, as capture_sync left it */
	uint64_t ticks;
	pid_t logged_tid; /* of `current`, which an exec frees before the log is closed */
	bool has_run;     /* `current` may have run past `last` */
	struct buffered_calls calls;

	/* Turns. */
	bool running; /* `current` is running the program's code at this moment */
	uint64_t turn_ends;
	struct chaos *chaos; /* NULL if the turns are even */
	unsigned waiting;    /* threads that have been refused their turn */
	uint64_t last_sync;  /* when the log was last brought up to date for the replayer */

	/* What the next event will carry. */
	bool event_is_due;
	VECTOR(struct changed_memory) changed;
	struct syscall mapping_call; /* if `has_mapping_call`, it has changed the mappings */
	bool has_mapping_call;
	uint64_t mapping_result;
	bool wants_snapshot; /* of all memory that can be written */
	pid_t ended_tid;     /* a thread that has exited, or 0 */
	address_t ended_tid_address;
	range_list robust_words; /* of the mutexes that it held */

	address_t brk; /* the program's break, or 0 if it is not known */
	struct range vdso;
	struct range
		vdso_padding; /* holds the code that replaces its functions, unless it is empty */
	VECTOR(struct vdso_patch) patches;

	VECTOR(struct lent_memory) lent;
	VECTOR(struct mapped_file) files;
	bool has_data_files;
	bool ran_since_quiet; /* the program's code has run since those were last known unchanged */
	range_set shared;     /* see shared.c */
	range_list newly_shared; /* for the next event */
	bool has_forked;         /* since the last event */
	uint64_t shared_steps;
	bool filter_is_stale;
	struct access_filter filter; /* under the translator's lock */
};

static inline bool capture_is_on(const struct capture *capture)
{
	return capture && capture->started && !capture->ended_because;
}

/* events.c; each function but the first needs the capture's lock. */
/* Ends the capture, with a notice unless `quietly`. */
void capture_give_up(struct capture *capture, bool quietly, const char *reason, ...)
	PRINTF_LIKE(3, 4);
/* Drops the past, with a notice. */
void capture_start_afresh(struct capture *capture, const char *reason);
/* Notes where the current thread has stopped running the program's code. */
void capture_park(struct capture *capture, const struct user_regs_struct *registers);
void capture_park_at_call(struct capture *capture, address_t pc, const struct syscall *call);
/* Notes what a system call did. */
void capture_call_returned(struct capture *capture, struct captured_thread *thread, int64_t result);
/* Makes a stopped thread the current one, with an event if anything has changed. */
void capture_sync(struct capture *capture, struct thread *thread);
/* Writes the event for a system call of the current thread, which waits for the stub after it. */
void capture_result(struct capture *capture, struct value_result result);
/* Writes the event for a system call after which the current thread has run on. `bytes` are those
 * of `written`, and `time` is the TSC at its return. */
void capture_whole_call(struct capture *capture, address_t pc, const struct syscall *call,
			uint64_t time, struct range written, const void *bytes,
			struct value_result result);
/* The same for a query; see queries.c. `saved_at` is the address of what a save wrote, or 0. */
void capture_query(struct capture *capture, address_t pc, uint64_t rsp, address_t saved_at,
		   struct value_answer answer);
/* Logs a stopped thread's registers and XSAVE area, for a later snapshot. */
void capture_thread_state(struct capture *capture, struct thread *thread);

/* calls.c; each function needs the capture's lock. */
/* Lets the current thread, which is stopped or waits, use the buffer if that is safe. */
void calls_open(struct capture *capture, const struct cache *cache, const struct thread_slot *slot);
/* Takes the buffer from a thread that will append no call before it asks or is stopped. */
void calls_close(struct capture *capture);
/* Logs the calls in the buffer, or only those that closing it has left. */
void calls_log(struct capture *capture);
void calls_log_taken(struct capture *capture);
/* As calls_log, and then counts the rest of the `ticks` that ticks_take has given. */
void calls_count_ticks(struct capture *capture, uint64_t ticks);
/* The current thread has begun a call, and run nothing since. Unless that call has been logged,
 * this notes it as if the thread had asked first. */
void calls_adopt(struct capture *capture);
/* Logs what a running thread has done, and finds out whether it is in a call. */
void calls_catch_up(struct capture *capture);

/* queries.c; the last two functions need the capture's lock. */
bool is_query(const struct operation *operation);
/* These two emit the code before a query and after it. */
void query_emit_test(struct emitter *emitter, const struct operation *operation);
void query_emit_append(struct emitter *emitter, const struct operation *operation,
		       struct way_out *way);
/* Returns false if what came from the buffer is no query. */
bool query_log(struct capture *capture, const struct buffered_call *call);
/* Logs a query that a thread had run, and not yet appended, when it stopped. All its ticks must
 * have been counted. */
void query_log_unfinished(struct capture *capture, size_t client, const struct native_stop *stop);

/* turns.c; the first two functions need the capture's lock, and the others take it. */
/* Returns 0 if the stopped thread now has the turn, and otherwise when it should ask again. */
uint64_t turns_ask(struct capture *capture, struct thread *thread, uint64_t now);
/* Whether the current thread is to be stopped although no other may be waiting. */
bool turns_cut_short(const struct capture *capture);
/* Comes before turns_ask, and under chaos may decide to hold the thread. */
void turns_vary(struct capture *capture, struct thread *thread);
/* These two tell the translator of preemption points. `capture` may be NULL. */
bool turns_have_points(struct capture *capture, address_t address);
bool turns_stop_before(struct capture *capture, const struct operation *operation);

/* snapshots.c; no lock may be held for the first function, and the others need the capture's. */
/* Takes a later snapshot, if one is due. */
void snapshots_poll(struct process *process, uint64_t now);
/* Gives a sink the rest of a log that is about to be closed. */
void snapshots_close_log(struct capture *capture);
/* Decides which mappings the snapshot that is about to be written leaves out. */
void snapshots_choose_omitted(struct capture *capture, struct process *process);
bool snapshots_omit(const struct capture *capture, struct range mapping);
bool snapshots_any_undumpable(const struct capture *capture, const range_set *memory);

/* trailer.c; these need the capture's lock. */
/* Keeps the files of a log that is about to roll, if a core may have to show a moment in them. */
void trailer_pin_marked(struct capture *capture);
void trailer_unpin(struct capture *capture);

/* lent_memory.c; each function needs the capture's lock, and the tracer's thread. */
/* The thread has made a vfork, whose child has yet to run. */
void lent_memory_begin(struct capture *capture, pid_t tid);
/* Has the next event carry what that child has written. Returns false if it cannot. */
bool lent_memory_end(struct capture *capture, pid_t tid);
void lent_memory_deinit(struct capture *capture);

/* memory.c; each function needs the capture's lock. */
/* Logs every mapping, or only the contents of those that can be written. */
void capture_snapshot(struct capture *capture, bool whole);
/* Logs the mappings in a range anew as shared memory, or with `if_shared`, only those that were
 * made with MAP_SHARED and are not yet. */
void capture_share(struct capture *capture, struct range range, bool if_shared);
/* Logs a change of the mappings. */
void capture_pages(struct capture *capture, enum value_record_kind kind, struct range range,
		   uint64_t protection);
void capture_mapping_call(struct capture *capture, const struct syscall *call, uint64_t result);
/* Only the tracer's thread can read memory with the debugger's breakpoints hidden. The translator's
 * thread passes NULL for `process`, and logs only data and code that has just been mapped. */
void capture_bytes(struct capture *capture, struct process *process, pid_t tid, struct range range);

/* shared.c; each function needs the capture's lock. */
void shared_add(struct capture *capture, struct range range);
void shared_forget(struct capture *capture, struct range range);
/* Comes before a thread runs in the cache, with the translator's lock. Returns whether that has
 * dropped all the fragments. */
bool shared_update_filter(struct capture *capture, struct cache *cache);
/* Returns whether the step touches shared memory, and then has the next event carry its effects. */
bool shared_will_step(struct capture *capture, struct thread *thread, const struct step *step);

/* mapped_files.c; each function but the last two needs the capture's lock. */
#define FILE_WAS_WRITTEN "a file that it has mapped was written to"
/* Returns whether a new mapping's bytes can be copied into the log. `fd` is the program's
 * descriptor for the file, or -1. */
bool mapped_file_accept(struct capture *capture, const struct mapping_list *maps,
			const struct mapping *mapping, int fd);
/* Opens a mapping's file if its bytes may as well be copied later, and otherwise returns -1. */
int mapped_file_open_settled(const struct capture *capture, const struct mapping *mapping, int fd,
			     struct stat *status);
/* Finishes copying the files in a range that is unmapped, since the program may now rewrite them.
 */
void mapped_files_will_go(struct capture *capture, struct range range);
void mapped_files_forget(struct capture *capture, struct range range);
/* Whether nothing has happened to a data file that the tracer's thread has yet to hear of. */
bool mapped_files_are_quiet(const struct capture *capture);
/* The same, for any mapped file of any process. */
bool mapped_files_have_news(const struct capturer *capturer);
void mapped_files_read_news(struct capturer *capturer);
/* Finishes copying files into the log, and then reads whether any was written to meanwhile. */
void mapped_files_settle(struct capture *capture);

/* vdso.c; no lock may be held, and for the first function the process must be paused. */
/* Replaces the vDSO's functions by system calls. Returns false if a thread is in the middle of one,
 * and must run on before this is called again. */
bool vdso_patch(struct capture *capture, struct process *process);
void vdso_restore(struct capture *capture, struct process *process);

/* inputs.c */
extern const struct translator_client capture_client;
/* The current thread is about to make a call from the cache. This needs the capture's lock. */
void inputs_call_begins(struct capture *capture, address_t pc, const struct syscall *call);
void inputs_stepped(struct thread *thread, const struct step *step);
void inputs_returned(struct thread *thread);
void inputs_entered_handler(struct thread *thread, int signal);

/* Returns the capture of a thread's space, or NULL if the thread is not captured. */
static inline struct capture *capture_of(const struct thread *thread)
{
	return thread_layers(thread)->captured
		       ? space_layers(process_space(thread_process(thread)))->capture
		       : NULL;
}
