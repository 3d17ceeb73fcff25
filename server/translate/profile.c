#include "server/translate/profile.h"

#include "server/translate/client.h"

#define HOT 24         /* sightings that earn a fragment a trace */
#define MOST_BETWEEN 6 /* words from one that names a fragment to the next */
#define ENOUGH_FOR_TARGET 8
/* A wrong guess costs more than a right one saves. */
#define LEAST_TARGET_SHARE 0.75

void profile_deinit(struct branch_profile *profile)
{
	map_deinit(&profile->index);
	vector_deinit(&profile->counts);
	vector_deinit(&profile->hot);
}

static struct branch_counts *counts_of(struct branch_profile *profile, address_t branch)
{
	size_t place = map_get(&profile->index, branch);
	if (!place) {
		vector_push(&profile->counts, (struct branch_counts){0});
		place = profile->counts.count;
		map_put(&profile->index, branch, place);
	}
	return &profile->counts.items[place - 1];
}

/* Finds the likeliest target by a majority vote: the lead changes hands only when it has fallen to
 * nothing. */
static void count_target(struct branch_counts *counts, address_t target)
{
	if (!counts->taken)
		counts->target = target;
	counts->taken += counts->target == target ? 1 : -1;
	counts->total++;
}

/* Counts the branches on one way through a fragment that is not a trace, and so has one segment. If
 * the thread passed all the conditional ones, it went to `target` by an indirect one, unless that
 * is 0. */
static void count_branches(struct branch_profile *profile, const struct cache *cache,
			   const struct fragment *fragment, unsigned passed, address_t target)
{
	for (uint32_t i = 0; i < fragment->exit_count; i++) {
		const struct fragment_exit *exit = cache_exit(cache, fragment->first_exit + i);
		if (exit->conditional) {
			struct branch_counts *counts =
				counts_of(profile, fragment->start + exit->offset);
			counts->total++;
			counts->taken += !passed;
			if (!passed--)
				return;
		} else if (exit->kind == EXIT_BRANCH) {
			return;
		}
	}
	if (target)
		count_target(counts_of(profile, fragment->start + fragment->path_size), target);
}

/* How many conditional branches a thread passed in `fragment`, on its way to `next`. */
static unsigned count_passed(const struct cache *cache, const struct fragment *fragment,
			     const struct fragment *next)
{
	unsigned passed = 0;
	for (uint32_t i = 0; i < fragment->exit_count; i++) {
		const struct fragment_exit *exit = cache_exit(cache, fragment->first_exit + i);
		if (exit->kind == EXIT_BRANCH && exit->target == next->start && !next->indirect)
			break;
		passed += exit->conditional;
	}
	return passed;
}

/* Counts a sighting of a fragment. Returns it if it could still be improved, and otherwise NULL. */
static const struct fragment *sight(struct branch_profile *profile, struct cache *cache,
				    uint32_t index)
{
	if (!cache_is_worth_a_look(cache, index))
		return NULL;
	struct fragment *fragment = cache_fragment(cache, index);
	if (!fragment->live || fragment->final)
		return NULL;
	if (++fragment->heat == HOT)
		vector_push(&profile->hot, index);
	return fragment;
}

static size_t sample_trail(struct branch_profile *profile, struct cache *cache,
			   const uint32_t *words, size_t count)
{
	size_t improvable = 0;
	struct trail_step step;
	for (size_t at = 0; at + sizeof(step) <= count * sizeof(*words); at += sizeof(step)) {
		memcpy(&step, (const uint8_t *)words + at, sizeof(step));
		const struct fragment *fragment =
			step.tag < cache->fragments.count ? sight(profile, cache, step.tag) : NULL;
		if (!fragment)
			continue;
		improvable++;
		/* A trace keeps to one module, so only a near target is of any use. */
		int32_t distance = (int32_t)(step.target - (uint32_t)fragment->start);
		count_branches(profile, cache, fragment, step.passed, fragment->start + distance);
	}
	return improvable;
}

static uint32_t tag_of(const struct cache *cache, uint32_t word)
{
	for (size_t i = 0; i < cache->clients->count; i++) /* The oldest client sets the tags. */
		if (cache->clients->items[i]->tag_of)
			return cache->clients->items[i]->tag_of(word);
	return 0;
}

static uint32_t fragment_of(const struct cache *cache, uint32_t word)
{
	uint32_t tag = tag_of(cache, word);
	return tag < cache->tagged.count ? cache->tagged.items[tag] : 0;
}

size_t profile_sample(struct branch_profile *profile, struct cache *cache, const uint32_t *words,
		      size_t count)
{
	if (cache->options.leaves_trail)
		return sample_trail(profile, cache, words, count);
	size_t improvable = 0;
	for (size_t i = 0; i + 1 < count; i++) {
		const struct fragment *fragment =
			sight(profile, cache, fragment_of(cache, words[i]));
		if (!fragment)
			continue;
		improvable++;
		/* The client's other words may come before the next fragment's. */
		size_t later = i + 1;
		while (!tag_of(cache, words[later]) && later + 1 < MIN(count, i + MOST_BETWEEN))
			later++;
		const struct fragment *next =
			cache_fragment(cache, fragment_of(cache, words[later]));
		if (next->size)
			count_branches(profile, cache, fragment,
				       count_passed(cache, fragment, next),
				       next->indirect ? next->start : 0);
	}
	return improvable;
}

static const struct branch_counts *known(const struct branch_profile *profile, address_t branch)
{
	size_t place = map_get(&profile->index, branch);
	return place ? &profile->counts.items[place - 1] : NULL;
}

bool profile_bias(const struct branch_profile *profile, address_t branch, double *taken)
{
	const struct branch_counts *counts = known(profile, branch);
	if (counts)
		*taken = (double)counts->taken / counts->total;
	return counts;
}

bool profile_target(const struct branch_profile *profile, address_t branch, address_t *target,
		    double *share)
{
	const struct branch_counts *counts = known(profile, branch);
	if (!counts || counts->total < ENOUGH_FOR_TARGET)
		return false;
	*target = counts->target;
	*share = (1 + (double)counts->taken / counts->total) / 2;
	return *share >= LEAST_TARGET_SHARE;
}
