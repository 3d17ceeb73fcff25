/* Builds the description of a run from its chunks. */
#pragma once

#include "base/map.h"
#include "decoder/format/trace.h"

/* A live mapping is one that has not been unmapped. `index` is its place in the image's
 * mappings. */
struct live_mapping {
	struct range range;
	size_t index;
};

typedef VECTOR(struct live_mapping) live_mappings;

struct trace_index {
	struct trace *trace;
	struct map image_by_pid; /* to index + 1 */
	struct map thread_by_tid;
	struct map image_by_log;
	VECTOR(live_mappings) live;      /* for each image, by address */
	size_t damage;                   /* how many stretches could not be read so far */
	VECTOR(size_t) damage_at_thread; /* `damage` as of each thread's last piece */
	uint64_t stack_bytes;
	bool full; /* the limit on threads or images is reached */
};

/* Adds a message to trace->problems, unless there are many already. */
void trace_add_problem(struct trace *trace, const char *format, ...) PRINTF_LIKE(2, 3);

/* Takes the next chunk of the trace. Text in `chunk` must last as long as the trace. */
void trace_index_add(struct trace_index *index, const struct chunk *chunk,
		     const struct stored_body *body);
/* Adds whatever the core's own notes say and the chunks did not. */
void trace_index_add_core(struct trace_index *index);
void trace_index_deinit(struct trace_index *index);
