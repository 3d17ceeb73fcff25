/* Hardware traces as chunks: tails for cores, and the pieces of a whole run. */
#pragma once

#include "server/record/hardware/hw_recorder.h"

/* Passes a piece of a whole run to the recording's sink, after any dated mappings that the sink has
 * not had. */
hw_piece_fn hw_save_piece;

/* The functions below are the hooks of the same names in struct recorder. */
uint64_t hw_save_mark(struct thread *thread);
uint64_t hw_save_oldest(struct thread *thread);
void hw_save_hold(struct thread *thread, bool held);
void hw_save_write(struct thread *thread, struct trace_writer *writer, uint64_t from, uint64_t to);
void hw_save_drain(struct thread *thread);
