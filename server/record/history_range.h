/* Saving the history that a recorder holds for a thread, as the recorder made it. Each function
 * needs a paused thread, and does nothing for one that is not recorded. */
#pragma once

#include "decoder/format/block_writer.h"
#include "server/record/recording.h"

/* Returns a mark for the present end of the history. Marks only grow, and lose their meaning at an
 * exec. */
uint64_t history_range_end(struct thread *thread);
/* The mark from which the history is still there; 0 if nothing has been pushed out. */
uint64_t history_range_oldest(struct thread *thread);

/* Sets the history so far aside, where what runs next cannot push it out, and returns its mark.
 * Nothing is copied. Holds nest; while there is one, recording_read may give only what followed. */
uint64_t history_range_hold(struct thread *thread);
/* Ends the latest hold. */
void history_range_release(struct thread *thread);

/* Returns the oldest mark from which the history runs to `to` without a break. There is a break
 * where a held part has outlasted what followed it. */
uint64_t history_range_unbroken_from(struct thread *thread, uint64_t to);

/* Writes what is left of the history between two marks; `from` may be 0. The threads of a process
 * share `paths`. */
void history_range_write(struct thread *thread, struct trace_writer *writer,
			 struct path_writer *paths, uint64_t from, uint64_t to);
