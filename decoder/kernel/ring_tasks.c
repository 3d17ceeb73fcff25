/* Follows the machine's threads through the scheduler's events, and describes the bystanders. A
 * thread is described only once it has done something, so those that sleep throughout cost nothing.
 */
#include <sched.h>
#include <stdio.h>

#include "decoder/kernel/ring_log_internal.h"

/* These are bits of the state in which a thread leaves its CPU. With none, it was pre-empted. */
#define STATE_WAITING 0xff
#define STATE_DEAD 0x30

enum {
	SWITCH_NAME,
	SWITCH_STATE,
	SWITCH_NEXT_TID,
	SWITCH_NEXT_NAME
};
enum {
	NEW_TID,
	NEW_NAME,
	NEW_FLAGS
};
enum {
	RENAME_TID,
	RENAME_OLD,
	RENAME_NEW
};
enum {
	EXEC_PATH,
	EXEC_OLD_TID
};

struct ring_task *ring_log_find(const struct ring_log *log, pid_t tid)
{
	return map_pointer(&log->tasks, tid);
}

struct ring_task *ring_tasks_get(struct ring_log *log, pid_t tid, unsigned cpu)
{
	pid_t id = tid ?: -1 - (pid_t)cpu;
	struct ring_task *task = ring_log_find(log, id);
	if (task)
		return task;
	task = xmalloc(sizeof(*task));
	*task = (struct ring_task){id, tid, .losses_seen = log->losses};
	if (!tid)
		snprintf(task->present_name, sizeof(task->present_name), "swapper/%hu",
			 (unsigned short)cpu);
	map_put(&log->tasks, id, (uintptr_t)task);
	return task;
}

struct ring_cpu *ring_tasks_cpu(struct ring_log *log, unsigned number)
{
	while (log->cpus.count <= number)
		vector_push(&log->cpus, (struct ring_cpu){.since = log->options.start_time});
	return &log->cpus.items[number];
}

static void set_program(struct ring_task *task, const char *program)
{
	free(task->program);
	task->program = program && *program ? xstrdup(program) : NULL;
}

void ring_log_introduce(struct ring_log *log, const struct ring_task_facts *facts)
{
	struct ring_task *task = ring_tasks_get(log, facts->tid, 0);
	task->pid = facts->pid;
	task->parent = facts->parent;
	snprintf(task->present_name, sizeof(task->present_name), "%s", facts->name);
	set_program(task, facts->program);
	/* A thread that keeps its CPU throughout leaves no record. */
	if (facts->cpu >= 0 && !ring_tasks_cpu(log, facts->cpu)->last_time)
		ring_tasks_cpu(log, facts->cpu)->tid = facts->tid;
}

struct ring_task *ring_log_follow(struct ring_log *log, pid_t pid, pid_t tid)
{
	struct ring_task *task = ring_tasks_get(log, tid, 0);
	task->pid = pid;
	task->role = TASK_RECORDED;
	task->is_described = true;
	return task;
}

void ring_log_unfollow(struct ring_log *log, struct ring_task *task, uint64_t time)
{
	task->role = TASK_LEFT;
	if (log->options.whole_machine)
		ring_log_write_hits(log, task, time);
	else
		ring_tasks_remove(log, task, time, false);
}

static void write_chunk(struct ring_log *log, struct chunk chunk)
{
	log->options.write(log->options.context, &chunk);
}

void ring_tasks_describe(struct ring_log *log, struct ring_task *task)
{
	if (task->is_described)
		return;
	task->is_described = true;
	task->role = TASK_BYSTANDER;
	const char *name = *task->name ? task->name : task->present_name;
	uint64_t threads = map_get(&log->processes, task->pid);
	if (!threads) {
		bool forked = task->is_new && task->tid == task->pid;
		write_chunk(log,
			    (struct chunk){CHUNK_PROCESS,
					   .process = {task->pid, task->parent,
						       forked ? task->start_time : 0,
						       forked ? PROCESS_FORKED : PROCESS_RUNNING,
						       task->program ?: name}});
	}
	map_put(&log->processes, task->pid, MAX(threads, 1) + 1);
	write_chunk(log, (struct chunk){CHUNK_THREAD,
					.thread = {task->pid, task->tid, task->start_time, name}});
}

static void write_end(struct ring_log *log, const struct ring_task *task, uint64_t time)
{
	write_chunk(log, (struct chunk){CHUNK_THREAD_END, .thread = {task->pid, task->tid, time}});
	uint64_t threads = map_get(&log->processes, task->pid);
	if (threads > 1)
		map_put(&log->processes, task->pid, --threads);
	const struct ring_task *leader = ring_log_find(log, task->pid);
	if (threads > 1 || (leader && leader != task))
		return;
	map_remove(&log->processes, task->pid);
	write_chunk(log, (struct chunk){CHUNK_PROCESS_END,
					.process_end = {task->pid, time, .unseen = true}});
}

void ring_tasks_remove(struct ring_log *log, struct ring_task *task, uint64_t time, bool died)
{
	if (log->options.forget)
		log->options.forget(log->options.context, task);
	ring_log_write_hits(log, task, time);
	if (died && task->is_described && task->role == TASK_BYSTANDER)
		write_end(log, task, time);
	map_remove(&log->tasks, task->tid);
	vector_deinit(&task->holds);
	vector_deinit(&task->frames);
	free(task->program);
	free(task);
}

/* Text is an array in the record, or else four bytes that say where the array is. */
static char *read_text(const struct ring_log *log, const struct ring_record *record,
		       enum ring_event event, size_t index)
{
	struct ring_field field = log->options.layouts[event].fields[index];
	struct bytes text = ring_record_bytes(record, field, field.size == sizeof(uint32_t));
	return xasprintf("%.*s", (int)text.size, text.data);
}

static void take_name(struct ring_log *log, struct ring_task *task,
		      const struct ring_record *record, enum ring_event event, size_t index)
{
	struct ring_field field = log->options.layouts[event].fields[index];
	struct bytes text = ring_record_bytes(record, field, field.size == sizeof(uint32_t));
	char name[sizeof(task->name)] = "";
	memcpy(name, text.data, MIN(text.size, RING_NAME_BYTES));
	if (task->role == TASK_RECORDED || task->role == TASK_AWAITED || !strcmp(name, task->name))
		return;
	if (*task->name)
		ring_tasks_describe(log, task);
	memcpy(task->name, name, sizeof(name));
	if (task->is_described)
		write_chunk(log, (struct chunk){CHUNK_THREAD_NAME, .thread = {task->pid, task->tid,
									      record->time, name}});
}

void ring_tasks_end_turn(struct ring_log *log, unsigned number, uint64_t time)
{
	struct ring_cpu *cpu = ring_tasks_cpu(log, number);
	if (log->options.whole_machine && cpu->tid && cpu->since && cpu->since <= time)
		ring_log_put_own(log, ring_tasks_get(log, cpu->tid, number), RING_SITE_ON_CPU,
				 cpu->since, number, time - cpu->since);
	cpu->since = time;
}

static void take_switch(struct ring_log *log, struct ring_task *task,
			const struct ring_record *record)
{
	struct ring_cpu *cpu = ring_tasks_cpu(log, record->cpu);
	take_name(log, task, record, RING_SWITCH, SWITCH_NAME);
	cpu->tid = record->tid;
	cpu->has_switches = true;
	ring_tasks_end_turn(log, record->cpu, record->time);
	uint64_t state = ring_log_field(log, record, RING_SWITCH, SWITCH_STATE);
	task->off_since = record->time;
	task->preempted = !(state & STATE_WAITING);
	if (state & STATE_DEAD)
		ring_tasks_remove(log, task, record->time, true);

	cpu->tid = (pid_t)ring_log_field(log, record, RING_SWITCH, SWITCH_NEXT_TID);
	struct ring_task *next = ring_tasks_get(log, cpu->tid, record->cpu);
	take_name(log, next, record, RING_SWITCH, SWITCH_NEXT_NAME);
	if (log->options.off_cpu && cpu->tid && next->off_since && next->role == TASK_BYSTANDER &&
	    next->pid != log->options.own_pid)
		ring_log_put_own(log, next, RING_SITE_OFF_CPU, next->off_since,
				 (uint64_t)((double)(record->time - next->off_since) /
					    log->ticks_per_nanosecond),
				 next->preempted);
	next->off_since = 0;
}

static void take_new_task(struct ring_log *log, const struct ring_task *parent,
			  const struct ring_record *record)
{
	pid_t tid = (pid_t)ring_log_field(log, record, RING_NEW_TASK, NEW_TID);
	uint64_t flags = ring_log_field(log, record, RING_NEW_TASK, NEW_FLAGS);
	struct ring_task *task = ring_log_find(log, tid);
	if (tid <= 0 || task == parent)
		return;
	/* An earlier thread had this id, and the record of its end is lost. */
	if (task && task->role != TASK_RECORDED && (task->is_described || task->is_listed))
		ring_tasks_remove(log, task, record->time, true);
	task = ring_tasks_get(log, tid, 0);
	task->is_new = true;
	task->start_time = record->time;
	task->pid = flags & CLONE_THREAD ? parent->pid : tid;
	task->parent = flags & (CLONE_THREAD | CLONE_PARENT) ? parent->parent : parent->pid;
	set_program(task, parent->program);
	if (task->role == TASK_BYSTANDER && parent->role == TASK_RECORDED &&
	    !(flags & CLONE_UNTRACED))
		task->role = TASK_AWAITED;
	take_name(log, task, record, RING_NEW_TASK, NEW_NAME);
}

static void take_rename(struct ring_log *log, const struct ring_record *record)
{
	pid_t tid = (pid_t)ring_log_field(log, record, RING_RENAME, RENAME_TID) ?: record->tid;
	struct ring_task *task = ring_tasks_get(log, tid, record->cpu);
	/* What /proc says of an older process may be what it became by an exec that follows. */
	if (!task->is_new && !task->is_described && tid == record->tid &&
	    log->options.after_the_fact)
		set_program(task, NULL);
	take_name(log, task, record, RING_RENAME, RENAME_OLD);
	take_name(log, task, record, RING_RENAME, RENAME_NEW);
}

static void take_exec(struct ring_log *log, struct ring_task *task,
		      const struct ring_record *record)
{
	AUTO_FREE char *path = read_text(log, record, RING_EXEC, EXEC_PATH);
	if (task->role == TASK_BYSTANDER) {
		ring_tasks_describe(log, task);
		set_program(task, path);
		write_chunk(log, (struct chunk){CHUNK_PROCESS,
						.process = {task->pid, task->parent, record->time,
							    PROCESS_EXECUTED, path}});
	}
	/* A thread that is not the leader takes the leader's id. */
	struct ring_task *before =
		ring_log_find(log, (pid_t)ring_log_field(log, record, RING_EXEC, EXEC_OLD_TID));
	if (before && before != task) {
		ring_tasks_end_turn(log, record->cpu, record->time);
		ring_tasks_cpu(log, record->cpu)->tid = record->tid;
		ring_tasks_remove(log, before, record->time, true);
	}
}

void ring_tasks_take(struct ring_log *log, struct ring_task *task, const struct ring_record *record)
{
	const struct ring_layout *layouts = log->options.layouts;
	if (record->type == layouts[RING_SWITCH].id)
		take_switch(log, task, record);
	else if (record->type == layouts[RING_NEW_TASK].id)
		take_new_task(log, task, record);
	else if (record->type == layouts[RING_RENAME].id)
		take_rename(log, record);
	else if (record->type == layouts[RING_EXEC].id)
		take_exec(log, task, record);
}
