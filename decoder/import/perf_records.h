/* The records of a perf.data file that bear on Intel PT, sorted by kind. Times are TSCs, and 0 if
 * unknown. */
#pragma once

#include "decoder/format/chunk.h"
#include "decoder/import/perf_file.h"
#include "decoder/import/perf_ring.h"

/* This enum lists the numbers in an AUXTRACE_INFO record for Intel PT, in order. Later ones may be
 * absent. */
enum {
	INFO_PMU_TYPE,
	INFO_TIME_SHIFT,
	INFO_TIME_MULT,
	INFO_TIME_ZERO,
	INFO_HAS_TIME_ZERO,
	INFO_SNAPSHOT = 8,
	INFO_PER_CPU,
	INFO_MTC_PERIOD_BITS = 11,
	INFO_TSC_ART_NUMERATOR,
	INFO_TSC_ART_DENOMINATOR,
	INFO_COUNT,
};

struct perf_mapping {
	struct chunk_map map;
	uint64_t earliest; /* the mapping was made between `earliest` and `latest` */
	uint64_t latest;
};

/* A task_change is something that happened to a thread or its process. */
struct task_change {
	uint64_t time;
	size_t order; /* in the file */
	enum {
		TASK_BORN,
		TASK_NAMED,
		TASK_EXECUTED, /* and was named */
		TASK_MAPPED,
		TASK_ENDED,
	} kind;
	pid_t pid;
	pid_t tid;
	pid_t parent; /* TASK_BORN: the process that made it */
	const char *name;
	struct perf_mapping mapping;
};

/* A cpu_switch says that a thread came to a CPU or left it. */
struct cpu_switch {
	uint64_t time;
	size_t order;
	enum {
		SWITCH_IN,
		SWITCH_OUT,
		SWITCHES_LOST, /* the kernel dropped some of the CPU's records just before this */
	} kind;
	int cpu;
	pid_t pid;
	pid_t tid;
};

struct perf_records {
	struct perf_file file;
	uint64_t info[INFO_COUNT];
	bool has_pt;
	bool has_switches;  /* the kernel was asked for records of context switches */
	bool lost;          /* the kernel dropped some records */
	uint64_t near_time; /* any one time in the file */
	VECTOR(struct perf_ring) rings;
	VECTOR(struct task_change) changes; /* by time if there is a trace for each CPU */
	VECTOR(struct cpu_switch) switches; /* by CPU and then by time */

	/* These fields serve only while the file is read. */
	struct map ring_numbers; /* an owner to its ring's index + 1 */
	uint64_t last_read;      /* the TSC when perf last took packets */
	size_t undated;          /* the first change since then */
	VECTOR(void *) copies;   /* of the texts and build ids above */
};

/* Reads a file, which it borrows. The caller deinits `records`, after a failure too. */
struct error *perf_records_read(struct perf_records *records, const char *name, struct bytes file)
	MUST_CHECK;
void perf_records_deinit(struct perf_records *records);
/* Returns the rate of the counter, or 0 if the file does not tell. */
uint64_t perf_records_ticks_per_second(const struct perf_records *records);
