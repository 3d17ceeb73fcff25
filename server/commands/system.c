#include "server/commands/system.h"

#include <errno.h>

#include "base/clock.h"
#include "server/probe/kernel/ring_reader.h"
#include "server/probe/kernel/rings.h"

static struct error *refuse_program_probes(const struct probe_options *options)
{
	CLEANUP(probe_list_deinit) probe_list list = {0};
	TRY(probe_list_read(&list, options));
	if (list.count || options->snapshot_on.count || options->slower_than.count)
		return usage_error("--system attaches to no process, so its probes are those of "
				   "the kernel; for others, add -- PROG");
	return NULL;
}

/* Blocks the signals that end a recording, and one more unless that is 0. Returns the set. */
static sigset_t reserve_signals(int extra)
{
	const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, extra ?: SIGINT};
	sigset_t set;
	sigemptyset(&set);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		/* nohup asks for this one to be left alone. */
		struct sigaction action;
		sigaction(numbers[i], NULL, &action);
		if (numbers[i] != SIGHUP || action.sa_handler != SIG_IGN || extra == SIGHUP)
			sigaddset(&set, numbers[i]);
	}
	sigprocmask(SIG_BLOCK, &set, NULL);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGPIPE, SIG_IGN);
	return set;
}

/* Returns the signal that came before the deadline, or 0. */
static int await_signal(const sigset_t *set, uint64_t deadline)
{
	uint64_t left = MIN(deadline - MIN(deadline, clock_nanoseconds()), INT64_MAX / 2);
	struct timespec timeout = {(time_t)(left / NANOSECONDS_PER_SECOND),
				   (long)(left % NANOSECONDS_PER_SECOND)};
	int number = sigtimedwait(set, NULL, &timeout);
	return MAX(number, 0);
}

static uint64_t end_of(const struct supervision *options)
{
	uint64_t now = clock_nanoseconds();
	return options->duration && options->duration < NO_DEADLINE - now ? now + options->duration
									  : NO_DEADLINE;
}

static struct error *record_machine(struct kernel *kernel, const struct supervision *options,
				    struct trace_writer *writer, const sigset_t *signals)
{
	struct chunk_sink sink = chunk_sink_to_writer(writer);
	bool tracing = probe_list_starts_tracing(&kernel->probes, true);
	TRY(rings_start(kernel, NULL));
	uint64_t start = trace_now(), end = end_of(options);
	ring_reader_describe_machine(sink, "");
	struct ring_reader *reader = ring_reader_create(
		&(struct ring_reader_options){kernel, sink, start, .tracing = &tracing});
	if (!options->duration)
		notice("recording the whole machine, until Ctrl-C");
	for (uint64_t next = 0; clock_nanoseconds() < end && !trace_writer_failure(writer) &&
				!await_signal(signals, MIN(next, end));)
		next = ring_reader_tick(reader, &kernel->folder);
	uint64_t now = trace_now();
	ring_reader_drain(reader, &kernel->folder);
	ring_reader_finish(&reader, now);
	probe_list_report_counts(&kernel->probes);
	return NULL;
}

struct error *system_record(const struct supervision *options,
			    struct error *(*open_file)(void *context, int *fd), void *context)
{
	const struct probe_options *probes = &options->probes;
	CLEANUP(flight_job_deinit) struct flight_job job = {0};
	TRY(refuse_program_probes(probes));
	TRY(kernel_create(&probes->kernel, &probes->events, &probes->probes, &job.routines, NULL,
			  &job.kernel));
	vector_each(probe, &job.kernel->probes)
		if ((*probe)->text.actions[ACTION_SNAPSHOT].asked)
			return probe_text_error(&(*probe)->text,
						(*probe)->text.actions[ACTION_SNAPSHOT].column,
						"there is no process to save; to save the "
						"machine's last moments, use trstub run --system");
	sigset_t signals = reserve_signals(0);
	int fd;
	TRY(open_file(context, &fd));
	struct trace_writer *writer = trace_writer_to_fd(fd);
	struct error *error = record_machine(job.kernel, options, writer, &signals);
	struct error *failure = trace_writer_finish(writer);
	if (error)
		error_free(failure);
	return error ?: failure;
}

struct error *flight_job_init(struct flight_job *job, struct probe_options *probes,
			      const struct flight_options *options)
{
	struct kernel_options kernel = probes->kernel;
	kernel.flight = true;
	*job = (struct flight_job){0};
	TRY(kernel_create(&kernel, &probes->events, &probes->probes, &job->routines, NULL,
			  &job->kernel));
	probes->kernel = (struct kernel_options){0};
	probes->events.count = 0;
	for (size_t i = probes->probes.count; i-- > 0;)
		if (probe_is_in_kernel(probes->probes.items[i]))
			vector_remove(&probes->probes, i);
	return flight_create(job->kernel, options, &job->flight);
}

void flight_job_deinit(struct flight_job *job)
{
	flight_destroy(&job->flight);
	kernel_destroy(job->kernel);
	routines_truncate(&job->routines, 0);
	vector_deinit(&job->routines);
	*job = (struct flight_job){0};
}

struct error *flight_job_run_alone(struct flight_job *job, const struct supervision *options,
				   int save_signal)
{
	TRY(refuse_program_probes(&options->probes));
	sigset_t signals = reserve_signals(save_signal);
	TRY(flight_start(job->flight));
	notice("keeping the machine's latest events; to save them, run: kill -%d %d", save_signal,
	       getpid());
	const char *reason = "--duration is over";
	for (uint64_t end = end_of(options); clock_nanoseconds() < end;) {
		uint64_t next = flight_tick(job->flight);
		int number = await_signal(&signals, MIN(next, end));
		if (number == save_signal) {
			flight_save(job->flight, "snapshot, as a signal to trstub asked");
		} else if (number) {
			reason = "trstub was interrupted";
			break;
		}
	}
	flight_finish_watching(job->flight);
	flight_save(job->flight, reason);
	return NULL;
}
