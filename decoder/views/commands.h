/* The commands of trview. Each is defined in the file of its name. */
#pragma once

#include "decoder/views/common/view.h"

extern const struct command annotate_command;
extern const struct command events_command;
extern const struct command export_command;
extern const struct command graph_command;
extern const struct command history_command;
extern const struct command import_command;
extern const struct command info_command;
extern const struct command insns_command;
extern const struct command leaks_command;
extern const struct command packets_command;
extern const struct command replay_command;
extern const struct command report_command;
extern const struct command shell_command;
extern const struct command timeline_command;

extern const struct program trview_program;
