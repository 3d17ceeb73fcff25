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

/* Counts the branches that a thread passed in `fragment` on its way to `next`. The fragment is not
 * a trace, so it has one segment, and each of its exits but the last is a taken branch. */
static void count_branches(struct branch_profile *profile, const struct cache *cache,
			   const struct fragment *fragment, const struct fragment *next)
{
	for (uint32_t i = 0; i < fragment->exit_count; i++) {
		const struct fragment_exit *exit = cache_exit(cache, fragment->first_exit + i);
		bool taken =
			exit->kind == EXIT_BRANCH && exit->target == next->start && !next->indirect;
		if (exit->conditional) {
			struct branch_counts *counts =
				counts_of(profile, fragment->start + exit->offset);
			counts->total++;
			counts->taken += taken;
		}
		if (taken)
			return;
	}
	if (next->indirect)
		count_target(counts_of(profile, fragment->start + fragment->path_size),
			     next->start);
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
	size_t improvable = 0;
	for (size_t i = 0; i + 1 < count; i++) {
		uint32_t index = fragment_of(cache, words[i]);
		if (!cache_is_worth_a_look(cache, index))
			continue;
		struct fragment *fragment = cache_fragment(cache, index);
		if (!fragment->live || fragment->final)
			continue;
		improvable++;
		/* The client's other words may come before the next fragment's. */
		size_t later = i + 1;
		while (!tag_of(cache, words[later]) && later + 1 < MIN(count, i + MOST_BETWEEN))
			later++;
		uint32_t next = fragment_of(cache, words[later]);
		if (next)
			count_branches(profile, cache, fragment, cache_fragment(cache, next));
		if (++fragment->heat == HOT)
			vector_push(&profile->hot, index);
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
