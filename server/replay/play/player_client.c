/* The translator's client in a replay process. It counts ticks, ends each move as soon as the
 * thread leaves the cache, and answers most system calls from the log with no stop. */
#include "server/replay/play/player.h"
#include "server/translate/trail.h"

/* Breakpoints need no int3: no fragment covers their addresses, so a thread has to stop there. */
static size_t limit_path(const struct cache *cache, const struct plan *plan)
{
	const struct player *player = tracer_layers(cache->tracer)->player;
	size_t count = 0, most = access_filter_limit(&player->filter, plan);
	for (const struct operation *operation = plan->operations; count < most;
	     operation++, count++)
		if (operation->insn.address == player->target_pc ||
		    (player->heeds_stops && operation->insn.address != player->repeating_pc &&
		     map_get(&player->stops.breakpoints, operation->insn.address)))
			break;
	return count;
}

static bool adds_code(const struct player *player, const struct cache *cache)
{
	return player->filter.kind || player->listing || player->watch || cache->clients->count > 1;
}

/* Only the plain code of a program's files goes to the store, and none that is being recorded. */
static bool is_special(const struct cache *cache, const struct path *path)
{
	struct player *player = tracer_layers(cache->tracer)->player;
	if (adds_code(player, cache) ||
	    (player->heeds_stops && path_covers_key(path, &player->stops.breakpoints)))
		return true;
	for (size_t i = 0; i < path->segment_count; i++)
		if (player->target_pc - path->segments[i].address < path->segments[i].size)
			return true;
	WITH_LOCKED(&player->files_lock);
	return !range_set_overlaps(&player->from_files, range_sized(path->start, 1));
}

/* The ring names each fragment that runs, so that the translator can find the hot ones. It does not
 * if it is wanted for a listing, or by another client. */
static void emit_entry(struct emitter *emitter)
{
	const struct player *player = tracer_layers(emitter->cache->tracer)->player;
	if (!player->listing && emitter->cache->clients->count == 1)
		emit_append_tag(emitter, emitter->draft.fragment.tag << 1);
}

static uint32_t tag_of(uint32_t word)
{
	return word & LISTING_WORD ? 0 : word >> 1;
}

static void emit_instruction(struct emitter *emitter, const struct operation *operation)
{
	const struct player *player = tracer_layers(emitter->cache->tracer)->player;
	/* The player may have changed its mind by the time that is_special is asked, if this cache
	 * is not that of its present moment. */
	emitter->draft.pinned |= adds_code(player, emitter->cache);
	if (operation->insn.address != player->repeating_pc)
		access_filter_emit(&player->filter, emitter, operation);
	if (player->listing)
		listing_emit(emitter, operation);
	register_watch_emit(player, emitter, operation);
	ticks_emit(emitter, operation, true);
}

static void cache_started(struct cache *cache, const struct cache *parent)
{
	(void)parent;
	cache->program.all_fixed = true;
	access_filter_publish(&tracer_layers(cache->tracer)->player->filter, cache);
}

static bool entering(struct cache *cache, struct thread_slot *slot, const struct fragment *fragment,
		     uint16_t *way_in)
{
	(void)fragment, (void)way_in;
	const struct player *player = tracer_layers(cache->tracer)->player;
	*ticks_word(cache, slot, &player_client) = player->tick_limit - player->now.ticks;
	return !player->has_moved;
}

static void count_ticks(struct cache *cache, struct thread_slot *slot,
			const struct native_stop *stop)
{
	struct player *player = tracer_layers(cache->tracer)->player;
	register_watch_take(player, cache, slot);
	player->now.ticks += ticks_take(cache, slot, &player_client,
					player->tick_limit - player->now.ticks, stop);
	*ticks_word(cache, slot, &player_client) = player->tick_limit - player->now.ticks;
}

static void left(struct cache *cache, struct thread_slot *slot, struct native_stop *stop)
{
	struct player *player = player_of(slot->thread);
	if (player_lists(player))
		listing_take(player->listing, cache, &stop->output, player->now.ticks);
	count_ticks(cache, slot, stop);
	player->has_moved = true;
	player->wants_step = stop->step_next || (stop->midway && !stop->offset);
}

/* Whether the next event is only the result of the system call at `position`, with bytes that
 * nobody watches. If so, it stores where the event after it starts. */
static bool is_simple_call(struct player *player, const struct cache *cache,
			   struct position position, const struct syscall *call,
			   struct value_cursor *after)
{
	*after = player->now.next_event;
	const struct value_record *record = value_read(&player->log, after);
	const struct value_event *event = record ? (const void *)(record + 1) : NULL;
	if (!event || record->tid != player->now.current || !event->at_call ||
	    event->check != value_check_call(call) ||
	    memcmp(&event->position, &position, sizeof(position)) != 0)
		return false;
	while ((record = value_read(&player->log, after)) && record->kind == VALUE_WRITE) {
		struct range range = range_sized(record->address, record->size);
		if (player_watching(player, range, true) ||
		    range_set_overlaps(&player->now.unknown, range) ||
		    program_code_overlaps(&cache->program, range))
			return false;
	}
	return record && record->kind == VALUE_RESULT && value_read(&player->log, after);
}

static bool serve(struct cache *cache, struct thread_slot *slot, bool asked,
		  const struct syscall *call)
{
	(void)asked;
	struct player *player = tracer_layers(cache->tracer)->player;
	struct playback *now = &player->now;
	if (!call || player_lists(player) || player->follower)
		return !call;
	count_ticks(cache, slot, NULL);
	struct position position = {now->ticks, request_pc(cache, slot)};
	struct value_cursor after;
	if (now->ticks + 1 >= player->goal.ticks ||
	    !is_simple_call(player, cache, position, call, &after))
		return false;
	struct value_cursor cursor = now->next_event;
	const struct value_record *record;
	while ((record = value_read(&player->log, &cursor))->kind != VALUE_RESULT)
		if (record->kind == VALUE_WRITE &&
		    pwrite(cache->program.memory_fd, record + 1, record->size,
			   (off_t)record->address) != (ssize_t)record->size)
			return false;

	const struct value_result *result = (const void *)(record + 1);
	struct thread_context *context = slot_context(&cache->region, slot);
	context->rax = result->rax;
	context->r11 = result->r11;
	context->rcx = position.pc + SYSCALL_INSN_BYTES;
	request_divert(cache, slot, context->rcx);
	register_watch_called(player, position);
	playback_arrive(now, position.pc, false);
	now->checked = ++now->ticks;
	now->next_event = after;
	playback_arrive(now, context->rcx, true);

	/* The thread may run on to the next event only if that is a system call, where it has to
	 * ask. */
	struct value_event next = {.position.ticks = now->ticks};
	player_peek(player, &next);
	player->tick_limit = MAX(MIN(player_limit_for(player, next.position.ticks, next.at_call),
				     player->goal.ticks - 1),
				 now->ticks);
	*ticks_word(cache, slot, &player_client) = player->tick_limit - now->ticks;
	return next.at_call || next.position.ticks > now->ticks;
}

/* A thread makes none of the program's system calls, and takes no tick beyond the limit. */
static bool will_step(struct thread *thread, const struct step *step)
{
	struct player *player = player_of(thread);
	if (player->copying ||
	    (!player->has_moved && step->insn.class != INSN_SYSCALL &&
	     (player->now.ticks < player->tick_limit || !insn_ticks(&step->insn)))) {
		player->step_touches =
			watchpoints_touched(player, step, thread_registers(thread), 1);
		return true;
	}
	thread_report_breakpoint(thread);
	return false;
}

static void on_stepped(struct thread *thread, const struct step *step)
{
	struct player *player = player_of(thread);
	player->has_moved = true;
	if (player->copying)
		return;
	if (player_lists(player))
		listing_add(
			player->listing,
			(struct listed){{player->now.ticks, step->insn.address}, step->insn.class});
	register_watch_stepped(player, step);
	player->now.ticks += insn_ticks(&step->insn);
	player->touched = player->step_touches;
}

const struct translator_client player_client = {
	.watches_syscalls = true,
	.forks_go_on = true,
	.code_name = "player",
	.is_special = is_special,
	.tag_path = trail_tag_path,
	.tag_paths = trail_tag_paths,
	.limit_path = limit_path,
	.emit_entry = emit_entry,
	.emit_instruction = emit_instruction,
	.emit_exit = ticks_emit_exit,
	.emit_data = ticks_emit_data,
	.cache_started = cache_started,
	.entering = entering,
	.left = left,
	.serve = serve,
	.tag_of = tag_of,
	.will_step = will_step,
};

const struct observer player_observer = {.stepped = on_stepped};
