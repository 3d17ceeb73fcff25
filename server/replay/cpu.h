/* What a log needs of the CPU that replays it, when another has recorded it. */
#pragma once

#include "server/save/chunks.h"

/* Gives the sink a CHUNK_CPU about this machine. */
void chunk_for_cpu(struct chunk_sink sink);
/* Appends those of a CHUNK_CPU's features that this machine lacks, with commas between them. */
void cpu_list_lacking(const char *features, struct buffer *text);
/* Replaces `area` with an XSAVE area from any machine, in the layout of this one. Fails if a part
 * that this machine lacks is in use; `area` then has the other parts. */
struct error *cpu_adopt_xstate(struct bytes foreign, struct buffer *area) MUST_CHECK;
