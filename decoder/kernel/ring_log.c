/* Hands each record to the part of the log that understands it, and writes the hits. */
#include "decoder/kernel/ring_log_internal.h"

#define BATCH_BYTES (256 << 10)

const struct ring_event_spec ring_event_specs[RING_EVENTS] = {
	[RING_ENTRY] = {"ftrace:funcgraph_entry", {"func", "depth"}},
	[RING_RETURN] = {"ftrace:funcgraph_exit", {"func", "depth"}},
	[RING_STACK] = {"ftrace:kernel_stack", {"size", "caller"}},
	[RING_SWITCH] = {"sched:sched_switch",
			 {"prev_comm", "prev_state", "next_pid", "next_comm"}},
	[RING_NEW_TASK] = {"task:task_newtask", {"pid", "comm", "clone_flags"}},
	[RING_RENAME] = {"task:task_rename", {"pid", "oldcomm", "newcomm"}},
	[RING_EXEC] = {"sched:sched_process_exec", {"filename", "old_pid"}},
	[RING_FAULT] = {"exceptions:page_fault_user", {"address", "ip"}},
	[RING_SYSCALL_ENTRY] = {"raw_syscalls:sys_enter", {"id", "args"}},
	[RING_SYSCALL_RETURN] = {"raw_syscalls:sys_exit", {"id", "ret"}},
};

static const struct {
	const char *name;
	enum site_kind kind;
	enum hit_lane lane;
	struct site_field fields[2];
} own_sites[RING_SITES] = {
	[RING_SITE_RETURN] = {"linux:return", SITE_KERNEL_RETURN, LANE_KERNEL_CALLS},
	[RING_SITE_STALL] = {"linux:stall",
			     SITE_KERNEL_STALL,
			     LANE_KERNEL_CALLS,
			     {{"ticks", FORMAT_UNSIGNED, 8}}},
	[RING_SITE_GAP] = {"linux:gap", SITE_KERNEL_GAP, LANE_KERNEL_CALLS},
	[RING_SITE_ON_CPU] = {"linux:on-cpu",
			      SITE_ON_CPU,
			      LANE_ON_CPU,
			      {{"cpu", FORMAT_UNSIGNED, 4}, {"ticks", FORMAT_UNSIGNED, 8}}},
	[RING_SITE_OFF_CPU] = {"linux:schedule",
			       SITE_OFF_CPU,
			       LANE_OFF_CPU,
			       {{"ns", FORMAT_UNSIGNED, 8}, {"preempted", FORMAT_BOOL, 1}}},
	[RING_SITE_LOSS] = {"linux:lost-events",
			    SITE_LOSS,
			    LANE_RING,
			    {{"count", FORMAT_UNSIGNED, 8}}},
};

struct ring_log *ring_log_create(const struct ring_log_options *options)
{
	struct ring_log *log = xmalloc(sizeof(*log));
	*log = (struct ring_log){*options};
	for (size_t i = 0; i < RING_SITES; i++) {
		struct hit_site site = {{.kind = own_sites[i].kind, .name = own_sites[i].name}};
		for (size_t j = 0; j < 2 && own_sites[i].fields[j].name; j++)
			vector_push(&site.fields, own_sites[i].fields[j]);
		log->sites[i] = options->add_site(options->context, &site);
		vector_deinit(&site.fields);
	}
	return log;
}

void ring_log_set_rate(struct ring_log *log, double ticks_per_nanosecond)
{
	log->ticks_per_nanosecond = ticks_per_nanosecond;
}

uint64_t ring_log_losses(const struct ring_log *log)
{
	return log->losses;
}

void ring_log_describe_site(struct ring_log *log, const struct hit_site *site)
{
	if (map_get(&log->written_sites, site->about.id))
		return;
	map_put(&log->written_sites, site->about.id, (uintptr_t)site);
	CLEANUP(buffer_deinit) struct buffer fields = {0};
	struct chunk chunk = {CHUNK_SITE, .site = site->about};
	hit_site_encode(site, &fields);
	chunk.site.fields = bytes_of(&fields);
	log->options.write(log->options.context, &chunk);
}

static void write_lane(struct ring_log *log, struct ring_task *task, enum hit_lane number)
{
	struct ring_lane *lane = &task->lanes[number];
	if (!lane->body.size)
		return;
	ring_tasks_describe(log, task);
	log->options.write(
		log->options.context,
		&(struct chunk){CHUNK_HITS,
				.hits = {task->tid, number, lane->first_time, lane->last_time},
				.body = bytes_of(&lane->body)});
	buffer_deinit(&lane->body);
	*lane = (struct ring_lane){0};
}

static void list_task(struct ring_log *log, struct ring_task *task)
{
	if (!task->is_listed)
		vector_push(&log->listed, task->tid);
	task->is_listed = true;
}

void ring_log_put(struct ring_log *log, struct ring_task *task, enum hit_lane number,
		  const struct hit_site *site, const struct raw_hit *hit)
{
	struct ring_lane *lane = &task->lanes[number];
	ring_log_describe_site(log, site);
	list_task(log, task);
	if (!lane->body.size)
		lane->first_time = hit->time;
	hit_encode(&lane->body, hit, &lane->last_time);
	if (lane->body.size >= BATCH_BYTES && task->role != TASK_AWAITED)
		write_lane(log, task, number);
}

static void put_words(struct ring_log *log, struct ring_task *task, enum hit_lane lane,
		      const struct hit_site *site, uint64_t time, const uint64_t words[2])
{
	union {
		struct raw_hit hit;
		uint64_t room[4];
	} made = {.hit = {site->about.id, MIN(site->fields.count, 2), .time = time}};
	memcpy(made.room + 2, words, 2 * sizeof(*words));
	ring_log_put(log, task, lane, site, &made.hit);
}

void ring_log_put_own(struct ring_log *log, struct ring_task *task, enum ring_site site,
		      uint64_t time, uint64_t first, uint64_t second)
{
	put_words(log, task, own_sites[site].lane, log->sites[site], time,
		  (const uint64_t[]){first, second});
}

void ring_log_count(struct ring_log *log, struct ring_task *task, const struct hit_site *site)
{
	list_task(log, task);
	map_put(&task->counts, (uintptr_t)site, map_get(&task->counts, (uintptr_t)site) + 1);
}

void ring_log_write_hits(struct ring_log *log, struct ring_task *task, uint64_t time)
{
	for (size_t i = 0; i < task->counts.capacity; i++) {
		const struct map_slot *slot = &task->counts.slots[i];
		if (slot->value)
			put_words(log, task, LANE_RING, (const void *)(uintptr_t)slot->key, time,
				  (const uint64_t[2]){slot->value});
	}
	map_deinit(&task->counts);
	task->counts = (struct map){0};
	for (int lane = 0; lane < HIT_LANES; lane++)
		write_lane(log, task, lane);
}

void ring_log_flush(struct ring_log *log, uint64_t time)
{
	size_t kept = 0;
	for (size_t i = 0; i < log->listed.count; i++) {
		struct ring_task *task = ring_log_find(log, log->listed.items[i]);
		if (task && task->role == TASK_AWAITED) {
			log->listed.items[kept++] = task->tid;
		} else if (task) {
			ring_log_write_hits(log, task, time);
			task->is_listed = false;
		}
	}
	log->listed.count = kept;
}

/* Any thread may have run on the CPU while its records were being dropped. The recorded threads
 * get a gap at once, and each of the others at its next call. */
static void take_loss(struct ring_log *log, struct ring_task *task,
		      const struct ring_record *record)
{
	struct ring_cpu *cpu = ring_tasks_cpu(log, record->cpu);
	bool wrapped = !cpu->last_time && log->options.after_the_fact;
	ring_tasks_end_turn(log, record->cpu, cpu->last_time);
	*cpu = (struct ring_cpu){.since = record->time};
	log->losses++;
	if (task && !wrapped)
		ring_log_put_own(log, task, RING_SITE_LOSS, record->time, record->lost, 0);
	map_each(struct ring_task, each, &log->tasks) {
		each->off_since = 0;
		each->in_own_call = false;
		if (each->role == TASK_RECORDED && log->options.layouts[RING_ENTRY].id)
			ring_calls_lose(log, each, record->time);
	}
}

void ring_log_take(void *context, const struct ring_record *record)
{
	struct ring_log *log = context;
	const struct ring_log_options *options = &log->options;
	struct ring_task *task = options->whole_machine
					 ? ring_tasks_get(log, record->tid, record->cpu)
					 : ring_log_find(log, record->tid);
	if (record->after_loss)
		take_loss(log, task, record);
	struct ring_cpu *cpu = ring_tasks_cpu(log, record->cpu);
	/* Without records of switches, a thread is taken to have the CPU from its first record on.
	 */
	if (!cpu->has_switches && cpu->tid != record->tid) {
		if (cpu->last_time)
			ring_tasks_end_turn(log, record->cpu, record->time);
		cpu->tid = record->tid;
	}
	cpu->since = cpu->since ?: record->time;
	cpu->last_time = record->time;
	if (!task || !record->type)
		return;
	if (record->type == options->layouts[RING_ENTRY].id) {
		ring_calls_enter(log, task, record);
	} else if (record->type == options->layouts[RING_RETURN].id) {
		ring_calls_leave(log, task, record);
	} else {
		options->take(options->context, task, record);
		if (options->whole_machine)
			ring_tasks_take(log, task, record);
	}
}

void ring_log_finish(struct ring_log *log, uint64_t end)
{
	for (size_t cpu = 0; cpu < log->cpus.count; cpu++)
		ring_tasks_end_turn(log, cpu, end);
	AUTO_VECTOR VECTOR(struct ring_task *) tasks = {0};
	map_each(struct ring_task, task, &log->tasks)
		vector_push(&tasks, task);
	vector_each(task, &tasks)
		ring_tasks_remove(log, *task, end, false);
	map_each(void, function, &log->functions)
		free(function);
	map_deinit(&log->functions);
	map_deinit(&log->sites_by_function);
	map_deinit(&log->written_sites);
	map_deinit(&log->processes);
	map_deinit(&log->tasks);
	vector_deinit(&log->listed);
	vector_deinit(&log->cpus);
	free(log);
}
