#include "server/replay/rerun/rerun.h"

#include <sys/mman.h>

#include "base/command.h"
#include "decoder/symbols/symbols.h"
#include "server/replay/rerun/rerun_process.h"

#define MOVE_MILLISECONDS 50

struct rerun_state {
	const struct rerun_options *options;
	struct trace *trace;
	struct symbols *symbols;
	struct tracer *tracer;
	struct recording *recording;
	struct run_recorder *run;
	struct probes *probes;
	struct player player;
	bool has_begun; /* the output is open */

	/* The program that is being replayed. */
	const struct trace_image *image;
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
	TRY(probes_check(self->probes, process));
	TRY(self->options->open(self->options->context, &fd));
	run_recorder_begin(self->run, self->tracer, self->recording, fd);
	TRY(probes_begin(self->probes, self->recording, process, self->run, NULL));
	/* No thread here really makes a system call or exits. */
	tracer_policy(self->tracer)->all_syscalls = tracer_policy(self->tracer)->exiting_events =
		false;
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
static struct error *record_image(struct rerun_state *self, bool *departed)
{
	const struct trace_image *image = self->image;
	CLEANUP(saved_log_deinit) struct saved_log log;
	struct error *error = saved_log_init(&log, self->trace, image), *fatal = NULL;
	bool from_start = !error && log.snapshots.items[0].ticks == 1 &&
			  (image->process.origin == PROCESS_LAUNCHED ||
			   image->process.origin == PROCESS_EXECUTED);
	self->process =
		(struct rerun_process){{self->trace, self->options->sysroot, image->process.program,
					!from_start, .locate = locate},
				       &self->player,
				       self->recording,
				       self->probes};
	if (!error)
		error = rerun_process_load(&self->process, &log);
	if (!error && !self->has_begun)
		fatal = begin_output(self);
	if (!error && !fatal)
		error = play_to_end(self);
	self->runs_on = error || fatal || image->values.ended ||
			(!image->next && (!image->ended || image->end.detached));
	if (!self->runs_on && image->ended && !image->values.stop)
		rerun_process_exit(&self->process, image->end.status);
	if (!error && !fatal)
		write_signals(self);
	rerun_process_deinit(&self->process);
	if (self->has_begun)
		run_recorder_observe(self->run, &(struct event){EVENT_EXITED, self->process.pid});
	self->runs_on = false;
	if (!error && image->values.ended)
		notice("the values of process %d end before it does: %s", image->process.pid,
		       image->values.ended);
	*departed |= error_report(
		error_wrap(saved_log_explain(&log, error), "process %d", image->process.pid));
	return fatal;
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
	TRY(trace_open(options->path, &self->trace));
	vector_each(problem, &self->trace->problems)
		notice("%s: %s", self->trace->name, *problem);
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

struct error *rerun(const struct rerun_options *options, bool *departed)
{
	struct rerun_state self = {options};
	struct run_recorder_options run = options->run_recorder;
	run.rewrite = rewrite;
	run.context = &self;
	self.run = run_recorder_create(&run);
	struct error *error = record_all(&self, departed);
	tracer_destroy(self.tracer);
	recording_destroy(self.recording);
	probes_destroy(&self.probes);
	struct error *failure = run_recorder_finish(self.run);
	symbols_destroy(&self.symbols);
	trace_close(&self.trace);
	error_free(error ? failure : NULL);
	return error ? error : failure;
}
