#include "server/replay/rerun/rerun_process.h"

#include <sys/syscall.h>

#include "server/record/sink.h"

/* What an event does to threads, as far as can be told before it is applied. */
struct event_outline {
	pid_t next;   /* the thread that runs after it */
	address_t pc; /* where that thread then stands, or 0 if its registers stay */
	int signal;   /* whose handler it has entered, or 0 */
	pid_t ended;
};

static struct rerun_process *process_of(struct player_follower *follower)
{
	return CONTAINER_OF(follower, struct rerun_process, follower);
}

static struct rerun_thread *find_thread(const struct rerun_process *self, pid_t tid)
{
	vector_each(thread, &self->threads)
		if (thread->tid == tid)
			return thread;
	return NULL;
}

pid_t rerun_process_tid(const struct rerun_process *self, pid_t real_tid)
{
	vector_each(thread, &self->threads)
		if (thread_tid(thread->real) == real_tid)
			return thread->tid;
	return 0;
}

/* The probes may resume the thread, which is the player's business. */
static void tell_probes(struct rerun_process *self, struct thread *real, struct event event)
{
	if (!probes_need_recording(self->probes))
		return;
	event.pid = process_pid(thread_process(real));
	event.tid = thread_tid(real);
	event.thread = real;
	probes_handle(self->probes, &event);
	process_halt(thread_process(real));
}

/* A probe runs once for each arrival, however often it is offered the stop. */
static void offer_to_probes(struct player_follower *follower, struct thread *real)
{
	tell_probes(process_of(follower), real,
		    (struct event){EVENT_BREAKPOINT, .address = thread_registers(real)->rip,
				   .from_recorder = true});
}

/* The probes read the call's number where the kernel would have put it. */
static void tell_probes_in_call(struct rerun_process *self, const struct rerun_thread *thread,
				struct event event)
{
	struct user_regs_struct before = *thread_registers(thread->real);
	thread_edit_registers(thread->real)->orig_rax = thread->last_call;
	event.syscall = (int)thread->last_call;
	tell_probes(self, thread->real, event);
	*thread_edit_registers(thread->real) = before;
}

/* Reads the instruction that the thread is about to be said to run, and has its probes run. */
static void begin_step(struct rerun_process *self, struct rerun_thread *thread, struct step *step)
{
	thread_read_step(thread->real, step);
	offer_to_probes(&self->follower, thread->real);
	thread_pretend_to_move(thread->real);
	if (step->insn.class != INSN_SYSCALL)
		return;
	thread->last_call = (int)thread_registers(thread->real)->rax;
	if (probes_follow_calls(self->probes))
		tell_probes_in_call(self, thread, (struct event){EVENT_SYSCALL_ENTRY});
}

/* The player counts ticks as an observer too, but an event is one tick whatever it ran. */
static void end_step(struct rerun_process *self, struct rerun_thread *thread,
		     const struct step *step)
{
	self->player->copying = true;
	thread_pretend_step(thread->real, step);
	self->player->copying = false;
}

/* A thread that stands at a system call at its end has made that call. */
static void run_last_call(struct rerun_process *self, struct rerun_thread *thread)
{
	struct step step;
	thread_read_step(thread->real, &step);
	if (step.insn.class != INSN_SYSCALL)
		return;
	begin_step(self, thread, &step);
	thread_edit_registers(thread->real)->rip += SYSCALL_INSN_BYTES;
	end_step(self, thread, &step);
}

static void end_thread(struct rerun_process *self, struct rerun_thread *thread, bool exits)
{
	run_last_call(self, thread);
	if (exits)
		tell_probes_in_call(self, thread, (struct event){EVENT_EXITING});
	recording_stop(self->recording, thread->real);
	thread->tid = 0;
}

static struct error *start_thread(struct rerun_process *self, const struct past_thread *shown)
{
	if (!find_thread(self, 0)) {
		struct thread *real;
		self->player->copying = true;
		struct error *error = machine_add_thread(self->player->now.process, &real);
		self->player->copying = false;
		if (error)
			return error;
		vector_push(&self->threads, (struct rerun_thread){real});
	}
	struct rerun_thread *thread = find_thread(self, 0);
	*thread = (struct rerun_thread){thread->real, shown->tid, -1};
	TRY(thread_set_registers(thread->real, &shown->registers));
	return recording_start(self->recording, thread->real, 0);
}

/* The player has put the current thread's state into the real thread that played before. */
static struct error *hand_over(struct rerun_process *self, const struct user_regs_struct *before)
{
	struct playback *now = &self->player->now;
	const struct played_thread *played = playback_thread(now, now->current);
	TRY(thread_set_registers(machine_thread(now->process), before));
	if (!find_thread(self, now->current))
		TRY(start_thread(self, &played->shown));
	struct thread *real = process_layers(now->process)->playing =
		find_thread(self, now->current)->real;
	TRY(thread_write_xstate(real, &played->xstate));
	return thread_set_registers(real, &played->shown.registers);
}

static struct event_outline outline_event(struct player *player)
{
	struct event_outline outline = {0};
	struct value_cursor cursor = player->now.next_event;
	for (const struct value_record *record;
	     (record = value_read(&player->log, &cursor)) && record->kind != VALUE_EVENT_END;) {
		const void *data = record + 1;
		if (record->kind == VALUE_EVENT)
			outline.next = record->tid;
		else if (record->kind == VALUE_THREAD_END)
			outline.ended = record->tid;
		else if (record->kind == VALUE_SIGNAL)
			outline.signal = ((const siginfo_t *)data)->si_signo;
		else if (record->kind == VALUE_REGISTERS && record->tid == outline.next)
			outline.pc = ((const struct user_regs_struct *)data)->rip;
		else if (record->kind == VALUE_ANSWER)
			outline.pc = ((const struct value_answer *)data)->next_pc;
		else if (record->kind == VALUE_RESULT)
			outline.pc = playback_position(&player->now).pc + SYSCALL_INSN_BYTES;
	}
	return outline;
}

static void follow_names(struct rerun_process *self, struct value_cursor cursor)
{
	for (const struct value_record *record;
	     (record = value_read(&self->player->log, &cursor)) && record->kind != VALUE_EVENT_END;)
		mapping_names_take(&self->names, record);
}

/* An event that moves a thread has run the instruction at its pc, unless a signal or a debugger has
 * moved it. */
static bool runs_instruction(const struct rerun_thread *thread, struct event_outline outline)
{
	struct step step;
	if (!thread || !outline.pc || outline.signal ||
	    outline.pc == thread_registers(thread->real)->rip)
		return false;
	thread_read_step(thread->real, &step);
	return step.insn.class != INSN_PLAIN || outline.pc == insn_end(&step.insn);
}

static struct error *apply(struct player_follower *follower, struct play_outcome *outcome)
{
	struct rerun_process *self = process_of(follower);
	struct playback *now = &self->player->now;
	struct event_outline outline = outline_event(self->player);
	struct thread *playing = machine_thread(now->process);
	struct user_regs_struct before = *thread_registers(playing);
	struct step step;
	thread_read_step(playing, &step);
	if (step.repeats)
		thread_pretend_return(playing);
	struct rerun_thread *thread = outline.next ? find_thread(self, outline.next) : NULL;
	bool runs = runs_instruction(thread, outline), switches = outline.next != now->current;
	if (runs)
		begin_step(self, thread, &step);
	else if (thread && outline.signal)
		thread_pretend_to_move(thread->real);
	if (runs && step.insn.class == INSN_SYSCALL)
		recording_will_call(thread->real);

	struct value_cursor event = now->next_event;
	TRY(player_apply(self->player, outcome));
	follow_names(self, event);
	if (switches)
		TRY(hand_over(self, &before));
	thread = find_thread(self, now->current);
	if (runs)
		end_step(self, thread, &step);
	else if (outline.signal)
		thread_pretend_handler(thread->real, outline.signal);
	if (runs && step.insn.class == INSN_SYSCALL && probes_follow_calls(self->probes))
		tell_probes_in_call(self, thread, (struct event){EVENT_SYSCALL_RETURN});
	if (outline.ended && outline.ended != now->current && find_thread(self, outline.ended))
		end_thread(self, find_thread(self, outline.ended), true);
	return NULL;
}

static void rename_maps(struct stand_in *stand_in, struct buffer *text)
{
	mapping_names_apply(&CONTAINER_OF(stand_in, struct rerun_process, stand_in)->names, text);
}

struct error *rerun_process_load(struct rerun_process *self, const struct saved_log *log)
{
	struct player *player = self->player;
	struct playback loaded;
	player->log = (struct value_reader){log->trace->source.fd, log};
	struct error *error = player_load_snapshot(player, log->snapshots.items, &loaded);
	player->now = loaded;
	self->pid = loaded.process ? process_pid(loaded.process) : 0;
	if (error)
		return error;
	follow_names(self, (struct value_cursor){log->snapshots.items[0].block});
	self->stand_in.rename_maps = rename_maps;
	process_layers(loaded.process)->stand_in = &self->stand_in;
	return NULL;
}

struct error *rerun_process_skip(struct rerun_process *self, uint64_t ticks)
{
	struct player *player = self->player;
	struct value_cursor cursor = player->now.next_event;
	TRY(player_move(player, (struct play_move){{ticks}}, &(struct play_outcome){0}));
	for (const struct value_record *record;
	     memcmp(&cursor, &player->now.next_event, sizeof(cursor)) != 0 &&
	     (record = value_read(&player->log, &cursor));)
		mapping_names_take(&self->names, record);
	return playback_save_thread(&player->now);
}

struct error *rerun_process_begin(struct rerun_process *self)
{
	struct playback *now = &self->player->now;
	/* The first thread's registers must not keep any block from being lost. */
	struct user_regs_struct *idle = thread_edit_registers(machine_thread(now->process));
	memset(idle, 0, offsetof(struct user_regs_struct, orig_rax));
	struct user_regs_struct before = *idle;
	vector_each(played, &now->threads)
		TRY(start_thread(self, &played->shown));
	self->follower = (struct player_follower){apply, offer_to_probes};
	self->player->follower = &self->follower;
	return hand_over(self, &before);
}

void rerun_process_exit(struct rerun_process *self, int status)
{
	struct rerun_thread *last = find_thread(self, self->player->now.current);
	run_last_call(self, last);
	/* The probes would take a call of exit for the end of one thread. */
	if (last->last_call == SYS_exit)
		last->last_call = SYS_exit_group;
	if (last->last_call != SYS_exit_group)
		last->last_call = -1;
	tell_probes_in_call(self, last, (struct event){EVENT_EXITING, .status = status});
}

void rerun_process_deinit(struct rerun_process *self)
{
	struct player *player = self->player;
	player->follower = NULL;
	if (!tracer_find_process(player->tracer, self->pid)) /* It has been killed, and freed. */
		player->now.process = NULL;
	vector_each(thread, &self->threads)
		if (thread->tid && player->now.process && thread_is_live(thread->real))
			end_thread(self, thread, false);
	playback_deinit(&player->now);
	buffer_deinit(&player->log.records);
	mapping_names_deinit(&self->names);
	vector_deinit(&self->threads);
}
