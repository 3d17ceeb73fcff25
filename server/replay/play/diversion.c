#include "server/replay/play/diversion.h"

#include <errno.h>

#define RED_ZONE 128
/* GDB puts a call's arguments and its return address no further than this below the stack pointer.
 */
#define CALL_FRAME_REACH (1 << 20)

static struct error *begin(struct diversion *diversion, struct player *player)
{
	return diversion->original.process
		       ? NULL
		       : playback_copy(player, &player->now, &diversion->original);
}

struct error *diversion_write_memory(struct diversion *diversion, struct player *player,
				     address_t address, struct bytes bytes)
{
	bool allowed = diversion->original.process;
	vector_each(thread, &player->now.threads)
		allowed |= thread->shown.registers.rsp - RED_ZONE - (address + bytes.size) <
			   CALL_FRAME_REACH;
	if (!allowed || process_maps_ours(player->now.process, range_sized(address, bytes.size)))
		return error_new("the past cannot be changed; continue to the present first");
	TRY(begin(diversion, player));
	return process_write(player->now.process, address, bytes.data, bytes.size);
}

struct error *diversion_write_thread(struct diversion *diversion, struct player *player, pid_t tid,
				     bool xstate, struct bytes bytes)
{
	struct played_thread *thread = playback_thread(&player->now, tid);
	struct thread *real = machine_thread(player->now.process);
	if (!thread)
		return error_errno(ESRCH, "thread %d", tid);
	TRY(begin(diversion, player));
	if (xstate) {
		thread->xstate.size = 0;
		buffer_append(&thread->xstate, bytes.data, bytes.size);
	} else {
		memcpy(&thread->shown.registers, bytes.data, sizeof(thread->shown.registers));
		thread->shown.registers.orig_rax = -1;
	}
	player->now.current = tid;
	TRY(thread_write_xstate(real, &thread->xstate));
	return thread_set_registers(real, &thread->shown.registers);
}

bool diversion_is_in_call(const struct diversion *diversion, const struct player *player)
{
	const struct played_thread *was =
		playback_thread(&diversion->original, player->now.current);
	const struct played_thread *is = playback_thread(&player->now, player->now.current);
	return was && was->shown.registers.rsp != is->shown.registers.rsp;
}

static struct error *fail_system_call(struct thread *real)
{
	struct user_regs_struct registers = *thread_registers(real);
	registers.rax = -ENOSYS;
	registers.rcx = registers.rip += SYSCALL_INSN_BYTES;
	return thread_set_registers(real, &registers);
}

struct error *diversion_run(struct player *player, bool step, struct past_stop *stop)
{
	struct thread *real = machine_thread(player->now.process);
	*stop = (struct past_stop){PAST_NONE, player->now.current};
	player_heed(player, (struct position){0}, true);
	player_instrument(player, (struct access_filter){0}, NULL);
	player->tick_limit = TICKS_UNLIMITED;
	while (!stop->reason) {
		struct step next;
		struct event event = {EVENT_STEPPED};
		thread_read_step(real, &next);
		TRY(next.insn.class == INSN_SYSCALL
			    ? fail_system_call(real)
			    : player_resume(player, step, UINT64_MAX, &event));
		if (event.kind == EVENT_SIGNAL) {
			stop->reason = PAST_SIGNAL;
			TRY(thread_read_siginfo(real, &stop->siginfo));
		} else if (step) {
			stop->reason = PAST_STEPPED;
		} else if (map_get(&player->stops.breakpoints, thread_registers(real)->rip)) {
			stop->reason = PAST_BREAKPOINT;
		} else if (player_is_cancelled(player)) {
			stop->reason = PAST_CANCELLED;
		}
	}
	player_heed(player, (struct position){0}, false);
	return NULL;
}

void diversion_end(struct diversion *diversion, struct player *player)
{
	if (!diversion->original.process)
		return;
	playback_deinit(&player->now);
	player->now = diversion->original;
	diversion->original = (struct playback){0};
}
