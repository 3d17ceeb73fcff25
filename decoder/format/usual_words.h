/* The block writer's inner loops. Nearly every word of a log is an ENTER, a LEAVE, or just after
 * an ENTER a TIME of two words or a SHARED_TIME, and recording waits while these are stored. So
 * each step has a form that takes many at once with AVX2, and a plain one that gives the same
 * result. */
#pragma once

#include "base/util.h"

/* Each output needs room for this many bytes past its end. */
#define USUAL_SLACK_BYTES 32
/* This matches no time. */
#define USUAL_NO_TIMES UINT32_MAX

struct usual_split {
	uint32_t *words; /* ENTERs and LEAVEs; an ENTER has STORED_TIMED if a time followed it */
	uint32_t *times; /* bits 0-31 of each */
	size_t word_count, time_count;
};

struct usual_loops {
	/* `split` parts words from times, for as long as they are usual and bits 32-47 of each time
	 * are `high`. It starts at an ENTER, stops before one, and returns how many it took. */
	size_t (*split)(const uint32_t *words, size_t count, uint32_t high,
			struct usual_split *out);
	/* `renumber` replaces the id in each ENTER with numbers[id]. It stops at one that is
	 * `known` or more, or whose number is 0, and returns how many words it did. numbers[0] must
	 * be 0. */
	size_t (*renumber)(uint32_t *words, size_t count, const uint32_t *numbers, size_t known);
	/* `put_times` stores each time as a varint of the ticks since the one before, and returns
	 * the end of them. times[-1] must be the time before. A time that goes back is raised. */
	uint8_t *(*put_times)(uint8_t *out, uint32_t *times, size_t count);
};

extern const struct usual_loops usual_loops_plain;
/* Returns the fastest loops that this CPU can run. */
const struct usual_loops *usual_loops_best(void);
