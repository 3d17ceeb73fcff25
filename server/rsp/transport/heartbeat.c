#include "server/rsp/transport/heartbeat.h"

#include <signal.h>
#include <unistd.h>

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
	sigset_t all, old;
	sigfillset(&all);
	heartbeat->fd = fd;
	pthread_sigmask(SIG_SETMASK, &all, &old);
	heartbeat->beats = pthread_create(&heartbeat->thread, NULL, beat, heartbeat) == 0;
	pthread_sigmask(SIG_SETMASK, &old, NULL);
}

void heartbeat_stop(struct heartbeat *heartbeat)
{
	if (heartbeat->beats) {
		pthread_cancel(heartbeat->thread);
		pthread_join(heartbeat->thread, NULL);
	}
	heartbeat->beats = false;
}
