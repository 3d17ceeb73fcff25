/* trstub check FILE replays each log in a file from its first snapshot to its end. */
#include <stdio.h>

#include "base/printable.h"
#include "server/commands/commands.h"
#include "server/replay/play/verify.h"

/* Whether the parts hold all the program's blocks, and each but the first begins a log. A log that
 * was just being begun when the file was cut does not count. */
static bool is_unbroken(const saved_logs *parts, const struct trace *trace,
			const struct trace_values *values)
{
	size_t blocks = 0;
	vector_each(log, parts) {
		if (log->blocks != values->blocks.items + blocks ||
		    (blocks && !log->blocks[0].begins_log))
			return false;
		blocks += log->count;
	}
	return blocks == values->blocks.count ||
	       (!trace->complete && values->blocks.items[blocks].begins_log);
}

/* Stores the number of parts. */
static struct error *check_image(const struct trace *trace, const struct trace_image *image,
				 size_t *count)
{
	CLEANUP(saved_logs_deinit) saved_logs parts = {0};
	TRY(saved_logs_find(&parts, trace, image));
	*count = parts.count;
	vector_each(log, &parts)
		TRY(verify_log(log));
	if (!is_unbroken(&parts, trace, &image->values))
		return error_new("its log has a break in it, and what is whole replays exactly");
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
		size_t parts = 0;
		struct error *error = check_image(trace, image, &parts);
		AUTO_FREE char *program = printable(basename(image->process.program));
		printf("process %d (%s): %s", image->process.pid, program,
		       error             ? error->message
		       : trace->complete ? "replays exactly to its end"
					 : "replays exactly, up to where the file was cut");
		if (!error && parts > 1)
			printf(", in %zu parts: its past was begun afresh between them", parts);
		putchar('\n');
		fflush(stdout);
		*status |= error != NULL;
		error_free(error);
	}
	return any ? NULL
		   : error_new("%s holds no values to replay; 'trstub run --values' and 'trstub "
			       "record --values' make files that do",
			       trace->name);
}
