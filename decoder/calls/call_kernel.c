#include "decoder/calls/call_kernel.h"

#include "decoder/hits/hit_reader.h"

/* The kernel follows calls to a depth of 50. A trace that goes far deeper is damaged. */
#define MAX_DEPTH 1024

struct call_kernel {
	struct symbols *symbols;
	const struct call_clock *clock;
	struct call_sink sink;
	struct hit_reader *reader;
	struct map calls_by_site; /* a site's id, to the struct call for its function */
	VECTOR(const struct call *) open;
	struct moment latest;
	bool after_syscall; /* the program's latest event was a CALL_SYSCALL */
	bool stopped;
};

static bool has_kernel_calls(const struct trace_thread *thread)
{
	vector_each(piece, &thread->hits)
		if (piece->about.lane == LANE_KERNEL_CALLS)
			return true;
	return false;
}

bool thread_is_bystander(const struct trace_thread *thread)
{
	return !thread->pieces.count && !thread->has_stack && !thread->state &&
	       thread->hits.count && (!thread->image->mappings.count || has_kernel_calls(thread));
}

struct call_kernel *call_kernel_open(struct symbols *symbols, const struct trace_thread *thread,
				     const struct call_clock *clock)
{
	if (!has_kernel_calls(thread) && !thread_is_bystander(thread))
		return NULL;
	struct call_kernel *self = xmalloc(sizeof(*self));
	*self = (struct call_kernel){
		symbols, clock, clock->sink,
		hit_reader_open(symbols_trace(symbols), &thread, 1, KERNEL_CALL_KINDS),
		.latest = clock->now};
	return self;
}

void call_kernel_close(struct call_kernel *self)
{
	if (!self)
		return;
	hit_reader_close(&self->reader);
	map_each(struct call, call, &self->calls_by_site)
		free(call);
	map_deinit(&self->calls_by_site);
	vector_deinit(&self->open);
	free(self);
}

/* Returns NULL if the site is damaged. */
static const struct call *call_for(struct call_kernel *self, const struct chunk_site *site)
{
	struct call *call = map_pointer(&self->calls_by_site, site->id);
	struct function *function =
		call ? NULL : symbols_kernel_function(self->symbols, site->function);
	if (function) {
		call = xmemdup(&(struct call){function, symbols_label(self->symbols, function)},
			       sizeof(*call));
		map_put(&self->calls_by_site, site->id, (uintptr_t)call);
	}
	return call;
}

static void give(struct call_kernel *self, struct call_event event)
{
	event.at = self->latest;
	self->sink.take(self->sink.context, &event);
}

static void leave(struct call_kernel *self, enum call_end end)
{
	const struct call *call = self->open.items[--self->open.count];
	give(self, (struct call_event){CALL_LEAVE, .call = call, .end = end});
}

/* Moves on to a hit's time. `next` is the moment of the program's next event, or NULL. Between the
 * program's events, any time that the recorder took is taken to lie before the kernel's calls. */
static void move_to(struct call_kernel *self, uint64_t time, uint64_t stall,
		    const struct moment *next)
{
	struct moment *at = &self->latest;
	time = MAX(time, at->time);
	uint64_t ticks = time - at->time - MIN(stall, time - at->time);
	if (next) {
		uint64_t left = next->spent.ticks - MIN(next->spent.ticks, at->spent.ticks);
		if (!self->open.count)
			ticks = MIN(ticks, left - MIN(left, next->time - MIN(next->time, time)));
		else if (self->clock->guesses_waits)
			ticks = MIN(ticks, left);
	}
	at->spent.ticks += ticks;
	at->time = time;
}

static void take_hit(struct call_kernel *self, const struct hit *hit, const struct moment *next)
{
	static const struct flow_item gap = {FLOW_GAP, .gap = FLOW_GAP_OVERFLOW};
	static const struct place nowhere;
	const struct chunk_site *site = &hit->site->about;
	bool stalls = site->kind == SITE_KERNEL_STALL && hit->raw->word_count;
	/* The calls that a gap cuts are known to have lasted only up to their last record. */
	while (site->kind == SITE_KERNEL_GAP && self->open.count)
		leave(self, CALL_UNWOUND);
	move_to(self, hit->raw->time, stalls ? hit->raw->words[0] : 0, next);
	const struct call *call = site->kind == SITE_KERNEL_FUNCTION ? call_for(self, site) : NULL;
	if (call && self->open.count < MAX_DEPTH) {
		vector_push(&self->open, call);
		give(self, (struct call_event){CALL_ENTER, .call = call});
	} else if (site->kind == SITE_KERNEL_RETURN && self->open.count) {
		leave(self, CALL_RETURNED);
	} else if (site->kind == SITE_KERNEL_GAP) {
		give(self, (struct call_event){CALL_GAP, .item = &gap, .place = &nowhere,
					       .image = hit->image});
	}
	hit_reader_skip(self->reader);
}

/* An exec ends the program's calls at the moment of its system call, which is before the kernel's
 * first record of that call. */
static bool is_due(const struct call_kernel *self, const struct hit *hit,
		   const struct call_event *event)
{
	bool replaces = event->kind == CALL_EXEC ||
			(event->kind == CALL_LEAVE && event->end == CALL_UNWOUND);
	return self->open.count || event->kind == CALL_STOP || hit->raw->time < event->at.time ||
	       (replaces && self->after_syscall && strstr(hit->site->about.name, "_sys_exec"));
}

static void end_open_calls(struct call_kernel *self, enum call_end end)
{
	while (self->open.count)
		leave(self, end);
}

void call_kernel_take(void *context, struct call_event *event)
{
	struct call_kernel *self = context;
	for (const struct hit *hit;
	     !self->stopped && (hit = hit_reader_peek(self->reader)) && is_due(self, hit, event);) {
		take_hit(self, hit, &event->at);
		self->after_syscall &= !self->open.count;
	}
	if (event->kind != CALL_STOP)
		end_open_calls(self, CALL_UNWOUND);
	self->after_syscall = event->kind == CALL_SYSCALL;
	self->stopped |= event->kind == CALL_STOP;
	event->at.time = MAX(event->at.time, self->latest.time);
	event->at.spent.ticks = MAX(event->at.spent.ticks, self->latest.spent.ticks);
	self->latest = event->at;
	self->sink.take(self->sink.context, event);
	end_open_calls(self, CALL_UNFINISHED);
}

bool call_kernel_advance(struct call_kernel *self, size_t count)
{
	static const struct flow_item end = {FLOW_END};
	static const struct place nowhere;
	const struct hit *hit;
	for (; count && (hit = hit_reader_peek(self->reader)); count--)
		take_hit(self, hit, NULL);
	if (!count || self->stopped)
		return !self->stopped;
	self->stopped = true;
	move_to(self, self->clock->end_time, 0, NULL);
	give(self, (struct call_event){CALL_STOP, .item = &end, .place = &nowhere});
	end_open_calls(self, CALL_UNFINISHED);
	return false;
}
