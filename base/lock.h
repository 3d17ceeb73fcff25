/* Holding a mutex for the rest of a scope. */
#pragma once

#include <pthread.h>

#include "base/util.h"

static inline pthread_mutex_t *lock_take(pthread_mutex_t *lock)
{
	pthread_mutex_lock(lock);
	return lock;
}

static inline void lock_release(pthread_mutex_t **lock)
{
	pthread_mutex_unlock(*lock);
}

#define WITH_LOCKED(lock) CLEANUP(lock_release) pthread_mutex_t *locked_ = lock_take(lock)
