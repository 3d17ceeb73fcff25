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

struct error *host_cpu_read(struct host_cpu *cpu) MUST_CHECK;
/* Why the CPU lacks a feature of Intel's, such as "Intel PT", and what would change that. */
struct error *host_cpu_lacks(const struct host_cpu *cpu, const char *feature);
/* The cause and the next step, for an errno from opening an event, or from mapping its rings. */
struct error *host_explain_open(const struct host_cpu *cpu, const char *feature, int number);
struct error *host_explain_map(int number);

/* The contents of a small file, which the caller frees; NULL if it cannot be read. */
char *host_read_file(const char *path);
