/* Giving the threads of an address space their turns, so that only one runs at a time. */
#include "base/clock.h"
#include "server/replay/capture/internal.h"

#define MICROSECOND UINT64_C(1000)
/* A thread may run this long while others wait, and loses its turn after this long in a system
 * call. */
#define TURN (10000 * MICROSECOND)
#define BLOCKED (200 * MICROSECOND)

/* Returns the thread that has waited longest for its turn and is not held, or NULL. */
static struct captured_thread *next_in_line(struct capture *capture, const struct process *process,
					    uint64_t now)
{
	struct captured_thread *first = NULL;
	capture->waiting = 0;
	for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));) {
		struct captured_thread *captured = thread_layers(thread)->captured;
		if (!thread_is_resumed(thread))
			captured->waiting_since = 0;
		capture->waiting += captured->waiting_since != 0;
		if (captured->waiting_since && now >= captured->held_until &&
		    (!first || captured->waiting_since < first->waiting_since))
			first = captured;
	}
	return first;
}

/* Returns 0 if the thread may take the turn now, and otherwise when it should ask again. */
static uint64_t refuse_turn(struct capture *capture, struct thread *thread, uint64_t now)
{
	struct captured_thread *captured = thread_layers(thread)->captured,
			       *current = capture->current;
	uint64_t turn_ends = capture->turn_ends;
	if (now < captured->held_until)
		return captured->held_until;
	if (current == captured && now < turn_ends)
		return 0;
	if (current && current != captured) {
		struct thread *holder = tracer_find_thread(capture->capturer->tracer, current->tid);
		if (capture->calls.buffer.head)
			call_buffer_bar(&capture->calls.buffer);
		calls_catch_up(capture);
		if (current->in_call && current->call_is_quick && !thread_is_resumed(holder))
			capture_give_up(capture, false,
					"a thread was resumed while another is held inside %s",
					syscall_name_of(current->call.number));
		if (capture->running && now >= turn_ends)
			tracer_interrupt_later(capture->capturer->tracer, current->tid);
		if (capture->running || (current->in_call && current->call_is_quick))
			return now < turn_ends ? turn_ends : now + TURN / 10;
		if (current->in_call && now < current->call_began + BLOCKED)
			return current->call_began + BLOCKED;
		if (!current->in_call && now < turn_ends && thread_is_resumed(holder))
			return turn_ends;
	}
	return next_in_line(capture, thread_process(thread), now) == captured ? 0 : now + BLOCKED;
}

/* Returns the code that must be translated afresh. */
static struct range consult_chaos(struct capture *capture, struct thread *thread, uint64_t now)
{
	struct captured_thread *captured = thread_layers(thread)->captured;
	struct process *process = thread_process(thread);
	struct tracer *tracer = capture->capturer->tracer;
	address_t changed = 0;
	WITH_LOCKED(&capture->lock);
	if (captured->waiting_since)
		return (struct range){0};
	bool is_current = capture->current == captured;
	uint64_t hold = chaos_hold(capture->chaos, &captured->chaos, thread_registers(thread)->rip,
				   !is_current || now >= capture->turn_ends, now, &changed);
	captured->held_until = now + hold;
	if (hold && is_current)
		capture->turn_ends = now;
	bool afresh = chaos_note_company(
		capture->chaos, process_next_thread(process, process_next_thread(process, NULL)),
		tracer_next_process(tracer, tracer_next_process(tracer, NULL)));
	return afresh ? ALL_ADDRESSES : range_sized(changed, changed != 0);
}

void turns_vary(struct capture *capture, struct thread *thread)
{
	struct range changed = capture->chaos ? consult_chaos(capture, thread, clock_nanoseconds())
					      : (struct range){0};
	if (changed.end)
		translator_invalidate(capture->space, changed);
}

uint64_t turns_ask(struct capture *capture, struct thread *thread, uint64_t now)
{
	struct captured_thread *captured = thread_layers(thread)->captured;
	if (!captured->waiting_since) {
		captured->waiting_since =
			now + (capture->chaos ? chaos_handicap(capture->chaos) : 0);
		capture->waiting++;
	}
	uint64_t again = refuse_turn(capture, thread, now);
	if (again)
		return again;
	captured->waiting_since = 0;
	captured->chaos.moved = now;
	capture->waiting--;
	if (capture->current != captured || now >= capture->turn_ends)
		capture->turn_ends =
			now + (capture->chaos ? chaos_turn_length(capture->chaos) : TURN);
	return 0;
}

bool turns_cut_short(const struct capture *capture)
{
	return capture->chaos && clock_nanoseconds() >= capture->turn_ends;
}

bool turns_have_points(struct capture *capture, address_t address)
{
	if (!capture || !capture->chaos)
		return false;
	WITH_LOCKED(&capture->lock);
	return !capture->ended_because && chaos_covers(capture->chaos, address);
}

bool turns_stop_before(struct capture *capture, const struct operation *operation)
{
	if (!capture || !capture->chaos)
		return false;
	WITH_LOCKED(&capture->lock);
	return !capture->ended_because && chaos_stops_before(capture->chaos, operation);
}
