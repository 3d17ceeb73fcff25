#include "server/probe/kernel/machine_threads.h"

#include <dirent.h>
#include <limits.h>

#include "server/process/proc.h"
#include "server/save/chunks.h"

typedef VECTOR(pid_t) numbered_entries;

static numbered_entries list_numbered(const char *path)
{
	numbered_entries numbers = {0};
	DIR *folder = opendir(path);
	for (struct dirent *entry; folder && (entry = readdir(folder));) {
		long number = strtol(entry->d_name, NULL, 10);
		if (number > 0)
			vector_push(&numbers, (pid_t)number);
	}
	if (folder)
		closedir(folder);
	return numbers;
}

void machine_threads_of(pid_t pid, machine_thread_fn *take, void *context)
{
	AUTO_FREE char *link = xasprintf("/proc/%d/exe", pid);
	AUTO_FREE char *folder = xasprintf("/proc/%d/task", pid);
	char program[PATH_MAX];
	ssize_t size = readlink(link, program, sizeof(program) - 1);
	program[MAX(size, 0)] = '\0';
	AUTO_VECTOR numbered_entries threads = list_numbered(folder);
	vector_each(tid, &threads) {
		struct stat_fields stat = thread_read_stat(*tid);
		if (*stat.name)
			take(context,
			     &(struct ring_task_facts){
				     *tid, pid, (pid_t)stat.at[STAT_PARENT], stat.name, program,
				     proc_state(*tid) == 'R' ? (int)stat.at[STAT_CPU] : -1});
	}
}

void machine_threads_all(machine_thread_fn *take, void *context)
{
	AUTO_VECTOR numbered_entries processes = list_numbered("/proc");
	vector_each(pid, &processes)
		machine_threads_of(*pid, take, context);
}
