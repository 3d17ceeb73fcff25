/* Keeping a client waiting while the stub is not yet ready for its first packet. GDB gives up after
 * a few seconds of silence, but skips any byte outside a packet, and starts to count again. */
#pragma once

#include <pthread.h>

#include "base/util.h"

/* A zeroed heartbeat has not been started. */
struct heartbeat {
	pthread_t thread;
	int fd;
	bool beats;
};

/* Nothing else may write to `fd` until the heartbeat is stopped. */
void heartbeat_start(struct heartbeat *heartbeat, int fd);
void heartbeat_stop(struct heartbeat *heartbeat);
