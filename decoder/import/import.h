/* Turns Intel PT that something else recorded, or a kernel's crash dump, into a trace of ours.
 *
 * Each importer checks all of its input first, so that after an error nothing has been written.
 * `name` names the input in messages. `origin` says what is known of the CPU, and overrides what
 * the input says. */
#pragma once

#include "decoder/flow/hardware.h"
#include "decoder/format/trace_writer.h"

/* An import_module is a program or library that ran. */
struct import_module {
	const char *path;
	bool has_address;
	address_t address; /* of its lowest segment */
};

/* Imports the bare packets of one thread. */
struct error *import_raw_pt(struct trace_writer *writer, const char *name, struct bytes packets,
			    const struct import_module *modules, size_t module_count,
			    struct pt_origin origin) MUST_CHECK;
/* Imports the output of `perf record -e intel_pt//u`. */
struct error *import_perf_data(struct trace_writer *writer, const char *name, struct bytes file,
			       struct pt_origin origin) MUST_CHECK;

/* Writes the CHUNK_RECORDING of an imported trace. Only the importers call this and
 * import_write_packets. `last_time` and `ticks_per_second` are the traced machine's, or 0 if
 * unknown. */
void import_write_recording(struct trace_writer *writer, const struct pt_origin *origin,
			    uint64_t last_time, uint64_t ticks_per_second);
/* Writes a run of packets with no loss in it, in pieces. */
void import_write_packets(struct trace_writer *writer, pid_t tid, struct bytes packets,
			  bool after_loss, const struct pt_origin *origin);
/* Takes the rings of the kernel's tracer from the crash dump at `path`. */
struct error *import_vmcore(struct trace_writer *writer, const char *path) MUST_CHECK;
