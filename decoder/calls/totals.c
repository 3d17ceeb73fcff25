#include "decoder/calls/totals.h"

/* Each power of two is cut into 2^STEP_BITS buckets. Only the pages that are touched take memory.
 */
#define STEP_BITS 6
#define BUCKETS ((64 - STEP_BITS + 1) << STEP_BITS)

static unsigned bucket_of(uint64_t value)
{
	if (value >> STEP_BITS == 0)
		return value;
	unsigned shift = 63 - STEP_BITS - __builtin_clzll(value);
	return (shift << STEP_BITS) + (value >> shift);
}

static uint64_t bucket_middle(unsigned bucket)
{
	unsigned shift = MAX(bucket >> STEP_BITS, 1) - 1;
	uint64_t least = (uint64_t)(bucket - (shift << STEP_BITS)) << shift;
	return least + ((UINT64_C(1) << shift) >> 1);
}

static void distribution_add(struct distribution *distribution, uint64_t value)
{
	distribution->sum += value;
	distribution->least = MIN(distribution->least, value);
	distribution->most = MAX(distribution->most, value);
	if (distribution->buckets)
		distribution->buckets[bucket_of(value)]++;
}

static void distribution_merge(struct distribution *distribution, const struct distribution *more)
{
	distribution->sum += more->sum;
	distribution->least = MIN(distribution->least, more->least);
	distribution->most = MAX(distribution->most, more->most);
	for (unsigned i = 0; more->buckets && i < BUCKETS; i++)
		if (more->buckets[i])
			distribution->buckets[i] += more->buckets[i];
}

uint64_t distribution_quantile(const struct distribution *distribution, uint64_t calls,
			       unsigned percent)
{
	uint64_t rank = (calls * percent + 99) / 100;
	uint64_t seen = 0;
	for (unsigned i = 0; distribution->buckets && i < BUCKETS && rank < calls; i++)
		if ((seen += distribution->buckets[i]) >= rank)
			return MIN(MAX(bucket_middle(i), distribution->least), distribution->most);
	return distribution->most;
}

static void start_row(const struct totals *totals, struct total *row, const struct call *call,
		      const struct trace_thread *thread)
{
	row->call = *call;
	row->thread = thread;
	row->totals.least = row->selves.least = UINT64_MAX;
	if (totals->quantiles) {
		row->totals.buckets = xcalloc(BUCKETS, sizeof(uint64_t));
		row->selves.buckets = xcalloc(BUCKETS, sizeof(uint64_t));
	}
}

static struct total *row_at(struct totals *totals, size_t index)
{
	while (totals->rows.count <= index)
		vector_push(&totals->rows, (struct total){0});
	return &totals->rows.items[index];
}

static struct total *row_of(struct totals *totals, const struct call_event *event)
{
	return row_at(totals, totals->key == TOTALS_BY_FUNCTION ? event->call->label->id
			      : totals->key == TOTALS_BY_MODULE
				      ? event->call->function->module->index
				      : event->thread->index);
}

static void measure(const struct totals *totals, struct total *row, const struct call_event *leave)
{
	distribution_add(&row->totals,
			 totals->timed ? leave->total.ticks : leave->total.instructions);
	distribution_add(&row->selves,
			 totals->timed ? leave->self.ticks : leave->self.instructions);
}

static void take_whole_call(void *totals, struct call_event *leave)
{
	measure(totals, row_of(totals, leave), leave);
}

__attribute__((flatten)) void totals_take(void *context, struct call_event *event)
{
	struct totals *totals = context;
	if (event->kind > CALL_LEAVE)
		return;
	struct total *row = row_of(totals, event);
	if (event->kind == CALL_ENTER) {
		row->open++;
		return;
	}
	row->calls += event->call->continued ? 0 : event->count;
	if (!row->thread && event->count)
		start_row(totals, row, event->call, event->thread);
	if (--row->open == 0)
		cost_add(&row->total, event->total);
	cost_add(&row->self, event->self);
	if (event->call->serial || event->call->continued || event->call->inlined ||
	    totals->parts.inlined.count)
		call_parts_take(&totals->parts, event, (struct call_sink){take_whole_call, totals});
	else
		measure(totals, row, event);
}

void totals_finish(struct totals *totals)
{
	call_parts_finish(&totals->parts, (struct call_sink){take_whole_call, totals});
}

void totals_merge(struct totals *totals, const struct totals *more)
{
	vector_each(other, &more->rows) {
		if (!other->thread)
			continue;
		struct total *row = row_at(totals, other - more->rows.items);
		if (!row->thread)
			start_row(totals, row, &other->call, other->thread);
		row->calls += other->calls;
		cost_add(&row->total, other->total);
		cost_add(&row->self, other->self);
		distribution_merge(&row->totals, &other->totals);
		distribution_merge(&row->selves, &other->selves);
	}
}

struct totals totals_copy(const struct totals *totals)
{
	struct totals copy = {totals->key, totals->timed, totals->quantiles, totals->extremes};
	totals_merge(&copy, totals);
	return copy;
}

void totals_deinit(struct totals *totals)
{
	totals_finish(totals);
	vector_each(row, &totals->rows) {
		free(row->totals.buckets);
		free(row->selves.buckets);
	}
	vector_deinit(&totals->rows);
}
