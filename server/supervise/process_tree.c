#include "server/supervise/process_tree.h"

#include <glob.h>
#include <linux/kcmp.h>
#include <sys/syscall.h>

#include "base/map.h"
#include "server/process/proc.h"

struct error *process_tree_attach(struct tracer *tracer, const word_list *pids,
				  process_list *attached)
{
	vector_each(word, pids) {
		pid_t pid = 0;
		TRY(option_pid(*word, &pid));
		struct process *process = NULL;
		if (!tracer_find_thread(tracer, pid))
			TRY(tracer_attach(tracer, pid, &process));
		if (process)
			vector_push(attached, process);
	}
	return NULL;
}

/* A process whose first thread has exited looks like a zombie, while its other threads run on. */
static bool has_ended(pid_t pid)
{
	char state = proc_state(pid);
	return !state || (strchr("ZX", state) && proc_status_number(pid, "Threads", 10) <= 1);
}

static void attach_child(struct tracer *tracer, pid_t parent, pid_t pid, process_list *attached)
{
	if (pid == getpid() || tracer_find_process(tracer, pid))
		return;
	/* The tracer would take the two for separate address spaces, and translate each apart. */
	bool shares_memory = syscall(SYS_kcmp, parent, pid, KCMP_VM, 0, 0) == 0;
	struct process *process = NULL;
	struct error *error = shares_memory ? error_new("process %d shares its memory", pid)
					    : tracer_attach(tracer, pid, &process);
	if (process)
		vector_push(attached, process);
	if (error && has_ended(pid))
		error_free(error);
	else
		error_report(error_wrap(error, "a child of process %d is left out", parent));
}

/* A halted process makes no more children, so one look through /proc for each generation finds them
 * all. /proc/PID/task/TID/children would be quicker, but not every kernel has it. */
void process_tree_attach_descendants(struct tracer *tracer, process_list *attached)
{
	for (size_t done = 0; done < attached->count;) {
		CLEANUP(map_deinit) struct map parents = {0};
		for (; done < attached->count; done++)
			map_put(&parents, process_pid(attached->items[done]), true);
		CLEANUP(globfree) glob_t found = {0};
		glob("/proc/[0-9]*", GLOB_NOSORT, NULL, &found);
		for (size_t i = 0; i < found.gl_pathc; i++) {
			pid_t pid = (pid_t)strtol(basename(found.gl_pathv[i]), NULL, 10);
			pid_t parent = (pid_t)proc_status_number(pid, "PPid", 10);
			if (map_get(&parents, parent))
				attach_child(tracer, parent, pid, attached);
		}
	}
}
