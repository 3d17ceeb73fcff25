/* The branch history of a trace file that holds only values. It is made when it is first asked for,
 * by recording the last stretch of the replay as `trstub record --from` does. */
#include <errno.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/temporary.h"
#include "server/replay/rerun/rerun.h"
#include "server/target/saved_internal.h"

/* This makes some millions of instructions, as a core has. */
#define STRETCH_TICKS (UINT64_C(1) << 20)
/* History only passes through each thread's own log, on its way to the file. */
#define LOG_BYTES (128 << 10)

static struct error *lend_file(void *context, int *fd)
{
	*fd = *(int *)context;
	return NULL;
}

static struct error *record_stretch(const struct saved *saved, int fd)
{
	struct saved_log log = *saved_past_log(saved);
	uint64_t from = log.end_ticks - MIN(log.end_ticks, STRETCH_TICKS);
	log.snapshots.items += saved_log_snapshot_before(&log, from) - log.snapshots.items;
	log.snapshots.count = 1;
	log.is_last &= log.end_ticks >= log.blocks[log.count - 1].ticks;
	struct rerun_options options = {.sysroot = saved->sysroot,
					.recording.size = LOG_BYTES,
					.probes = &(struct probe_options){},
					.open = lend_file,
					.context = &fd};
	return rerun_part(&options, saved->image, &log, from);
}

/* The recording has a tracer, which would take our replayer for its own, so a child makes it. */
static struct error *make(struct saved *saved)
{
	if (!saved->target.past)
		return error_new("none of its code may be run");
	AUTO_CLOSE int fd = -1;
	TRY(temporary_open(&fd));
	pid_t child = fork();
	if (child < 0)
		return error_errno(errno, "cannot fork");
	if (child == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		setpgid(0, 0);
		_exit(error_report(record_stretch(saved, fd)));
	}
	int status = 0;
	if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status)
		return error_new("the replay has failed");
	AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", fd);
	TRY(trace_open(path, &saved->branches));
	saved->branch_symbols = symbols_create(saved->branches, saved->sysroot);
	symbols_use_packed(saved->branch_symbols, saved->trace);
	return NULL;
}

struct error *saved_branches_need(struct saved *saved)
{
	return saved->branch_symbols
		       ? NULL
		       : error_wrap(make(saved), "cannot make the branch history of %s",
				    saved->trace->name);
}
