/* Capturing values: a client of the translator that writes a value_log.h for each address space
 * whose threads run translated. The threads of a space take turns, so that a race replays exactly.
 *
 * A capture starts when its first thread first moves. Where the program does something that cannot
 * be logged, the capture ends with a notice, and the threads run in parallel again. Call these
 * functions on the tracer's thread. */
#pragma once

#include "server/process/observer.h"
#include "server/save/chunks.h"

struct capturer;
struct shortcut;

/* Comes when a capture has a log, which `fd` reads; and with -1 when the capture ends. The
 * descriptor is only lent. `data` is a pointer that the callee may keep with the capture. Returns
 * the shortcut of whoever replays the log, or NULL. */
typedef struct shortcut *capture_log_fn(void *context, void **data, int fd);

/* The tracer must have a translator. `on_log` may be NULL. Destroy the tracer first. */
struct error *capturer_create(struct tracer *tracer, capture_log_fn *on_log, void *context,
			      struct capturer **capturer) MUST_CHECK;
void capturer_destroy(struct capturer *capturer);
/* Says whether the turns are to vary at random; see chaos.h. Call this before any thread moves. */
void capturer_use_chaos(struct capturer *capturer, bool chaos);

/* Ends every capture, and starts no more. */
void capturer_end(struct capturer *capturer);

enum capture_state {
	CAPTURE_ON,
	CAPTURE_STOPPED,
	CAPTURE_ENDED
};

enum capture_state capture_state(const struct process *process);
/* Stops capturing a halted process, or starts again with a new past. */
void capture_switch(struct process *process, bool on);

/* Brings the log of a halted process up to the present, and stores the pointer that is kept with
 * it, which is NULL if the process has yet to move. Fails, with the reason, if the capture has
 * ended. */
struct error *capture_reach_present(struct process *process, void **data) MUST_CHECK;
/* A debugger is about to write the halted thread's registers. */
void capture_will_write_registers(struct thread *thread);
/* A debugger has written the thread's XSAVE area. */
void capture_note_xstate(struct thread *thread);

/* How logs are kept for files, when no debugger replays them as they grow. They then get later
 * snapshots, which leave out the memory that a core would. Set one of the two fields. */
struct capture_keeping {
	struct chunk_sink sink; /* takes every block of every log, on any thread of ours */
	uint64_t window; /* keep only the last blocks, for this many ns of running time or more */
};

/* Call this before any thread moves. */
void capturer_keep(struct capturer *capturer, struct capture_keeping keeping);
/* Pauses a process that is about to end or be detached, and completes its log for the sink. */
void capture_finish(struct process *process);
/* Returns the ticks at which a log that is saved later must stop, to end where this stopped thread
 * stands now; or 0. */
uint64_t capture_mark(struct thread *thread);

/* Writes a paused process's log as the trailer of a core, at the descriptor's offset, and adds the
 * bytes to `size`. `mark` is from capture_mark, or 0. Writes nothing if there are no values to
 * save. */
struct error *capture_save(struct process *process, uint64_t mark, int fd, uint64_t *size)
	MUST_CHECK;
