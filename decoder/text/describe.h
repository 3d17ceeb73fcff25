/* Words for the things that trview, the crash report and GDB's commands all mention. Each function
 * that takes a buffer appends printable text to it. */
#pragma once

#include "decoder/calls/call.h"

/* Appends, for example, `SIGSEGV` or `signal 40`. */
void describe_signal_name(struct buffer *text, int number);
/* Appends, for example, `SIGSEGV (Segmentation fault): nothing is mapped at 0x0`. */
void describe_signal(struct buffer *text, const struct trace_thread *thread);
/* Appends, for example, `thread 12 "worker"`. */
void describe_thread(struct buffer *text, const struct trace_thread *thread);
/* Appends how a program ended, such as `exited with status 1`, `killed by SIGKILL` or `had not
 * ended`. */
void describe_end(struct buffer *text, const struct trace_image *image);
/* Appends the command line, quoted as for a shell. */
void describe_command(struct buffer *text, const struct trace_image *image);
const char *describe_gap(enum flow_gap gap);
/* Describes a CALL_GAP, a CALL_EXEC, or the CALL_STOP of a thread that took a signal. */
void describe_event(struct buffer *text, const struct call_event *event);
/* Appends a time such as `1.234 ms`, with three decimals and a unit two columns wide, as uftrace
 * does. */
void describe_duration(struct buffer *text, uint64_t nanoseconds);
