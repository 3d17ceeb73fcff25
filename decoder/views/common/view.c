#include "decoder/views/common/view.h"

#include <fnmatch.h>
#include <inttypes.h>

#include "base/printable.h"
#include "base/units.h"
#include "decoder/calls/stored_calls.h"
#include "decoder/hits/hit_reader.h"
#include "decoder/text/describe.h"

#define AT(field) offsetof(struct view_options, field)

const struct option_spec view_file_specs[] = {
	{"sysroot", 0, "DIR", option_text, AT(sysroot),
	 "look for programs, libraries and debug files under DIR first", "TRSTUB_SYSROOT"},
	{"tid", 0, "TID,...", option_list, AT(tids),
	 "only these threads, by id or by a glob of a name"},
	{"demangle", 0, "HOW", option_text, AT(demangle), "C++ and Rust names: simple, full or no"},
	{"color", 0, "WHEN", option_text, AT(color), "auto, always or never"},
	{"no-pager", 0, NULL, option_set, AT(no_pager), "do not page the output on a terminal"},
	{0},
};

const struct option_spec view_filter_specs[] = {
	{"filter", 'F', "FUNC", option_list, AT(only),
	 "only FUNC and what it calls; FUNC is a name, a glob or a regular expression"},
	{"notrace", 'N', "FUNC", option_list, AT(never), "neither FUNC nor what it calls"},
	{"caller-filter", 'C', "FUNC", option_list, AT(callers),
	 "only the paths that lead to FUNC"},
	{"hide", 'H', "FUNC", option_list, AT(hidden), "not FUNC, but what it calls"},
	{"depth", 'D', "N", option_count, AT(depth), "at most N levels of calls"},
	{"time-filter", 't', "TIME", option_text, AT(least),
	 "only calls that took at least TIME; a plain number counts instructions"},
	{"time-range", 'r', "FROM~TO", option_text, AT(range),
	 "only this part of the run, such as 10ms~20ms or 1s~; plain numbers count each thread's "
	 "instructions"},
	{"no-libcall", 0, NULL, option_set, AT(no_libcall), "no calls into system libraries"},
	{"nest-libcall", 0, NULL, option_set, AT(nest_libcall),
	 "the calls inside system libraries and the loader too"},
	{"inlines", 0, NULL, option_set, AT(inlines), "inlined functions too"},
	{"srcline", 0, NULL, option_set, AT(srcline), "show source lines"},
	{0},
};

struct error *view_file_open(struct view_file *file, const char *path, const char *sysroot)
{
	*file = (struct view_file){.sysroot = sysroot};
	TRY(trace_open(path, &file->trace));
	if (sysroot && access(sysroot, X_OK) != 0) {
		trace_close(&file->trace);
		return error_new("--sysroot: there is no folder %s", sysroot);
	}
	file->symbols = symbols_create(file->trace, sysroot);
	vector_each(problem, &file->trace->problems)
		notice("%s: %s", path, *problem);
	if (*file->trace->recording.left_out)
		notice("%s was filtered while recording, and leaves out %s", path,
		       file->trace->recording.left_out);
	if (!file->trace->complete)
		notice("%s was cut short, and is read up to the cut", path);
	return NULL;
}

void view_file_close(struct view_file *file)
{
	symbols_destroy(&file->symbols);
	trace_close(&file->trace);
}

static bool thread_matches(const struct trace_thread *thread, const char *word)
{
	char id[16];
	snprintf(id, sizeof(id), "%d", thread->tid);
	vector_each(name, &thread->names)
		if (!fnmatch(word, *name, 0))
			return true;
	return !strcmp(word, id);
}

/* Marks the threads that a list with commas chooses. Returns the first word that matches no thread,
 * which the caller frees, or NULL. */
static char *mark_threads(const struct view *view, const char *list, bool *chosen)
{
	AUTO_FREE char *copy = xstrdup(list);
	char *unmatched = NULL;
	for (char *rest = copy, *word; (word = strsep(&rest, ","));) {
		bool found = false;
		vector_each(thread, &view->trace->threads)
			if (thread_matches(*thread, word))
				found = chosen[(*thread)->index] = true;
		if (!found && !unmatched)
			unmatched = xstrdup(word);
	}
	return unmatched;
}

/* `record --threads` records every thread at first, in case it takes a name that matches. */
static struct error *choose_threads(struct view *view)
{
	const struct trace *trace = view->trace;
	const word_list *tids = &view->options->tids;
	AUTO_FREE bool *chosen = xcalloc(trace->threads.count + 1, sizeof(*chosen));
	memset(chosen, !tids->count && !*trace->recording.threads, trace->threads.count);
	if (!tids->count && *trace->recording.threads) {
		AUTO_FREE char *unmatched = mark_threads(view, trace->recording.threads, chosen);
		if (unmatched)
			notice("no thread matched '%s' of --threads; --tid '*' shows how each "
			       "began",
			       unmatched);
	}
	vector_each(list, tids) {
		AUTO_FREE char *unmatched = mark_threads(view, *list, chosen);
		if (unmatched)
			return error_new("%s has no thread '%s'; `trview info` lists them",
					 trace->name, unmatched);
	}
	const struct trace_thread *first = trace_signalled_thread(trace);
	if (first && chosen[first->index])
		vector_push(&view->threads, first);
	vector_each(thread, &trace->threads)
		if (*thread != first && chosen[(*thread)->index])
			vector_push(&view->threads, *thread);
	vector_each(thread, &view->threads)
		view->words += trace_thread_words(*thread);
	return NULL;
}

/* Reads a time, which it converts to ticks, or a plain number of instructions. */
static struct error *parse_cost(const struct view *view, const char *text, struct cost *cost)
{
	*cost = (struct cost){0};
	if (!text[strspn(text, "0123456789")])
		return *text ? units_parse_count(text, &cost->instructions) : NULL;
	uint64_t nanoseconds;
	struct error *error = units_parse_time(text, &nanoseconds);
	if (error) {
		error->number = ERROR_USAGE;
		return error;
	}
	cost->ticks = trace_ticks(view->trace, nanoseconds);
	return NULL;
}

static struct error *parse_range(struct view *view, const char *text)
{
	const char *tilde = strchr(text, '~');
	if (!tilde)
		return usage_error("-r needs FROM~TO, such as 10ms~20ms, 1s~ or ~5ms");
	AUTO_FREE char *first = xasprintf("%.*s", (int)(tilde - text), text);
	struct cost from;
	struct cost to;
	TRY(parse_cost(view, first, &from));
	TRY(parse_cost(view, tilde + 1, &to));
	bool times = from.ticks || to.ticks;
	if (times && (from.instructions || to.instructions))
		return usage_error("-r needs two times or two counts, and '%s' mixes them", text);
	uint64_t start = times ? view->trace->start_time : 0;
	struct range range = {start + from.ticks + from.instructions,
			      tilde[1] ? start + to.ticks + to.instructions : UINT64_MAX};
	if (range.begin >= range.end)
		return usage_error("-r: the range '%s' is empty", text);
	*(times ? &view->rules.times : &view->rules.instructions) = range;
	return NULL;
}

static struct error *add_patterns(pattern_list *list, const word_list *words)
{
	vector_each(word, words)
		TRY(pattern_list_add(list, *word));
	return NULL;
}

static struct error *check_on_cpu(const struct view *view)
{
	const struct trace *trace = view->trace;
	if (!view->options->on_cpu || !view->timed || trace_has_sites(trace, 1U << SITE_OFF_CPU))
		return NULL;
	vector_each(thread, &view->threads)
		if (thread_has_stored_calls(*thread))
			return error_new(
				"%s was filtered while it was recorded, and does not say when its "
				"threads waited; for --on-cpu, record it with -E sched",
				trace->name);
	notice("--on-cpu estimates the waits in %s from its system calls; record with -E sched to "
	       "measure them",
	       trace->name);
	return NULL;
}

static struct error *make_rules(struct view *view)
{
	const struct view_options *options = view->options;
	struct call_rules *rules = &view->rules;
	*rules = (struct call_rules){.depth = options->depth,
				     .one_thread = view->threads.count == 1,
				     .no_libcall = options->no_libcall,
				     .nest_libcall = options->nest_libcall,
				     .inlines = options->inlines,
				     .on_cpu = options->on_cpu};
	TRY(add_patterns(&rules->only, &options->only));
	TRY(add_patterns(&rules->never, &options->never));
	TRY(add_patterns(&rules->callers, &options->callers));
	TRY(add_patterns(&rules->hidden, &options->hidden));
	if (options->least)
		TRY(parse_cost(view, options->least, &rules->least));
	if (rules->least.ticks && !view->timed)
		return error_new(
			"the calls in %s have no times; give -t a plain number of instructions",
			view->trace->name);
	return options->range ? parse_range(view, options->range) : NULL;
}

static struct error *choose_names(struct view *view)
{
	static const char *const modes[] = {
		[DEMANGLE_SIMPLE] = "simple", [DEMANGLE_FULL] = "full", [DEMANGLE_NO] = "no"};
	const char *wanted = view->options->demangle ? view->options->demangle : "simple";
	for (size_t i = 0; i < ARRAY_SIZE(modes); i++) {
		if (!strcmp(modes[i], wanted)) {
			symbols_set_demangle(view->symbols, i);
			return NULL;
		}
	}
	return usage_error("--demangle takes simple, full or no, and not '%s'", wanted);
}

struct error *view_init_like(struct view *other, const struct view *view,
			     const struct view_file *file)
{
	*other = (struct view){.options = view->options,
			       .trace = file->trace,
			       .symbols = file->symbols,
			       .results = file->results,
			       .timed = file->trace->recording.timed_calls,
			       .operand = view->operand,
			       .terminal = view->terminal,
			       .out = view->out};
	TRY(choose_names(other));
	TRY(choose_threads(other));
	TRY(check_on_cpu(other));
	if (view->operand)
		TRY(pattern_list_add(&other->named, view->operand));
	return make_rules(other);
}

void view_deinit(struct view *view)
{
	call_rules_deinit(&view->rules);
	pattern_list_deinit(&view->named);
	vector_deinit(&view->threads);
}

/* A lone operand that is no file is the function, if the default file is there. */
static struct error *split_operands(const struct invocation *invocation, unsigned needs,
				    const char **path, const char **operand)
{
	char **operands = invocation->operands;
	size_t count = invocation->count;
	bool has_default = access(VIEW_DEFAULT_FILE, F_OK) == 0;
	bool lone_function =
		needs & VIEW_OPERAND && count == 1 && has_default && access(operands[0], F_OK);
	if (!count && !has_default)
		return usage_error("no FILE is given, and there is no %s here", VIEW_DEFAULT_FILE);
	size_t next = count && !lone_function;
	*path = next ? operands[0] : VIEW_DEFAULT_FILE;
	*operand = needs & VIEW_OPERAND && next < count ? operands[next++] : NULL;
	if (next < count)
		return usage_error("unexpected '%s'", operands[next]);
	if (!*operand && (needs & VIEW_NEEDS_OPERAND) == VIEW_NEEDS_OPERAND)
		return usage_error("name a function");
	return NULL;
}

struct error *view_check_patterns(const struct view *view)
{
	const struct call_rules *rules = &view->rules;
	return pattern_list_check(&rules->only) ?: pattern_list_check(&rules->never) ?: pattern_list_check(&rules->callers) ?: pattern_list_check(&rules->hidden) ?: pattern_list_check(&view->named);
}

/* Names each filter that matched nothing, since an empty view would not say why it is empty. */
static void note_unmatched_filters(const struct view *view)
{
	const struct call_rules *rules = &view->rules;
	const pattern_list *lists[] = {&rules->only, &rules->never, &rules->callers,
				       &rules->hidden};
	static const char letters[] = "FNCH";
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		vector_each(pattern, lists[i])
			if (!(*pattern)->matched)
				notice("-%c '%s' matches no function that ran; `trview report` "
				       "lists them",
				       letters[i], (*pattern)->text);
}

struct error *view_run(struct invocation *invocation, unsigned needs, view_fn *show)
{
	const struct view_options *options = invocation->settings;
	struct view start = {.options = options};
	const char *path = VIEW_DEFAULT_FILE;
	TRY(split_operands(invocation, needs, &path, &start.operand));
	CLEANUP(view_file_close) struct view_file own = {0};
	const struct view_file *file = invocation->context;
	if (!file || strcmp(file->trace->name, path) != 0 ||
	    strcmp(file->sysroot ?: "", options->sysroot ?: "") != 0) {
		TRY(view_file_open(&own, path, options->sysroot));
		file = &own;
	}
	if (file->trace->recording.only_values && !(needs & VIEW_ANY_FILE))
		return error_new("%s holds values, and no history; `trstub record --from %s -o "
				 "FILE` replays it into a trace that has one",
				 path, path);
	if (needs & VIEW_HISTORY && !file->trace->version)
		return error_new(
			"%s is a plain core, with no history; `trstub run` saves one that has it",
			path);
	CLEANUP(view_deinit) struct view view = {0};
	TRY(view_init_like(&view, &start, file));
	if (needs & VIEW_BLOCKS)
		TRY(view_need_blocks(&view));
	struct terminal terminal;
	TRY(terminal_open(&terminal, options->color,
			  !options->no_pager && !(needs & VIEW_NO_PAGER)));
	view.terminal = &terminal;
	view.out = terminal.out;
	struct error *error = show(&view, invocation->settings);
	error = error ? error : view_check_patterns(&view);
	bool whole = !error && view_goes_on(&view) && !(needs & VIEW_SOME_CALLS);
	TRY(terminal_close(&terminal, error));
	if (whole)
		note_unmatched_filters(&view);
	return NULL;
}

void view_flush(const struct view *view, struct buffer *text)
{
	terminal_clear_progress(view->terminal);
	if (text->size)
		fwrite(text->data, 1, text->size, view->out);
	text->size = 0;
}

uint64_t view_amount(const struct view *view, uint64_t measure)
{
	return view->timed ? trace_nanoseconds(view->trace, measure) : measure;
}

void view_append_amount(const struct view *view, struct buffer *text, uint64_t amount)
{
	if (view->timed)
		describe_duration(text, amount);
	else
		buffer_printf(text, "%" PRIu64, amount);
}

void view_append_cost(const struct view *view, struct buffer *text, struct cost cost)
{
	view_append_amount(view, text, view_amount(view, view_measure(view, cost)));
}

uint64_t view_elapsed(const struct view *view, uint64_t time)
{
	return trace_nanoseconds(view->trace, time - MIN(time, view->trace->start_time));
}

struct error *view_need_blocks(const struct view *view)
{
	vector_each(thread, &view->threads)
		if (thread_has_stored_calls(*thread))
			return error_new("%s was filtered while it was recorded, and holds no "
					 "instructions; record it without -F, -N, -D and -t",
					 view->trace->name);
	return NULL;
}

struct error *view_no_calls(const struct view *view, const char *name)
{
	return view_check_patterns(view)
		       ?: error_new("%s has no call of '%s'; `trview report` lists the functions "
				    "that ran",
				    view->trace->name, name);
}

char *view_program_name(const struct view *view)
{
	const struct trace *trace = view->trace;
	const char *program = trace->images.count ? trace->images.items[0]->process.program : "";
	return printable(basename(*program ? program : trace->name));
}
