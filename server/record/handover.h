/* Handing a process over from PT to a recorder that keeps code.
 *
 * PT says only where branches went, so it cannot follow code that is generated or overwritten.
 * Under `auto`, a process that can write its code therefore goes on under the recording's
 * successor, and takes its history along. It stays there, and so do the children that it then
 * makes. */
#pragma once

#include "server/record/recorder.h"

/* Starts to observe a tracer whose recording has a successor. The caller closes `*timer_fd`. */
struct error *handover_begin(struct tracer *tracer, int *timer_fd) MUST_CHECK;
/* Starts to watch the system calls of a thread whose recording has started. */
void handover_watch(struct thread *thread);
