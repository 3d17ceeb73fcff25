/* What `perf record` would have seen of the same run, with a trace for each CPU.
 *
 * Threads really run side by side, a step at a time. Here each one's instructions are held back,
 * and then played in a burst on any CPU. The machine's files cpu0, cpu1 and so on get the packets.
 * Its file `records` gets a line for each of the kernel's records: TSC, CPU, kind, pid, tid and
 * more. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "simulator.h"

#define MAX_CPUS 4
#define MAX_BURST 600
/* The config has tsc and mtc, with an MTC every 6400 ticks. A switch takes longer than that. */
#define PT_CONFIG (1 << 10 | 1 << 9 | 6 << 14)
#define SWITCH_TICKS 20000

struct task {
	struct task *next;
	pid_t pid, tid;
	struct simulated_event *cpu; /* the one that it is on, or NULL */
	size_t count;
	struct {
		struct instruction instruction;
		uint64_t next;
	} burst[MAX_BURST];
};

static struct simulated_event cpus[MAX_CPUS];
static struct task *running[MAX_CPUS], *tasks;
static long cpu_count;
static unsigned seed = 1;

void scheduler_configure(void)
{
	static const char *const logs[MAX_CPUS] = {"cpu0", "cpu1", "cpu2", "cpu3"};
	cpu_count = knob("cpus");
	for (long i = 0; i < cpu_count; i++) {
		cpus[i].is_pt = cpus[i].enabled = true;
		cpus[i].log = logs[i];
		cpus[i].attr.config = PT_CONFIG;
		cpus[i].attr.exclude_kernel = !knob("trace_kernel");
	}
}

static void note(const struct task *task, const char *kind, const char *more)
{
	char line[2 * PAGE];
	int size = snprintf(line, sizeof(line), "%" PRIu64 " %td %s %d %d %s\n", counter_read(),
			    task->cpu - cpus, kind, task->pid, task->tid, more);
	log_bytes("records", line, size);
	for (uint64_t end = counter_read() + SWITCH_TICKS; counter_read() < end;)
		;
}

static void switch_out(struct task *task)
{
	if (!task || !task->cpu)
		return;
	note(task, "out", "");
	running[task->cpu - cpus] = NULL;
	task->cpu = NULL;
}

/* perf_event_context_sched_out: the kernel either starts the trace anew, with a PSB, or lets it run
 * on if the two threads have inherited the same events. */
static void schedule(struct task *task)
{
	if (task->cpu && rand_r(&seed) % 4)
		return;
	long cpu = rand_r(&seed) % cpu_count;
	switch_out(task);
	switch_out(running[cpu]);
	running[cpu] = task;
	task->cpu = &cpus[cpu];
	cpu_switched(task->cpu, rand_r(&seed) % 2);
	note(task, "in", "");
}

static FILE *open_proc(pid_t tid, const char *name)
{
	char path[64];
	snprintf(path, sizeof(path), "/proc/%d/%s", tid, name);
	return fopen(path, "re");
}

/* Notes the executable mapping that has an address, or with 0 all of them. */
static void note_mappings(const struct task *task, uint64_t address)
{
	FILE *maps = open_proc(task->tid, "maps");
	for (char line[PAGE + 128]; fgets(line, sizeof(line), maps);) {
		char *rest;
		uint64_t begin = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);
		line[strlen(line) - 1] = '\0';
		if (rest[3] == 'x' && (!address || (begin <= address && address < end)))
			note(task, "map", line);
	}
	fclose(maps);
}

static struct task *add_task(pid_t tid)
{
	struct task *task = calloc(1, sizeof(*task));
	task->next = tasks;
	task->tid = tid;
	FILE *status = open_proc(tid, "status");
	for (char line[PAGE]; !task->pid && fgets(line, sizeof(line), status);)
		task->pid = strncmp(line, "Tgid:", 5) == 0 ? (pid_t)strtol(line + 5, NULL, 10) : 0;
	fclose(status);
	return tasks = task;
}

static void note_exec(struct task *task)
{
	char name[32] = "";
	FILE *comm = open_proc(task->tid, "comm");
	if (fgets(name, sizeof(name), comm))
		name[strlen(name) - 1] = '\0';
	fclose(comm);
	schedule(task);
	note(task, "exec", name);
	note_mappings(task, 0);
}

static struct task *task_of(pid_t tid)
{
	for (struct task *task = tasks; task; task = task->next)
		if (task->tid == tid)
			return task;
	note_exec(add_task(tid));
	return tasks;
}

static void play(struct task *task)
{
	if (!task->count)
		return;
	schedule(task);
	for (size_t i = 0; i < task->count; i++)
		cpu_ran(task->cpu, &task->burst[i].instruction, task->burst[i].next);
	cpu_interrupted(task->cpu, task->burst[task->count - 1].next, false);
	task->count = 0;
}

void scheduler_ran(pid_t tid, const struct instruction *instruction, uint64_t next)
{
	if (!cpu_count)
		return;
	struct task *task = task_of(tid);
	task->burst[task->count].instruction = *instruction;
	task->burst[task->count++].next = next;
	if (task->count == MAX_BURST || instruction->branch == BRANCH_SYSCALL ||
	    rand_r(&seed) % MAX_BURST == 0)
		play(task);
}

void scheduler_note(pid_t tid, enum task_event event, uint64_t detail)
{
	if (!cpu_count)
		return;
	struct task *task = task_of(tid);
	play(task);
	schedule(task);
	if (event == TASK_MAPPED) {
		note_mappings(task, detail);
	} else if (event == TASK_EXECUTED) {
		note_exec(task);
	} else if (event == TASK_SPAWNED) {
		char ids[32];
		snprintf(ids, sizeof(ids), "%d %d", add_task((pid_t)detail)->pid, (pid_t)detail);
		note(task, "fork", ids);
	} else if (event == TASK_EXITED) {
		note(task, "exit", "");
		running[task->cpu - cpus] = NULL;
		task->cpu = NULL;
	}
}
