#include "decoder/import/perf_ring.h"

#include "decoder/flow/pt_packets.h"

/* perf pads each span with zeros to a multiple of eight bytes, which its positions do not count. */
#define MAX_PADDING 7

struct ring_reading {
	perf_run_fn *take;
	void *context;
	struct buffer run;
	bool after_loss;
};

static void end_run(struct ring_reading *reading)
{
	reading->take(reading->context, bytes_of(&reading->run), reading->after_loss);
	reading->run.size = 0;
	reading->after_loss = true;
}

/* Returns whether `next` starts where `span` ends. */
static bool adjoins(const struct aux_span *span, const struct aux_span *next)
{
	uint64_t size = next->position - span->position;
	return size <= span->packets.size && span->packets.size - size <= MAX_PADDING;
}

static void read_whole(const struct perf_ring *ring, struct ring_reading *reading)
{
	size_t hole = 0;
	vector_each(span, &ring->spans) {
		bool last = span + 1 == ring->spans.items + ring->spans.count;
		bool joins = !last && adjoins(span, span + 1);
		struct range left =
			range_sized(span->position,
				    joins ? span[1].position - span->position : span->packets.size);
		for (;;) {
			const struct range *next =
				hole < ring->holes.count ? &ring->holes.items[hole] : NULL;
			uint64_t end =
				next ? MIN(MAX(next->begin, left.begin), left.end) : left.end;
			buffer_append(&reading->run,
				      span->packets.data + (left.begin - span->position),
				      end - left.begin);
			if (!next || next->begin > left.end)
				break;
			end_run(reading);
			if (next->end > left.end)
				break;
			left.begin = MAX(next->end, end);
			hole++;
		}
		if (!joins && !last)
			end_run(reading);
	}
}

/* A snapshot of a ring that has wrapped is all of the ring, and may repeat the end of the snapshot
 * before. Its position has no count of laps, so only the bytes can tell. If the run's last `size`
 * bytes hold the snapshot's first PSB and all that follows agrees, this joins the two there. */
static bool join_overlap(struct buffer *run, size_t size, struct bytes snapshot)
{
	size_t first = pt_find_sync(snapshot.data, snapshot.size, 0), end = run->size;
	while (end && run->size - end < MAX_PADDING && !run->data[end - 1])
		end--;
	for (size_t at = run->size - MIN(size, run->size);
	     (at = pt_find_sync(run->data, end, at)) < end; at++) {
		if (end - at <= snapshot.size - first &&
		    memcmp(run->data + at, snapshot.data + first, end - at) == 0) {
			run->size = at;
			buffer_append(run, snapshot.data + first, snapshot.size - first);
			return true;
		}
	}
	return false;
}

/* Until a ring wraps, each snapshot has only what is new. */
static bool join_unwrapped(struct buffer *run, const struct aux_span *before,
			   const struct aux_span *span)
{
	size_t size = span->packets.size;
	size_t padding = before->position + before->packets.size - span->position;
	if (!adjoins(before, span) || padding > run->size ||
	    (size >= PAGE_BYTES && size == power_of_two_ceiling(size)))
		return false;
	run->size -= padding;
	buffer_append(run, span->packets.data, size);
	return true;
}

static void read_snapshots(const struct perf_ring *ring, struct ring_reading *reading)
{
	vector_each(span, &ring->spans) {
		if (span > ring->spans.items) {
			if (join_overlap(&reading->run, span->packets.size + MAX_PADDING,
					 span->packets) ||
			    join_unwrapped(&reading->run, span - 1, span))
				continue;
			end_run(reading);
		}
		buffer_append(&reading->run, span->packets.data, span->packets.size);
	}
}

void perf_ring_read(const struct perf_ring *ring, bool snapshots, perf_run_fn *take, void *context)
{
	if (!ring->spans.count)
		return;
	struct ring_reading reading = {take, context, .after_loss = ring->spans.items[0].position};
	(snapshots ? read_snapshots : read_whole)(ring, &reading);
	end_run(&reading);
	buffer_deinit(&reading.run);
}

void perf_ring_deinit(struct perf_ring *ring)
{
	vector_deinit(&ring->spans);
	vector_deinit(&ring->holes);
}
