#include "decoder/calls/call_hits.h"

#include "decoder/calls/stored_calls.h"
#include "decoder/hits/hit_text.h"

#define KIND(kind) (UINT32_C(1) << (kind))
#define OF_CALLS (KIND(SITE_ARGUMENTS) | KIND(SITE_RESULT))

struct call_hits {
	struct symbols *symbols;
	const struct call_clock *clock;
	struct call_sink sink;
	/* `others` reads the hits that are not arguments, results or counts. */
	struct hit_reader *others;
	bool stored; /* The calls were filtered while recording. */
	struct moment latest;
	struct call off_cpu[2]; /* by whether the thread was pre-empted */

	struct hit_reader *values[2]; /* for CALL_ENTER and CALL_LEAVE; NULL if not wanted */
	struct buffer text;
	struct map probed; /* a hash of a function and a kind, to 2 if it has such a site, or 1 */
	uint64_t floor;    /* No hit from before this time can belong to a call still to come. */
	/* How many calls deep the loader is in binding a name, which it does between a stub's hit
	 * and its call. */
	uint32_t loader_depth;
	/* A call waits for the next event, whose time says whether a hit can be its own. */
	bool holding;
	struct call_event held;
	struct call held_call;
	uint64_t held_stamp;
};

struct call_hits *call_hits_open(struct symbols *symbols, const struct trace_thread *thread,
				 const struct call_clock *clock, bool values, struct call_sink sink)
{
	static const char *const names[] = {"linux:schedule", "linux:schedule (pre-empted)"};
	const struct trace *trace = symbols_trace(symbols);
	if (!trace_has_sites(trace, ALL_SITE_KINDS))
		return NULL;
	struct call_hits *self = xcalloc(1, sizeof(*self));
	*self = (struct call_hits){
		symbols,
		clock,
		sink,
		hit_reader_open(trace, &thread, 1, ALL_SITE_KINDS & ~(OF_CALLS | KIND(SITE_COUNT))),
		thread_has_stored_calls(thread),
		clock->now};
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		struct function *function = symbols_event(symbols, names[i]);
		self->off_cpu[i] = (struct call){function, symbols_label(symbols, function)};
	}
	if (values && trace_has_sites(trace, OF_CALLS)) {
		self->values[CALL_ENTER] = hit_reader_open(trace, &thread, 1, KIND(SITE_ARGUMENTS));
		self->values[CALL_LEAVE] = hit_reader_open(trace, &thread, 1, KIND(SITE_RESULT));
	}
	return self;
}

void call_hits_close(struct call_hits *self)
{
	if (!self)
		return;
	hit_reader_close(&self->others);
	hit_reader_close(&self->values[CALL_ENTER]);
	hit_reader_close(&self->values[CALL_LEAVE]);
	buffer_deinit(&self->text);
	map_deinit(&self->probed);
	free(self);
}

/* Moves on to a time between the latest event and the next. */
static struct moment advance(struct call_hits *self, uint64_t time, const struct moment *next)
{
	struct moment *at = &self->latest;
	time = MAX(time, at->time);
	at->spent.ticks +=
		MIN(time - at->time, next->spent.ticks - MIN(next->spent.ticks, at->spent.ticks));
	at->time = time;
	return *at;
}

static void give_off_cpu(struct call_hits *self, const struct hit *hit, const struct moment *next)
{
	const struct trace *trace = symbols_trace(self->symbols);
	struct hit_value values[SITE_MAX_FIELDS] = {0};
	hit_values(hit->site, hit->raw, values);
	uint64_t ticks = trace_ticks(trace, values[OFF_CPU_NANOSECONDS].number);
	const struct call *call = &self->off_cpu[values[OFF_CPU_PREEMPTED].number != 0];
	struct moment start = advance(self, hit->raw->time, next);
	struct moment end = advance(self, MIN(hit->raw->time + ticks, next->time), next);
	if (end.spent.ticks == start.spent.ticks) /* it fell in the recorder's own time */
		return;
	self->sink.take(self->sink.context,
			&(struct call_event){CALL_ENTER, .at = start, .call = call});
	self->sink.take(self->sink.context,
			&(struct call_event){CALL_LEAVE, .at = end, .call = call});
}

static void give_hits_before(struct call_hits *self, const struct call_event *event)
{
	uint64_t until = event->kind == CALL_STOP ? UINT64_MAX : event->at.time;
	for (const struct hit *hit; (hit = hit_reader_peek(self->others)) && hit->raw->time < until;
	     hit_reader_skip(self->others)) {
		if (hit->site->about.kind == SITE_OFF_CPU &&
		    symbols_trace(self->symbols)->recording.timed_calls)
			give_off_cpu(self, hit, &event->at);
		else
			self->sink.take(self->sink.context,
					&(struct call_event){
						CALL_HIT,
						.at = advance(self, hit->raw->time, &event->at),
						.hit = hit});
	}
	self->latest = event->at;
}

/* While a name is being bound, the function that chooses its code is called under that name. */
static bool belongs_to(const struct hit_site *own, const struct call *call, bool binding)
{
	const struct chunk_site *site = &own->about;
	if (site->flags & SITE_AT_STUB)
		return !binding && !strcmp(site->name, call->label->text);
	return site->function == call->function->range.begin &&
	       !strcmp(site->module, call->function->module->path);
}

static const char *take_hit(struct call_hits *self, struct hit_reader *reader)
{
	self->text.size = 0;
	hit_append_values(&self->text, self->symbols, hit_reader_peek(reader));
	hit_reader_skip(reader);
	return buffer_text(&self->text);
}

/* Returns the values of the held call if the next hit is the call's own, or else NULL. */
static const char *take_by_order(struct call_hits *self, struct hit_reader *reader)
{
	const struct hit *hit;
	while ((hit = hit_reader_peek(reader)) && hit->raw->time < self->floor)
		hit_reader_skip(reader);
	uint64_t now = self->clock->now.time;
	if (!hit || !belongs_to(hit->site, self->held.call, self->loader_depth) ||
	    (now > self->held_stamp && hit->raw->time > now))
		return NULL;
	return take_hit(self, reader);
}

static bool is_probed(struct call_hits *self, const struct call_event *event)
{
	enum site_kind kind = event->kind == CALL_ENTER ? SITE_ARGUMENTS : SITE_RESULT;
	uint64_t key = map_hash_bytes(
		(const uintptr_t[]){(uintptr_t)event->call->function, event->call->label->id, kind},
		3 * sizeof(uintptr_t));
	if (!map_get(&self->probed, key)) {
		bool found = false;
		vector_each(site, &symbols_trace(self->symbols)->sites)
			found |= *site && (*site)->about.kind == kind &&
				 belongs_to(*site, event->call, false);
		map_put(&self->probed, key, 1 + found);
	}
	return map_get(&self->probed, key) - 1;
}

/* Among the hits of calls that were left out, the hit of the held call is the first of its function
 * after its time. A hit in a stub is the last before that time, if the name had to be bound in
 * between. */
static const char *take_by_time(struct call_hits *self, struct hit_reader *reader, uint64_t next)
{
	const struct call_event *event = &self->held;
	const char *early = NULL;
	if (!is_probed(self, event))
		return NULL;
	for (const struct hit *hit; (hit = hit_reader_peek(reader)) &&
				    (hit->raw->time <= next || next == event->at.time);) {
		bool belongs = belongs_to(hit->site, event->call, false);
		if (belongs && hit->raw->time >= event->at.time)
			return take_hit(self, reader);
		if (belongs && hit->site->about.flags & SITE_AT_STUB)
			early = take_hit(self, reader);
		else
			hit_reader_skip(reader);
	}
	return early;
}

/* Passes on the held event with its values. `next` is the time of the event after it. */
static void release(struct call_hits *self, uint64_t next)
{
	struct call_event *event = &self->held;
	const struct call *call = event->call;
	struct hit_reader *reader = self->values[event->kind];
	bool entering = event->kind == CALL_ENTER;
	if (!call->inlined && (entering ? call->start < CALL_EARLIER && !call->continued
					: event->end == CALL_RETURNED))
		event->values = self->stored ? take_by_time(self, reader, next)
					     : take_by_order(self, reader);
	if (self->loader_depth ||
	    (entering && call->function->module->loader && call->start == CALL_CALLED))
		self->loader_depth += entering ? 1 : -1;
	else if (!call->function->module->loader)
		self->floor = self->held_stamp;
	self->holding = false;
	self->sink.take(self->sink.context, event);
}

void call_hits_take(void *context, struct call_event *event)
{
	struct call_hits *self = context;
	if (self->holding)
		release(self, event->at.time);
	give_hits_before(self, event);
	if (!self->values[CALL_ENTER] || event->kind > CALL_LEAVE ||
	    (event->kind == CALL_LEAVE && event->end == CALL_UNFINISHED) ||
	    event->call->function->roles & FUNCTION_KERNEL) {
		self->sink.take(self->sink.context, event);
		return;
	}
	self->holding = true;
	self->held = *event;
	self->held_call = *event->call;
	self->held.call = &self->held_call;
	self->held_stamp = self->clock->stamp_time;
}
