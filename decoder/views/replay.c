/* trview replay: the calls of all threads, merged in the order of time. */
#include "decoder/calls/call_queue.h"
#include "decoder/text/describe.h"
#include "decoder/views/commands.h"
#include "decoder/views/replay_lines.h"

#define MAX_OPEN_SHOWN 100
#define FILLS_BETWEEN_CHECKS 64

struct replay_settings {
	struct view_options view;
	const char *fields;
	const char *slowest;
	bool no_merge;
};

/* A cursor is the position that the replay has reached in one thread. */
struct replay_cursor {
	uint64_t time; /* of the next event; until the cursor is opened, no later than that */
	const struct trace_thread *thread;
	bool opened;
	struct call_queue queue;
	struct buffer unfinished; /* lines for the calls that never returned */
	size_t unfinished_count;
};

struct replay_player {
	struct view *view;
	const struct replay_settings *settings;
	struct replay_lines lines;
	struct buffer ending; /* each thread's unfinished calls */
	uint64_t fills;
	bool stopped;
};

/* Returns the cursor's next event, or NULL at the end. The event after it is queued too. */
static const struct call_event *peek(struct replay_player *player, struct replay_cursor *cursor)
{
	struct view *view = player->view;
	if (!cursor->opened) {
		struct call_source source = view_call_source(view, cursor->thread, READ_SKIPS);
		source.values = true;
		call_queue_init(&cursor->queue, &source);
	}
	cursor->opened = true;
	while (!player->stopped && call_queue_fill(&cursor->queue, 2))
		if (++player->fills % FILLS_BETWEEN_CHECKS == 0)
			player->stopped = !view_goes_on(view);
	return player->stopped ? NULL : call_queue_peek(&cursor->queue, 0);
}

static void note_unfinished(struct replay_player *player, struct replay_cursor *cursor,
			    const struct call_event *event)
{
	const struct view *view = player->view;
	if (++cursor->unfinished_count > MAX_OPEN_SHOWN)
		return;
	CLEANUP(buffer_deinit) struct buffer amount = {0};
	view_append_cost(view, &amount, event->total);
	buffer_printf(&cursor->unfinished, " %10s [%u] %s\n", buffer_text(&amount), event->depth,
		      event->call->label->text);
}

/* Shows the next event, and returns how many calls are open after it. */
static uint32_t play(struct replay_player *player, struct replay_cursor *cursor)
{
	const struct call_event *event = call_queue_peek(&cursor->queue, 0);
	const struct call_event *leave = call_queue_peek(&cursor->queue, 1);
	if (event->kind != CALL_ENTER || !leave || leave->kind != CALL_LEAVE ||
	    leave->end == CALL_UNFINISHED ||
	    (player->settings->no_merge && !(event->call->function->roles & FUNCTION_EVENT)))
		leave = NULL;
	if (event->kind == CALL_LEAVE && event->end == CALL_UNFINISHED)
		note_unfinished(player, cursor, event);
	else if (event->kind != CALL_STOP || event->thread->signal.number)
		replay_lines_add(&player->lines, event, leave);
	call_queue_drop(&cursor->queue, leave ? 2 : 1);
	return event->depth + (event->kind == CALL_ENTER && !leave);
}

static void end_cursor(struct replay_player *player, struct replay_cursor *cursor)
{
	struct buffer *text = &player->ending;
	if (cursor->unfinished_count) {
		buffer_append_text(text, "\n# still open in ");
		describe_thread(text, cursor->thread);
		if (cursor->thread->signal.number) {
			buffer_append_text(text, ", which took ");
			describe_signal_name(text, cursor->thread->signal.number);
		}
		buffer_printf(text, ":\n%s", buffer_text(&cursor->unfinished));
	}
	if (cursor->unfinished_count > MAX_OPEN_SHOWN)
		buffer_printf(text, " and %zu more\n", cursor->unfinished_count - MAX_OPEN_SHOWN);
	buffer_deinit(&cursor->unfinished);
	call_queue_deinit(&cursor->queue);
}

typedef VECTOR(struct replay_cursor *) cursor_list;

/* Keeps the list in order, with the earliest cursor last. */
static void insert_cursor(cursor_list *cursors, struct replay_cursor *cursor)
{
	size_t place = cursors->count;
	vector_push(cursors, cursor);
	for (; place > 0 && cursors->items[place - 1]->time <= cursor->time; place--)
		cursors->items[place] = cursors->items[place - 1];
	cursors->items[place] = cursor;
}

/* Without times, the threads follow one another. */
static void play_all(struct replay_player *player)
{
	const struct view *view = player->view;
	AUTO_FREE struct replay_cursor *all = xcalloc(view->threads.count + 1, sizeof(*all));
	cursor_list cursors = {0};
	for (size_t i = 0; i < view->threads.count; i++) {
		const struct trace_thread *thread = view->threads.items[i];
		all[i] = (struct replay_cursor){
			view->timed ? thread->start_time : thread->signal.number != 0, thread};
		if (thread_has_calls(thread))
			insert_cursor(&cursors, &all[i]);
	}
	while (cursors.count) {
		struct replay_cursor *cursor = cursors.items[--cursors.count];
		uint64_t until = cursors.count && view->timed
					 ? cursors.items[cursors.count - 1]->time
					 : UINT64_MAX;
		const struct call_event *event;
		while ((event = peek(player, cursor)) && event->at.time <= until)
			play(player, cursor);
		if (event) {
			cursor->time = event->at.time;
			insert_cursor(&cursors, cursor);
		} else {
			end_cursor(player, cursor);
		}
	}
	vector_deinit(&cursors);
}

/* A call is known again by its thread, its depth and the instruction at which it began. */
struct slowest_call {
	const struct view *view;
	struct map verdicts; /* by call_name_key: 1 for no, and 2 for a match */
	const struct trace_thread *thread;
	uint64_t measure;
	uint64_t start;
	uint32_t depth;
};

static void find_slowest(void *context, struct call_event *event)
{
	struct slowest_call *slowest = context;
	if (event->kind != CALL_LEAVE)
		return;
	uint64_t measure = view_measure(slowest->view, event->total);
	if (slowest->thread && measure <= slowest->measure)
		return;
	uint64_t key = call_name_key(event->call);
	if (!map_get(&slowest->verdicts, key))
		map_put(&slowest->verdicts, key,
			1 + call_is_named(event->call, &slowest->view->named));
	if (map_get(&slowest->verdicts, key) == 1)
		return;
	slowest->thread = event->thread;
	slowest->measure = measure;
	slowest->start = event->at.spent.instructions - event->total.instructions;
	slowest->depth = event->depth;
}

static struct error *play_slowest(struct replay_player *player)
{
	struct view *view = player->view;
	const char *name = player->settings->slowest;
	struct slowest_call slowest = {view};
	TRY(pattern_list_add(&view->named, name));
	if (!view->rules.only.count)
		TRY(pattern_list_add(&view->rules.only, name));
	view_read_calls(view, (struct call_sink){find_slowest, &slowest}, READ_SKIPS);
	map_deinit(&slowest.verdicts);
	if (!slowest.thread) {
		player->lines.text.size = 0;
		return view_goes_on(view) ? view_no_calls(view, name) : NULL;
	}
	struct replay_cursor cursor = {.thread = slowest.thread};
	player->lines.base_depth = slowest.depth;
	const struct call_event *event;
	while ((event = peek(player, &cursor)) &&
	       (event->kind != CALL_ENTER || event->depth != slowest.depth ||
		event->at.spent.instructions != slowest.start))
		call_queue_drop(&cursor.queue, 1);
	while (peek(player, &cursor) && play(player, &cursor) > slowest.depth)
		;
	end_cursor(player, &cursor);
	return NULL;
}

static struct error *show(struct view *view, const void *settings)
{
	struct replay_player player = {view, settings};
	TRY(replay_lines_init(&player.lines, view, player.settings->fields));
	struct error *error = NULL;
	if (player.settings->slowest)
		error = play_slowest(&player);
	else
		play_all(&player);
	replay_lines_deinit(&player.lines);
	view_flush(view, &player.ending);
	buffer_deinit(&player.ending);
	return error;
}

VIEW_DEFINE_RUN(run, VIEW_HISTORY, show)

static const struct option_spec specs[] = {
	{"output-fields", 'f', "COLUMN,...", option_text, offsetof(struct replay_settings, fields),
	 "the columns, or with + more of them, or none: duration, tid, addr, time, delta, elapsed, "
	 "insns, module and task"},
	{"slowest", 0, "FUNC", option_text, offsetof(struct replay_settings, slowest),
	 "only the slowest call of FUNC"},
	{"no-merge", 0, NULL, option_set, offsetof(struct replay_settings, no_merge),
	 "two lines even for a call with nothing inside it"},
	{0},
};

const struct command replay_command = {
	.name = "replay",
	.usage = "[OPTION...] [FILE]",
	.summary = "the call tree, in the order of time",
	.details =
		"Where calls have no times, it shows their instructions, one thread after another.",
	.groups = VIEW_GROUPS(specs),
	.settings_size = sizeof(struct replay_settings),
	.run = run,
};
