/* What the kernel says of this machine, and what a refusal by perf_event_open means. */
#pragma once

#include "base/error.h"

struct host_cpu {
	char vendor[16];
	bool intel;
	bool virtual;
	bool has_pt; /* by the CPU's feature flags */
	bool has_bts;
	uint32_t family;
	uint32_t model;
	uint32_t stepping;
};

/* Describes the first CPU in /proc/cpuinfo. */
struct error *host_cpu_read(struct host_cpu *cpu) MUST_CHECK;
/* Returns an error that says why the CPU lacks a feature of Intel's, such as "Intel PT", and what
 * would change that. */
struct error *host_cpu_lacks(const struct host_cpu *cpu, const char *feature);
/* Returns an error with the cause and the next step, for an errno from perf_event_open. */
struct error *host_explain_open(const struct host_cpu *cpu, const char *feature, int number);
/* Returns such an error for an errno from mapping a ring. A lack of locked memory has the number
 * ENOMEM. */
struct error *host_explain_map(int number);

/* Returns the first 8 KiB of a file as text, which the caller frees, or NULL if the file cannot be
 * read. */
char *host_read_file(const char *path);
