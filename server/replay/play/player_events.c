/* Applying the log's events to a playback, and keeping its threads. */
#include <poll.h>

#include "server/replay/cpu.h"
#include "server/replay/play/player.h"

#define WRITER_POLL_MILLISECONDS 1

struct position playback_position(const struct playback *playback)
{
	return (struct position){
		playback->ticks,
		playback->ticks ? thread_registers(machine_thread(playback->process))->rip : 0};
}

struct played_thread *playback_thread(const struct playback *playback, pid_t tid)
{
	vector_each(thread, &playback->threads)
		if (thread->shown.tid == tid)
			return thread;
	return NULL;
}

void playback_arrive(struct playback *playback, address_t pc, bool from_previous)
{
	struct played_thread *thread = playback_thread(playback, playback->current);
	thread->previous = from_previous ? thread->arrival : (struct position){0};
	thread->arrival = (struct position){playback->ticks, pc};
}

struct error *playback_save_thread(struct playback *playback)
{
	struct played_thread *thread = playback_thread(playback, playback->current);
	if (!thread)
		return NULL;
	thread->shown.registers = *thread_registers(machine_thread(playback->process));
	return thread_read_xstate(machine_thread(playback->process), &thread->xstate);
}

struct error *playback_copy(struct player *player, const struct playback *from, struct playback *to)
{
	struct playback copy = {NULL, from->ticks, from->next_event, .current = from->current};
	player->copying = true;
	struct error *error = machine_copy(from->process, &copy.process);
	player->copying = false;
	if (error)
		return error;
	copy.checked = from->checked;
	copy.code_version = from->code_version;
	vector_append(&copy.unknown, from->unknown.items, from->unknown.count);
	vector_append(&copy.threads, from->threads.items, from->threads.count);
	vector_each(thread, &copy.threads) {
		struct buffer borrowed = thread->xstate;
		thread->xstate = (struct buffer){0};
		buffer_append(&thread->xstate, borrowed.data, borrowed.size);
	}
	*to = copy;
	return NULL;
}

void playback_deinit(struct playback *playback)
{
	if (playback->process)
		process_kill(playback->process);
	vector_each(thread, &playback->threads)
		buffer_deinit(&thread->xstate);
	vector_deinit(&playback->threads);
	vector_deinit(&playback->unknown);
	*playback = (struct playback){0};
}

bool player_peek(struct player *player, struct value_event *event)
{
	const struct value_record *record =
		value_read(&player->log, &(struct value_cursor){player->now.next_event.block,
								player->now.next_event.offset});
	if (record)
		memcpy(event, record + 1, sizeof(*event));
	return record;
}

/* The rest of an event that has begun is written within a moment, unless the stub has dropped the
 * log. It then has no more use for this process. */
static const struct value_record *next_record(struct player *player, struct value_cursor *cursor)
{
	const struct value_record *record;
	while (!(record = value_read(&player->log, cursor)) && !player->log.saved)
		if (poll(&(struct pollfd){player->request_fd, POLLRDHUP}, 1,
			 WRITER_POLL_MILLISECONDS) > 0)
			_exit(EXIT_SUCCESS);
	player->log.met_damage |= !record;
	return !record || record->kind == VALUE_EVENT_END ? NULL : record;
}

bool player_next_has_signal(struct player *player, struct past_stop *stop)
{
	struct value_cursor cursor = player->now.next_event;
	for (const struct value_record *record; (record = next_record(player, &cursor));) {
		const siginfo_t *info = (const void *)(record + 1);
		struct played_thread *thread = playback_thread(&player->now, record->tid);
		if (record->kind != VALUE_SIGNAL || !thread ||
		    player->stops.passed_signals >> (info->si_signo - 1) & 1)
			continue;
		thread->shown.siginfo = *info;
		*stop = (struct past_stop){PAST_SIGNAL, record->tid, .siginfo = *info};
		return true;
	}
	return false;
}

bool player_is_at_end(struct player *player)
{
	struct value_cursor cursor = player->now.next_event;
	address_t pc = playback_position(&player->now).pc;
	uint64_t ticks = player->now.ticks;
	for (const struct value_record *record; (record = value_read(&player->log, &cursor));) {
		const struct value_event *event = (const void *)(record + 1);
		if (record->kind != VALUE_EVENT_END &&
		    (record->kind != VALUE_EVENT || event->position.ticks != ticks++ ||
		     event->position.pc != pc))
			return false;
	}
	return true;
}

/* A thread whose pc an event changes has run the instruction that it stood at, unless a signal did
 * it. */
static void list_event(struct player *player, const struct played_thread *thread, bool has_run)
{
	if (!player->listing || player->listing->tid != thread->shown.tid ||
	    !thread->previous.ticks)
		return;
	uint8_t code[INSN_MAX_BYTES];
	struct insn insn = {0};
	insn_decode(&insn, thread->previous.pc, code,
		    process_read(player->now.process, thread->previous.pc, code, sizeof(code)));
	if (has_run)
		listing_add(player->listing, (struct listed){thread->previous, insn.class});
	else
		listing_take_back(player->listing, thread->previous);
}

static void apply_to_thread(struct player *player, const struct value_record *record)
{
	struct playback *now = &player->now;
	struct played_thread *thread = playback_thread(now, record->tid);
	const void *data = record + 1;
	if (!thread && record->kind == VALUE_REGISTERS) {
		vector_push(&now->threads, (struct played_thread){.shown.tid = record->tid});
		thread = playback_thread(now, record->tid);
	}
	if (!thread)
		return;
	struct user_regs_struct *registers = &thread->shown.registers;
	address_t pc = registers->rip;
	if (record->kind == VALUE_REGISTERS) {
		memcpy(registers, data, sizeof(*registers));
	} else if (record->kind == VALUE_RESULT) {
		const struct value_result *result = data;
		registers->rax = result->rax;
		registers->r11 = result->r11;
		registers->rcx = registers->rip += SYSCALL_INSN_BYTES;
	} else if (record->kind == VALUE_ANSWER) {
		const struct value_answer *answer = data;
		registers->rax = answer->rax;
		registers->rbx = answer->rbx;
		registers->rcx = answer->rcx;
		registers->rdx = answer->rdx;
		registers->rip = answer->next_pc;
	} else if (record->kind == VALUE_THREAD_END) {
		buffer_deinit(&thread->xstate);
		vector_remove(&now->threads, thread - now->threads.items);
		return;
	}
	if (registers->rip != pc) {
		thread->previous = thread->arrival;
		thread->arrival = (struct position){now->ticks + 1, registers->rip};
	}
	if (registers->rip != pc || record->kind == VALUE_SIGNAL)
		list_event(player, thread, record->kind != VALUE_SIGNAL);
}

/* A record may carry bytes that nothing wrote, so a watchpoint whose bytes change comes first, and
 * one in a snapshot counts only then. */
static void note_watched_write(struct player *player, const struct value_record *record,
			       struct play_outcome *outcome)
{
	struct playback *now = &player->now;
	vector_each(watch, &player->stops.watchpoints) {
		address_t begin = MAX(watch->range.begin, record->address),
			  end = MIN(watch->range.end, record->address + record->size);
		if (begin >= end)
			continue;
		AUTO_FREE uint8_t *old = xcalloc(1, end - begin);
		process_read(now->process, begin, old, end - begin);
		bool changes =
			memcmp(old, (const uint8_t *)(record + 1) + (begin - record->address),
			       end - begin) != 0;
		pid_t tid = playback_thread(now, record->tid) ? record->tid : now->current;
		if (changes || (record->tid && !outcome->stop.reason))
			*outcome = (struct play_outcome){
				{PAST_WATCHPOINT, tid, *watch}, playback_position(now), true};
	}
}

static void note_file(struct player *player, const struct value_record *record)
{
	const struct value_name *name = (const void *)(record + 1);
	const struct value_pages *pages = (const void *)(record + 1);
	WITH_LOCKED(&player->files_lock);
	if (record->kind == VALUE_MAP)
		range_set_remove(&player->from_files, range_sized(record->address, pages->bytes));
	else if ((*name->text == '/' && !strstr(name->text, " (deleted)")) ||
		 !strcmp(name->text, "[vdso]"))
		range_set_add(&player->from_files, range_sized(record->address, name->bytes));
}

static struct error *apply_record(struct player *player, const struct value_record *record,
				  struct play_outcome *outcome)
{
	struct playback *now = &player->now;
	if (record->kind == VALUE_XSTATE && playback_thread(now, record->tid))
		return cpu_adopt_xstate((struct bytes){(const void *)(record + 1), record->size},
					&playback_thread(now, record->tid)->xstate);
	if (record->kind == VALUE_NAME || record->kind == VALUE_MAP)
		note_file(player, record);
	if (record->kind == VALUE_NAME)
		return NULL;
	if (record->kind < VALUE_WRITE || record->kind == VALUE_ANSWER) {
		apply_to_thread(player, record);
		return NULL;
	}
	if (record->kind != VALUE_WRITE) {
		struct range pages = range_sized(record->address,
						 ((const struct value_pages *)(record + 1))->bytes);
		const struct past_watchpoint *watch = player_watching(player, pages, true);
		if (watch && player->stops.watches_mappings &&
		    (record->kind == VALUE_MAP || record->kind == VALUE_DISCARD))
			*outcome = (struct play_outcome){{PAST_WATCHPOINT, now->current, *watch},
							 playback_position(now),
							 true};
		if (record->kind == VALUE_SHARE)
			range_set_add(&now->unknown, pages);
		else if (record->kind != VALUE_PROTECT)
			range_set_remove(&now->unknown, pages);
		return machine_change_pages(now->process, record);
	}
	if (player->heeds_stops)
		note_watched_write(player, record, outcome);
	range_set_remove(&now->unknown, range_sized(record->address, record->size));
	return process_write(now->process, record->address, record + 1, record->size);
}

static struct error *check(struct playback *now, const struct value_event *event)
{
	const struct user_regs_struct *registers = thread_registers(machine_thread(now->process));
	struct syscall call = syscall_of(registers);
	if (!now->current || event->check == registers->rsp ||
	    event->check ==
		    (event->at_call ? value_check_call(&call) : value_check_registers(registers)))
		return NULL;
	return error_new("thread %d has other registers at 0x%llx", now->current, registers->rip);
}

struct error *player_apply(struct player *player, struct play_outcome *outcome)
{
	struct playback *now = &player->now;
	struct thread *real = machine_thread(now->process);
	const struct value_record *record = next_record(player, &now->next_event);
	if (!record || record->kind != VALUE_EVENT)
		return error_new(DAMAGED_LOG);
	pid_t next = record->tid;
	TRY(check(now, (const struct value_event *)(record + 1)));
	if (player_lists(player))
		listing_take_back(player->listing, playback_position(now));
	bool loads_xstate = next != now->current;
	if (loads_xstate)
		TRY(playback_save_thread(now));
	else
		playback_thread(now, next)->shown.registers = *thread_registers(real);
	while ((record = next_record(player, &now->next_event))) {
		loads_xstate |= record->kind == VALUE_XSTATE;
		TRY(apply_record(player, record, outcome));
	}
	const struct played_thread *thread = playback_thread(now, next);
	if (!thread || player->log.met_damage)
		return error_new(DAMAGED_LOG);
	now->current = next;
	now->ticks++;
	if (loads_xstate)
		TRY(thread_write_xstate(real, &thread->xstate));
	now->checked = now->ticks;
	return thread_set_registers(real, &thread->shown.registers);
}
