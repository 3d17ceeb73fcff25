/* The commands of trstub, and the options that they share. */
#pragma once

#include "base/command.h"

extern const struct command live_command;
extern const struct command pack_command;
extern const struct command probes_command;
extern const struct command record_command;
extern const struct command run_command;
extern const struct command check_command;
extern const struct command gdb_command;
extern const struct command serve_command;

/* Does the work of `trstub check FILE`, and sets its exit status. */
struct error *check_file(const char *path, int *status) MUST_CHECK;

/* --recorder, --size and the like. Their offsets are into a struct recording_options. */
extern const struct option_spec recorder_option_specs[];
/* The option --threads, which fills a `const char *`. */
extern const struct option_spec thread_option_specs[];
/* This table has --chaos, and fills a bool. */
extern const struct option_spec chaos_option_specs[];
