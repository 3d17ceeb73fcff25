/* Formats the lines of `trview replay`. */
#pragma once

#include "decoder/views/common/view.h"
#include "decoder/views/output/columns.h"

struct replay_lines {
	const struct view *view;
	uint32_t chosen;
	uint32_t base_depth; /* subtracted from every depth */
	uint64_t last_time;
	struct buffer text; /* not yet written */
	struct buffer cell;
};

/* Chooses the columns, and writes the heading. */
struct error *replay_lines_init(struct replay_lines *lines, const struct view *view,
				const char *fields) MUST_CHECK;
/* Writes what is left. */
void replay_lines_deinit(struct replay_lines *lines);

/* Adds the line of one event. With `leave`, the line is of a whole call that has nothing inside
 * it. */
void replay_lines_add(struct replay_lines *lines, const struct call_event *event,
		      const struct call_event *leave);
