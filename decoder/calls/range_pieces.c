#include "decoder/calls/range_pieces.h"

#include "decoder/format/trace_flow.h"

/* An edge of a range is placed by the events on either side of it, and the clock's debt depends on
 * the last few stamps. So pieces with this many bytes of times are read beyond each edge. */
#define MARGIN_BYTES 1024

static struct range by_time(const struct trace_thread *thread, size_t first, struct range times)
{
	const struct trace_piece *pieces = thread->pieces.items;
	struct range found = {first, first};
	while (found.begin < thread->pieces.count &&
	       pieces[found.begin].history.last_time < times.begin)
		found.begin++;
	for (found.end = found.begin; found.end < thread->pieces.count; found.end++)
		if (pieces[found.end].history.first_time >= times.end)
			break;
	return found;
}

static struct range by_instructions(struct symbols *symbols, const struct trace_thread *thread,
				    size_t first, struct range instructions)
{
	struct trace_flow *cursor = symbols_open_flow(symbols, thread, first);
	CLEANUP(flow_close) struct flow *flow = &cursor->flow;
	trace_flow_make_coarse(cursor, (struct coarse_user){UINT64_MAX});
	cursor->quiet = true;
	struct range found = {first, first};
	struct flow_item item;
	for (uint64_t ran = 0; ran < instructions.end && flow_next(flow, &item);) {
		if (ran < instructions.begin && cursor->next_piece)
			found.begin = cursor->next_piece - 1;
		found.end = cursor->next_piece;
		ran += item.kind == FLOW_BLOCK ? item.count : 0;
	}
	return found;
}

static bool is_all_blocks(const struct trace_thread *thread)
{
	vector_each(piece, &thread->pieces)
		if (piece->type != CHUNK_BLOCKS)
			return false;
	return true;
}

struct range range_pieces(struct symbols *symbols, const struct trace_thread *thread, size_t first,
			  const struct call_rules *rules)
{
	if ((!rules->times.end && !rules->instructions.end) || !is_all_blocks(thread) ||
	    trace_thread_words(thread) < PASSAGE_WORTHY_WORDS)
		return (struct range){first, thread->pieces.count};
	struct range found = rules->times.end
				     ? by_time(thread, first, rules->times)
				     : by_instructions(symbols, thread, first, rules->instructions);
	/* Where calls are not timed, each stamp is an event and leaves no debt. */
	const size_t margin = symbols_trace(symbols)->recording.timed_calls ? MARGIN_BYTES : 1;
	const struct trace_piece *pieces = thread->pieces.items;
	for (size_t bytes = 0; bytes < margin && found.begin > first;)
		bytes += pieces[--found.begin].history.time_bytes;
	for (size_t bytes = 0; bytes < margin && found.end < thread->pieces.count;)
		bytes += pieces[found.end++].history.time_bytes;
	return found;
}
