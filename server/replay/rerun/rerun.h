/* Recording the replay of a saved file in place of a live run. Its programs are replayed one after
 * another, each from its first snapshot, into one trace. */
#pragma once

#include "server/probe/probes.h"

struct rerun_options {
	const char *path;
	const char *sysroot; /* where to look for its programs and libraries first, or NULL */
	struct recording_options recording;
	const struct probe_options *probes;
	struct run_recorder_options run_recorder;
	/* Gives the descriptor to write to, once the probes are known to suit the file. */
	struct error *(*open)(void *context, int *fd);
	void *context;
};

/* Sets `departed` if some program did not replay to its end, of which there has been a notice. */
struct error *rerun(const struct rerun_options *options, bool *departed) MUST_CHECK;

struct saved_log;
struct trace_image;

/* Records one part of one program's values from a count of ticks on. It reads a trace that is open
 * already, and leaves out its packed files. `options->path` is not used. */
struct error *rerun_part(const struct rerun_options *options, const struct trace_image *image,
			 const struct saved_log *log, uint64_t from_ticks) MUST_CHECK;
