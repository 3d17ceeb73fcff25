/* The kernel events that -E asks for. kernel.c reads the options, perf_events.c reads tracepoints,
 * faults and context switches, and syscall_events.c follows system calls. */
#pragma once

#include "base/options.h"
#include "decoder/format/trace_writer.h"
#include "server/probe/locate/probe.h"
#include "server/probe/points/interpret.h"

typedef void kernel_hit_fn(struct probe_thread *probed, enum hit_lane lane,
			   const struct routine *routine, struct buffer *hit);

struct kernel_tracepoint {
	uint16_t id; /* the number by which perf knows it */
	const struct routine *routine;
	bool repeated; /* an earlier entry of the list has the same id */
	/* An offset is 0 if the tracepoint's record has no such field. */
	uint16_t pid_offset;   /* of the process that is woken or signalled */
	uint16_t state_offset; /* of the state in which the thread leaves its CPU */
};

/* The events that are wanted, for all threads. */
struct kernel {
	routine_list *routines; /* borrowed; each kind of event adds a routine */
	kernel_hit_fn *take;    /* gets each event as a hit */
	probe_list probes;      /* one for each -E */
	bool syscalls;
	struct map syscall_sites;      /* a system call's number, to its routine */
	const struct routine *off_cpu; /* NULL without -E sched */
	const struct routine *fault;   /* NULL without -E faults */
	const struct routine *loss;
	VECTOR(struct kernel_tracepoint) tracepoints;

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

/* Sets `*kernel` even on failure. */
struct error *kernel_create(const word_list *events, routine_list *routines, kernel_hit_fn *take,
			    struct kernel **kernel) MUST_CHECK;
void kernel_destroy(struct kernel *kernel);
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

void syscall_events_enter(struct kernel_thread *self, int number);
/* Makes the hit for the open call, if there is one. With `returned` false it will never return. */
void syscall_events_leave(struct kernel_thread *self, bool returned);
