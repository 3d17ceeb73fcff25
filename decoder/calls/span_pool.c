#include "decoder/calls/span_pool.h"

#include "base/lock.h"
#include "decoder/calls/stack_spans.h"
#include "decoder/format/path_store.h"

#define SLOTS_FOR_EACH_WORKER 3

struct pool_slot {
	struct call_spans spans;
	bool busy;
	bool loaded;
};

struct pool_worker {
	struct span_pool *pool;
	pthread_t thread;
	bool running;
	const struct trace_piece *piece; /* whose table and mappings `effects` is for, or NULL */
	struct call_effects effects;
	struct stack_finder *stack_finder; /* of `effects`, or NULL */
};

struct span_pool {
	struct symbols *symbols;
	const struct trace_thread *thread;
	struct span_settings settings;
	struct range in_full;
	struct pool_worker *workers; /* the first is the reader's own thread */
	size_t worker_count;
	struct pool_slot *slots; /* A piece uses the slot of its index, modulo `slot_count`. */
	size_t slot_count;

	pthread_mutex_t lock; /* guards the fields below, and `busy` in the slots */
	pthread_cond_t changed;
	size_t wanted; /* the piece that the reader is at */
	size_t next;   /* the first piece that no worker has begun */
	bool closing;
};

static void forget_effects(struct pool_worker *worker)
{
	if (!worker->piece)
		return;
	const struct path_table *table = worker->effects.paths.table;
	stack_finder_destroy(worker->stack_finder);
	worker->stack_finder = NULL;
	call_effects_deinit(&worker->effects);
	path_store_release(table);
	worker->piece = NULL;
}

static struct call_effects *effects_for(struct pool_worker *worker, const struct trace_piece *piece)
{
	const struct trace_piece *last = worker->piece;
	if (last && last->history.table == piece->history.table && last->image == piece->image &&
	    last->epoch == piece->epoch && !call_effects_are_full(&worker->effects))
		return &worker->effects;
	forget_effects(worker);
	struct symbols *symbols = worker->pool->symbols;
	call_effects_init(&worker->effects, symbols,
			  path_store_take(symbols_trace(symbols)->paths, piece->history.table),
			  piece->image, piece->epoch);
	worker->piece = piece;
	return &worker->effects;
}

static bool find_spans(struct pool_worker *worker, const struct trace_piece *piece,
		       struct call_spans *spans)
{
	const struct span_pool *pool = worker->pool;
	if (piece->type != CHUNK_BLOCKS || piece->history.execs)
		return false;
	/* The reader reports any damage, when it comes to the piece. */
	const bool in_full = range_contains(pool->in_full, piece - pool->thread->pieces.items);
	struct error *error = (in_full ? stored_blocks_load : stored_blocks_load_words)(
		&spans->piece.blocks, symbols_trace(pool->symbols), piece);
	error_free(error);
	if (error)
		return false;
	struct call_effects *effects = effects_for(worker, piece);
	if (in_full) {
		call_spans_find(spans, effects, pool->settings);
		return true;
	}
	if (!worker->stack_finder)
		worker->stack_finder = stack_finder_create(effects);
	stack_spans_find(worker->stack_finder, spans);
	return true;
}

/* Does the next piece if its slot is free, and otherwise waits for a change. The lock must be
 * held. */
static void work_or_wait(struct pool_worker *worker)
{
	struct span_pool *pool = worker->pool;
	size_t index = pool->next;
	struct pool_slot *slot = &pool->slots[index % pool->slot_count];
	if (index >= MIN(pool->wanted + pool->slot_count, pool->thread->pieces.count) ||
	    slot->busy) {
		pthread_cond_wait(&pool->changed, &pool->lock);
		return;
	}
	pool->next++;
	slot->busy = true;
	pthread_mutex_unlock(&pool->lock);
	slot->loaded = find_spans(worker, &pool->thread->pieces.items[index], &slot->spans);
	pthread_mutex_lock(&pool->lock);
	slot->busy = false;
	pthread_cond_broadcast(&pool->changed);
}

static void *run_helper(void *context)
{
	struct pool_worker *worker = context;
	WITH_LOCKED(&worker->pool->lock);
	while (!worker->pool->closing)
		work_or_wait(worker);
	return NULL;
}

struct call_spans *span_pool_take(struct span_pool *pool, size_t piece)
{
	WITH_LOCKED(&pool->lock);
	pool->wanted = piece;
	pool->next = MAX(pool->next, piece);
	pthread_cond_broadcast(&pool->changed);
	struct pool_slot *slot = &pool->slots[piece % pool->slot_count];
	while (pool->next == piece || slot->busy)
		work_or_wait(pool->workers);
	return slot->loaded ? &slot->spans : NULL;
}

struct span_pool *span_pool_create(struct symbols *symbols, const struct trace_thread *thread,
				   size_t first, struct range in_full,
				   struct span_settings settings, size_t helpers)
{
	size_t worthy = trace_thread_words(thread) / PASSAGE_WORTHY_WORDS;
	if (!worthy)
		return NULL;
	struct span_pool *pool = xmalloc(sizeof(*pool));
	*pool = (struct span_pool){symbols,
				   thread,
				   settings,
				   in_full,
				   .worker_count = 1 + MIN(helpers, worthy / SLOTS_FOR_EACH_WORKER),
				   .wanted = first,
				   .next = first};
	pool->workers = xcalloc(pool->worker_count, sizeof(*pool->workers));
	pool->slot_count = pool->worker_count > 1 ? SLOTS_FOR_EACH_WORKER * pool->worker_count : 1;
	pool->slots = xcalloc(pool->slot_count, sizeof(*pool->slots));
	pthread_mutex_init(&pool->lock, NULL);
	pthread_cond_init(&pool->changed, NULL);
	for (size_t i = 0; i < pool->worker_count; i++) {
		struct pool_worker *worker = &pool->workers[i];
		worker->pool = pool;
		worker->running = i && !pthread_create(&worker->thread, NULL, run_helper, worker);
	}
	return pool;
}

void span_pool_destroy(struct span_pool *pool)
{
	if (!pool)
		return;
	pthread_mutex_lock(&pool->lock);
	pool->closing = true;
	pthread_cond_broadcast(&pool->changed);
	pthread_mutex_unlock(&pool->lock);
	for (size_t i = 0; i < pool->worker_count; i++) {
		if (pool->workers[i].running)
			pthread_join(pool->workers[i].thread, NULL);
		forget_effects(&pool->workers[i]);
	}
	for (size_t i = 0; i < pool->slot_count; i++)
		call_spans_deinit(&pool->slots[i].spans);
	pthread_mutex_destroy(&pool->lock);
	pthread_cond_destroy(&pool->changed);
	free(pool->workers);
	free(pool->slots);
	free(pool);
}
