/* trstub check FILE replays each log in a file from its first snapshot to its end. */
#include <stdio.h>
#include <sys/wait.h>

#include "base/printable.h"
#include "server/commands/commands.h"
#include "server/replay/play/service.h"
#include "server/replay/saved_log.h"

/* A replay from the start reads none of the later snapshots. */
static struct error *check_later_snapshots(const struct saved_log *log)
{
	CLEANUP(buffer_deinit) struct buffer bytes = {0};
	for (size_t i = 0; i < log->count; i++)
		if (log->blocks[i].flags & VALUES_IN_SNAPSHOT)
			TRY(trace_read_body(log->trace, &log->blocks[i].body, &bytes));
	return NULL;
}

static struct error *replay(const struct saved_log *log)
{
	struct saved_log from_start = *log;
	struct replayer *replayer;
	struct past_stop stop;
	AUTO_VECTOR past_threads threads = {0};
	from_start.snapshots.count = 1;
	TRY(replayer_start(log->trace->source.fd, &from_start, &replayer));
	replayer_begin_move(replayer, (struct past_move){.from_present = true},
			    &(struct past_stops){0});
	struct error *error = replayer_end_move(replayer, &stop, &threads);
	replayer_stop(replayer);
	wait(NULL);
	return error;
}

static struct error *check_image(const struct trace *trace, const struct trace_image *image)
{
	CLEANUP(saved_log_deinit) struct saved_log log;
	TRY(saved_log_init(&log, trace, image));
	TRY(replay(&log));
	TRY(check_later_snapshots(&log));
	if (log.count < image->values.blocks.count)
		return error_new(
			"its log has a break in it, and the last whole part replays exactly");
	if (image->values.ended)
		return error_new("it replays exactly, but only up to where its recording ended: %s",
				 image->values.ended);
	return NULL;
}

struct error *check_file(const char *path, int *status)
{
	CLEANUP(trace_close) struct trace *trace = NULL;
	TRY(trace_open(path, &trace));
	vector_each(problem, &trace->problems)
		notice("%s: %s", trace->name, *problem);
	*status = trace->complete && trace->problems.count; /* A cut may look like damage. */
	bool any = false;
	vector_each(each, &trace->images) {
		const struct trace_image *image = *each;
		if (!image->values.blocks.count && !image->values.ended)
			continue;
		any = true;
		struct error *error = check_image(trace, image);
		AUTO_FREE char *program = printable(basename(image->process.program));
		printf("process %d (%s): %s\n", image->process.pid, program,
		       error             ? error->message
		       : trace->complete ? "replays exactly to its end"
					 : "replays exactly, up to where the file was cut");
		fflush(stdout);
		*status |= error != NULL;
		error_free(error);
	}
	return any ? NULL
		   : error_new("%s holds no values to replay; 'trstub run --values' and 'trstub "
			       "record --values' make files that do",
			       trace->name);
}
