/* The confined processes in which a log is run again.
 *
 * Such a process has one real thread, which plays all the recorded ones, so a copy of it is a fork.
 * Its memory is all anonymous, and it makes none of the program's system calls. It holds no
 * descriptor, and a seccomp filter lets it reach nothing outside itself, even if its code escapes
 * the translator. */
#pragma once

#include "server/replay/ticks.h"
#include "server/replay/value_log.h"

/* Our own page has the `syscall` instruction for the calls that we make in the process. The tracer
 * uses the lowest one that it finds, and no program is linked this low. */
#define MACHINE_OWN_PAGE 0x10000

/* Starts a confined process with no memory of the program's, halted and ready to run translated. */
struct error *machine_create(struct tracer *tracer, struct process **process) MUST_CHECK;
/* Makes a halted copy of a halted process. */
struct error *machine_copy(struct process *process, struct process **copy) MUST_CHECK;
/* Has the first thread of a halted process make another, which is halted too. A process that has
 * more than one is never copied. */
struct error *machine_add_thread(struct process *process, struct thread **added) MUST_CHECK;
/* Carries out a record that has a struct value_pages. */
struct error *machine_change_pages(struct process *process, const struct value_record *record)
	MUST_CHECK;

/* Waits for the tracer's next event. Returns false if `fd`, unless it is -1, has become readable
 * first, or `milliseconds` have passed, unless that is -1. */
bool machine_wait(struct tracer *tracer, struct event *event, int fd, int milliseconds);

static inline struct thread *machine_thread(const struct process *process)
{
	return process_layers(process)->playing ?: process_next_thread(process, NULL);
}
