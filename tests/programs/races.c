/* Races that a program almost never loses by itself. The argument names one, and losing it is a
 * crash. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

struct config {
	int limit;
};

static struct config first = {1}, second = {2};
static struct config *volatile current = &first;
static volatile int counter;
static volatile unsigned long sink;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void compute(unsigned long rounds)
{
	unsigned long state = 1;
	while (rounds--)
		state = state * 6364136223846793005 + 1;
	sink = state;
}

static void *add_one(void *rounds)
{
	compute((unsigned long)rounds);
	counter = counter + 1;
	return NULL;
}

/* The window is one instruction, which runs once. */
static void lost_update(void)
{
	pthread_t thread;
	pthread_create(&thread, NULL, add_one, (void *)100000);
	add_one((void *)1000000);
	pthread_join(thread, NULL);
	if (counter != 2)
		abort();
}

static void *reload(void *unused)
{
	compute(200000);
	pthread_mutex_lock(&lock);
	current = NULL; /* the gap */
	pthread_mutex_unlock(&lock);
	pthread_mutex_lock(&lock);
	current = &second;
	pthread_mutex_unlock(&lock);
	return unused;
}

/* Every access holds the lock, so there is no data race. */
static void unlocked_gap(void)
{
	pthread_t thread;
	pthread_create(&thread, NULL, reload, NULL);
	compute(1000000);
	pthread_mutex_lock(&lock);
	counter = current->limit;
	pthread_mutex_unlock(&lock);
	pthread_join(thread, NULL);
}

/* The one thread has to be starved while nothing else can run. */
static void deadline(void)
{
	struct timespec before, after;
	clock_gettime(CLOCK_MONOTONIC, &before);
	for (int i = 0; i < 3; i++)
		usleep(500);
	clock_gettime(CLOCK_MONOTONIC, &after);
	if ((after.tv_sec - before.tv_sec) * 1000 + (after.tv_nsec - before.tv_nsec) / 1000000 > 40)
		abort();
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "lost-update"))
		lost_update();
	else if (argc == 2 && !strcmp(argv[1], "unlocked-gap"))
		unlocked_gap();
	else if (argc == 2 && !strcmp(argv[1], "deadline"))
		deadline();
	else
		return 2;
	return 0;
}
