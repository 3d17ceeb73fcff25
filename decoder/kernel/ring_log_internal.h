/* What the files behind ring_log.h share. */
#pragma once

#include "decoder/kernel/ring_log.h"

/* These are the sites of the log's own hits. */
enum ring_site {
	RING_SITE_RETURN,
	RING_SITE_STALL,
	RING_SITE_GAP,
	RING_SITE_ON_CPU,
	RING_SITE_OFF_CPU,
	RING_SITE_LOSS,
	RING_SITES,
};

struct ring_cpu {
	pid_t tid;      /* of the thread that has it */
	uint64_t since; /* 0 if that is not known yet */
	uint64_t last_time;
	bool has_switches; /* the ring has records of them */
};

struct ring_log {
	struct ring_log_options options;
	struct map tasks;     /* a thread's id, to its struct ring_task */
	VECTOR(pid_t) listed; /* the threads that have something to write */
	struct map processes; /* a described process, to how many of its threads are left, plus 1 */
	VECTOR(struct ring_cpu) cpus;
	struct map functions; /* an address, to a struct ring_function */
	struct map sites_by_function;
	struct map written_sites;
	const struct hit_site *sites[RING_SITES];
	uint64_t losses;
	double ticks_per_nanosecond;
};

/* Returns a field of a known event's record, by its index in the ring_event_spec. */
static inline uint64_t ring_log_field(const struct ring_log *log, const struct ring_record *record,
				      enum ring_event event, size_t index)
{
	return ring_record_number(record, log->options.layouts[event].fields[index]);
}

/* The following functions are in ring_log.c. */

void ring_log_describe_site(struct ring_log *log, const struct hit_site *site);
/* Keeps a hit of one of the log's own sites, which takes as many of the words as it has fields. */
void ring_log_put_own(struct ring_log *log, struct ring_task *task, enum ring_site site,
		      uint64_t time, uint64_t first, uint64_t second);
void ring_log_write_hits(struct ring_log *log, struct ring_task *task, uint64_t time);

/* The following functions are in ring_tasks.c. */

/* Returns the thread's task, which is made if it is new. An id of 0 is the CPU's idle thread. */
struct ring_task *ring_tasks_get(struct ring_log *log, pid_t tid, unsigned cpu);
struct ring_cpu *ring_tasks_cpu(struct ring_log *log, unsigned number);
/* Writes the chunks that must precede a bystander's hits, unless that has been done. */
void ring_tasks_describe(struct ring_log *log, struct ring_task *task);
/* Ends the turn of the thread that has the CPU. */
void ring_tasks_end_turn(struct ring_log *log, unsigned number, uint64_t time);
/* Writes out a task and frees it. With `died`, the thread ended at `time`. */
void ring_tasks_remove(struct ring_log *log, struct ring_task *task, uint64_t time, bool died);
/* Follows switches, forks, execs and new names. The record's task may be freed. */
void ring_tasks_take(struct ring_log *log, struct ring_task *task,
		     const struct ring_record *record);

/* The following functions are in ring_calls.c. */

void ring_calls_enter(struct ring_log *log, struct ring_task *task,
		      const struct ring_record *record);
void ring_calls_leave(struct ring_log *log, struct ring_task *task,
		      const struct ring_record *record);
/* Marks that some of the thread's calls may be missing before `time`. */
void ring_calls_lose(struct ring_log *log, struct ring_task *task, uint64_t time);
