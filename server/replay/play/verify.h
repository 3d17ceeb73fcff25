/* Finding out whether a saved log replays exactly.
 *
 * A replay checks only registers as it goes. But a file has memory that the replay does not start
 * from: that of each later snapshot, and that of a core. These are compared with what the replay
 * has at the same moment. */
#pragma once

#include "server/replay/saved_log.h"

/* Replays the log from its first snapshot to its end. The error says where it went astray. */
struct error *verify_log(const struct saved_log *log) MUST_CHECK;
