/* The formats of `trview export`. Each function writes one format to view->out. */
#pragma once

#include "decoder/views/common/view.h"

typedef struct error *export_fn(struct view *view);

export_fn export_callgrind;
export_fn export_chrome;
export_fn export_dot;
export_fn export_flamegraph;
export_fn export_folded;
export_fn export_lcov;
export_fn export_perf;
