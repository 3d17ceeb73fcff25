#include "decoder/views/common/turns.h"

#include "decoder/hits/hit_reader.h"

/* The kernel allows no more, so a higher number is damage. */
#define MAX_CPUS 8192

bool trace_has_turns(const struct trace *trace)
{
	return trace_has_sites(trace, 1U << SITE_ON_CPU);
}

turn_list turns_read(const struct view *view, const struct trace_thread *const *threads,
		     size_t count)
{
	turn_list turns = {0};
	struct range limit =
		view->rules.times.end ? view->rules.times : (struct range){0, UINT64_MAX};
	CLEANUP(hit_reader_close)
	struct hit_reader *reader = hit_reader_open(view->trace, threads, count, 1U << SITE_ON_CPU);
	for (const struct hit *hit; (hit = hit_reader_peek(reader)); hit_reader_skip(reader)) {
		struct hit_value values[SITE_MAX_FIELDS];
		values[ON_CPU_NUMBER].number = values[ON_CPU_TICKS].number = 0;
		hit_values(hit->site, hit->raw, values);
		struct range times = {MAX(hit->raw->time, limit.begin),
				      MIN(hit->raw->time + values[ON_CPU_TICKS].number, limit.end)};
		if (times.begin <= times.end && values[ON_CPU_NUMBER].number < MAX_CPUS)
			vector_push(&turns, (struct turn){times, values[ON_CPU_NUMBER].number,
							  hit->thread});
	}
	return turns;
}

size_t turns_cpu_count(const turn_list *turns)
{
	size_t count = 0;
	vector_each(turn, turns)
		count = MAX(count, turn->cpu + 1);
	return count;
}
