/* Running a value_log.h forwards, in a process of machine.h, and checking it as it goes. */
#pragma once

#include "server/replay/access_filter.h"
#include "server/replay/play/listing.h"
#include "server/replay/play/machine.h"
#include "server/replay/play/register_watch.h"
#include "server/replay/play/service.h"
#include "server/replay/saved_log.h"

#define DAMAGED_LOG "the log of values is damaged"
#define POSITION_END ((struct position){UINT64_MAX})

/* A recorded thread. It *arrives* at an instruction by running the one before, or by an event that
 * changes its pc. */
struct played_thread {
	struct past_thread shown; /* the registers are stale while it is the current thread */
	struct buffer xstate;     /* so is this */
	struct position arrival;  /* its latest */
	/* The arrival before that, if it is known without stepping. Otherwise its ticks are 0. */
	struct position previous;
};

/* A moment of the past: a process, and how far it has got through the log. */
struct playback {
	struct process *process;
	uint64_t ticks;
	struct value_cursor next_event;
	VECTOR(struct played_thread) threads;
	uint64_t checked;      /* the ticks just after the last event, whose check has passed */
	pid_t current;         /* 0 before the first event */
	range_set unknown;     /* shared bytes that the program has not touched */
	uint64_t code_version; /* the player's, when the cache was filled */
	bool has_table;        /* of that version's filter; a copy does not get it */
};

struct play_outcome;

/* A follower takes part in every move, to record it. */
struct player_follower {
	/* Comes in place of player_apply for every event, and calls that. */
	struct error *(*apply)(struct player_follower *self, struct play_outcome *outcome);
	/* The thread has stopped at a client's request, which may not be the player's. */
	void (*stopped)(struct player_follower *self, struct thread *thread);
};

struct player {
	struct tracer *tracer;
	struct player_follower *follower; /* or NULL */
	struct value_reader log;
	int request_fd; /* a move is cancelled when this becomes readable */
	struct playback now;
	struct past_stops stops;

	/* What the translator's client shares with the rest, under the translator's lock. */
	uint64_t tick_limit; /* translated code does not tick beyond this */
	struct position goal;
	address_t target_pc; /* where translated code is to stop besides the breakpoints, or 0 */
	bool heeds_stops;
	struct access_filter filter;  /* for the watchpoints */
	address_t repeating_pc;       /* of a rep instruction that is being run, or 0 */
	struct listing *listing;      /* NULL unless one is being made */
	struct register_watch *watch; /* NULL unless a register is watched */
	uint64_t code_version;        /* stands for the filter and for whether there is a listing */
	bool wants_step; /* the filter has stopped the thread, or a trace is too long for the limit
			  */
	bool has_moved;  /* the thread has moved once, and may not move again until it is resumed */
	bool copying;    /* the steps that observers hear of are not the player's */

	/* The pages that were a file's when they were last mapped, at whatever moment of the past.
	 */
	range_set from_files;
	pthread_mutex_t files_lock; /* since any checkpoint's translator may ask */

	size_t watches_in_registers;
	const struct past_watchpoint *step_touches; /* by the filter's lights */
	const struct past_watchpoint *touched;      /* once that step has run */
};

/* A move stops at the goal, or earlier for one of the reasons that it allows. */
struct play_move {
	struct position goal;
	bool heeds_stops;
	pid_t stepping;          /* stop when this thread arrives at an instruction */
	int milliseconds;        /* stop with PAST_TIME_UP after about this long, unless it is 0 */
	bool stops_at_start;     /* a reason to stop counts even before the first progress */
	struct listing *listing; /* gets the instructions that run, unless it is NULL */
};

struct play_outcome {
	struct past_stop stop;
	/* For a watchpoint, the write happened just before this arrival, or else at this event. */
	struct position position;
	bool at_event;
	bool at_rep; /* or in the instruction there, which repeats and so may have begun */
};

/* The player, of which a process has one, starts at the position before the first event. */
struct error *player_init(struct player *player, struct value_reader log, int request_fd,
			  struct replay_cache cache) MUST_CHECK;
/* Ends every replay process, and writes their translations to the cache folder. The player is then
 * of no further use. */
void player_keep_code(struct player *player);
/* Makes a player with no log on a tracer that has a translator. */
void player_join(struct player *player, struct tracer *tracer);
/* Makes a playback of a saved log's snapshot, and leaves the player's `now` as it is. */
struct error *player_load_snapshot(struct player *player, const struct value_snapshot *snapshot,
				   struct playback *loaded) MUST_CHECK;
/* After an error, `now` is of no further use. */
struct error *player_move(struct player *player, struct play_move move,
			  struct play_outcome *outcome) MUST_CHECK;
/* Whether the log has nothing after this moment that would change the program. */
bool player_is_at_end(struct player *player);

struct position playback_position(const struct playback *playback);
struct played_thread *playback_thread(const struct playback *playback, pid_t tid);
/* Brings the current thread's registers and XSAVE area up to date. */
struct error *playback_save_thread(struct playback *playback) MUST_CHECK;
struct error *playback_copy(struct player *player, const struct playback *from, struct playback *to)
	MUST_CHECK;
void playback_deinit(struct playback *playback);

/* What player.c shares with player_client.c, player_events.c and diversion.c. */

/* Says how far the translator's thread may answer system calls from the log, and whether translated
 * code stops at breakpoints. */
void player_heed(struct player *player, struct position goal, bool heeds_stops);
/* Has translated code filter these accesses and make this listing. The player takes the filter's
 * ranges. */
void player_instrument(struct player *player, struct access_filter filter, struct listing *listing);
/* Whether the current thread's instructions are being listed. */
static inline bool player_lists(const struct player *player)
{
	return player->listing && player->listing->tid == player->now.current;
}
/* Resumes the thread for one native step, or until it next leaves the cache. It is halted early if
 * the move is cancelled, or the clock reaches `deadline`. */
struct error *player_resume(struct player *player, bool step, uint64_t deadline,
			    struct event *event) MUST_CHECK;
bool player_is_cancelled(const struct player *player);
/* The limit of ticks for a thread that is to run to an event. It stops by itself at a system call,
 * so there the limit leaves room for any trace, and only catches a replay that has gone astray. */
static inline uint64_t player_limit_for(const struct player *player, uint64_t ticks, bool at_call)
{
	uint64_t most = player->goal.ticks > ticks ? player->goal.ticks - 1 : ticks;
	return at_call ? MIN(ticks + PLAN_MAX_OPERATIONS, most) : ticks - 1;
}

extern const struct translator_client player_client;
extern const struct observer player_observer;
static inline struct player *player_of(const struct thread *thread)
{
	return tracer_layers(process_tracer(thread_process(thread)))->player;
}

/* Returns false if the log has no further event yet. */
bool player_peek(struct player *player, struct value_event *event);
/* Whether the next event has a thread enter a signal handler that the debugger wants to hear of. */
bool player_next_has_signal(struct player *player, struct past_stop *stop);
/* Checks that the thread is as the next event expects, and applies it. Sets `outcome` if that wrote
 * to watched memory. */
struct error *player_apply(struct player *player, struct play_outcome *outcome) MUST_CHECK;
/* The current thread has arrived at `pc`, and with `from_previous`, straight from its last arrival.
 */
void playback_arrive(struct playback *playback, address_t pc, bool from_previous);

/* watchpoints.c */
/* Puts the watchpoints in the debug registers, or else in an empty filter. */
void watchpoints_insert(struct player *player, struct access_filter *filter);
void watchpoints_remove(struct player *player);
/* Returns a watchpoint that an access to the range sets off, or NULL. */
const struct past_watchpoint *player_watching(const struct player *player, struct range range,
					      bool written);
/* As player_watching, for some rounds of an instruction, if the watchpoints are in the filter. */
const struct past_watchpoint *watchpoints_touched(const struct player *player,
						  const struct step *step,
						  const struct user_regs_struct *registers,
						  uint64_t rounds);
/* Whether the instruction at the pc may set the watchpoint off. */
bool watchpoint_is_next(const struct player *player, const struct past_watchpoint *watch);
