/* Capturing values: a client of the translator that writes a value_log.h for each address space
 * whose threads run translated. The threads of a space take turns, so that a race replays exactly.
 *
 * A capture starts when its first thread first moves. Where the program does something that cannot
 * be logged, the capture ends with a notice, and the threads run in parallel again. Call these
 * functions on the tracer's thread. */
#pragma once

#include "server/process/observer.h"

struct capturer;

/* Comes when a capture has a log, which `fd` reads; and with -1 when the capture ends. The
 * descriptor is only lent. `data` is a pointer that the callee may keep with the capture. */
typedef void capture_log_fn(void *context, void **data, int fd);

/* The tracer must have a translator. Destroy the tracer first. */
struct error *capturer_create(struct tracer *tracer, capture_log_fn *on_log, void *context,
			      struct capturer **capturer) MUST_CHECK;
void capturer_destroy(struct capturer *capturer);

/* Brings the log of a halted process up to the present, and stores the pointer that is kept with
 * it, which is NULL if the process has yet to move. Fails, with the reason, if the capture has
 * ended. */
struct error *capture_reach_present(struct process *process, void **data) MUST_CHECK;
/* A debugger is about to write the halted thread's registers. */
void capture_will_write_registers(struct thread *thread);
/* A debugger has written the thread's XSAVE area. */
void capture_note_xstate(struct thread *thread);
