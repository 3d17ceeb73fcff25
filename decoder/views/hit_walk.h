/* Visits hits with the calls that were open at each. The calls come from the history, which must
 * have their times. */
#pragma once

#include "decoder/hits/hit_text.h"
#include "decoder/views/common/view.h"

#define WALK_RECENT_CALLS 256

struct hit_context {
	VECTOR(struct call) stack;             /* outermost first; empty if it is not known */
	struct call recent[WALK_RECENT_CALLS]; /* a ring of the latest calls */
	uint64_t calls;                        /* how many calls have gone into the ring */
};

typedef void hit_visitor(void *context, const struct hit *hit, const struct hit_context *around);

/* Visits the hits that pass -F, -N and -r, one thread after another. */
void hit_walk(const struct view *view, uint32_t kinds, hit_visitor *visit, void *context);
bool hit_is_in_range(const struct view *view, const struct hit *hit);
/* Returns a key by which a later pass can know a hit again. */
uint64_t hit_key(pid_t tid, uint64_t time, const struct hit_site *site);

uint64_t hit_stack_hash(const struct hit_context *around);
/* Appends a line for each frame, innermost first. `caller` is the return address in the innermost
 * frame, or 0. The hit's own stacktrace is used if it has one. `around` may be NULL. */
void hit_append_stack(struct buffer *text, struct symbols *symbols, const struct hit *hit,
		      const struct hit_context *around, address_t caller);
/* Appends a line for each of the last calls before a hit, oldest first. `around` may be NULL. */
void hit_append_history(struct buffer *text, struct symbols *symbols, const struct hit *hit,
			const struct hit_value *value, const struct hit_context *around);
/* Appends `lines`, with `indent` before each. */
void lines_indent(struct buffer *text, const char *lines, const char *indent);
struct json;
void lines_to_json(struct json *json, const char *key, const char *lines);
