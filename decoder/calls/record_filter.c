#include "decoder/calls/record_filter.h"

#include "base/clock.h"
#include "decoder/calls/stored_calls.h"
#include "decoder/format/trace_flow.h"
#include "decoder/format/trace_index.h"

/* The kernel moves a thread back by this much to restart a system call. */
#define SYSCALL_BYTES 2

/* One thread's way from flow to the file. */
struct lane {
	struct record_filter *sieve;
	const struct trace_thread *thread;
	const struct trace_image *image;
	uint64_t maps_version;
	struct call_stack stack;
	struct call_clock clock;
	struct call_filter filter;
	struct call_packer packer;
	uint64_t no_stall;
	address_t pc;
	bool started;
};

struct record_filter {
	struct trace_writer *out;
	const struct record_filter_rules *given;
	struct call_rules rules; /* shares the patterns of `given` */
	struct trace *trace;     /* of the descriptions so far */
	struct trace_index index;
	struct buffer bodies; /* the trace's source */
	struct symbols *symbols;
	uint64_t maps_version;
	VECTOR(struct lane *) lanes;
};

struct record_filter *record_filter_create(struct trace_writer *out,
					   const struct record_filter_rules *rules)
{
	struct record_filter *sieve = xcalloc(1, sizeof(*sieve));
	sieve->out = out;
	sieve->given = rules;
	sieve->rules = rules->calls;
	const uint32_t version = TRACE_VERSION;
	buffer_append(&sieve->bodies, TRACE_MAGIC, TRACE_MAGIC_BYTES);
	buffer_append(&sieve->bodies, &version, sizeof(version));
	error_free(trace_open_memory("the trace", sieve->bodies.data, sieve->bodies.size,
				     &sieve->trace));
	sieve->index.trace = sieve->trace;
	sieve->symbols = symbols_create(sieve->trace, NULL);
	return sieve;
}

const struct chunk_recording *record_filter_recording(const struct record_filter *sieve)
{
	return &sieve->trace->recording;
}

static struct lane *open_lane(struct record_filter *sieve, pid_t tid)
{
	vector_each(lane, &sieve->lanes)
		if ((*lane)->thread->tid == tid)
			return *lane;
	const struct trace_thread *thread = trace_find_thread(sieve->trace, tid);
	if (!thread)
		return NULL;
	const struct chunk_recording *recording = &sieve->trace->recording;
	struct lane *lane = xmalloc(sizeof(*lane));
	*lane = (struct lane){sieve,
			      thread,
			      thread->image,
			      .stack = {sieve->symbols, &lane->clock},
			      .clock = {.sink = {call_filter_take, &lane->filter},
					.interpolates = recording->timed_calls,
					.dates_early = true,
					.stamp_cost = recording->stamp_cost,
					.stalled = &lane->no_stall,
					.now = {thread->start_time}},
			      .packer = {sieve->out, tid}};
	call_filter_init(&lane->filter, &sieve->rules, thread,
			 (struct call_sink){call_packer_take, &lane->packer});
	vector_push(&sieve->lanes, lane);
	return lane;
}

static void close_lane(struct record_filter *sieve, size_t index, uint64_t time)
{
	struct lane *lane = sieve->lanes.items[index];
	lane->clock.end_time = time;
	if (lane->started)
		call_stack_take(&lane->stack, &(struct flow_item){FLOW_END, lane->pc, lane->pc});
	call_packer_close(&lane->packer);
	call_stack_deinit(&lane->stack);
	call_clock_deinit(&lane->clock);
	call_filter_deinit(&lane->filter);
	free(lane);
	vector_remove(&sieve->lanes, index);
}

static void close_lanes_ended_by(struct record_filter *sieve, const struct chunk *chunk)
{
	for (size_t i = sieve->lanes.count; i-- > 0;) {
		const struct trace_thread *thread = sieve->lanes.items[i]->thread;
		if (chunk->type == CHUNK_THREAD_END && thread->tid == chunk->thread.tid)
			close_lane(sieve, i, chunk->thread.time);
		else if (chunk->type == CHUNK_PROCESS_END && thread->pid == chunk->process_end.pid)
			close_lane(sieve, i, chunk->process_end.time);
	}
}

static struct stored_body keep_body(struct record_filter *sieve, struct bytes body)
{
	struct stored_body stored = {sieve->bodies.size,
				     {.stored_size = body.size,
				      .body_size = body.size,
				      .body_checksum = chunk_body_checksum(body)}};
	if (body.size)
		buffer_append(&sieve->bodies, body.data, body.size);
	sieve->trace->source = source_over(sieve->bodies.data, sieve->bodies.size);
	return stored;
}

void record_filter_describe(struct record_filter *sieve, const struct chunk *chunk)
{
	close_lanes_ended_by(sieve, chunk);
	trace_write(sieve->out, chunk);

	/* The trace needs a copy of the chunk's texts. */
	struct buffer fields = {0};
	struct chunk copy;
	chunk_encode_fields(chunk, &fields);
	vector_push(&sieve->trace->memory, fields.data);
	if (error_report(chunk_decode_fields(&copy, chunk->type, bytes_of(&fields))))
		return;
	struct stored_body body = keep_body(sieve, chunk->body);
	trace_index_add(&sieve->index, &copy, &body);
	if (chunk->type == CHUNK_MAP || chunk->type == CHUNK_UNMAP) {
		symbols_forget_mappings(sieve->symbols);
		sieve->maps_version++;
	}
}

/* Accounts for what has happened between the last batch and one that starts at `pc`. */
static void join(struct lane *lane, bool executed, address_t pc)
{
	const struct trace_thread *thread = lane->thread;
	if (!lane->started)
		call_stack_begin(&lane->stack, thread->stack.items, thread->stack.count, pc);
	else if (executed)
		call_stack_take(&lane->stack, &(struct flow_item){FLOW_EXEC, lane->pc, pc});
	else if (pc != lane->pc && pc != lane->pc - SYSCALL_BYTES)
		call_stack_take(&lane->stack, &(struct flow_item){FLOW_GAP, lane->pc, pc,
								  .gap = FLOW_GAP_OVERFLOW});
	lane->started = true;
}

static void sift(struct lane *lane, struct trace_flow *cursor)
{
	bool executed = lane->image->next;
	while (lane->image->next)
		lane->image = lane->image->next;
	if (lane->stack.image != lane->image || lane->maps_version != lane->sieve->maps_version)
		call_stack_set_image(&lane->stack, lane->image, lane->image->epoch);
	lane->maps_version = lane->sieve->maps_version;
	/* A batch describes no process. */
	trace_flow_use_memory(cursor, (struct trace_memory){symbols_read_for_flow, NULL,
							    lane->sieve->symbols, lane->image});
	lane->clock.stalled = &cursor->stalled;

	struct flow_item item;
	flow_next(&cursor->flow, &item);
	join(lane, executed, item.begin);
	for (; item.kind != FLOW_END; flow_next(&cursor->flow, &item))
		call_stack_take(&lane->stack, &item);
	lane->pc = item.begin;
	/* The next batch counts its stalls from zero. */
	lane->clock.stamp_stalled -= cursor->stalled;
	lane->clock.stalled = &lane->no_stall;
	call_packer_flush(&lane->packer);
}

void record_filter_take(struct record_filter *sieve, struct bytes batch)
{
	CLEANUP(trace_close) struct trace *trace = NULL;
	if (error_report(trace_open_memory("the history", batch.data, batch.size, &trace)))
		return;
	sieve->rules.least.ticks =
		MIN((unsigned __int128)sieve->given->least_nanoseconds *
			    trace->clock.ticks_per_second / NANOSECONDS_PER_SECOND,
		    INT64_MAX);
	vector_each(thread, &trace->threads) {
		struct lane *lane = open_lane(sieve, (*thread)->tid);
		if (!lane)
			continue;
		struct trace_flow *cursor = trace_flow_open(trace, *thread, 0);
		CLEANUP(flow_close) struct flow *flow = &cursor->flow;
		sift(lane, cursor);
	}
}

void record_filter_finish(struct record_filter *sieve)
{
	while (sieve->lanes.count)
		close_lane(sieve, sieve->lanes.count - 1, trace_now());
	vector_deinit(&sieve->lanes);
	symbols_destroy(&sieve->symbols);
	trace_index_deinit(&sieve->index);
	trace_close(&sieve->trace);
	buffer_deinit(&sieve->bodies);
	free(sieve);
}
