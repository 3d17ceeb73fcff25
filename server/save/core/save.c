#include "server/save/core/save.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/printable.h"
#include "base/shell.h"
#include "base/units.h"
#include "decoder/text/history.h"
#include "server/replay/capture/capture.h"
#include "server/save/chunks.h"

/* The values end at the moment that the core shows first. */
static struct error *write_values(struct saved_core *saved, const struct snapshot *snapshot, int fd)
{
	const struct thread_past *shown =
		snapshot->ended_first ?: snapshot_past_of(snapshot, snapshot->thread);
	uint64_t before = saved->file.size;
	lseek(fd, 0, SEEK_END); /* A pipe is at its end already. */
	if (!saved->file.cut)
		TRY(capture_save(thread_process(snapshot->thread), shown ? shown->values_mark : 0,
				 fd, &saved->file.size));
	saved->has_values = saved->file.size != before;
	return NULL;
}

static struct error *write_core(struct saved_core *saved, const struct snapshot *snapshot,
				struct output *output)
{
	CLEANUP(staged_file_close) struct staged_file file;
	TRY(output_begin(output, &file));
	TRY(dump_write(file.fd, output->hurried, snapshot, bytes_of(&saved->trace), &saved->file));
	TRY(write_values(saved, snapshot, file.fd));
	/* A network file system may report that it is full only when a descriptor is closed. */
	int copy = dup(file.fd);
	if (copy >= 0 && close(copy) < 0)
		return error_errno(errno, "a write failed");
	return output_name(output, &file, process_pid(thread_process(snapshot->thread)),
			   &saved->path);
}

struct error *save_core(struct saved_core *saved, struct core_trace *core_trace,
			const struct recording *recording, const struct snapshot *snapshot,
			struct output *output)
{
	core_trace_write(core_trace, recording, snapshot, &saved->trace);
	struct error *error = write_core(saved, snapshot, output);
	if (output->name)
		return error_wrap(error, "cannot save the core as %s", output->name);
	return error_wrap(error, "cannot save the core in %s",
			  *output->folder ? output->folder : "the current folder");
}

const char *saved_core_lack(const struct saved_core *saved, const struct snapshot *snapshot)
{
	if (saved->file.cut == CUT_BY_SIGTERM)
		return ", cut short: trstub was told to end while the memory was being saved";
	if (saved->file.cut)
		return ", cut short: the process was killed while its memory was being saved";
	if (saved->file.left_out)
		return ", without the shared pages that the process had not used";
	if (saved->has_values)
		return ", with values";
	return snapshot->without_memory ? ", without memory" : "";
}

void saved_core_deinit(struct saved_core *saved)
{
	buffer_deinit(&saved->trace);
	free(saved->path);
}

/* Opens the core, which has the registers and the memory, or else the trace that was meant for
 * it. */
static struct error *open_saved(const struct saved_core *saved, struct trace **trace)
{
	struct stat status;
	if (saved->path && lstat(saved->path, &status) == 0 && S_ISREG(status.st_mode) &&
	    !error_report(trace_open(saved->path, trace)))
		return NULL;
	return trace_open_memory("the history", saved->trace.data, saved->trace.size, trace);
}

static void print_last_calls(const struct saved_core *saved, const struct snapshot *snapshot)
{
	CLEANUP(trace_close) struct trace *trace = NULL;
	if (error_report(open_saved(saved, &trace)))
		return;
	AUTO_FREE char *root = foreign_root(thread_tid(snapshot->thread));
	CLEANUP(symbols_destroy) struct symbols *symbols = symbols_create(trace, root);
	CLEANUP(buffer_deinit) struct buffer text = {0};
	history_write_report(&text, symbols);
	fputs(buffer_text(&text), stderr);
}

void save_report(const struct saved_core *saved, const struct snapshot *snapshot)
{
	pid_t pid = process_pid(thread_process(snapshot->thread));
	struct thread_name name = thread_read_name(pid);
	notice("%s (process %d): %s", name.text, pid, snapshot->reason);
	print_last_calls(saved, snapshot);
	if (!saved->path)
		return;
	CLEANUP(buffer_deinit) struct buffer path = {0};
	shell_quote_printable(&path, saved->path);
	AUTO_FREE char *shown = printable(saved->path);
	notice("saved %s (%s%s). To step backwards in it:\n  trstub gdb --core %s", shown,
	       units_format_size(saved->file.size).text, saved_core_lack(saved, snapshot),
	       buffer_text(&path));
}
