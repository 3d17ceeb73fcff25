/* Sums the calls of all of a view's threads, which are read in parallel. The caller frees each
 * result. */
#pragma once

#include "decoder/calls/call_tree.h"
#include "decoder/calls/coverage.h"
#include "decoder/calls/totals.h"
#include "decoder/views/common/view.h"

/* `totals` comes with its first four fields set. */
void gather_totals(const struct view *view, struct totals *totals);
void gather_tree(const struct view *view, struct call_tree *tree);
void gather_coverage(const struct view *view, struct coverage *coverage);

typedef VECTOR(struct module *) module_list;

/* Returns every module that any process has mapped as code and whose file is found, whether or not
 * it ran. */
module_list gather_modules(struct symbols *symbols);
