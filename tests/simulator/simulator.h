/* A stand-in for a kernel and a CPU with Intel PT and BTS, preloaded into trstub.
 *
 * It takes over perf_event_open, mmap, munmap, ioctl, close, and open for sysfs (kernel.c). To see
 * what a thread runs, it turns trstub's ptrace resumes into hidden single steps (tracee.c). From
 * those it makes packets as a CPU would (cpu.c), and puts them in rings by the kernel's rules
 * (rings.c). It shares no code with trstub, and writes its packets without libipt.
 *
 * $SIMULATED_MACHINE is a folder that stands in for parts of /proc and /sys. Its knobs/ holds a
 * file with a number for each of these that is wanted:
 *
 *   open_errno     perf_event_open fails with this
 *   locked_pages   perf may lock this many pages in all
 *   silent         events open, and record nothing
 *   overflow_at    after this many instructions of a thread, the next 500 are lost
 *   vmx_at         the same, with no packet to show it: only the PARTIAL flag
 *   deaf           the kernel wakes nobody until a ring is full
 *   counter        the time stamp counter starts at this, for trstub too (counter.c)
 *   bdm70          each return from the kernel has a PSB with an address, as by that erratum
 *   migrate_every  after this many instructions a thread moves to the other kind of core
 *   cpus           also trace this many CPUs, as `perf record` would (scheduler.c)
 *   trace_kernel   those traces include some of the kernel's branches
 *
 * If the folder has a file `emitted`, every PT byte is appended to it. */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#pragma GCC visibility push(hidden)

#define PAGE 4096
#define EXPORT __attribute__((visibility("default")))
/* REAL gives the C library's own version of a function that we take over. */
#define REAL(name) ((__typeof__(name) *)real_function(#name))
void *real_function(const char *name);

enum branch {
	BRANCH_NONE,
	BRANCH_CONDITIONAL,
	BRANCH_JUMP,
	BRANCH_CALL,
	BRANCH_INDIRECT_JUMP,
	BRANCH_INDIRECT_CALL,
	BRANCH_RETURN,
	BRANCH_SYSCALL,
};

struct instruction {
	uint64_t address;
	unsigned length;
	enum branch branch;
	bool repeats;
	bool traps; /* int3 and its kind */
};

struct pt_state {
	bool in_user;
	bool synced;
	uint64_t last_ip;
	uint64_t tnt;
	unsigned tnt_count;
	uint64_t deferred[4];
	unsigned deferred_count;
	uint64_t returns[64];
	unsigned return_count;
	uint64_t since_psb;
	uint64_t mtc;
	bool timed; /* a TSC has come since the event was last scheduled in */
	unsigned random;
};

#define BTS_BATCH 2560

struct simulated_event {
	struct simulated_event *next;
	int fd;
	pid_t tid;
	struct perf_event_attr attr;
	bool is_pt;
	const char *log;     /* for an event of scheduler.c's, the file that takes its packets */
	bool on_small_cores; /* a BTS event counts on one kind of core only */
	struct simulated_event *output; /* the event whose ring this one shares, or NULL */
	bool enabled;
	uint64_t instructions;
	bool losing;

	struct perf_event_mmap_page *page; /* our own view of each mapping is writable */
	void *user_page;
	size_t data_size;
	bool data_writable;
	uint64_t data_head, data_woken, lost;

	uint8_t *aux;
	void *user_aux;
	size_t aux_size;
	bool aux_writable;
	uint64_t aux_position;  /* where the CPU writes */
	uint64_t aux_published; /* where the transaction began */
	uint64_t aux_limit;
	uint64_t aux_flags;
	bool aux_open;

	struct pt_state pt;
	uint64_t bts[BTS_BATCH][2];
	size_t bts_count;
};

/* The functions below are in kernel.c. */
long knob(const char *name);
void log_bytes(const char *name, const void *bytes, size_t size);
/* Returns the event that has the thread's rings, or NULL. */
struct simulated_event *event_of_thread(pid_t tid);
/* Returns whether the event, or one that shares its ring, is enabled on that kind of core. */
bool event_covers(const struct simulated_event *event, bool small_core);

/* The functions below are in counter.c. */
void counter_configure(void);
uint64_t counter_read(void);

/* The functions below are in rings.c. */
void ring_aux_write(struct simulated_event *event, const void *bytes, size_t size);
void ring_bts_add(struct simulated_event *event, uint64_t from, uint64_t to);
void ring_note_mapping(struct simulated_event *event, uint64_t address);
/* Returns whether trstub should get to look at the rings. A deaf kernel delays that until a ring is
 * full. */
bool ring_lets_reader_in(void);
/* Publishes what the CPU has written, as the kernel does when the thread leaves its CPU. */
void ring_publish(struct simulated_event *event);

/* The functions below are in cpu.c. They accept a NULL event, for a thread that has none. */
void cpu_configure(void);
struct instruction cpu_decode(uint64_t address, const uint8_t *bytes, size_t size);
void cpu_ran(struct simulated_event *event, const struct instruction *instruction, uint64_t next);
/* An interrupt, a trap or a fault took the thread into the kernel before the instruction at `pc`.
 */
void cpu_interrupted(struct simulated_event *event, uint64_t pc, bool was_in_user);

/* The CPU goes to another thread. With `restarted`, its trace is stopped and started again. */
void cpu_switched(struct simulated_event *event, bool restarted);

/* The functions below are in scheduler.c. */
enum task_event {
	TASK_SIGNALLED,
	TASK_MAPPED,  /* the detail is an address in the mapping */
	TASK_SPAWNED, /* the detail is the child's id */
	TASK_EXECUTED,
	TASK_EXITED,
};
void scheduler_configure(void);
void scheduler_ran(pid_t tid, const struct instruction *instruction, uint64_t next);
void scheduler_note(pid_t tid, enum task_event event, uint64_t detail);

/* step_self, in tracee.c, steps the calling thread with the trap flag. */
void step_self(bool on);

#pragma GCC visibility pop
