/* All that the user asks of the kernel: the events of -E, kernel probes, -K and --system.
 *
 * kernel.c reads the options. For a recorded thread, perf_events.c reads tracepoints, faults and
 * context switches, and syscall_events.c follows system calls. All else comes through the rings of
 * ftrace, which rings.h sets up and ring_reader.h reads. */
#pragma once

#include "base/options.h"
#include "decoder/format/trace_writer.h"
#include "decoder/kernel/ring_log.h"
#include "server/probe/kernel/ftrace.h"
#include "server/probe/locate/probe.h"
#include "server/probe/points/interpret.h"

#define KERNEL_PROBE_PREFIX "kernel:"

struct kernel_options {
	uint64_t depth;  /* -K, or 0 */
	bool full;       /* --kernel-full */
	bool system;     /* --system */
	uint64_t buffer; /* the size of each CPU's ring in bytes; 0 for the default */
	/* The command sets these two. */
	bool has_program; /* some threads are recorded */
	bool flight;      /* the rings are read only to save them */
};

typedef void kernel_hit_fn(struct probe_thread *probed, enum hit_lane lane,
			   const struct routine *routine, struct buffer *hit);

struct kernel_event {
	char *name;  /* GROUP:NAME */
	uint16_t id; /* the number by which perf and the rings know it */
};

/* A tracepoint is one of the kernel's own, or one that a kernel probe has defined. */
struct kernel_tracepoint {
	struct kernel_event event;
	const struct routine *routine;
	bool repeated; /* an earlier entry of the list has the same id */
	/* An offset is 0 if the tracepoint's record has no such field. */
	uint16_t pid_offset;   /* of the process that is woken or signalled */
	uint16_t state_offset; /* of the state in which the thread leaves its CPU */

	/* Only a kernel probe has these. */
	struct kernel_event entry; /* fetches the parameters for a return; its id may be 0 */
	char *filter;              /* for the kernel to apply, or NULL */
	address_t function;        /* the probed address; 0 at a return */
};

/* The events that are wanted, for all threads. */
struct kernel {
	routine_list *routines; /* borrowed; each kind of event adds a routine */
	kernel_hit_fn *take;    /* gets each event as a hit */
	probe_list probes;      /* one for each -E and each kernel probe */
	struct kernel_options options;
	bool syscalls;
	struct map syscall_sites;      /* a system call's number, to its routine */
	const struct routine *off_cpu; /* NULL without -E sched */
	const struct routine *fault;   /* NULL without -E faults */
	const struct routine *loss;
	VECTOR(struct kernel_tracepoint) tracepoints;

	/* These fields serve the rings. */
	VECTOR(struct kernel_tracepoint) kprobes;
	size_t defined; /* how many events have been defined for them */
	struct ftrace ftrace;
	struct ftrace_folder folder; /* its prefix is NULL if the rings are not needed */
	struct ftrace_folder watch;  /* for the flight recorder's actions; likewise */
	struct ring_layout layouts[RING_EVENTS];
	kallsyms symbols;

	/* The moment of kernel_create, on the clock of hits and on perf's clock. */
	uint64_t first_ticks;
	uint64_t first_nanoseconds;
	size_t failures; /* how many threads have been left without events */
};

/* One thread's events. The caller sets `kernel` and `probed`, and zeros the other fields. */
struct kernel_thread {
	struct kernel *kernel; /* NULL without -E */
	struct probe_thread *probed;
	struct perf_reader *perf;     /* NULL unless perf reports events of the thread */
	struct open_syscall *syscall; /* the call that the thread is in, or NULL */
};

/* Returns whether the text of a --probe names a place in the kernel. */
bool probe_is_in_kernel(const char *text);
/* Reads the values of -E, and those of --probe that are in the kernel, and prepares the rings if
 * they are needed. Sets `*kernel` even on failure. */
struct error *kernel_create(const struct kernel_options *options, const word_list *events,
			    const word_list *probes, routine_list *routines, kernel_hit_fn *take,
			    struct kernel **kernel) MUST_CHECK;
/* Puts the kernel's tracer back as it was. */
void kernel_destroy(struct kernel *kernel);
void kernel_tracepoint_deinit(struct kernel_tracepoint *tracepoint);
/* Makes the routine for a kind of event. `fields` is NULL, or ends with one that has no name. */
struct routine *kernel_add_site(struct kernel *kernel, enum site_kind kind, const char *name,
				const struct site_field *fields);
/* Tries the events on one thread, so as to fail before the program starts. */
struct error *kernel_check(struct kernel *kernel, struct thread *thread) MUST_CHECK;
/* Reads the clock of hits and perf's clock at the same moment. */
void kernel_read_clocks(uint64_t *ticks, uint64_t *nanoseconds);

/* Opens the thread's perf events. If that fails, there is a notice, and the thread has none. */
void kernel_attach(struct kernel_thread *self);
/* Passes on the events that the kernel has reported so far. The thread may be running. */
void kernel_drain(struct kernel_thread *self);
void kernel_detach(struct kernel_thread *self);
/* Notes that trstub has kept the thread waiting from `since`, in ticks, until now. Events of that
 * time are left out. The translator's thread may call this function too. */
void kernel_note_wait(struct kernel_thread *self, uint64_t since);
/* Notes that a ptrace stop of the thread has begun or, with `held` false, is about to end. */
void kernel_note_stop(struct kernel_thread *self, bool held);

/* Defines the events for the kernel probes, and adds them to kernel->kprobes. */
struct error *kprobes_define(struct kernel *kernel) MUST_CHECK;
/* Returns whether a kernel probe can still take a snapshot or switch tracing. Threads then stop as
 * each system call returns, so that this happens before they run on. */
bool kprobes_need_stops(const struct kernel *kernel);
/* Appends the kernel functions that a glob matches, with their parameters. */
struct error *kprobes_list(const char *pattern, struct buffer *text) MUST_CHECK;

/* Makes the routine for the hits of a system call. */
struct routine *syscall_events_add_site(struct kernel *kernel, int number);
void syscall_events_enter(struct kernel_thread *self, int number);
/* Makes the hit for the open call, if there is one. With `returned` false it will never return. */
void syscall_events_leave(struct kernel_thread *self, bool returned);
