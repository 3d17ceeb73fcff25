#include "decoder/format/read_ahead.h"

#include <sched.h>

#include "base/lock.h"
#include "decoder/format/path_store.h"

#define BATCH_ITEMS 4096
#define BATCHES 8
#define MIN_PIECES 8
#define MAX_TABLES 8

struct decoded_batch {
	struct trace_flow state; /* the same for all of its items */
	size_t count;
	struct flow_item items[BATCH_ITEMS];
};

struct read_ahead_flow {
	struct trace_flow public;
	const struct flow_item *next;
	const struct flow_item *end;
	bool holds_batch;

	struct decoded_batch batches[BATCHES];

	struct trace_flow *inner;
	/* The path tables are held so that the code in an item stays valid after the inner flow has
	 * moved on. */
	VECTOR(const struct path_table *) tables;
	pthread_t thread;
	pthread_mutex_t lock; /* guards the fields below */
	pthread_cond_t changed;
	size_t filled;
	size_t emptied;
	bool finished;
	bool closing;
};

static bool is_same_state(const struct trace_flow *a, const struct trace_flow *b)
{
	return a->stalled == b->stalled && a->image == b->image && a->epoch == b->epoch;
}

/* Fills a batch, starting with `carried`, and leaves there the first item of the next batch.
 * Returns false if the flow has no more items. */
static bool fill(struct trace_flow *inner, struct decoded_batch *batch, struct flow_item *carried)
{
	batch->state = *inner;
	batch->items[0] = *carried;
	size_t count = 1;
	bool more;
	while ((more = flow_next(&inner->flow, &batch->items[count])) && count + 1 < BATCH_ITEMS &&
	       is_same_state(inner, &batch->state))
		count++;
	batch->count = count;
	*carried = batch->items[count];
	return more;
}

static void *produce(void *context)
{
	struct read_ahead_flow *self = context;
	struct flow_item carried;
	for (bool more = flow_next(&self->inner->flow, &carried); more;) {
		more = fill(self->inner, &self->batches[self->filled % BATCHES], &carried);
		WITH_LOCKED(&self->lock);
		self->filled++;
		self->finished = !more;
		/* Each side wakes the other only when it has several batches' work for it. */
		if (!more || self->filled - self->emptied >= BATCHES / 2)
			pthread_cond_broadcast(&self->changed);
		while (more && !self->closing && self->filled - self->emptied == BATCHES)
			pthread_cond_wait(&self->changed, &self->lock);
		more &= !self->closing;
	}
	return NULL;
}

static __attribute__((noinline)) bool take_batch(struct read_ahead_flow *self)
{
	pthread_mutex_lock(&self->lock);
	self->emptied += self->holds_batch;
	if (self->filled - self->emptied <= BATCHES / 2)
		pthread_cond_broadcast(&self->changed);
	while (self->filled == self->emptied && !self->finished)
		pthread_cond_wait(&self->changed, &self->lock);
	self->holds_batch = self->filled != self->emptied;
	pthread_mutex_unlock(&self->lock);
	if (!self->holds_batch)
		return false;
	const struct decoded_batch *batch = &self->batches[self->emptied % BATCHES];
	struct flow flow = self->public.flow;
	self->public = batch->state;
	self->public.flow = flow;
	self->next = batch->items;
	self->end = batch->items + batch->count;
	return true;
}

static bool next_item(struct flow *flow, struct flow_item *item)
{
	struct read_ahead_flow *self = CONTAINER_OF(flow, struct read_ahead_flow, public.flow);
	if (self->next == self->end && !take_batch(self))
		return false;
	*item = *self->next++;
	return true;
}

static void release(struct read_ahead_flow *self)
{
	vector_each(table, &self->tables)
		path_store_release(*table);
	vector_deinit(&self->tables);
	pthread_mutex_destroy(&self->lock);
	pthread_cond_destroy(&self->changed);
	free(self);
}

static void destroy(struct flow *flow)
{
	struct read_ahead_flow *self = CONTAINER_OF(flow, struct read_ahead_flow, public.flow);
	pthread_mutex_lock(&self->lock);
	self->closing = true;
	pthread_cond_broadcast(&self->changed);
	pthread_mutex_unlock(&self->lock);
	pthread_join(self->thread, NULL);
	flow_close(&(struct flow *){&self->inner->flow});
	release(self);
}

static bool hold_tables(struct read_ahead_flow *self, const struct trace *trace,
			const struct trace_thread *thread)
{
	vector_each(piece, &thread->pieces) {
		if (piece->type != CHUNK_BLOCKS || self->tables.count == MAX_TABLES)
			return false;
		if (piece == thread->pieces.items ||
		    piece->history.table != piece[-1].history.table)
			vector_push(&self->tables,
				    path_store_take(trace->paths, piece->history.table));
	}
	return true;
}

struct trace_flow *read_ahead(struct trace_flow *flow, const struct trace *trace,
			      const struct trace_thread *thread)
{
	cpu_set_t cpus;
	if (thread->pieces.count < MIN_PIECES || sched_getaffinity(0, sizeof(cpus), &cpus) != 0 ||
	    CPU_COUNT(&cpus) < 2)
		return flow;
	struct read_ahead_flow *self = xcalloc(1, sizeof(*self));
	self->public = *flow;
	self->public.flow = (struct flow){next_item, destroy};
	self->inner = flow;
	pthread_mutex_init(&self->lock, NULL);
	pthread_cond_init(&self->changed, NULL);
	if (hold_tables(self, trace, thread) &&
	    pthread_create(&self->thread, NULL, produce, self) == 0)
		return &self->public;
	release(self);
	return flow;
}
