/* The seccomp filters that a thread has taken on. The recorder makes system calls inside the
 * program, and a filter may answer one by killing it, so each is first tried against the filters
 * here.
 *
 * Filters that trstub itself runs under, such as a container's, are taken to allow our calls. */
#pragma once

#include "server/process/driver.h"

/* Immutable and shared. NULL allows everything. */
struct sandbox;

/* What a thread is under when we first meet it. One whose filters we may not read allows nothing.
 */
struct sandbox *sandbox_discover(struct thread *thread);
/* `outer` and the filter whose struct sock_fprog is at `program`; with 0, strict mode. */
struct sandbox *sandbox_extend(struct sandbox *outer, struct process *process, address_t program);
struct sandbox *sandbox_share(struct sandbox *sandbox);
void sandbox_release(struct sandbox *sandbox);

/* Whether a filter looks at the address from which a call is made. */
bool sandbox_reads_pc(const struct sandbox *sandbox);
bool sandbox_allows(const struct sandbox *sandbox, int number, const uint64_t arguments[6]);
/* thread_inject, if the sandbox allows it. */
struct error *sandbox_inject(const struct sandbox *sandbox, struct thread *thread, uint64_t *result,
			     int number, const uint64_t arguments[6]) MUST_CHECK;
