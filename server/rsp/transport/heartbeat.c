#include "server/rsp/transport/heartbeat.h"

#include <unistd.h>

#include "base/worker.h"

#define INTERVAL_MICROSECONDS 500000

static void *beat(void *argument)
{
	const struct heartbeat *heartbeat = argument;
	do
		usleep(INTERVAL_MICROSECONDS);
	while (write(heartbeat->fd, " ", 1) == 1);
	return NULL;
}

void heartbeat_start(struct heartbeat *heartbeat, int fd)
{
	heartbeat->fd = fd;
	heartbeat->beats = !worker_start(&heartbeat->thread, 0, beat, heartbeat);
}

void heartbeat_stop(struct heartbeat *heartbeat)
{
	if (heartbeat->beats) {
		pthread_cancel(heartbeat->thread);
		pthread_join(heartbeat->thread, NULL);
	}
	heartbeat->beats = false;
}
