#include "decoder/hits/hit_reader.h"

#include "base/reader.h"

/* A cursor reads the hits of one thread in one lane, which are in order of time. */
struct hit_cursor {
	struct hit hit;
	uint32_t number;
	size_t next_piece;
	struct buffer body;
	struct reader rest;
	struct raw_hit *raw; /* NULL until the cursor is first read from */
	uint64_t time;
};

struct hit_reader {
	const struct trace *trace;
	uint32_t kinds;
	VECTOR(struct hit_cursor) heap; /* the earliest is first */
};

bool trace_has_sites(const struct trace *trace, uint32_t kinds)
{
	vector_each(site, &trace->sites)
		if (*site && (*site)->about.kind < 32 && kinds >> (*site)->about.kind & 1)
			return true;
	return false;
}

static bool load_piece(const struct trace *trace, struct hit_cursor *cursor)
{
	while (cursor->next_piece < cursor->hit.thread->hits.count) {
		const struct trace_hits *piece =
			&cursor->hit.thread->hits.items[cursor->next_piece++];
		if (piece->about.lane != cursor->number ||
		    error_report(trace_read_body(trace, &piece->body, &cursor->body)))
			continue;
		cursor->rest = reader_over(cursor->body.data, cursor->body.size);
		cursor->hit.image = piece->image;
		cursor->hit.epoch = piece->epoch;
		cursor->raw->time = 0;
		return true;
	}
	return false;
}

static bool advance(const struct hit_reader *reader, struct hit_cursor *cursor)
{
	const struct trace *trace = reader->trace;
	if (!cursor->raw)
		cursor->hit.raw = cursor->raw =
			xmalloc(sizeof(*cursor->raw) + HIT_MAX_WORDS * sizeof(uint64_t));
	for (;;) {
		while (!reader_left(&cursor->rest))
			if (!load_piece(trace, cursor))
				return false;
		if (!hit_decode(&cursor->rest, cursor->raw)) {
			error_report(reader_check(&cursor->rest, "a chunk of hits"));
			continue;
		}
		const struct hit_site *site = cursor->raw->site < trace->sites.count
						      ? trace->sites.items[cursor->raw->site]
						      : NULL;
		if (site && site->about.kind < 32 && reader->kinds >> site->about.kind & 1) {
			cursor->hit.site = site;
			cursor->time = cursor->raw->time;
			return true;
		}
	}
}

static void sift_down(struct hit_reader *reader, size_t index)
{
	struct hit_cursor *heap = reader->heap.items;
	for (size_t child; (child = 2 * index + 1) < reader->heap.count; index = child) {
		child += child + 1 < reader->heap.count && heap[child + 1].time < heap[child].time;
		if (heap[index].time <= heap[child].time)
			return;
		struct hit_cursor moved = heap[index];
		heap[index] = heap[child];
		heap[child] = moved;
	}
}

static uint32_t kinds_in_lane(uint32_t lane)
{
	return lane == LANE_KERNEL_CALLS ? KERNEL_CALL_KINDS
	       : lane == LANE_ON_CPU     ? 1U << SITE_ON_CPU
					 : ALL_SITE_KINDS | 1U << SITE_LOST_BLOCKS;
}

struct hit_reader *hit_reader_open(const struct trace *trace,
				   const struct trace_thread *const *threads, size_t count,
				   uint32_t kinds)
{
	struct hit_reader *reader = xmalloc(sizeof(*reader));
	*reader = (struct hit_reader){trace, kinds};
	for (size_t i = 0; i < count; i++) {
		bool seen[HIT_LANES] = {0};
		vector_each(piece, &threads[i]->hits) {
			if (piece->about.lane >= HIT_LANES || seen[piece->about.lane] ||
			    !(kinds & kinds_in_lane(piece->about.lane)))
				continue;
			seen[piece->about.lane] = true;
			vector_push(&reader->heap,
				    (struct hit_cursor){.hit.thread = threads[i],
							.number = piece->about.lane,
							.time = piece->about.first_time});
		}
	}
	for (size_t i = reader->heap.count; i-- > 0;)
		sift_down(reader, i);
	return reader;
}

static void cursor_deinit(struct hit_cursor *cursor)
{
	buffer_deinit(&cursor->body);
	free(cursor->raw);
}

void hit_reader_close(struct hit_reader **reader)
{
	if (!*reader)
		return;
	vector_each(cursor, &(*reader)->heap)
		cursor_deinit(cursor);
	vector_deinit(&(*reader)->heap);
	free(*reader);
	*reader = NULL;
}

static void advance_first(struct hit_reader *reader)
{
	struct hit_cursor *first = reader->heap.items;
	if (!advance(reader, first)) {
		cursor_deinit(first);
		*first = reader->heap.items[--reader->heap.count];
	}
	sift_down(reader, 0);
}

/* A cursor is not read until its time comes, so threads that have come and gone take no memory. */
const struct hit *hit_reader_peek(struct hit_reader *reader)
{
	while (reader->heap.count && !reader->heap.items[0].raw)
		advance_first(reader);
	return reader->heap.count ? &reader->heap.items[0].hit : NULL;
}

void hit_reader_skip(struct hit_reader *reader)
{
	if (hit_reader_peek(reader))
		advance_first(reader);
}
