/* From the hits of threads to the chunks of a trace. */
#include "server/probe/internal.h"

/* A core keeps between one and two such parts for each thread. */
#define PART_BYTES (256 << 10)

static void write_site(struct chunk_sink sink, const struct routine *routine)
{
	CLEANUP(buffer_deinit) struct buffer fields = {0};
	struct chunk chunk = {CHUNK_SITE, .site = routine->site.about};
	hit_site_encode(&routine->site, &fields);
	chunk.site.fields = bytes_of(&fields);
	chunk_sink_take(sink, &chunk);
}

static void write_part(struct chunk_sink sink, const struct subject *subject, enum hit_lane lane,
		       const struct lane_part *part)
{
	if (part->body.size)
		chunk_sink_take(sink, &(struct chunk){CHUNK_HITS,
						      .hits = {subject->tid, lane, part->first_time,
							       part->last_time},
						      .body = bytes_of(&part->body)});
}

static void end_part(struct subject *subject, enum hit_lane number)
{
	struct lane *lane = &subject->lanes[number];
	if (!lane->newer.body.size)
		return;
	if (subject->probes->run_recorder)
		write_part(run_recorder_chunks(subject->probes->run_recorder), subject, number,
			   &lane->newer);
	struct buffer spare = lane->older.body;
	spare.size = 0;
	lane->older = lane->newer;
	lane->newer = (struct lane_part){spare};
}

static void announce(const struct probes *probes, struct routine *routine)
{
	routine->announced = true;
	if (probes->run_recorder)
		write_site(run_recorder_chunks(probes->run_recorder), routine);
}

static void append(struct subject *subject, enum hit_lane lane, const struct raw_hit *hit)
{
	struct lane_part *part = &subject->lanes[lane].newer;
	if (!part->body.size)
		part->first_time = hit->time;
	hit_encode(&part->body, hit, &part->last_time);
	if (part->body.size >= PART_BYTES)
		end_part(subject, lane);
}

static void count(struct subject *subject, const struct routine *routine)
{
	struct action *action = &routine->probe->text.actions[ACTION_COUNT];
	if (!action->left)
		return;
	action->left--;
	routine->probe->counted++;
	uint32_t id = routine->site.about.id;
	map_put(&subject->counts, id, map_get(&subject->counts, id) + 1);
}

void outbox_put(struct subject *subject, enum hit_lane lane, const struct raw_hit *hit)
{
	const struct probes *probes = subject->probes;
	struct routine *routine = probes->catalog.routines.items[hit->site];
	enum site_kind kind = routine->site.about.kind;
	/* A ledger that missed some would see leaks that are none. */
	bool for_ledger = ALLOCATION_KINDS >> kind & 1;
	if (!routine->site.about.name || (!probes->tracing && !for_ledger))
		return;
	if (!routine->announced)
		announce(probes, routine);
	if (for_ledger && subject->space->audit)
		audit_take(subject->space->audit, &routine->site, hit, subject->tid);
	if (kind == SITE_COUNT)
		count(subject, routine);
	else
		append(subject, lane, hit);
}

void outbox_take(struct probe_thread *probed, const uint8_t *hits, size_t size)
{
	struct subject *subject = CONTAINER_OF(probed, struct subject, probed);
	while (size >= sizeof(struct raw_hit)) {
		const struct raw_hit *hit = (const struct raw_hit *)hits;
		if (raw_hit_size(hit) > size ||
		    hit->site >= subject->probes->catalog.routines.count) {
			notice("thread %d has written over the hits of its probes; some are lost",
			       subject->tid);
			return;
		}
		outbox_put(subject, LANE_PROBES, hit);
		hits += raw_hit_size(hit);
		size -= raw_hit_size(hit);
	}
}

void outbox_collect(struct subject *subject)
{
	probe_thread_drain(&subject->probed);
	kernel_drain(&subject->kernel);
	CLEANUP(buffer_deinit) struct buffer hit = {0};
	for (size_t i = 0; i < subject->counts.capacity; i++) {
		const struct map_slot *slot = &subject->counts.slots[i];
		if (!slot->value)
			continue;
		hit_begin(&hit, slot->key, trace_now());
		hit_append_word(&hit, slot->value);
		append(subject, LANE_COUNTS, hit_in(&hit));
	}
	map_deinit(&subject->counts);
	subject->counts = (struct map){0};
}

void outbox_flush(struct subject *subject)
{
	outbox_collect(subject);
	for (int lane = 0; subject->probes->run_recorder && lane < HIT_LANES; lane++)
		end_part(subject, lane);
}

void outbox_clear(struct subject *subject)
{
	for (struct lane *lane = subject->lanes; lane < subject->lanes + HIT_LANES; lane++) {
		buffer_deinit(&lane->older.body);
		buffer_deinit(&lane->newer.body);
		*lane = (struct lane){0};
	}
}

void outbox_extra_chunks(void *context, struct process *process, struct trace_writer *writer)
{
	const struct probes *probes = context;
	struct chunk_sink sink = chunk_sink_to_writer(writer);
	vector_each(subject, &probes->subjects)
		if (thread_process((*subject)->probed.thread) == process)
			outbox_collect(*subject);
	vector_each(routine, &probes->catalog.routines)
		if ((*routine)->announced)
			write_site(sink, *routine);
	vector_each(subject, &probes->subjects) {
		for (int lane = 0;
		     thread_process((*subject)->probed.thread) == process && lane < HIT_LANES;
		     lane++) {
			write_part(sink, *subject, lane, &(*subject)->lanes[lane].older);
			write_part(sink, *subject, lane, &(*subject)->lanes[lane].newer);
		}
	}
}
