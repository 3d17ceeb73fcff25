/* The parts of a perf.data file: its records, and what its header says of the machine. The layout
 * is in tools/perf/Documentation/perf.data-file-format.txt of Linux. It borrows the file's bytes.
 */
#pragma once

#include <linux/perf_event.h>
#include <sys/types.h>

#include "base/buffer.h"
#include "base/map.h"
#include "base/reader.h"
#include "base/vector.h"

/* These types of record are the perf tool's own, beside the kernel's. */
enum {
	PERF_FILE_ATTR = 64,
	PERF_FILE_TRACING_DATA = 66,
	PERF_FILE_BUILD_ID = 67,
	PERF_FILE_AUXTRACE_INFO = 70,
	PERF_FILE_AUXTRACE = 71,
	PERF_FILE_FEATURE = 80,
	PERF_FILE_COMPRESSED = 81,
	PERF_FILE_COMPRESSED2 = 83,
};

#define AUXTRACE_INTEL_PT 1

struct perf_file {
	VECTOR(struct perf_event_attr) attrs; /* through a pipe, they come among the records */
	struct map attr_numbers;              /* an event's id to its attr's index + 1 */
	struct reader records;
	struct buffer build_ids;
	char *cpu;     /* such as "GenuineIntel,6,78,3", or NULL */
	char *release; /* of the kernel, or NULL */
	bool cut;

	/* With -z, the kernel's records are one zstd stream, which is cut anywhere into records. */
	struct ZSTD_DCtx_s *decompressor;
	struct reader compressed; /* what is left of the latest such record */
	bool has_more;            /* the decompressor may hold output back */
	bool damaged;
	struct buffer expanded;
	size_t expanded_used;
};

/* A record is valid until the next is read, and its payload for as long as the file. */
struct perf_file_record {
	uint32_t type;
	uint16_t misc;
	struct reader fields;
	struct bytes payload; /* what follows an AUXTRACE */

	/* The kernel adds these to a record if the event asks it to. Otherwise they are 0, and
	 * `cpu` is -1. */
	pid_t pid;
	pid_t tid;
	uint64_t time; /* by perf's clock, in nanoseconds */
	int cpu;
};

/* The caller deinits the file, after a failure too. */
struct error *perf_file_open(struct perf_file *file, const char *name, struct bytes bytes)
	MUST_CHECK;
void perf_file_deinit(struct perf_file *file);
/* Reads the next record. Returns false at the end, or where the file is cut or damaged. */
bool perf_file_next(struct perf_file *file, struct perf_file_record *record);
/* Returns the build id that the file lists for a path, which is empty if there is none. */
struct bytes perf_file_build_id(const struct perf_file *file, const char *path);

/* Takes text that ends in a NUL and is padded to eight bytes. Returns "" after a failure. */
const char *perf_file_text(struct reader *fields);
