#include "server/replay/play/player.h"

#include <inttypes.h>
#include <poll.h>

#include "base/clock.h"
#include "server/process/modules.h"

/* How often a move that is only waiting looks at the clock. */
#define WAIT_MILLISECONDS 20

void player_join(struct player *player, struct tracer *tracer)
{
	*player = (struct player){tracer, .request_fd = -1};
	pthread_mutex_init(&player->files_lock, NULL);
	tracer_layers(tracer)->player = player;
	tracer_policy(tracer)->fork_events = true;
	translator_add_client(tracer, &player_client);
	tracer_observe(tracer, &player_observer);
}

struct error *player_init(struct player *player, struct value_reader log, int request_fd,
			  struct replay_cache cache)
{
	struct tracer *tracer;
	TRY(tracer_create(&tracer));
	struct translator *translator = translator_create(tracer);
	if (cache.is_used)
		translator_keep_between_runs(translator, cache.size);
	player_join(player, tracer);
	player->log = log;
	player->request_fd = request_fd;
	return log.saved ? NULL : machine_create(player->tracer, &player->now.process);
}

void player_keep_code(struct player *player)
{
	if (!player->tracer)
		return;
	struct translator *translator = tracer_layers(player->tracer)->translator;
	tracer_destroy(player->tracer);
	translator_destroy(translator);
}

struct error *player_load_snapshot(struct player *player, const struct value_snapshot *snapshot,
				   struct playback *loaded)
{
	struct playback kept = player->now;
	player->now = (struct playback){.ticks = snapshot->ticks - 1,
					.next_event.block = snapshot->block};
	struct error *error = machine_create(player->tracer, &player->now.process)
				      ?: player_apply(player, &(struct play_outcome){0});
	*loaded = player->now;
	player->now = kept;
	return error;
}

static struct thread *real_thread(const struct player *player)
{
	return machine_thread(player->now.process);
}

static void stop_translated_code_at(struct player *player, address_t pc)
{
	player->target_pc = pc;
	if (pc)
		translator_invalidate(process_space(player->now.process), range_sized(pc, 1));
}

bool player_is_cancelled(const struct player *player)
{
	return poll(&(struct pollfd){player->request_fd, POLLIN}, 1, 0);
}

struct error *player_resume(struct player *player, bool step, uint64_t deadline,
			    struct event *event)
{
	player->has_moved = player->wants_step = false;
	player->touched = NULL;
	thread_resume(real_thread(player), &(struct resume){.step = step});
	while (!machine_wait(player->tracer, event, player->request_fd, WAIT_MILLISECONDS)) {
		if (clock_nanoseconds() < deadline && !player_is_cancelled(player))
			continue;
		thread_request_halt(real_thread(player));
		machine_wait(player->tracer, event, -1, -1);
		break;
	}
	return event->kind == EVENT_EXITED ? error_new("a replay process has been killed") : NULL;
}

/* As player_resume, along the log. Stores the watchpoint that the thread has hit, if any. */
static struct error *resume_once(struct player *player, bool step, uint64_t deadline,
				 const struct past_watchpoint **hit)
{
	struct event event;
	TRY(player_resume(player, step, deadline, &event));
	if (event.kind == EVENT_SIGNAL)
		return error_new("thread %d got SIG%s at 0x%llx", player->now.current,
				 sigabbrev_np(event.signal), thread_registers(event.thread)->rip);
	if (event.kind == EVENT_BREAKPOINT && player->follower)
		player->follower->stopped(player->follower, event.thread);
	if (event.kind == EVENT_BREAKPOINT && event.breakpoint != BREAKPOINT_SOFTWARE)
		*hit = player_watching(player, range_sized(event.address, 1), true);
	if (player->touched)
		*hit = player->touched;
	return NULL;
}

/* Returns the length of the rep instruction at the pc, or 0 if there is none. */
static size_t repeating(struct player *player, struct insn *insn)
{
	struct step step;
	thread_read_step(real_thread(player), &step);
	*insn = step.insn;
	return step.repeats ? step.insn.length : 0;
}

/* While a rep instruction runs, neither the filter nor its breakpoint, which has been hit already,
 * stops it. */
static void set_repeating(struct player *player, address_t pc, bool repeats)
{
	struct space *space = process_space(player->now.process);
	pthread_mutex_lock(translator_lock(space));
	player->repeating_pc = repeats ? pc : 0;
	pthread_mutex_unlock(translator_lock(space));
	if (player->filter.kind || map_get(&player->stops.breakpoints, pc))
		translator_invalidate(space, range_sized(pc, 1));
}

/* Runs the rep instruction at the pc until `rcx` rounds are left. A step would run only one. */
static struct error *repeat_until(struct player *player, size_t length, uint64_t rcx,
				  const struct past_watchpoint **hit)
{
	struct user_regs_struct registers = *thread_registers(real_thread(player));
	address_t pc = registers.rip;
	registers.rcx -= rcx;
	TRY(thread_set_registers(real_thread(player), &registers));
	struct step step;
	thread_read_step(real_thread(player), &step);
	set_repeating(player, pc, true);
	stop_translated_code_at(player, pc + length);
	player->tick_limit = player->now.ticks;
	struct error *error = NULL;
	while (!error && thread_registers(real_thread(player))->rip == pc)
		error = resume_once(player, false, UINT64_MAX, hit);
	if (error)
		return error;
	set_repeating(player, pc, false);
	if (!*hit)
		*hit = watchpoints_touched(player, &step, &registers,
					   registers.rcx -
						   thread_registers(real_thread(player))->rcx);
	if (!rcx)
		return NULL;
	registers = *thread_registers(real_thread(player));
	registers.rip = pc;
	registers.rcx += rcx;
	return thread_set_registers(real_thread(player), &registers);
}

/* Moves the current thread some way towards `target`, and never past it. */
static struct error *run_towards(struct player *player, struct position target, bool at_call,
				 bool step, uint64_t deadline, const struct past_watchpoint **hit)
{
	struct position from = playback_position(&player->now);
	struct insn insn;
	size_t length = repeating(player, &insn);
	if (player_lists(player) && target.ticks - from.ticks > player->listing->slice + 1) {
		target.ticks = from.ticks + player->listing->slice + 1;
		at_call = false;
	}
	step |= player->wants_step;
	bool last_stretch = from.ticks == target.ticks;
	if (insn.class == INSN_SYSCALL || (last_stretch && insn_ticks(&insn)))
		return error_new("thread %d went another way, to 0x%" PRIx64, player->now.current,
				 from.pc);
	if (length) {
		TRY(repeat_until(player, length, 0, hit));
	} else {
		/* A thread stops by itself at a system call. For any other target it stops one tick
		 * early, and only then is told to stop at the pc, which it may have passed many
		 * times. */
		step |= !at_call && from.ticks + 1 == target.ticks && insn_ticks(&insn);
		player->tick_limit = step || (last_stretch && !at_call)
					     ? target.ticks
					     : player_limit_for(player, target.ticks, at_call);
		stop_translated_code_at(player, last_stretch && !at_call && !step ? target.pc : 0);
		TRY(resume_once(player, step, deadline, hit));
	}
	struct position to = playback_position(&player->now);
	struct played_thread *thread = playback_thread(&player->now, player->now.current);
	if (!position_before(from, to) || !position_before(thread->arrival, to))
		return NULL;
	playback_arrive(&player->now, to.pc, step || length);
	return NULL;
}

static bool has_just_arrived(const struct playback *now, pid_t tid)
{
	const struct played_thread *thread = playback_thread(now, tid);
	return thread && tid == now->current &&
	       !position_before(thread->arrival, playback_position(now));
}

/* Sets the outcome if the move is over at this position. `next` is NULL at the end of the log. */
static void look_for_stop(struct player *player, const struct play_move *move, bool moved,
			  const struct value_event *next, struct play_outcome *outcome)
{
	struct playback *now = &player->now;
	struct position position = playback_position(now);
	bool arrived = moved && has_just_arrived(now, now->current);
	*outcome = (struct play_outcome){{PAST_NONE, now->current}, position};
	if (!position_before(position, move->goal))
		outcome->stop.reason = PAST_ARRIVED;
	else if (arrived && move->heeds_stops && map_get(&player->stops.breakpoints, position.pc))
		outcome->stop.reason = PAST_BREAKPOINT;
	else if (arrived && now->current == move->stepping)
		outcome->stop.reason = PAST_STEPPED;
	else if (!next)
		outcome->stop.reason = PAST_END;
	else if (moved && move->heeds_stops && !position_before(position, next->position))
		player_next_has_signal(player, &outcome->stop);
}

static struct error *make_progress(struct player *player, const struct play_move *move,
				   const struct value_event *next, uint64_t deadline,
				   struct play_outcome *outcome)
{
	struct playback *now = &player->now;
	struct position position = playback_position(now);
	const struct past_watchpoint *hit = NULL;
	if (position_before(next->position, position))
		return error_new("thread %d went past 0x%" PRIx64, now->current, next->position.pc);
	if (position_before(position, next->position)) {
		bool for_goal = !position_before(next->position, move->goal);
		TRY(run_towards(player, for_goal ? move->goal : next->position,
				!for_goal && next->at_call, now->current == move->stepping,
				deadline, &hit));
	} else {
		struct insn insn;
		size_t length = now->ticks && !next->at_call ? repeating(player, &insn) : 0;
		if (length && thread_registers(real_thread(player))->rcx > next->rcx)
			TRY(repeat_until(player, length, next->rcx, &hit));
		TRY(player->follower ? player->follower->apply(player->follower, outcome)
				     : register_watch_apply(player, outcome));
		if (hit)
			*outcome = (struct play_outcome){
				{PAST_WATCHPOINT, now->current, *hit}, position, true};
		return NULL;
	}
	if (hit)
		*outcome = (struct play_outcome){{PAST_WATCHPOINT, now->current, *hit},
						 playback_position(now),
						 .at_rep = repeating(player, &(struct insn){0})};
	return NULL;
}

static struct error *run(struct player *player, const struct play_move *move,
			 struct play_outcome *outcome)
{
	uint64_t deadline = move->milliseconds
				    ? clock_nanoseconds() + move->milliseconds * UINT64_C(1000000)
				    : UINT64_MAX;
	struct position start = playback_position(&player->now);
	for (;;) {
		struct value_event next;
		bool has_next = player_peek(player, &next),
		     moved = move->stops_at_start ||
			     position_before(start, playback_position(&player->now));
		look_for_stop(player, move, moved, has_next ? &next : NULL, outcome);
		if (!outcome->stop.reason && player_is_cancelled(player))
			outcome->stop.reason = PAST_CANCELLED;
		if (!outcome->stop.reason && clock_nanoseconds() >= deadline)
			outcome->stop.reason = PAST_TIME_UP;
		if (!outcome->stop.reason)
			TRY(make_progress(player, move, &next, deadline, outcome));
		if (outcome->stop.reason)
			return NULL;
	}
}

void player_heed(struct player *player, struct position goal, bool heeds_stops)
{
	const struct map *breakpoints = &player->stops.breakpoints;
	struct space *space = process_space(player->now.process);
	pthread_mutex_lock(translator_lock(space));
	player->goal = goal;
	player->heeds_stops = heeds_stops;
	pthread_mutex_unlock(translator_lock(space));
	for (size_t i = 0; heeds_stops && i < breakpoints->capacity; i++)
		if (breakpoints->slots[i].value)
			translator_invalidate(space, range_sized(breakpoints->slots[i].key, 1));
}

void player_instrument(struct player *player, struct access_filter filter, struct listing *listing)
{
	struct space *space = process_space(player->now.process);
	WITH_LOCKED(translator_lock(space));
	vector_deinit(&player->filter.ranges);
	player->filter = filter;
	player->listing = listing;
	player->code_version = 2 * filter.kind + (listing != NULL);
	if (filter.kind)
		player->code_version |= map_hash_bytes(filter.ranges.items,
						       filter.ranges.count * sizeof(struct range))
					<< 3;
	player->code_version ^= register_watch_code_version(player) << 3;
	struct cache *cache = translator_cache(space);
	if (cache && player->now.code_version != player->code_version)
		cache_invalidate(cache, ALL_ADDRESSES);
	if (cache && (player->now.code_version != player->code_version || !player->now.has_table))
		access_filter_publish(&player->filter, cache);
	player->now.has_table = true;
	player->now.code_version = player->code_version;
}

struct error *player_move(struct player *player, struct play_move move,
			  struct play_outcome *outcome)
{
	/* A step needs a stop at each system call. */
	player_heed(player, move.stepping ? (struct position){0} : move.goal, move.heeds_stops);
	struct access_filter filter = {0};
	if (move.heeds_stops)
		watchpoints_insert(player, &filter);
	player_instrument(player, filter, move.listing);
	struct error *error = run(player, &move, outcome);
	if (!error) { /* Otherwise the process may be gone. */
		watchpoints_remove(player);
		player_heed(player, player->goal, false);
	}
	if (player->log.met_damage) {
		error_free(error);
		return error_new(DAMAGED_LOG);
	}
	return error_wrap(error, "the replay has departed from the recording");
}
