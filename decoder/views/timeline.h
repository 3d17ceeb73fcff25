/* What the two charts of trview timeline share: that of instructions, and that of the machine. */
#pragma once

#include "decoder/views/common/view.h"

#define TIMELINE_LEVELS 8

/* Returns the character for a bar of a height from 0 to TIMELINE_LEVELS. */
const char *timeline_bar(size_t level);
pid_t timeline_parent_of(const struct trace_thread *thread);
/* Compares two pointers to threads, so that a process's threads stay together. */
int timeline_compare_threads(const void *left, const void *right);

/* `span` is the part of the run to chart, in ticks, and `width` the chart's size in columns. */
void machine_timeline_write(struct view *view, struct range span, size_t width, bool by_cpu);
