/* trstub record keeps a whole run in a trace file. */
#include "server/commands/record.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/close_later.h"
#include "base/units.h"
#include "server/commands/commands.h"
#include "server/commands/system.h"
#include "server/commands/until_failure.h"
#include "server/replay/rerun/rerun.h"
#include "server/save/output.h"

#define DEFAULT_NAME "trstub.trace"
/* In a whole run, history only passes through a thread's own log, and a small log stays in the
 * CPU's cache. */
#define PASSING_BYTES (128 << 10)

static struct error *begin(struct supervisor *supervisor)
{
	struct record_job *job = CONTAINER_OF(supervisor, struct record_job, supervisor);
	if (job->opening)
		TRY(job->opening(job));
	run_recorder_begin(supervisor->run_recorder, supervisor->tracer, supervisor->recording,
			   job->fd);
	return NULL;
}

static void report_cut(struct record_job *job, int cause, const char *sequel)
{
	if (!job->cut)
		notice("cannot write %s: %s. The trace is cut here%s. To make a smaller one, use "
		       "%s",
		       job->name, strerror(cause), sequel,
		       job->run_recorder.values ? "trstub run --values"
		       : job->opening           ? "--no-time, -F, -D or -t"
						: "--no-time");
	job->cut = true;
}

static void end(struct supervisor *supervisor)
{
	struct record_job *job = CONTAINER_OF(supervisor, struct record_job, supervisor);
	struct error *failure = run_recorder_finish(job->run);
	if (failure)
		report_cut(job, failure->number, "");
	error_free(failure);
}

static uint64_t tick(struct supervisor *supervisor)
{
	struct record_job *job = CONTAINER_OF(supervisor, struct record_job, supervisor);
	if (job->cut)
		return NO_DEADLINE;
	uint64_t next = run_recorder_tick(supervisor->run_recorder);
	if (!run_recorder_failure(supervisor->run_recorder))
		return next;
	report_cut(job, run_recorder_failure(supervisor->run_recorder),
		   ", and the program runs on unrecorded");
	struct tracer *tracer = supervisor->tracer;
	for (struct process *process = NULL; (process = tracer_next_process(tracer, process));) {
		process_pause(process);
		for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));)
			recording_stop(supervisor->recording, thread);
	}
	if (supervisor->attached)
		supervisor->stop_reason = "the trace is cut";
	return 0;
}

static struct error *open_for_system(void *context, int *fd)
{
	struct record_job *job = context;
	if (job->opening)
		TRY(job->opening(job));
	*fd = job->fd;
	return NULL;
}

/* Kernel calls find their places among the program's by time, and need all of those calls. */
static struct error *check_kernel_calls(const struct record_job *job)
{
	if (!job->supervision->probes.kernel.depth)
		return NULL;
	if (!job->run_recorder.timed_calls)
		return usage_error("-K places the kernel's calls by time; leave out --no-time");
	return job->run_recorder.filter
		       ? usage_error(
				 "-K needs all of the program's calls; give the filters to trview")
		       : NULL;
}

struct error *record_whole_run(struct record_job *job)
{
	TRY(check_kernel_calls(job));
	if (job->supervision->probes.kernel.system && !job->argv[0] &&
	    !job->supervision->pids.count)
		return system_record(job->supervision, open_for_system, job);
	struct run_recorder *run = job->run = run_recorder_create(&job->run_recorder);
	job->supervisor = (struct supervisor){run, .begin = begin, .end = end, .tick = tick};
	/* Buffers of a megabyte or so pass from thread to thread. Getting fresh pages for each
	 * buffer would cost more than filling them. */
	mallopt(M_MMAP_THRESHOLD, 4 << 20);
	mallopt(M_TRIM_THRESHOLD, 16 << 20);
	if (!job->supervision->recording.size)
		job->supervision->recording.size = PASSING_BYTES;
	job->supervision->recording.sink = run_recorder_sink(run);
	return supervise(&job->supervisor, job->supervision, job->argv);
}

int record_end_like(const struct record_job *job)
{
	return job->supervisor.ended ? supervisor_end_like(&job->supervisor) : job->cut;
}

struct record_settings {
	struct supervision supervision;
	const char *output;
	const char *from;
	const char *sysroot;
	uint64_t most_runs; /* under --until-failure; otherwise 0 */
	bool no_time;
	word_list only;
	word_list never;
	uint64_t depth;
	const char *least;
	bool no_libcall;
	bool nest_libcall;
};

struct file_job {
	struct record_job job;
	struct output output;
	struct staged_file file;
	struct record_filter_rules rules;
	uint64_t run; /* its number under --until-failure; otherwise 0 */
};

static struct error *name_file(struct file_job *self)
{
	const char *name = self->output.name;
	AUTO_FREE char *old = xasprintf("%s.old", name);
	struct stat status;
	if (self->file.temporary && lstat(name, &status) == 0 && S_ISREG(status.st_mode)) {
		/* The program would wait while the trace before that one is deleted. And when a
		 * rename replaces a file, ext4 first starts to write the other one out. */
		int oldest = open(old, O_PATH | O_NOFOLLOW | O_CLOEXEC);
		unlink(old);
		int cause = rename(name, old) < 0 ? errno : 0;
		close_later(oldest);
		if (cause)
			return error_errno(cause, "cannot keep the earlier %s as %s", name, old);
	}
	AUTO_FREE char *path = NULL;
	return output_name(&self->output, &self->file, 0, &path);
}

/* The file has its name from the start, so that it can be found if trstub is killed, unless it may
 * not be wanted. This function runs only once there is a process, so a program that cannot be
 * started leaves the earlier trace alone. */
static struct error *open_file(struct record_job *job)
{
	struct file_job *self = CONTAINER_OF(job, struct file_job, job);
	TRY(output_begin(&self->output, &self->file));
	job->fd = self->file.fd;
	return self->run ? NULL : name_file(self);
}

static struct error *keep_if_failed(struct file_job *self)
{
	if (!self->job.supervisor.status)
		return NULL;
	TRY(name_file(self));
	notice("run %" PRIu64 " failed, and is kept in %s", self->run, self->output.name);
	return NULL;
}

static struct error *choose_file(struct output *output, const char *path)
{
	TRY(output_init(output, path ? path : DEFAULT_NAME));
	if (output->name)
		return NULL;
	AUTO_FREE char *inside = xasprintf("%s" DEFAULT_NAME, output->folder);
	output_deinit(output);
	return output_init(output, inside);
}

static struct error *add_patterns(pattern_list *list, const word_list *words, char letter,
				  struct buffer *text)
{
	vector_each(word, words) {
		TRY(pattern_list_add(list, *word));
		buffer_printf(text, " -%c %s", letter, *word);
	}
	return NULL;
}

static struct error *read_least(const struct record_settings *settings,
				struct record_filter_rules *rules)
{
	const char *text = settings->least;
	if (*text && !text[strspn(text, "0123456789")])
		return units_parse_count(text, &rules->calls.least.instructions);
	if (settings->no_time)
		return error_new("with --no-time, give a plain number of instructions");
	return units_parse_time(text, &rules->least_nanoseconds);
}

/* Fills `rules` from the options. `text` gets the filters as they would be typed, and stays empty
 * if there are none. */
static struct error *read_filters(const struct record_settings *settings,
				  struct record_filter_rules *rules, struct buffer *text)
{
	struct call_rules *calls = &rules->calls;
	TRY(add_patterns(&calls->only, &settings->only, 'F', text));
	TRY(add_patterns(&calls->never, &settings->never, 'N', text));
	rules->sysroot = settings->sysroot;
	calls->depth = settings->depth;
	calls->no_libcall = settings->no_libcall;
	calls->nest_libcall = settings->nest_libcall;
	if (settings->depth)
		buffer_printf(text, " -D %" PRIu64, settings->depth);
	if (settings->least) {
		TRY(error_wrap(read_least(settings, rules), "-t"));
		buffer_printf(text, " -t %s", settings->least);
	}
	if (settings->no_libcall)
		buffer_append_text(text, " --no-libcall");
	else if (settings->nest_libcall && text->size)
		buffer_append_text(text, " --nest-libcall");
	return NULL;
}

static void file_job_deinit(struct file_job *self)
{
	staged_file_close(&self->file);
	output_deinit(&self->output);
	call_rules_deinit(&self->rules.calls);
}

static struct error *check_from(const struct record_settings *settings,
				const struct invocation *invocation)
{
	const struct supervision *live = &settings->supervision;
	if (invocation->count || live->pids.count || live->duration || live->no_children ||
	    live->threads || live->values)
		return usage_error("--from takes no program, process, --threads or --values");
	return NULL;
}

static struct error *open_for_replay(void *job, int *fd)
{
	TRY(open_file(job));
	*fd = ((struct record_job *)job)->fd;
	return NULL;
}

static struct error *record_replay(const struct record_settings *settings, struct record_job *job,
				   int *status)
{
	struct stat from, to;
	if (stat(settings->from, &from) == 0 && stat(job->name, &to) == 0 &&
	    from.st_dev == to.st_dev && from.st_ino == to.st_ino)
		return usage_error(
			"%s would be replaced by its own replay; name another file with -o",
			settings->from);
	struct rerun_options options = {settings->from,
					settings->sysroot,
					settings->supervision.recording,
					&settings->supervision.probes,
					job->run_recorder,
					open_for_replay,
					job};
	options.recording.size = options.recording.size ?: PASSING_BYTES;
	bool departed = false;
	TRY(rerun(&options, &departed));
	*status = departed;
	return NULL;
}

static struct error *run_record(struct invocation *invocation)
{
	struct record_settings *settings = invocation->settings;
	settings->supervision.values |= settings->supervision.chaos;
	TRY(settings->from ? check_from(settings, invocation)
			   : supervision_check(&settings->supervision, invocation));
	/* -E has checks of its own. */
	struct probe_options without_events = settings->supervision.probes;
	without_events.events.count = 0;
	if ((settings->from || settings->supervision.values) &&
	    probe_options_need_kernel(&without_events))
		return usage_error("-K, --system and kernel probes need a live run, without "
				   "--values or --from");
	if (settings->most_runs && !invocation->count)
		return usage_error("--until-failure needs a program to run");
	if (settings->sysroot && !settings->from)
		return usage_error("--sysroot goes with --from");
	CLEANUP(file_job_deinit) struct file_job self = {.file.fd = -1};
	CLEANUP(buffer_deinit) struct buffer filters = {0};
	TRY(as_usage_error(read_filters(settings, &self.rules, &filters)));
	const struct probe_options *probes = &settings->supervision.probes;
	if (filters.size && settings->no_time &&
	    (probes->automatic || probes->arguments.count || probes->results.count))
		return usage_error(
			"with a filter, values find their calls by time; leave out --no-time");
	bool values = settings->supervision.values;
	if (values && (filters.size || probe_options_ask(probes)))
		return usage_error("with --values, probes and filters come afterwards: give them "
				   "to 'trstub record --from FILE'");
	AUTO_FREE char *left_out = xasprintf("the instructions, and the calls that did not pass%s",
					     buffer_text(&filters));
	TRY(choose_file(&self.output, settings->output));
	self.job = (struct record_job){
		&settings->supervision,
		invocation->operands,
		{!settings->no_time && !values, filters.size ? &self.rules : NULL,
		 filters.size ? left_out : NULL, settings->supervision.threads, values},
		.name = self.output.name,
		.opening = open_file};
	if (settings->from)
		return record_replay(settings, &self.job, &invocation->status);
	if (settings->most_runs && self.output.stream >= 0)
		return usage_error("--until-failure needs a file to write, and %s is not one",
				   self.output.name);
	if (settings->most_runs)
		TRY(until_failure(settings->most_runs, &self.run, &invocation->status));
	if (settings->most_runs && !self.run)
		return NULL;
	TRY(record_whole_run(&self.job));
	if (self.run)
		TRY(keep_if_failed(&self));
	invocation->status = record_end_like(&self.job);
	return NULL;
}

static struct error *option_runs(const char *text, void *field)
{
	*(uint64_t *)field = UINT64_MAX;
	if (text)
		TRY(option_count(text, field));
	return *(uint64_t *)field ? NULL : error_new("give 1 or more");
}

#define FIELD(name) .offset = offsetof(struct record_settings, name)

static const struct option_spec specs[] = {
	{"output", 'o', "FILE", option_text, FIELD(output),
	 "by default " DEFAULT_NAME "; an earlier one is kept as FILE.old"},
	{"threads", 0, "GLOB", option_text, FIELD(supervision.threads),
	 "record only the threads whose name or id matches"},
	{"no-time", 0, NULL, option_set, FIELD(no_time), "leave out the times of calls, for speed"},
	{"values", 0, NULL, option_set, FIELD(supervision.values),
	 "keep all that the run takes from outside, so that GDB can replay it with variables"},
	{"until-failure", 0, "N", option_runs, FIELD(most_runs),
	 "run the program until it fails, at most N times, and keep only that run",
	 .optional = true},
	{"from", 0, "FILE", option_text, FIELD(from),
	 "record the replay of a core or a trace that holds values, in place of a live run"},
	{"sysroot", 0, "DIR", option_text, FIELD(sysroot),
	 "with --from: look for its programs and libraries under DIR first"},
	{0},
};

static const struct option_spec filter_specs[] = {
	{"filter", 'F', "FUNC", option_list, FIELD(only),
	 "only FUNC and what it calls; FUNC is a name, a glob or a regular expression"},
	{"notrace", 'N', "FUNC", option_list, FIELD(never), "neither FUNC nor what it calls"},
	{"depth", 'D', "N", option_count, FIELD(depth), "at most N levels of calls"},
	{"time-filter", 't', "TIME", option_text, FIELD(least),
	 "only calls that took at least TIME; a plain number counts instructions"},
	{"no-libcall", 0, NULL, option_set, FIELD(no_libcall), "no calls into system libraries"},
	{"nest-libcall", 0, NULL, option_set, FIELD(nest_libcall),
	 "let the calls inside system libraries pass too"},
	{0},
};

static const struct option_group groups[] = {
	{"Recording", specs},
	{NULL, chaos_option_specs, offsetof(struct record_settings, supervision.chaos)},
	{NULL, attach_option_specs, offsetof(struct record_settings, supervision)},
	{NULL, recorder_option_specs, offsetof(struct record_settings, supervision.recording)},
	{"Probes and events", probe_record_option_specs,
	 offsetof(struct record_settings, supervision.probes)},
	{NULL, probe_option_specs, offsetof(struct record_settings, supervision.probes)},
	{"The kernel", probe_kernel_option_specs,
	 offsetof(struct record_settings, supervision.probes)},
	{"Keeping less (the file then holds calls, and no instructions)", filter_specs},
	{0},
};

const struct command record_command = {
	.name = "record",
	.usage = "[OPTION...] -- PROG [ARG...]\n"
		 "[OPTION...] -p PID\n"
		 "[OPTION...] --system\n"
		 "[OPTION...] --from FILE",
	.summary = "keep a whole run in a trace file, for trview",
	.details = "It holds everything that a program, its threads and its children run. Read\n"
		   "it with 'trview replay', 'trview report' and the rest.\n"
		   "\n"
		   "trstub ends as the program does, with its exit status or its signal. With -p,\n"
		   "Ctrl-C detaches, and the process runs on.",
	.groups = groups,
	.order = OPTIONS_FIRST,
	.settings_size = sizeof(struct record_settings),
	.run = run_record,
};
