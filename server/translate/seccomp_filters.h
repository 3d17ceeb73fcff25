/* The seccomp filters that a thread has taken on. The translator makes system calls inside the
 * program, and a filter may answer one by killing it, so each is first tried against the filters
 * here.
 *
 * Filters that trstub itself runs under, such as a container's, are taken to allow our calls. */
#pragma once

#include "server/process/driver.h"

/* A list of filters never changes, and counts its users. NULL allows everything. */
struct seccomp_filters;

/* Reads the filters of a thread that we meet for the first time. If we may not read them, the
 * result allows nothing. */
struct seccomp_filters *seccomp_discover(struct thread *thread);
/* Returns `outer` plus the filter whose struct sock_fprog is at `program`; with 0, plus strict
 * mode. */
struct seccomp_filters *seccomp_extend(struct seccomp_filters *outer, struct process *process,
				       address_t program);
struct seccomp_filters *seccomp_share(struct seccomp_filters *filters);
void seccomp_release(struct seccomp_filters *filters);

/* Whether a filter looks at the address from which a call is made. */
bool seccomp_reads_pc(const struct seccomp_filters *filters);
bool seccomp_allows(const struct seccomp_filters *filters, int number, const uint64_t arguments[6]);
/* As thread_inject, but fails if the filters would not allow the call. */
struct error *seccomp_inject(const struct seccomp_filters *filters, struct thread *thread,
			     uint64_t *result, int number, const uint64_t arguments[6]) MUST_CHECK;
