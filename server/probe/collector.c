/* Collects the hits of each thread, and writes them as the chunks of a trace or a core. */
#include "server/probe/internal.h"

/* A core keeps between one and two batches of this size for each lane of a thread. */
#define PART_BYTES (256 << 10)

static void write_site(struct chunk_sink sink, const struct routine *routine)
{
	CLEANUP(buffer_deinit) struct buffer fields = {0};
	struct chunk chunk = {CHUNK_SITE, .site = routine->site.about};
	hit_site_encode(&routine->site, &fields);
	chunk.site.fields = bytes_of(&fields);
	chunk_sink_take(sink, &chunk);
}

static void write_part(struct chunk_sink sink, const struct hit_collector *collector,
		       enum hit_lane lane, const struct hit_batch *part)
{
	if (part->body.size)
		chunk_sink_take(sink, &(struct chunk){CHUNK_HITS,
						      .hits = {collector->tid, lane,
							       part->first_time, part->last_time},
						      .body = bytes_of(&part->body)});
}

static void end_part(struct hit_collector *collector, enum hit_lane number)
{
	struct hit_buffer *lane = &collector->lanes[number];
	if (!lane->newer.body.size)
		return;
	if (collector->probes->run_recorder)
		write_part(run_recorder_chunks(collector->probes->run_recorder), collector, number,
			   &lane->newer);
	struct buffer spare = lane->older.body;
	spare.size = 0;
	lane->older = lane->newer;
	lane->newer = (struct hit_batch){spare};
}

static void append(struct hit_collector *collector, enum hit_lane lane, const struct raw_hit *hit)
{
	struct hit_batch *part = &collector->lanes[lane].newer;
	if (!part->body.size)
		part->first_time = hit->time;
	hit_encode(&part->body, hit, &part->last_time);
	if (part->body.size >= PART_BYTES)
		end_part(collector, lane);
}

static void count(struct hit_collector *collector, const struct routine *routine)
{
	struct probe_action *action = &routine->probe->text.actions[ACTION_COUNT];
	if (!action->left)
		return;
	action->left--;
	routine->probe->counted++;
	uint32_t id = routine->site.about.id;
	map_put(&collector->counts, id, map_get(&collector->counts, id) + 1);
}

void collector_put(struct hit_collector *collector, enum hit_lane lane, const struct raw_hit *hit)
{
	const struct probes *probes = collector->probes;
	struct routine *routine = probes->files.routines.items[hit->site];
	enum site_kind kind = routine->site.about.kind;
	/* Allocations and releases are kept even while tracing is off, or there would be false
	 * leaks. */
	bool for_leaks = ALLOCATION_KINDS >> kind & 1 || kind >= SITE_LOST_BLOCKS;
	if (!routine->site.about.name || (!probes->tracing && !for_leaks))
		return;
	if (for_leaks && kind != SITE_LOST_BLOCKS && collector->space->leak_check)
		leak_check_take(collector->space->leak_check, &routine->site, hit, collector->tid);
	if (kind >= SITE_MAP)
		return;
	if (!routine->site_written && probes->run_recorder)
		write_site(run_recorder_chunks(probes->run_recorder), routine);
	routine->site_written = true;
	if (kind == SITE_COUNT)
		count(collector, routine);
	else
		append(collector, lane, hit);
}

void collector_put_lost(struct hit_collector *collector, const address_vector *lost)
{
	CLEANUP(buffer_deinit) struct buffer hit = {0};
	size_t done = 0;
	do {
		size_t count = MIN(lost->count - done, HIT_MAX_WORDS - 1);
		hit_begin(&hit, collector->probes->lost_blocks->site.about.id, trace_now());
		hit_append_counted(&hit, count ? lost->items + done : NULL,
				   count * sizeof(address_t), 0);
		collector_put(collector, LANE_PROBES, hit_in(&hit));
		done += count;
	} while (done < lost->count);
}

void collector_take(struct probe_thread *probed, const uint8_t *hits, size_t size)
{
	struct hit_collector *collector = CONTAINER_OF(probed, struct hit_collector, probed);
	while (size >= sizeof(struct raw_hit)) {
		const struct raw_hit *hit = (const struct raw_hit *)hits;
		if (raw_hit_size(hit) > size ||
		    hit->site >= collector->probes->files.routines.count) {
			notice("thread %d has written over the hits of its probes; some are lost",
			       collector->tid);
			return;
		}
		collector_put(collector, LANE_PROBES, hit);
		hits += raw_hit_size(hit);
		size -= raw_hit_size(hit);
	}
}

void collector_drain(struct hit_collector *collector)
{
	probe_thread_drain(&collector->probed);
	kernel_drain(&collector->kernel);
	CLEANUP(buffer_deinit) struct buffer hit = {0};
	for (size_t i = 0; i < collector->counts.capacity; i++) {
		const struct map_slot *slot = &collector->counts.slots[i];
		if (!slot->value)
			continue;
		hit_begin(&hit, slot->key, trace_now());
		hit_append_word(&hit, slot->value);
		append(collector, LANE_COUNTS, hit_in(&hit));
	}
	map_deinit(&collector->counts);
	collector->counts = (struct map){0};
}

void collector_flush(struct hit_collector *collector)
{
	collector_drain(collector);
	for (int lane = 0; collector->probes->run_recorder && lane < HIT_LANES; lane++)
		end_part(collector, lane);
}

void collector_extra_chunks(void *context, struct process *process, struct trace_writer *writer)
{
	const struct probes *probes = context;
	struct chunk_sink sink = chunk_sink_to_writer(writer);
	probes_drain_rings(probes);
	vector_each(collector, &probes->collectors)
		if (thread_process((*collector)->probed.thread) == process)
			collector_drain(*collector);
	vector_each(routine, &probes->files.routines)
		if ((*routine)->site_written)
			write_site(sink, *routine);
	vector_each(collector, &probes->collectors) {
		for (int lane = 0;
		     thread_process((*collector)->probed.thread) == process && lane < HIT_LANES;
		     lane++) {
			write_part(sink, *collector, lane, &(*collector)->lanes[lane].older);
			write_part(sink, *collector, lane, &(*collector)->lanes[lane].newer);
		}
	}
}
