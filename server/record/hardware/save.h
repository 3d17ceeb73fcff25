/* Hardware traces as chunks: tails for cores, and the pieces of a whole run. */
#pragma once

#include "server/record/hardware/hw_recorder.h"

tap_sink_fn save_to_sink;

/* As in struct recorder. */
uint64_t save_mark(struct thread *thread);
uint64_t save_oldest(struct thread *thread);
void save_hold(struct thread *thread, bool held);
void save_write(struct thread *thread, struct trace_writer *writer, uint64_t from, uint64_t to);
void save_drain(struct thread *thread);
