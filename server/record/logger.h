/* A thread's block log, and all that enters it other than from translated code: native steps,
 * signals and a debugger's changes. The `step` recorder is little more than this, and `soft` uses
 * it whenever a thread is outside its cache. Each call does nothing for a thread without a log. */
#pragma once

#include "decoder/flow/block_log.h"
#include "server/record/recorder.h"

/* A STALL record holds the TSC's ticks shifted right by this much, up to this many. */
#define LOGGER_STALL_SHIFT 4
#define LOGGER_STALL_MOST 0x3ffffff

/* logger_start, logger_stop and logger_read serve as the hooks of a struct recorder. */
void logger_start(struct thread *thread, uint64_t size);
void logger_stop(struct thread *thread);
struct error *logger_read(struct thread *thread, const struct history_mark *since, history_fn *use,
			  void *context) MUST_CHECK;

/* This serves as a driver's `will_step`. The logger hears of all else as an observer. */
bool logger_will_step(struct thread *thread, const struct step *step);

/* The log to append to, or NULL. */
struct block_log *logger_log(struct thread *thread);
/* Fills a paused thread's new log with the history that another recorder has made. The flow must
 * have one version of the code at each address. */
void logger_take_flow(struct thread *thread, struct flow *flow);
/* Closes the open path at the pc of a paused thread. Returns the position of the seal. */
uint64_t logger_seal(struct thread *thread);
/* Logs that a paused thread has waited for the stub since the TSC was `since`, unless that is 0. */
void logger_stall(struct thread *thread, uint64_t since);
/* The thread will run without the recorder from here on. Its history ends in a gap. */
void logger_lose_sight(struct thread *thread);
void logger_mark_paths(struct thread *thread, bool *used, size_t limit);
