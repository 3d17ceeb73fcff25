/* A ring log turns the records of ftrace's rings into the chunks of a trace: which thread ran on
 * each CPU, forks, execs and names, and each thread's kernel calls. Its user makes hits of all
 * other events. The same code serves a live recording, the flight recorder and a crash dump. */
#pragma once

#include "base/map.h"
#include "decoder/format/hit.h"
#include "decoder/kernel/kallsyms.h"
#include "decoder/kernel/ring_pages.h"

/* This is the recorder of a trace that holds only what the kernel wrote. */
#define RING_RECORDER_NAME "ftrace"
/* A trace from a crash dump has this reason, with a number after it, and may have a hit of this
 * site. */
#define RING_PANIC_REASON "the kernel panicked on CPU "
#define RING_PANIC_SITE "linux:panic"
#define RING_EVENT_FIELDS 5
#define RING_NAME_BYTES 16

/* These are the events whose meaning is known. */
enum ring_event {
	RING_ENTRY,
	RING_RETURN,
	RING_STACK,
	RING_SWITCH,
	RING_NEW_TASK,
	RING_RENAME,
	RING_EXEC,
	RING_FAULT,
	RING_SYSCALL_ENTRY,
	RING_SYSCALL_RETURN,
	RING_EVENTS,
};

struct ring_event_spec {
	const char *name; /* GROUP:NAME */
	const char *fields[RING_EVENT_FIELDS];
};

extern const struct ring_event_spec ring_event_specs[RING_EVENTS];

/* A layout says how one kernel writes the event of a ring_event_spec. */
struct ring_layout {
	uint16_t id; /* 0 if the kernel lacks the event */
	struct ring_field fields[RING_EVENT_FIELDS];
};

enum ring_calls_kept {
	KEEP_SYSTEM_CALLS,
	KEEP_FAULTS_TOO, /* and interrupts, and the work of the kernel's own threads */
	KEEP_EVERY_CALL, /* the paths to and from user space too */
};

struct ring_frame {
	address_t function;
	uint32_t depth;
	bool kept;
};

/* A ring_task is a thread of the machine. The idle thread of CPU N has the id -1-N. */
struct ring_task {
	pid_t tid;
	pid_t pid;
	enum {
		TASK_BYSTANDER, /* the log describes the thread */
		TASK_AWAITED, /* a new child of a recorded thread, which the recorder has yet to see
			       */
		TASK_RECORDED, /* the recorder describes the thread */
		TASK_LEFT,     /* the recorder has described the thread, and is done with it */
	} role;

	/* The user sets these fields, so that what the recorder causes is left out. */
	VECTOR(struct range) holds; /* when the recorder kept the thread stopped */
	uint64_t held_since;        /* when the present stop began, or 0 */
	bool in_own_call;
	bool in_own_fault;
	void *user;

	/* The other fields are the log's own. */
	pid_t parent;
	uint64_t start_time;
	bool is_new; /* it was created while the rings were being written */
	bool is_described;
	bool is_listed;
	char name[RING_NAME_BYTES + 1];
	char present_name[RING_NAME_BYTES + 1]; /* for when no record names the thread */
	char *program;
	VECTOR(struct ring_frame) frames;
	uint64_t last_call_time;
	uint64_t stall;         /* how long the recorder has held it since `last_call_time` */
	uint64_t stall_counted; /* the time up to which that has been counted */
	uint64_t losses_seen;
	uint64_t off_since;
	bool preempted;
	struct map counts;
	struct ring_lane {
		struct buffer body;
		uint64_t first_time;
		uint64_t last_time;
	} lanes[HIT_LANES];
};

struct ring_log_options {
	struct ring_layout layouts[RING_EVENTS];
	const kallsyms *symbols;
	enum ring_calls_kept kept;
	bool whole_machine;  /* otherwise only the threads given to ring_log_follow count */
	bool off_cpu;        /* bystanders get hits for their time off the CPU */
	pid_t own_pid;       /* of the process that reads the rings, whose calls are left out */
	uint64_t start_time; /* when the rings were switched on, or 0 if that is not known */
	bool after_the_fact; /* the rings were not read as they filled, and so may have wrapped */
	const bool *tracing; /* if this points to false, no new calls are kept */

	void *context;
	void (*write)(void *context, const struct chunk *chunk);
	/* Gives a copy of the site a free id, and keeps the copy for as long as the log lasts. */
	const struct hit_site *(*add_site)(void *context, const struct hit_site *site);
	/* Gets every record but those of calls. */
	void (*take)(void *context, struct ring_task *task, const struct ring_record *record);
	/* If it is set, `forget` comes just before a task is written out and freed. */
	void (*forget)(void *context, struct ring_task *task);
};

struct ring_log;
typedef VECTOR(address_t) ring_stack;

struct ring_log *ring_log_create(const struct ring_log_options *options);
/* Writes what is left, as of the time `end`, and frees the log. */
void ring_log_finish(struct ring_log *log, uint64_t end);
/* This is a ring_record_fn, whose context is the log. */
void ring_log_take(void *context, const struct ring_record *record);
/* Writes the hits so far. Every record up to `time` must have been taken. */
void ring_log_flush(struct ring_log *log, uint64_t time);
/* Says how fast the clock is, which only `off_cpu` needs. */
void ring_log_set_rate(struct ring_log *log, double ticks_per_nanosecond);
/* Returns how many times a ring has dropped records. */
uint64_t ring_log_losses(const struct ring_log *log);

/* What is known of a thread apart from the rings, as from /proc. */
struct ring_task_facts {
	pid_t tid;
	pid_t pid;
	pid_t parent;
	const char *name;
	const char *program; /* may be empty */
	int cpu;             /* on which it seems to be running, or -1 */
};

void ring_log_introduce(struct ring_log *log, const struct ring_task_facts *facts);
/* Says that the recorder has described a thread in the trace. */
struct ring_task *ring_log_follow(struct ring_log *log, pid_t pid, pid_t tid);
/* Says that the recorder is done with a thread. The task may be freed. */
void ring_log_unfollow(struct ring_log *log, struct ring_task *task, uint64_t time);
/* Returns NULL for a thread that the log does not know. */
struct ring_task *ring_log_find(const struct ring_log *log, pid_t tid);
/* Returns whether the recorder had the thread stopped at a time, which may not go backwards. */
bool ring_task_was_held(struct ring_task *task, uint64_t time);

/* Keeps a hit of the thread, and describes its site if that is new to the log. */
void ring_log_put(struct ring_log *log, struct ring_task *task, enum hit_lane lane,
		  const struct hit_site *site, const struct raw_hit *hit);
/* Adds one to the thread's next hit of a site of the kind SITE_COUNT. */
void ring_log_count(struct ring_log *log, struct ring_task *task, const struct hit_site *site);
/* Has the trace name the kernel function at an address. Returns the name, or NULL if none is known.
 */
const char *ring_log_name_address(struct ring_log *log, address_t address);
/* Appends the return addresses in a record of RING_STACK, innermost first, and has them named. */
void ring_log_read_stack(struct ring_log *log, const struct ring_record *record, ring_stack *stack);
