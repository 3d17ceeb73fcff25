/* Finds spans (call_spans.h) that say only which calls they leave open, and how much they ran. That
 * is all that a reader needs of the history outside its range, and it is several times cheaper to
 * find: no time is read, and no call is counted. */
#pragma once

#include "decoder/calls/call_spans.h"

/* A stack_finder keeps what it has learnt from one call_effects. */
struct stack_finder;

struct stack_finder *stack_finder_create(struct call_effects *effects);
void stack_finder_destroy(struct stack_finder *finder);
/* Finds the spans of spans->piece.blocks, which the caller has loaded without times. Each has only
 * `not_open`, `blocks`, `end.spent.instructions`, `end_pc` and `frames`. `node_calls` gets a call
 * of each kind that this finder has not given before. */
void stack_spans_find(struct stack_finder *finder, struct call_spans *spans);
