/* Loses some blocks and keeps others, each with a size of its own. A word as the argument makes it
 * crash instead. */
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct node {
	struct node *next;
	void (*visit)(void);
	long value;
};

static struct node *volatile kept;
static void *volatile sink;
static __thread void *volatile of_thread;
static sem_t holding;

static struct node *make(size_t size, struct node *next)
{
	struct node *node = calloc(1, size);
	node->next = next;
	return node;
}

static void *pass_through(void *unused)
{
	void *volatile blocks[20];
	for (int i = 0; i < 20; i++)
		blocks[i] = malloc(16 * i + 1);
	for (int i = 1; i < 20; i++)
		free(blocks[i]);
	of_thread = malloc(2);
	return NULL;
}

static void *hold(void *unused)
{
	void *volatile held = malloc(1001);
	sem_post(&holding);
	for (;;)
		pause();
}

static void lose(void)
{
	make(101, make(102, NULL));
	struct node *ring = make(103, NULL);
	ring->next = make(104, ring);
	free(make(500, make(105, NULL)));
	make(1 << 20, make(106, NULL));
	sink = reallocarray(malloc(1), 107, 1);
	sink = reallocarray(sink, sink ? 1ul << 63 : 1, 2);
	sink = memalign(64, 108);
	sink = valloc(109);
	sink = malloc(110), sink = malloc(110), sink = NULL;
	make(24 + 16 * 50, NULL); /* glibc's pointer to the top of the heap lands in this block. */
}

static void keep(void)
{
	kept = make(1002, make(1003, NULL));
	of_thread = malloc(1004);
	void **mapped = mmap(NULL, 1 << 24, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	mapped[100000] = make(2 << 20, make(1005, NULL));
}

static long crash(const char *how)
{
	struct node *node = make(strcmp(how, "large") ? sizeof(*node) : 1 << 20, NULL);
	free(node); /* RELEASED */
	if (!strcmp(how, "call"))
		node->visit();
	return strcmp(how, "null") ? node->next->next->value : kept->value;
}

int main(int argc, char **argv)
{
	if (argc > 1)
		return crash(argv[1]);
	pthread_t thread;
	sem_init(&holding, 0, 0);
	pthread_create(&thread, NULL, hold, NULL);
	sem_wait(&holding);
	for (int i = 0; i < 3; i++) {
		pthread_create(&thread, NULL, pass_through, NULL);
		pthread_join(thread, NULL);
	}
	void *volatile of_main = malloc(111);
	keep();
	lose();
}
