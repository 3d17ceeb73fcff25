/* Puts a thread's kernel calls among its own, by their times, as a stage after the clock.
 *
 * A call from the program into the kernel is always given whole, with the length that the kernel
 * measured. An event of the program that seems to fall inside one is put after it. */
#pragma once

#include "decoder/calls/call_clock.h"

struct call_kernel;

/* A bystander is a thread that has no history of its own, and that only the kernel has told of. */
bool thread_is_bystander(const struct trace_thread *thread);

/* Returns NULL if the thread needs no such stage. `clock` is the stage before, and its present sink
 * becomes the stage after. */
struct call_kernel *call_kernel_open(struct symbols *symbols, const struct trace_thread *thread,
				     const struct call_clock *clock);
void call_kernel_close(struct call_kernel *kernel);
/* call_kernel_take is a sink, whose context is the struct call_kernel. */
void call_kernel_take(void *context, struct call_event *event);
/* Gives about `count` more events of a bystander, which has no flow to drive the stages. Returns
 * false at the end. */
bool call_kernel_advance(struct call_kernel *kernel, size_t count);
