/* trview history: the last calls of each thread, as decoder/text/history.h writes them. */
#include "decoder/kernel/ring_log.h"
#include "decoder/text/history.h"
#include "decoder/views/commands.h"
#include "decoder/views/machine_history.h"

struct history_settings {
	struct view_options view;
	uint64_t lines;
	bool merge;
	bool no_inlines;
	bool backtrace;
};

static struct error *show(struct view *view, const void *context)
{
	const struct history_settings *settings = context;
	struct history_options options = {&view->rules, settings->lines, settings->no_inlines};
	CLEANUP(buffer_deinit) struct buffer text = {0};
	if (!strcmp(view->trace->recording.recorder, RING_RECORDER_NAME)) {
		machine_history_write(view, settings->lines ?: HISTORY_DEFAULT_LINES);
		return NULL;
	}
	if (settings->merge) {
		history_write_merged(&text, view->symbols, view->threads.items, view->threads.count,
				     &options);
		view_flush(view, &text);
		return NULL;
	}
	for (size_t i = 0; i < view->threads.count && view_goes_on(view); i++) {
		if (i > 0)
			buffer_append_byte(&text, '\n');
		history_write_thread(&text, view->symbols, view->threads.items[i], &options);
		if (settings->backtrace)
			history_write_backtrace(&text, view->symbols, view->threads.items[i], 0,
						&(core_frames){0});
		view_flush(view, &text);
	}
	return NULL;
}

VIEW_DEFINE_RUN(run, VIEW_HISTORY, show)

static const struct option_spec specs[] = {
	{"lines", 'n', "N", option_count, offsetof(struct history_settings, lines),
	 "about N lines of finished calls for each thread (default 30)"},
	{"merge", 0, NULL, option_set, offsetof(struct history_settings, merge),
	 "interleave the threads, by the times of their system calls"},
	{"no-inlines", 0, NULL, option_set, offsetof(struct history_settings, no_inlines),
	 "leave out inlined functions"},
	{"backtrace", 0, NULL, option_set, offsetof(struct history_settings, backtrace),
	 "also list each thread's stack, rebuilt from its history"},
	{0},
};

const struct command history_command = {
	.name = "history",
	.usage = "[OPTION...] [FILE]",
	.summary = "the last calls of each thread, the crashed one first",
	.details = "Calls are listed oldest first, each with the line that it was made from.\n"
		   "`>` marks those that are still open. Repeats of a call are one line with a\n"
		   "count, such as x12, in the place of the last of them; {...} stands for\n"
		   "calls left out inside one. For a trace of the machine alone, each CPU's\n"
		   "last kernel calls and events are listed.",
	.groups = VIEW_GROUPS(specs),
	.settings_size = sizeof(struct history_settings),
	.run = run,
};
