/* Words for the things that several views mention. Each appends printable text. */
#pragma once

#include "decoder/calls/call.h"

/* "SIGSEGV", or "signal 40". */
void describe_signal_name(struct buffer *text, int number);
/* "SIGSEGV (Segmentation fault): nothing is mapped at 0x0". */
void describe_signal(struct buffer *text, const struct trace_thread *thread);
/* "thread 12 "worker"". */
void describe_thread(struct buffer *text, const struct trace_thread *thread);
/* "exited with status 1", "killed by SIGKILL", "detached", or "still running". */
void describe_end(struct buffer *text, const struct trace_image *image);
/* The command line, quoted as for a shell. */
void describe_command(struct buffer *text, const struct trace_image *image);
const char *describe_gap(enum flow_gap gap);
/* Describes a CALL_GAP, a CALL_EXEC, or the CALL_STOP of a thread that took a signal. */
void describe_event(struct buffer *text, const struct call_event *event);
/* "1.234 ms": three decimals and a unit of two letters, as uftrace has them. */
void describe_duration(struct buffer *text, uint64_t nanoseconds);
