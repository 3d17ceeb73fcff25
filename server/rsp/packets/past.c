/* The packets with which trstub's GDB scripts list, mark and go to the moments of a past that has
 * values. docs/protocol.md describes them. */
#include "server/target/past.h"

#include <inttypes.h>
#include <zlib.h>

#include "server/rsp/packets/dispatch.h"

/* Serves qtrstub-values */
static struct error *tell_state(struct request *request)
{
	static const char *const names[] = {[VALUES_NONE] = "none",
					    [VALUES_STOPPED] = "stopped",
					    [VALUES_IN_PRESENT] = "present",
					    [VALUES_IN_PAST] = "past"};
	pid_t pid = 0;
	TRY(session_process(request->session, &pid));
	buffer_append_text(request->reply, names[past_state(request->session->target, pid)]);
	return NULL;
}

/* Serves Qtrstub-values:FLAG */
static struct error *set_recording(struct request *request)
{
	bool on = false;
	pid_t pid = 0;
	TRY(request_flag(request, &on));
	TRY(session_process(request->session, &pid));
	return past_set_recording(request->session->target, pid, on);
}

/* Serves qtrstub-moment */
static struct error *tell_moment(struct request *request)
{
	pid_t pid = 0;
	struct past_place place;
	TRY(session_process(request->session, &pid));
	TRY(past_locate(request->session->target, pid, 0, 0, &place, NULL));
	buffer_printf(request->reply, "%x,%" PRIx64 ",%" PRIx64, place.past, place.position.ticks,
		      place.position.pc);
	return NULL;
}

/* Serves qXfer:trstub-listing:read:TID,SERIAL */
static struct error *read_listing(struct request *request)
{
	struct thread_id id = field_thread_id(request->fields);
	uint64_t serial = field_hex_after(request->fields, ',');
	TRY(field_end(request->fields));
	struct target_thread thread;
	if (!session_find_thread(request->session, id, &thread))
		return error_new("there is no thread %d", id.tid);
	struct past_place place;
	CLEANUP(buffer_deinit) struct buffer words = {0};
	TRY(past_locate(request->session->target, thread.pid, thread.tid, serial, &place, &words));
	buffer_printf(request->reply, "%" PRIx64 ",%zx,%x;", place.serial, place.index,
		      place.is_present);
	uLongf size = compressBound(words.size);
	if (compress2(buffer_reserve(request->reply, size), &size, words.data, words.size,
		      Z_BEST_SPEED) != Z_OK)
		return error_new("cannot compress the listing");
	request->reply->size += size;
	return NULL;
}

/* Serves Qtrstub-aim:PAST,TICKS,PC and Qtrstub-aim-listed:INDEX */
static struct error *aim(struct request *request)
{
	struct past_move move = {.goal = request->variant};
	uint64_t first = field_hex_after(request->fields, ':');
	if (move.goal == GOAL_LISTED) {
		move.index = first;
	} else {
		move.position.ticks = field_hex_after(request->fields, ',');
		move.position.pc = field_hex_after(request->fields, ',');
	}
	pid_t pid = 0;
	TRY(field_end(request->fields));
	TRY(session_process(request->session, &pid));
	return past_aim(request->session->target, pid, move.goal == GOAL_LISTED ? 0 : (pid_t)first,
			move);
}

/* Serves Qtrstub-aim-origin:QUESTION,TID,KIND,NUMBER,BEGIN,SIZE */
static struct error *aim_at_origin(struct request *request)
{
	struct origin_request origin;
	origin.question = field_hex_after(request->fields, ':');
	origin.tid = (pid_t)field_hex_after(request->fields, ',');
	origin.storage.kind = field_hex_after(request->fields, ',');
	origin.storage.number = field_hex_after(request->fields, ',');
	address_t begin = field_hex_after(request->fields, ',');
	origin.storage.range = range_sized(begin, field_hex_after(request->fields, ','));
	pid_t pid = 0;
	TRY(field_end(request->fields));
	TRY(session_process(request->session, &pid));
	if (origin.question > ORIGIN_OF_CAUGHT_FAULT ||
	    (origin.question < ORIGIN_OF_FAULT && !storage_is_sound(origin.storage)))
		return error_new("that is no memory or register whose value can be followed");
	return past_aim(request->session->target, pid, 0,
			(struct past_move){.goal = GOAL_ORIGIN, .origin = origin});
}

static void append_storage(struct buffer *reply, struct storage storage)
{
	buffer_printf(reply, ",%x,%x,%" PRIx64 ",%zx", storage.kind, storage.number,
		      storage.range.begin, storage_size(storage));
}

/* Serves qtrstub-hop */
static struct error *tell_hop(struct request *request)
{
	struct hop hop = past_last_hop(request->session->target);
	buffer_printf(request->reply, "%x,%x,%" PRIx64, hop.kind, hop.tid, hop.value);
	append_storage(request->reply, hop.to);
	append_storage(request->reply, hop.from);
	buffer_printf(request->reply, ";%s", hop.kind ? syscall_name_of(hop.syscall) ?: "" : "");
	return NULL;
}

#define FLAGS (PACKET_NEEDS_BACKWARDS | PACKET_ERROR_TEXT)

const struct packet past_packets[] = {
	{"qtrstub-values", tell_state, FLAGS},
	{"Qtrstub-values", set_recording, FLAGS},
	{"qtrstub-moment", tell_moment, FLAGS},
	{"qXfer:trstub-listing:read", read_listing, FLAGS | PACKET_DOCUMENT},
	{"Qtrstub-aim", aim, FLAGS, .variant = GOAL_POSITION},
	{"Qtrstub-aim-listed", aim, FLAGS, .variant = GOAL_LISTED},
	{"Qtrstub-aim-origin", aim_at_origin, FLAGS},
	{"qtrstub-hop", tell_hop, FLAGS},
	{0},
};
