/* The steps by which a value is followed back to where it came from. */
#pragma once

#include "server/replay/play/storage.h"

/* Packets carry the numbers of both enums. */
enum origin_question {
	ORIGIN_OF_VALUE,  /* what last wrote the storage? */
	ORIGIN_OF_CHANGE, /* what wrote the memory when it came to hold its value? */
	ORIGIN_OF_FAULT,  /* where is the value that makes the thread's instruction fault? */
	/* The same, for the instruction at the storage's address, at which the thread last entered
	 * a signal handler. */
	ORIGIN_OF_CAUGHT_FAULT,
};

struct origin_request {
	enum origin_question question;
	pid_t tid; /* whose register or fault it is */
	struct storage storage;
};

enum hop_kind {
	HOP_NONE, /* the search was cancelled, or the instruction does not fault */
	/* These four have a `from`, by which the search goes on. */
	HOP_COPIED,
	HOP_BAD_POINTER,
	HOP_BAD_TARGET, /* of a branch */
	HOP_BAD_DIVISOR,
	HOP_COMPUTED,
	HOP_SYSCALL,
	HOP_SIGNAL,  /* the kernel wrote it as it delivered a signal */
	HOP_SHARED,  /* it was in memory that other processes can write */
	HOP_OUTSIDE, /* a debugger wrote it, or another process */
	HOP_THREAD_BEGINS,
	HOP_PAST_BEGINS,
};

struct hop {
	enum hop_kind kind;
	pid_t tid;
	struct storage to; /* those of the sought bytes that were written */
	struct storage from;
	uint64_t value;   /* of the first eight of them, or fewer */
	uint64_t syscall; /* the number of the call that the thread stands at, or UINT64_MAX */
};
