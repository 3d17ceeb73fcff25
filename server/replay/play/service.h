/* The replayer: a process of ours that replays one value_log.h for the stub.
 *
 * It follows the log while the program runs, so that checkpoints are ready when the debugger first
 * goes back. It has a tracer of its own, and whatever becomes of it leaves the live program alone.
 */
#pragma once

#include <signal.h>
#include <sys/user.h>

#include "base/buffer.h"
#include "base/map.h"
#include "base/vector.h"
#include "server/process/event.h"
#include "server/replay/play/hop.h"
#include "server/replay/value_log.h"

struct past_watchpoint {
	struct range range;
	enum breakpoint_kind kind;
};

/* Where the debugger wants a move to stop. */
struct past_stops {
	struct map breakpoints; /* address -> a value that is not 0 */
	VECTOR(struct past_watchpoint) watchpoints;
	uint64_t passed_signals; /* as in struct tracer_policy */
	bool watches_mappings;   /* fresh pages count as written */
};

enum past_reason {
	PAST_NONE,
	PAST_STEPPED,
	PAST_BREAKPOINT,
	PAST_WATCHPOINT, /* just after the access going forwards, and just before it going backwards
			  */
	PAST_SIGNAL,     /* just before its handler is entered */
	PAST_BEGIN,
	PAST_END,
	PAST_CANCELLED,
	PAST_ARRIVED, /* at the move's goal */
	PAST_TIME_UP, /* This one stays inside the replayer. */
};

struct past_stop {
	enum past_reason reason;
	pid_t tid;
	struct past_watchpoint watchpoint;
	siginfo_t siginfo;
	struct hop hop;  /* after a move with GOAL_ORIGIN */
	bool is_present; /* nothing has happened to the program since */
	uint64_t
		checked; /* after a failure: the ticks as far as which the replay was exact, or 0 */
};

/* A thread as it was at a stop. */
struct past_thread {
	pid_t tid;
	struct user_regs_struct registers;
	siginfo_t siginfo;
};

typedef VECTOR(struct past_thread) past_threads;

struct past_move {
	bool from_present; /* or else from the last stop */
	bool backwards;
	pid_t stepping; /* the thread to move by one instruction, or 0 to continue */
	/* A move with a goal goes straight there, and stops for nothing on the way. */
	enum {
		GOAL_NONE,
		GOAL_POSITION,
		GOAL_LISTED,
		GOAL_ORIGIN
	} goal;
	struct position position;
	size_t index; /* in the last listing */
	struct origin_request origin;
};

/* Where the debugger is. */
struct past_place {
	pid_t past; /* tells one replayer's positions from another's */
	struct position position;
	bool is_present;
	uint64_t serial; /* of a thread's listing; see window.h */
	size_t index;    /* of the thread's next instruction there */
};

/* A listing is a word for each instruction: its address, with its enum insn_class from this bit. */
#define LISTED_CLASS_SHIFT 56

struct replayer;

struct saved_log;

/* Whether a replay takes translated code from the user's cache folder, and keeps its own there. */
struct replay_cache {
	bool is_used;
	uint64_t size; /* as for translator_keep_between_runs */
};

/* The log's descriptor is only lent. `saved` says what the file holds, and is NULL for a log that
 * is still being written. */
struct error *replayer_start(int log_fd, const struct saved_log *saved, struct replay_cache cache,
			     struct replayer **replayer) MUST_CHECK;
/* This waits while a replayer that has moved writes to the cache folder. */
void replayer_stop(struct replayer *replayer);
/* Only a replayer of a log that is still being written has one. */
struct shortcut *replayer_shortcut(const struct replayer *replayer);
/* This becomes readable when a move has ended. */
int replayer_fd(const struct replayer *replayer);

void replayer_begin_move(struct replayer *replayer, struct past_move move,
			 const struct past_stops *stops);
/* Asks for the move to end soon. */
void replayer_cancel(struct replayer *replayer);
/* Waits for the move to end, and replaces `threads`. After a failure, no moment of the past is
 * shown. */
struct error *replayer_end_move(struct replayer *replayer, struct past_stop *stop,
				past_threads *threads) MUST_CHECK;
/* Whether a move has failed, as all later ones then do. */
bool replayer_has_failed(const struct replayer *replayer);
/* Whether any move has succeeded. */
bool replayer_has_moved(const struct replayer *replayer);
/* The debugger is back in the present, so the replayer may follow the log again. */
void replayer_follow(struct replayer *replayer);

/* Describes the last stop, or else the present. Unless `tid` is 0 it lists that thread's
 * instructions, and appends them to `words` if the listing's serial is not `known`. */
struct error *replayer_locate(struct replayer *replayer, bool in_present, pid_t tid, uint64_t known,
			      struct past_place *place, struct buffer *words) MUST_CHECK;
pid_t replayer_id(const struct replayer *replayer);

/* These read the moment of the last stop. */
size_t replayer_read_memory(struct replayer *replayer, address_t address, void *bytes, size_t size);
struct error *replayer_read_xstate(struct replayer *replayer, pid_t tid, struct buffer *xstate)
	MUST_CHECK;

enum past_write {
	PAST_WRITE_MEMORY,    /* at `address` */
	PAST_WRITE_REGISTERS, /* of thread `tid`, as a struct user_regs_struct */
	PAST_WRITE_XSTATE,    /* of thread `tid` */
};

/* Changes a copy of that moment, for a function that the debugger calls; see diversion.h. */
struct error *replayer_write(struct replayer *replayer, enum past_write what, pid_t tid,
			     address_t address, struct bytes bytes) MUST_CHECK;
