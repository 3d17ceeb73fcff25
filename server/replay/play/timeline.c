#include "server/replay/play/timeline.h"

#include "base/clock.h"
#include "server/process/proc.h"

#define CHECKPOINT_MILLISECONDS 250
#define MEASURING_SHARE 30
#define FEWEST_CHECKPOINTS 3
/* A move that comes from far away leaves a checkpoint this many ticks before its goal, since the
 * next move is likely to go a little further back. */
#define NEAR_TICKS 50000
/* A step backwards finds the arrivals of this many ticks, which the following steps then use. */
#define STEPPED_TICKS 8
/* After this many stops, a search backwards skips half of what is left, since only the last counts.
 */
#define STOPS_BEFORE_SKIPPING 16

static struct position here(const struct timeline *timeline)
{
	return playback_position(&timeline->player.now);
}

/* Drops the checkpoint that leaves the smallest gap for its distance from the present one. The
 * first, the last and the one at `keep` stay. */
static void thin_out(struct timeline *timeline, size_t keep)
{
	struct playback *all = timeline->checkpoints.items;
	size_t victim = 0;
	double least = 0;
	for (size_t i = 1; i + 1 < timeline->checkpoints.count; i++) {
		uint64_t distance =
			MAX(all[i].ticks, all[keep].ticks) - MIN(all[i].ticks, all[keep].ticks);
		double loss =
			(double)(all[i + 1].ticks - all[i - 1].ticks) / (double)(distance + 1);
		if (i != keep && (!victim || loss < least)) {
			victim = i;
			least = loss;
		}
	}
	playback_deinit(&all[victim]);
	vector_remove(&timeline->checkpoints, victim);
}

/* The index of the latest checkpoint before a position, or of the first if there is none. */
static size_t checkpoint_before(const struct timeline *timeline, struct position position)
{
	size_t index = timeline->checkpoints.count - 1;
	while (index &&
	       !position_before(playback_position(&timeline->checkpoints.items[index]), position))
		index--;
	return index;
}

/* The bytes that the checkpoints hold, with each page divided among the processes that share it. */
static uint64_t checkpoint_bytes(const struct timeline *timeline)
{
	uint64_t bytes = 0;
	vector_each(checkpoint, &timeline->checkpoints) {
		CLEANUP(buffer_deinit) struct buffer text = {0};
		error_free(proc_read(process_pid(checkpoint->process), "smaps_rollup", &text));
		const char *line = strstr(buffer_text(&text), "\nPss:");
		bytes += line ? strtoull(line + strlen("\nPss:"), NULL, 10) << 10 : 0;
	}
	return bytes;
}

/* Measuring takes longer the more memory there is, so it gets only a share of the time. */
static void keep_to_budget(struct timeline *timeline, size_t keep)
{
	uint64_t began = clock_nanoseconds(), ticks = timeline->checkpoints.items[keep].ticks;
	if (began >= timeline->next_measuring) {
		size_t count = timeline->checkpoints.count;
		uint64_t each = checkpoint_bytes(timeline) / MAX(count, 1) + 1;
		uint64_t machine = (uint64_t)sysconf(_SC_PHYS_PAGES) * PAGE_BYTES;
		uint64_t fitting = MIN(TIMELINE_BYTES, machine / TIMELINE_SHARE) / each;
		timeline->next_measuring = began + MEASURING_SHARE * (clock_nanoseconds() - began);
		timeline->most = MAX(MIN(fitting, TIMELINE_CHECKPOINTS), FEWEST_CHECKPOINTS);
	}
	while (timeline->checkpoints.count > timeline->most) {
		thin_out(timeline, keep);
		keep -= keep == timeline->checkpoints.count ||
			timeline->checkpoints.items[keep].ticks != ticks;
	}
}

static struct error *make_checkpoint(struct timeline *timeline)
{
	struct playback copy;
	size_t index = 0;
	timeline->run_time = 0;
	for (; index < timeline->checkpoints.count &&
	       timeline->checkpoints.items[index].ticks <= here(timeline).ticks;
	     index++)
		if (timeline->checkpoints.items[index].ticks == here(timeline).ticks)
			return NULL;
	TRY(playback_copy(&timeline->player, &timeline->player.now, &copy));
	vector_insert(&timeline->checkpoints, index, copy);
	keep_to_budget(timeline, index);
	return NULL;
}

/* Makes a checkpoint of the last snapshot before a position, unless one is as near already. */
static struct error *load_snapshot_before(struct timeline *timeline, struct position position)
{
	if (!timeline->player.log.saved)
		return NULL;
	const struct value_snapshot *snapshot =
		saved_log_snapshot_before(timeline->player.log.saved, position.ticks);
	size_t index = 0;
	while (index < timeline->checkpoints.count &&
	       timeline->checkpoints.items[index].ticks < snapshot->ticks)
		index++;
	if (index < timeline->checkpoints.count &&
	    timeline->checkpoints.items[index].ticks < MAX(position.ticks, snapshot->ticks + 1))
		return NULL;
	struct playback loaded;
	TRY(player_load_snapshot(&timeline->player, snapshot, &loaded));
	vector_insert(&timeline->checkpoints, index, loaded);
	keep_to_budget(timeline, index);
	return NULL;
}

static struct error *restore(struct timeline *timeline, size_t index)
{
	playback_deinit(&timeline->player.now);
	timeline->run_time = 0;
	return playback_copy(&timeline->player, &timeline->checkpoints.items[index],
			     &timeline->player.now);
}

static bool has_shortcut(const struct timeline *timeline)
{
	return timeline->shortcut && timeline->shortcut->ticks;
}

/* Makes the last checkpoint of the snapshot that is on offer, unless the replay has got that far.
 */
static struct error *take_shortcut(struct timeline *timeline)
{
	struct shortcut *shortcut = timeline->shortcut;
	struct player *player = &timeline->player;
	if (shortcut->ticks > shortcut->reached) {
		struct value_reader log = player->log;
		struct playback loaded;
		player->log = (struct value_reader){timeline->shortcut_fd};
		struct error *error = player_load_snapshot(
			player, &(struct value_snapshot){shortcut->ticks}, &loaded);
		buffer_deinit(&player->log.records);
		player->log = log;
		TRY(error);
		loaded.next_event = (struct value_cursor){shortcut->next_block};
		shortcut->reached = loaded.ticks;
		vector_push(&timeline->shortcuts_taken, loaded.ticks);
		vector_push(&timeline->checkpoints, loaded);
		keep_to_budget(timeline, timeline->checkpoints.count - 1);
	}
	shortcut_withdraw(shortcut, timeline->shortcut_fd);
	return NULL;
}

/* As player_move, leaving checkpoints on the way. A move that is only to get to the end gives way
 * to a shortcut. */
static struct error *advance(struct timeline *timeline, struct play_move move,
			     struct play_outcome *outcome)
{
	move.milliseconds = CHECKPOINT_MILLISECONDS;
	for (;;) {
		uint64_t began = clock_nanoseconds();
		TRY(player_move(&timeline->player, move, outcome));
		timeline->run_time += clock_nanoseconds() - began;
		if (timeline->shortcut)
			timeline->shortcut->reached =
				MAX(timeline->shortcut->reached, here(timeline).ticks);
		if (move.goal.ticks == UINT64_MAX && !move.heeds_stops && has_shortcut(timeline) &&
		    outcome->stop.reason == PAST_TIME_UP)
			return NULL;
		if (outcome->stop.reason != PAST_TIME_UP && outcome->stop.reason != PAST_END)
			return NULL;
		if (timeline->run_time >= CHECKPOINT_MILLISECONDS * UINT64_C(1000000))
			TRY(make_checkpoint(timeline));
		if (outcome->stop.reason == PAST_END)
			return NULL;
		move.stops_at_start = false;
	}
}

struct error *timeline_seek(struct timeline *timeline, struct position goal, bool *cancelled)
{
	TRY(load_snapshot_before(timeline, goal));
	size_t index = checkpoint_before(timeline, goal);
	struct play_outcome outcome = {0};
	if (position_before(goal, here(timeline)) ||
	    timeline->checkpoints.items[index].ticks > here(timeline).ticks)
		TRY(restore(timeline, index));
	if (goal.ticks != UINT64_MAX &&
	    goal.ticks > timeline->checkpoints.items[index].ticks + 4 * NEAR_TICKS &&
	    here(timeline).ticks < goal.ticks - NEAR_TICKS) {
		TRY(advance(timeline, (struct play_move){{goal.ticks - NEAR_TICKS}}, &outcome));
		TRY(make_checkpoint(timeline));
	}
	TRY(advance(timeline, (struct play_move){goal}, &outcome));
	*cancelled |= outcome.stop.reason == PAST_CANCELLED;
	return NULL;
}

struct error *timeline_init(struct timeline *timeline, struct value_reader log, int request_fd,
			    struct replay_cache cache)
{
	struct play_outcome outcome = {0};
	*timeline = (struct timeline){0};
	TRY(player_init(&timeline->player, log, request_fd, cache));
	if (log.saved)
		return load_snapshot_before(timeline, POSITION_END) ?: restore(timeline, 0);
	TRY(player_apply(&timeline->player, &outcome));
	return make_checkpoint(timeline);
}

struct error *timeline_forwards(struct timeline *timeline, struct play_move move,
				struct past_stop *stop)
{
	struct play_outcome outcome;
	TRY(advance(timeline, move, &outcome));
	*stop = outcome.stop;
	return NULL;
}

struct error *timeline_to_end(struct timeline *timeline, struct past_stop *stop)
{
	bool cancelled = false;
	do {
		if (has_shortcut(timeline))
			TRY(take_shortcut(timeline));
		TRY(timeline_seek(timeline, POSITION_END, &cancelled));
	} while (!cancelled && has_shortcut(timeline));
	*stop = (struct past_stop){cancelled ? PAST_CANCELLED : PAST_END,
				   timeline->player.now.current};
	return NULL;
}

static bool recall_previous(const struct timeline *timeline, pid_t tid, struct position arrival,
			    struct position *previous)
{
	for (size_t i = 1; timeline->arrivals_tid == tid && i < timeline->arrivals.count; i++) {
		if (memcmp(&timeline->arrivals.items[i], &arrival, sizeof(arrival)) == 0) {
			*previous = timeline->arrivals.items[i - 1];
			return true;
		}
	}
	return false;
}

/* Finds the arrival of a thread before one that it reached by running, by stepping it there. Leaves
 * `previous` alone if there is none. */
static struct error *find_previous(struct timeline *timeline, pid_t tid, struct position arrival,
				   struct position *previous, bool *cancelled)
{
	if (recall_previous(timeline, tid, arrival, previous))
		return NULL;
	TRY(timeline_seek(timeline,
			  (struct position){arrival.ticks - MIN(arrival.ticks - 1, STEPPED_TICKS)},
			  cancelled));
	TRY(make_checkpoint(timeline));
	timeline->arrivals.count = 0;
	timeline->arrivals_tid = tid;
	for (struct play_outcome outcome = {0}; !*cancelled;) {
		const struct played_thread *thread = playback_thread(&timeline->player.now, tid);
		if (thread)
			vector_push(&timeline->arrivals, thread->arrival);
		if (outcome.stop.reason == PAST_ARRIVED || outcome.stop.reason == PAST_END)
			break;
		TRY(player_move(&timeline->player, (struct play_move){arrival, .stepping = tid},
				&outcome));
		*cancelled = outcome.stop.reason == PAST_CANCELLED;
	}
	recall_previous(timeline, tid, arrival, previous);
	return NULL;
}

static bool is_later_snapshot(const struct timeline *timeline, uint64_t ticks)
{
	const struct saved_log *log = timeline->player.log.saved;
	vector_each(taken, &timeline->shortcuts_taken)
		if (*taken == ticks)
			return true;
	return log && saved_log_snapshot_before(log, ticks + 1)->ticks == ticks &&
	       ticks != log->snapshots.items[0].ticks;
}

/* A later snapshot does not say how its threads came to where they are, so they seem to arrive
 * there. This goes to the same moment from an earlier snapshot, and gives the real arrival. */
static struct error *look_behind_snapshots(struct timeline *timeline, pid_t tid,
					   struct position *arrival, struct position *previous,
					   bool *cancelled)
{
	for (address_t pc = arrival->pc;
	     !previous->ticks && !*cancelled && is_later_snapshot(timeline, arrival->ticks);) {
		struct position seeming = *arrival;
		TRY(timeline_seek(timeline, (struct position){arrival->ticks}, cancelled));
		const struct played_thread *thread = playback_thread(&timeline->player.now, tid);
		if (!thread)
			break;
		*arrival = thread->arrival.pc == pc ? thread->arrival : seeming;
		*previous = thread->arrival.pc == pc ? thread->previous : thread->arrival;
		if (!position_before(*arrival, seeming))
			break;
	}
	return NULL;
}

struct error *timeline_step_back(struct timeline *timeline, pid_t tid, struct past_stop *stop)
{
	const struct played_thread *thread = playback_thread(&timeline->player.now, tid);
	if (!thread)
		thread = playback_thread(&timeline->player.now, tid = timeline->player.now.current);
	struct position arrival = thread->arrival, previous = thread->previous;
	bool cancelled = false;
	TRY(look_behind_snapshots(timeline, tid, &arrival, &previous, &cancelled));
	if (!previous.ticks)
		TRY(find_previous(timeline, tid, arrival, &previous, &cancelled));
	bool found = previous.ticks && position_before(previous, arrival);
	TRY(timeline_seek(timeline, found ? previous : arrival, &cancelled));
	*stop = (struct past_stop){cancelled ? PAST_CANCELLED
				   : found   ? PAST_STEPPED
					     : PAST_BEGIN,
				   tid};
	return NULL;
}

/* Runs from a checkpoint to `limit`, and keeps the last stop on the way, other than a breakpoint at
 * `standing`. If there are many, it leaves a later checkpoint to search from first, and sets
 * `skipped`. */
static struct error *search(struct timeline *timeline, size_t index, struct position limit,
			    struct position standing, struct play_outcome *last, bool *skipped)
{
	TRY(restore(timeline, index));
	struct play_outcome outcome = {0};
	for (unsigned count = 0;; count++) {
		/* A watchpoint stops the thread at an instruction that may have a breakpoint too.
		 */
		bool at_start = !count || outcome.stop.reason == PAST_WATCHPOINT;
		uint64_t left = limit.ticks - here(timeline).ticks;
		*skipped = count >= STOPS_BEFORE_SKIPPING && left > STOPS_BEFORE_SKIPPING;
		if (*skipped) {
			TRY(advance(timeline, (struct play_move){{limit.ticks - left / 2}}, last));
			return make_checkpoint(timeline);
		}
		TRY(advance(timeline, (struct play_move){limit, true, .stops_at_start = at_start},
			    &outcome));
		if (outcome.stop.reason == PAST_ARRIVED || outcome.stop.reason == PAST_END)
			return NULL;
		if (outcome.stop.reason != PAST_BREAKPOINT ||
		    memcmp(&outcome.position, &standing, sizeof(standing)) != 0)
			*last = outcome;
		if (outcome.stop.reason == PAST_CANCELLED)
			return NULL;
	}
}

struct error *timeline_continue_back(struct timeline *timeline, struct past_stop *stop)
{
	struct position limit = here(timeline);
	struct play_outcome last = {0};
	/* A thread that has not moved since it arrived at a breakpoint is still at that hit. */
	const struct played_thread *thread =
		playback_thread(&timeline->player.now, timeline->player.now.current);
	struct position standing = thread->arrival;
	for (bool skipped = false;
	     (!last.stop.reason || skipped) && last.stop.reason != PAST_CANCELLED;) {
		TRY(load_snapshot_before(timeline, limit));
		size_t index = checkpoint_before(timeline, limit);
		struct position start = playback_position(&timeline->checkpoints.items[index]);
		last = (struct play_outcome){{PAST_BEGIN}, start};
		if (!position_before(start, limit))
			break;
		last.stop.reason = PAST_NONE;
		TRY(search(timeline, index, limit, standing, &last, &skipped));
		if (!skipped)
			limit = start;
	}
	bool cancelled = last.stop.reason == PAST_CANCELLED;
	struct position after = last.position;
	if (last.stop.reason == PAST_WATCHPOINT && !last.at_event)
		TRY(find_previous(timeline, last.stop.tid, last.position, &last.position,
				  &cancelled));
	if (!cancelled)
		TRY(timeline_seek(timeline, last.position, &cancelled));
	if (!cancelled && last.at_rep &&
	    !watchpoint_is_next(&timeline->player, &last.stop.watchpoint))
		TRY(timeline_seek(timeline, after, &cancelled));
	*stop = cancelled ? (struct past_stop){PAST_CANCELLED} : last.stop;
	return NULL;
}
