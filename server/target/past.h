/* Showing one of a target's processes as it was, for as long as the debugger is in that process's
 * past. This layer lies over a live or a saved target. Its hooks answer for that process from a
 * replayer, and leave all else to the target's own, which show the *present*. */
#pragma once

#include "server/replay/play/service.h"
#include "server/target/target.h"

enum values_state {
	VALUES_NONE,    /* the process has done something that cannot be logged */
	VALUES_STOPPED, /* the user has stopped the recording */
	VALUES_IN_PRESENT,
	VALUES_IN_PAST,
};

/* What the layer needs from the target beneath it, besides the hooks of target.h. */
struct past_source {
	/* Stores a replayer whose log ends at the present of a halted process, or NULL if the
	 * process has no past yet. The source owns the replayer, and makes the target's `event_fd`
	 * readable whenever the replayer's descriptor is. */
	struct error *(*reach_present)(struct target *target, pid_t pid,
				       struct replayer **replayer);
	/* Says whether the process has code at this address in the present. */
	bool (*is_code)(struct target *target, pid_t pid, address_t address);
	/* A source that is not recording leaves `set_recording` NULL. `state` never gives
	 * VALUES_IN_PAST. */
	enum values_state (*state)(struct target *target, pid_t pid);
	struct error *(*set_recording)(struct target *target, pid_t pid, bool on);
	/* The target has no memory of its own, so the end of the log is shown in its place. */
	bool has_no_present;
};

/* Replaces the hooks of a target that has `run` and `write`, and sets target->past. */
void past_create(struct target *target, const struct past_source *source);
void past_destroy(struct past *past);
/* Shows a halted process's present as the replayer has it, and waits for that. After a failure
 * it stores the ticks as far as which the replay was exact, unless `checked` is NULL. */
struct error *past_show_end(struct target *target, pid_t pid, uint64_t *checked) MUST_CHECK;
/* Stops a replayer of the source's, at once or when the debugger has left the past that it shows.
 */
void past_stop_replayer(struct past *past, struct replayer *replayer);

enum values_state past_state(struct target *target, pid_t pid);
/* Stopping drops the process's past, and shows its present. A `pid` of 0 ends the recording of
 * values for good, in every process. */
struct error *past_set_recording(struct target *target, pid_t pid, bool on) MUST_CHECK;
/* As replayer_locate. A process that has no past yet has a zeroed place. */
struct error *past_locate(struct target *target, pid_t pid, pid_t tid, uint64_t known,
			  struct past_place *place, struct buffer *words) MUST_CHECK;
/* Gives the process's next step backwards the goal of `move`. Unless `id` is 0, it is the `past` of
 * the place that gave the position. */
struct error *past_aim(struct target *target, pid_t pid, pid_t id, struct past_move move)
	MUST_CHECK;
/* What the last move found, if its goal was GOAL_ORIGIN. */
struct hop past_last_hop(struct target *target);
