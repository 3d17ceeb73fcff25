#include "server/replay/play/window.h"

#include <sys/stat.h>

/* A window has up to this many instructions on either side of where it was made. */
#define SIDE ((size_t)1 << 20)
/* To find them it first replays this many ticks, and then more and more, since other threads may
 * have had most of the time. */
#define FIRST_SPAN (SIDE / 8)
#define LAST_SPAN (UINT64_C(1) << 29)
#define USUAL_SLICE 256

/* The index of the first instruction that is not before a position. */
static size_t index_of(const struct listing *listing, struct position position)
{
	size_t low = 0, high = listing->all.count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (position_before(listing->all.items[middle].position, position))
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static uint64_t log_bytes(const struct player *player)
{
	struct stat status = {0};
	fstat(player->log.fd, &status);
	return status.st_size;
}

/* Lists as far as a position, or until the thread has run `most` instructions more. With `drops`,
 * only the last SIDE are sure to be kept. */
static struct error *list_to(struct listing *listing, struct player *player, struct position goal,
			     size_t most, bool drops, struct play_outcome *outcome)
{
	do {
		TRY(player_move(player,
				(struct play_move){goal, .milliseconds = 20, .listing = listing},
				outcome));
		if (drops && listing->all.count > SIDE) {
			memmove(listing->all.items, listing->all.items + listing->all.count - SIDE,
				SIDE * sizeof(struct listed));
			listing->all.count = SIDE;
		}
	} while (outcome->stop.reason == PAST_TIME_UP && listing->all.count < most &&
		 !listing->overflowed);
	return NULL;
}

static struct error *make(struct past_window *window, struct timeline *timeline,
			  struct position middle)
{
	struct listing *listing = &window->listing;
	struct player *player = &timeline->player;
	struct play_outcome outcome;
	bool cancelled = false;
	for (uint64_t span = FIRST_SPAN;; span *= 4) {
		listing->all.count = 0;
		TRY(timeline_seek(timeline,
				  (struct position){middle.ticks - MIN(span, middle.ticks)},
				  &cancelled));
		TRY(list_to(listing, player, middle, SIZE_MAX, true, &outcome));
		if (listing->all.count >= SIDE / 2 || span >= MIN(middle.ticks, LAST_SPAN) ||
		    listing->overflowed)
			break;
	}
	TRY(list_to(listing, player, (struct position){middle.ticks + LAST_SPAN},
		    listing->all.count + SIDE, false, &outcome));
	window->log_bytes = outcome.stop.reason == PAST_END ? log_bytes(player) : 0;
	const struct played_thread *thread = playback_thread(&player->now, listing->tid);
	if (thread)
		listing_add(listing, (struct listed){thread->arrival});
	return NULL;
}

static bool covers(const struct past_window *window, const struct player *player,
		   const struct played_thread *thread)
{
	const struct listing *listing = &window->listing;
	return listing->tid == thread->shown.tid && listing->all.count &&
	       !position_before(thread->arrival, listing->all.items[0].position) &&
	       index_of(listing, thread->arrival) + !window->log_bytes < listing->all.count &&
	       (!window->log_bytes || window->log_bytes == log_bytes(player));
}

struct error *window_around(struct past_window *window, struct timeline *timeline, pid_t tid,
			    size_t *index)
{
	struct listing *listing = &window->listing;
	const struct played_thread *thread = playback_thread(&timeline->player.now, tid);
	struct position origin = playback_position(&timeline->player.now);
	struct position arrival = thread->arrival;
	if (!covers(window, &timeline->player, thread)) {
		bool cancelled = false;
		window->serial++;
		listing->tid = tid;
		listing->slice = USUAL_SLICE;
		do {
			listing->overflowed = false;
			TRY(make(window, timeline, arrival));
		} while (listing->overflowed && (listing->slice /= 16));
		TRY(timeline_seek(timeline, origin, &cancelled));
	}
	*index = index_of(listing, arrival);
	return NULL;
}
