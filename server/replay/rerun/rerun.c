#include "server/replay/rerun/rerun.h"

#include <sys/mman.h>

#include "base/command.h"
#include "decoder/symbols/symbols.h"
#include "server/replay/rerun/rerun_process.h"

#define MOVE_MILLISECONDS 50

struct rerun_state {
	const struct rerun_options *options;
	const struct trace *trace;
	const struct saved_log *only; /* the one part that is recorded, or NULL */
	uint64_t from_ticks;          /* of that part */
	struct symbols *symbols;
	struct tracer *tracer;
	struct recording *recording;
	struct run_recorder *run;
	struct probes *probes;
	struct player player;
	bool has_begun; /* the output is open */

	/* The program that is being replayed. */
	const struct trace_image *image;
	bool is_later_part; /* of its values; see saved_log.h */
	struct rerun_process process;
	bool runs_on; /* its threads are being let go, and did not end here */
};

static const char *locate(struct stand_in *stand_in, const char *path)
{
	struct rerun_state *self = CONTAINER_OF(stand_in, struct rerun_state, process.stand_in);
	vector_each(mapping, &self->image->mappings) {
		const struct module *module =
			strcmp(mapping->path, path) != 0
				? NULL
				: symbols_module(self->symbols, self->image, mapping);
		if (module && module->state == MODULE_FOUND)
			return module->file;
	}
	return NULL;
}

static const char *name_of_thread(const struct rerun_state *self, pid_t tid)
{
	const struct trace_thread *thread = trace_find_thread(self->trace, tid);
	if (!thread)
		thread = trace_find_thread(self->trace, self->image->process.pid);
	return thread && !self->image->next ? trace_thread_name(thread)
					    : basename(self->image->process.program);
}

/* Makes a chunk about the replay process into one about the program. */
static bool rewrite(void *context, struct chunk *chunk)
{
	const struct rerun_state *self = context;
	const struct trace_image *image = self->image;
	uint64_t now = trace_now();
	switch (chunk->type) {
	case CHUNK_RECORDING:
		chunk->recording.reason = "a replay, whose times are not those of the first run";
		return true;
	case CHUNK_PROCESS:
		chunk->process = image->process;
		chunk->process.time = now;
		if (self->is_later_part)
			chunk->process.origin = PROCESS_ATTACHED;
		return true;
	case CHUNK_PROCESS_END:
		chunk->process_end = image->end;
		chunk->process_end.time = now;
		return image->ended && !self->runs_on;
	case CHUNK_THREAD:
	case CHUNK_THREAD_END:
		chunk->thread.pid = image->process.pid;
		chunk->thread.tid = rerun_process_tid(&self->process, chunk->thread.tid);
		chunk->thread.name = name_of_thread(self, chunk->thread.tid);
		return chunk->type == CHUNK_THREAD || !self->runs_on;
	case CHUNK_MAP:
	case CHUNK_UNMAP:
		chunk->map.pid = image->process.pid;
		return true;
	case CHUNK_STACK:
		chunk->stack.tid = rerun_process_tid(&self->process, chunk->stack.tid);
		return true;
	case CHUNK_HITS:
		chunk->hits.tid = rerun_process_tid(&self->process, chunk->hits.tid);
		return true;
	default:
		return chunk->type != CHUNK_THREAD_NAME;
	}
}

/* The new trace is then of use wherever the old one was. */
static void copy_packed_files(struct rerun_state *self)
{
	CLEANUP(buffer_deinit) struct buffer bytes = {0};
	vector_each(file, &self->trace->files) {
		struct chunk chunk = {CHUNK_FILE, .file = file->about};
		chunk.file.offset = 0;
		vector_each(part, &file->parts) {
			if (error_report(trace_read_body(self->trace, part, &bytes)))
				break;
			chunk.body = bytes_of(&bytes);
			chunk_sink_take(run_recorder_chunks(self->run), &chunk);
			chunk.file.offset += bytes.size;
		}
	}
}

static struct error *begin_output(struct rerun_state *self)
{
	struct process *process = self->player.now.process;
	int fd = -1;
	/* Looking for the program gives a notice if it is missing, which is why a probe would fail.
	 */
	if (probe_options_ask(self->options->probes))
		locate(&self->process.stand_in, self->image->process.program);
	TRY(probes_check(self->probes, process));
	TRY(self->options->open(self->options->context, &fd));
	run_recorder_begin(self->run, self->tracer, self->recording, fd);
	TRY(probes_begin(self->probes, self->recording, process, self->run, NULL));
	/* No thread here really makes a system call or exits. */
	tracer_policy(self->tracer)->all_syscalls = tracer_policy(self->tracer)->exiting_events =
		false;
	if (!self->only)
		copy_packed_files(self);
	self->has_begun = true;
	return NULL;
}

static struct error *play_to_end(struct rerun_state *self)
{
	TRY(rerun_process_begin(&self->process));
	for (struct play_outcome outcome = {0};
	     outcome.stop.reason != PAST_END && !run_recorder_failure(self->run);) {
		TRY(player_move(&self->player,
				(struct play_move){POSITION_END, .milliseconds = MOVE_MILLISECONDS},
				&outcome));
		probes_tick(self->probes);
		run_recorder_tick(self->run);
	}
	return NULL;
}

static void write_signals(struct rerun_state *self)
{
	vector_each(thread, &self->trace->threads) {
		struct chunk chunk = {CHUNK_SIGNAL, .signal = (*thread)->signal};
		chunk.signal.time = trace_now();
		if (chunk.signal.number && (*thread)->pid == self->image->process.pid &&
		    !self->image->next)
			chunk_sink_take(run_recorder_chunks(self->run), &chunk);
	}
}

/* Fails only if nothing more can be recorded. */
static struct error *record_part(struct rerun_state *self, const struct saved_log *log,
				 bool *departed)
{
	const struct trace_image *image = self->image;
	bool from_start = log->snapshots.items[0].ticks == 1 && !self->is_later_part &&
			  !self->from_ticks &&
			  (image->process.origin == PROCESS_LAUNCHED ||
			   image->process.origin == PROCESS_EXECUTED);
	self->process =
		(struct rerun_process){{self->trace, self->options->sysroot, image->process.program,
					!from_start, .locate = locate},
				       &self->player,
				       self->recording,
				       self->probes};
	struct error *error = rerun_process_load(&self->process, log), *fatal = NULL;
	if (!error && self->from_ticks)
		error = rerun_process_skip(&self->process, self->from_ticks);
	if (!error && !self->has_begun)
		fatal = begin_output(self);
	if (!error && !fatal)
		error = play_to_end(self);
	self->runs_on = error || fatal || !log->is_last || image->values.ended ||
			(!image->next && (!image->ended || image->end.detached));
	if (!self->runs_on && image->ended && !log->is_stopped)
		rerun_process_exit(&self->process, image->end.status);
	if (!error && !fatal && log->is_last)
		write_signals(self);
	rerun_process_deinit(&self->process);
	if (self->has_begun)
		run_recorder_observe(self->run, &(struct event){EVENT_EXITED, self->process.pid});
	self->runs_on = false;
	if (!error && log->is_last && image->values.ended)
		notice("the values of process %d end before it does: %s", image->process.pid,
		       image->values.ended);
	*departed |= error_report(
		error_wrap(saved_log_explain(log, error), "process %d", image->process.pid));
	return fatal;
}

static struct error *record_image(struct rerun_state *self, bool *departed)
{
	CLEANUP(saved_logs_deinit) saved_logs parts = {0};
	*departed |= error_report(saved_logs_find(&parts, self->trace, self->image));
	if (parts.count > 1)
		notice("the values of process %d are in %zu parts, and what it did between them is "
		       "missing",
		       self->image->process.pid, parts.count);
	vector_each(log, &parts) {
		self->is_later_part = log != parts.items;
		TRY(record_part(self, log, departed));
	}
	return NULL;
}

static struct error *record_all(struct rerun_state *self, bool *departed)
{
	const struct rerun_options *options = self->options;
	TRY(probes_create(options->probes, &self->probes));
	if (probes_snapshots_wanted(self->probes, 1))
		return usage_error("a replay saves no cores; to look at that moment, stop there in "
				   "'trstub gdb --core'");
	vector_each(event, &options->probes->events)
		if (strcmp(*event, "syscalls") != 0)
			return usage_error("the kernel has no part in a replay; of -E, only "
					   "syscalls goes with --from");
	self->symbols = symbols_create(self->trace, options->sysroot);
	struct recording_options recording = options->recording;
	recording.needs |= RECORDER_TRANSLATES;
	recording.no_cache = true;
	recording.sink = run_recorder_sink(self->run);
	TRY(tracer_create(&self->tracer));
	TRY(recording_create(self->tracer, &recording, &self->recording));
	if (!recording_can(self->recording, RECORDER_TRANSLATES))
		return error_new("--from needs the soft recorder");
	player_join(&self->player, self->tracer);
	signal(SIGXFSZ, SIG_IGN);
	if (self->only)
		return record_part(self, self->only, departed);
	vector_each(image, &self->trace->images) {
		self->image = *image;
		if ((*image)->values.blocks.count &&
		    !(self->has_begun && run_recorder_failure(self->run)))
			TRY(record_image(self, departed));
	}
	if (!self->has_begun && !*departed)
		return error_new("%s holds no values to replay; 'trstub run --values' and 'trstub "
				 "record --values' make files that do",
				 self->trace->name);
	if (self->has_begun)
		probes_report(self->probes);
	return NULL;
}

static struct error *record(struct rerun_state self, bool *departed)
{
	struct run_recorder_options run = self.options->run_recorder;
	run.rewrite = rewrite;
	run.context = &self;
	self.run = run_recorder_create(&run);
	struct error *error = record_all(&self, departed);
	tracer_destroy(self.tracer);
	recording_destroy(self.recording);
	probes_destroy(&self.probes);
	struct error *failure = run_recorder_finish(self.run);
	symbols_destroy(&self.symbols);
	error_free(error ? failure : NULL);
	return error ? error : failure;
}

struct error *rerun(const struct rerun_options *options, bool *departed)
{
	CLEANUP(trace_close) struct trace *trace = NULL;
	TRY(trace_open(options->path, &trace));
	vector_each(problem, &trace->problems)
		notice("%s: %s", trace->name, *problem);
	return record((struct rerun_state){options, trace}, departed);
}

struct error *rerun_part(const struct rerun_options *options, const struct trace_image *image,
			 const struct saved_log *log, uint64_t from_ticks)
{
	return record((struct rerun_state){options, log->trace, log, from_ticks, .image = image},
		      &(bool){false});
}
