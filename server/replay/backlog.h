/* Work that a thread of its own does in order, for as long as there is any. One thread at a time
 * may call these functions. */
#pragma once

#include <pthread.h>

#include "base/buffer.h"

/* Takes some jobs, which lie one after another. */
typedef void backlog_fn(void *context, struct bytes jobs);

/* A zeroed backlog is idle. */
struct backlog {
	bool has_thread;
	pthread_t thread;
	backlog_fn *work;
	void *context;
	pthread_mutex_t lock; /* guards the fields below */
	pthread_cond_t changed;
	struct buffer jobs;
	size_t weight; /* of `jobs` */
	bool ran_dry;  /* the thread is ending */
};

/* Adds a job, which is `head` and then `rest` padded to a multiple of eight bytes, and starts the
 * thread if need be. This waits while the jobs that the thread has yet to take weigh too much. A
 * job weighs its size and `extra_weight`. */
void backlog_add(struct backlog *backlog, backlog_fn *work, void *context, struct bytes head,
		 struct bytes rest, size_t extra_weight);
/* If this returns false, all the work has been done. */
bool backlog_is_busy(struct backlog *backlog);
/* Waits until all the work has been done. */
void backlog_settle(struct backlog *backlog);
