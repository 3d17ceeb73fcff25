/* Starting a thread that takes no signals, so that they all go to the thread that expects them. */
#pragma once

#include <pthread.h>
#include <signal.h>

/* As pthread_create. With a `stack_bytes` of 0, the stack has the usual size. */
static inline int worker_start(pthread_t *thread, size_t stack_bytes, void *(*run)(void *),
			       void *argument)
{
	sigset_t all;
	sigfillset(&all);
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	if (stack_bytes)
		pthread_attr_setstacksize(&attributes, stack_bytes);
	pthread_attr_setsigmask_np(&attributes, &all);
	int cause = pthread_create(thread, &attributes, run, argument);
	pthread_attr_destroy(&attributes);
	return cause;
}
