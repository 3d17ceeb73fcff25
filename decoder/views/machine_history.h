/* trview history for a trace of the whole machine: each CPU's last kernel calls and events. */
#pragma once

#include "decoder/views/common/view.h"

/* Writes about `lines` lines for each CPU, and the calls that are open around them. */
void machine_history_write(struct view *view, size_t lines);
