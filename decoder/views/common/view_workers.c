/* Reads the calls of a view's threads, on as many CPUs as the view can use. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "decoder/views/common/view.h"

#define MAX_WORKERS 16

struct view_work {
	const struct view *view;
	unsigned reading;
	size_t pieces;
	atomic_size_t pieces_done;
	atomic_size_t next_thread;
	atomic_bool stopped;
};

struct view_worker {
	struct view_work *work;
	struct call_sink sink;
	bool leads; /* Only the leading worker deals with the terminal. */
	bool running;
	pthread_t thread;
};

static size_t usable_cpus(const struct view *view)
{
	cpu_set_t cpus;
	/* Inlined functions, and the stacks of a core, are read through libdw, which has no locks.
	 */
	if (view->rules.inlines || view->trace->core ||
	    sched_getaffinity(0, sizeof(cpus), &cpus) != 0)
		return 1;
	return MIN((size_t)CPU_COUNT(&cpus), MAX_WORKERS);
}

struct call_source view_call_source(const struct view *view, const struct trace_thread *thread,
				    unsigned reading)
{
	struct call_source source = {view->symbols,
				     thread,
				     &view->rules,
				     .blocks = reading & READ_BLOCKS,
				     .values = view->values,
				     .coarse = (reading & READ_COARSE) == READ_COARSE,
				     .spacing = view->spacing,
				     .skips = reading & READ_SKIPS,
				     .sums = (reading & READ_SUMS) == READ_SUMS};
	/* Each thread has its share of the CPUs. A sink that shows source lines uses libdw. */
	if (source.skips && view->words && (source.sums || !view->options->srcline)) {
		uint64_t share = usable_cpus(view) * trace_thread_words(thread);
		source.helpers = MAX((share + view->words / 2) / view->words, 1) - 1;
	}
	return source;
}

static void read_thread(struct view_worker *worker, const struct trace_thread *thread)
{
	struct view_work *work = worker->work;
	const struct view *view = work->view;
	struct call_source source = view_call_source(view, thread, work->reading);
	source.reads_ahead = true;
	CLEANUP(call_reader_close)
	struct call_reader *reader = call_reader_open(&source, worker->sink);
	size_t counted = 0;
	for (bool more = true; more && !work->stopped;) {
		more = call_reader_advance(reader, VIEW_BATCH);
		size_t opened = call_reader_flow(reader)->next_piece;
		work->pieces_done += opened - counted;
		counted = opened;
		if (worker->leads) {
			terminal_show_progress(view->terminal, work->pieces_done, work->pieces);
			work->stopped = !view_goes_on(view);
		}
	}
}

static void *run_worker(void *context)
{
	struct view_worker *worker = context;
	struct view_work *work = worker->work;
	for (size_t i; !work->stopped && (i = work->next_thread++) < work->view->threads.count;)
		if (thread_has_calls(work->view->threads.items[i]))
			read_thread(worker, work->view->threads.items[i]);
	return NULL;
}

/* Shows progress and watches for Ctrl-C while another worker finishes. */
static void await_worker(struct view_worker *worker)
{
	struct view_work *work = worker->work;
	for (;;) {
		uint64_t end = clock_read(CLOCK_REALTIME) + NANOSECONDS_PER_SECOND / 10;
		struct timespec until = {(time_t)(end / NANOSECONDS_PER_SECOND),
					 (long)(end % NANOSECONDS_PER_SECOND)};
		if (pthread_timedjoin_np(worker->thread, NULL, &until) == 0)
			return;
		terminal_show_progress(work->view->terminal, work->pieces_done, work->pieces);
		work->stopped = !view_goes_on(work->view);
	}
}

void view_read_calls_parallel(const struct view *view, struct call_sink sink, size_t stride,
			      size_t count, unsigned reading)
{
	struct view_work work = {view, reading};
	vector_each(thread, &view->threads)
		work.pieces += (*thread)->pieces.count;
	AUTO_FREE struct view_worker *workers = xcalloc(count, sizeof(*workers));
	for (size_t i = 0; i < count; i++) {
		workers[i] = (struct view_worker){
			&work, {sink.take, (char *)sink.context + i * stride}, .leads = i == 0};
		if (i > 0)
			workers[i].running =
				!pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]);
	}
	run_worker(workers);
	for (size_t i = 1; i < count; i++)
		if (workers[i].running)
			await_worker(&workers[i]);
	terminal_clear_progress(view->terminal);
}

void view_read_calls(const struct view *view, struct call_sink sink, unsigned reading)
{
	view_read_calls_parallel(view, sink, 0, 1, reading);
}

size_t view_worker_count(const struct view *view)
{
	return MAX(1, MIN(usable_cpus(view), view->threads.count));
}
