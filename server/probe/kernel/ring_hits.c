/* Makes hits of the records in the kernel's rings. Kernel probes come this way for every thread.
 * The events of -E do so only for bystanders, since a recorded thread has its own through perf. */
#include <sys/syscall.h>

#include "server/probe/kernel/kprobe_plan.h"
#include "server/probe/kernel/ring_reader_internal.h"
#include "server/probe/kernel/tracefs.h"

/* An entry whose return the kernel has missed stays on the list, until it is pushed out. */
#define MAX_OPEN_ENTRIES 64
#define MAX_SYSCALL_NUMBER 1024

enum {
	SYSCALL_NUMBER,
	SYSCALL_VALUES
};
enum {
	FAULT_ADDRESS,
	FAULT_PC
};

/* This is kept at the `user` of a ring_task. */
struct ring_thread {
	/* The kernel writes a stack as a record of its own, after the event's. */
	VECTOR(struct waiting_hit {
		const struct kernel_tracepoint *tracepoint;
		struct buffer hit;
	})
	waiting;
	/* These are the records made at the entries of calls that a probe sees return. */
	VECTOR(struct open_entry {
		uint16_t id;
		struct buffer record;
	})
	entries;
	const struct routine *syscall; /* the call that the thread is in, or NULL */
	struct buffer syscall_hit;
};

struct probed_records {
	struct bytes record;
	struct bytes entry;
};

static struct ring_thread *state_of(struct ring_task *task)
{
	if (!task->user)
		task->user = xcalloc(1, sizeof(struct ring_thread));
	return task->user;
}

static bool fires(const struct ring_reader *reader, struct probe *probe, enum action_kind kind)
{
	return probe && !reader->options.after_the_fact && probe_fires(probe, kind);
}

static void keep(struct ring_reader *reader, struct ring_task *task, enum hit_lane lane,
		 const struct routine *routine, const struct raw_hit *hit)
{
	struct thread *thread = map_pointer(&reader->followed, task->tid);
	struct hit_value values[SITE_MAX_FIELDS];
	hit_values(&routine->site, hit, values);
	for (size_t i = 0; i < routine->site.fields.count; i++)
		if (values[i].known && values[i].field->format == FORMAT_SYMBOL)
			ring_log_name_address(reader->log, values[i].number);
	if (reader->options.keep && thread) {
		reader->options.keep(thread, hit);
	} else if (routine->site.about.kind != SITE_COUNT) {
		ring_log_put(reader->log, task, lane, &routine->site, hit);
	} else if (fires(reader, routine->probe, ACTION_COUNT)) {
		routine->probe->counted++;
		ring_log_count(reader->log, task, &routine->site);
	}
}

static void deliver(struct ring_reader *reader, struct ring_task *task, enum hit_lane lane,
		    const struct routine *routine, const struct buffer *hit)
{
	const struct ring_reader_options *options = &reader->options;
	*options->tracing |= fires(reader, routine->probe, ACTION_TRACEON);
	if (*options->tracing)
		keep(reader, task, lane, routine, hit_in(hit));
	*options->tracing &= !fires(reader, routine->probe, ACTION_TRACEOFF);
	if (options->snapshot && fires(reader, routine->probe, ACTION_SNAPSHOT))
		options->snapshot(options->context, task->tid, routine);
}

/* Returns how many frames at the top of a stack are those of the probe's own machinery. */
static size_t count_tracer_frames(const struct kernel *kernel, const ring_stack *stack,
				  address_t probed)
{
	static const char *const marks[] = {"kprobe",       "kretprobe", "rethook",
					    "trace_event_", "_trigger",  "__traceiter_"};
	const struct kernel_symbol *own = kallsyms_function_at(&kernel->symbols, probed);
	size_t count = 0;
	for (size_t i = 0; i < stack->count; i++) {
		const struct kernel_symbol *symbol =
			kallsyms_function_at(&kernel->symbols, stack->items[i] - 1);
		if (own && symbol == own)
			return i;
		bool is_tracer = !symbol;
		for (size_t j = 0; symbol && j < ARRAY_SIZE(marks); j++)
			is_tracer |= strstr(symbol->name, marks[j]) != NULL;
		count += is_tracer && count == i;
	}
	return count;
}

/* Appends the fields that actions add. Views find the user's part of the stack, and the last calls,
 * in the thread's history. */
static void append_lists(struct ring_reader *reader, const struct kernel_tracepoint *tracepoint,
			 struct buffer *hit, const ring_stack *stack)
{
	const struct routine *routine = tracepoint->routine;
	size_t skipped = count_tracer_frames(reader->options.kernel, stack, tracepoint->function);
	for (size_t i = routine->fetches.count; i < routine->site.fields.count; i++) {
		enum field_format format = routine->site.fields.items[i].format;
		if (!format_is_counted(format))
			continue;
		if (!probe_fires(routine->probe,
				 format == FORMAT_STACK ? ACTION_STACKTRACE : ACTION_HISTORY))
			hit_mark_fault(hit, i);
		else if (format == FORMAT_STACK && skipped < stack->count)
			hit_append_counted(hit, stack->items + skipped,
					   (stack->count - skipped) * sizeof(address_t), 0);
		else
			hit_append_counted(hit, NULL, 0, COUNTED_NULL);
	}
}

/* Delivers the thread's waiting hits. `record` is their stack, or NULL if none has come. */
static void end_waiting(struct ring_reader *reader, struct ring_task *task,
			const struct ring_record *record)
{
	struct ring_thread *state = task->user;
	AUTO_VECTOR ring_stack stack = {0};
	if (!state || !state->waiting.count)
		return;
	if (record)
		ring_log_read_stack(reader->log, record, &stack);
	vector_each(waiting, &state->waiting) {
		append_lists(reader, waiting->tracepoint, &waiting->hit, &stack);
		deliver(reader, task, LANE_RING, waiting->tracepoint->routine, &waiting->hit);
		buffer_deinit(&waiting->hit);
	}
	state->waiting.count = 0;
}

void ring_reader_settle(struct ring_reader *reader, pid_t tid)
{
	struct ring_task *task = reader ? ring_log_find(reader->log, tid) : NULL;
	if (task)
		end_waiting(reader, task, NULL);
}

void ring_hits_stop_waiting(struct ring_reader *reader, uint64_t time)
{
	size_t kept = 0;
	vector_each(tid, &reader->waiting) {
		struct ring_task *task = ring_log_find(reader->log, *tid);
		const struct ring_thread *state = task ? task->user : NULL;
		if (state && state->waiting.count &&
		    hit_in(&state->waiting.items->hit)->time >= time)
			reader->waiting.items[kept++] = *tid;
		else if (state)
			end_waiting(reader, task, NULL);
	}
	reader->waiting.count = kept;
}

static size_t read_records(void *context, address_t address, void *bytes, size_t size)
{
	const struct probed_records *records = context;
	struct bytes source = address >= ENTRY_RECORD ? records->entry : records->record;
	uint64_t offset = address - (address >= ENTRY_RECORD ? ENTRY_RECORD : TRACEPOINT_RECORD);
	if (offset >= source.size)
		return 0;
	size = MIN(size, source.size - offset);
	memcpy(bytes, source.data + offset, size);
	return size;
}

static void push_entry(struct ring_thread *state, const struct ring_record *record)
{
	if (state->entries.count == MAX_OPEN_ENTRIES) {
		buffer_deinit(&state->entries.items->record);
		vector_remove(&state->entries, 0);
	}
	struct open_entry entry = {record->type};
	buffer_append(&entry.record, record->data.data, record->data.size);
	vector_push(&state->entries, entry);
}

/* Returns an empty buffer if the entry was not seen, and its values then show as faults. */
static struct buffer pop_entry(struct ring_thread *state, uint16_t id)
{
	for (size_t i = id ? state->entries.count : 0; i-- > 0;) {
		struct open_entry entry = state->entries.items[i];
		if (entry.id == id) {
			vector_remove(&state->entries, i);
			return entry.record;
		}
	}
	return (struct buffer){0};
}

static void take_probed(struct ring_reader *reader, struct ring_task *task,
			const struct ring_record *record,
			const struct kernel_tracepoint *tracepoint)
{
	if (record->type == tracepoint->entry.id)
		push_entry(state_of(task), record);
	if (record->type != tracepoint->event.id)
		return;
	struct ring_thread *state = state_of(task);
	CLEANUP(buffer_deinit) struct buffer entry = pop_entry(state, tracepoint->entry.id);
	struct probed_records records = {record->data, bytes_of(&entry)};
	struct buffer hit = {0};
	if (task->in_own_call || task->in_own_fault || ring_task_was_held(task, record->time) ||
	    !interpret_routine(tracepoint->routine,
			       &(struct agent_host){&records, .read_memory = read_records}, &hit))
		return;
	hit_in(&hit)->time = record->time;
	vector_push(&state->waiting, (struct waiting_hit){tracepoint, hit});
	if (state->waiting.count == 1 &&
	    tracepoint->routine->probe->text.actions[ACTION_STACKTRACE].left)
		vector_push(&reader->waiting, task->tid);
	else if (state->waiting.count == 1)
		end_waiting(reader, task, NULL);
}

/* Only the registers of a bystander's call are known, so its strings show as addresses. */
static const struct routine *syscall_routine(struct ring_reader *reader, int number)
{
	struct routine *routine = map_pointer(&reader->syscall_sites, number);
	if (routine)
		return routine;
	routine = syscall_events_add_site(reader->options.kernel, number);
	vector_each(field, &routine->site.fields)
		if (format_is_counted(field->format))
			*field = (struct site_field){field->name, FORMAT_HEX, sizeof(address_t)};
	map_put(&reader->syscall_sites, number, (uintptr_t)routine);
	return routine;
}

static uint64_t field_of(const struct ring_reader *reader, const struct ring_record *record,
			 enum ring_event event, size_t index, size_t element)
{
	struct ring_field field = reader->options.kernel->layouts[event].fields[index];
	return ring_record_number(record, (struct ring_field){field.offset + 8 * element, 8});
}

/* `record` is the call's return, or NULL if it never returned. */
static void end_syscall(struct ring_reader *reader, struct ring_task *task,
			const struct ring_record *record)
{
	struct ring_thread *state = task->user;
	if (!state || !state->syscall)
		return;
	if (record)
		hit_append_word(&state->syscall_hit,
				field_of(reader, record, RING_SYSCALL_RETURN, SYSCALL_VALUES, 0));
	else
		hit_mark_fault(&state->syscall_hit, state->syscall->site.fields.count - 1);
	deliver(reader, task, LANE_PROBES, state->syscall, &state->syscall_hit);
	state->syscall = NULL;
}

static void begin_syscall(struct ring_reader *reader, struct ring_task *task,
			  const struct ring_record *record)
{
	uint64_t number = field_of(reader, record, RING_SYSCALL_ENTRY, SYSCALL_NUMBER, 0);
	end_syscall(reader, task, NULL);
	if (number >= MAX_SYSCALL_NUMBER)
		return;
	struct ring_thread *state = state_of(task);
	state->syscall = syscall_routine(reader, (int)number);
	hit_begin(&state->syscall_hit, state->syscall->site.about.id, record->time);
	for (size_t i = 0; i + 1 < state->syscall->site.fields.count; i++)
		hit_append_word(&state->syscall_hit,
				field_of(reader, record, RING_SYSCALL_ENTRY, SYSCALL_VALUES, i));
}

static void take_from_bystander(struct ring_reader *reader, struct ring_task *task,
				const struct ring_record *record)
{
	const struct kernel *kernel = reader->options.kernel;
	if (kernel->syscalls && record->type == kernel->layouts[RING_SYSCALL_ENTRY].id) {
		begin_syscall(reader, task, record);
	} else if (record->type == kernel->layouts[RING_SYSCALL_RETURN].id) {
		end_syscall(reader, task, record);
	} else if (kernel->fault && record->type == kernel->layouts[RING_FAULT].id) {
		CLEANUP(buffer_deinit) struct buffer hit = {0};
		hit_begin(&hit, kernel->fault->site.about.id, record->time);
		hit_append_word(&hit, field_of(reader, record, RING_FAULT, FAULT_ADDRESS, 0));
		deliver(reader, task, LANE_RING, kernel->fault, &hit);
	}
	vector_each(tracepoint, &kernel->tracepoints)
		take_probed(reader, task, record, tracepoint);
}

static bool is_ours(struct thread *thread, address_t address)
{
	return process_maps_ours(thread_process(thread), range_sized(address, 1));
}

static void take_from_recorded(struct ring_reader *reader, struct ring_task *task,
			       const struct ring_record *record, struct thread *thread)
{
	const struct ring_layout *layouts = reader->options.kernel->layouts;
	if (record->type == layouts[RING_SYSCALL_ENTRY].id)
		task->in_own_call = field_of(reader, record, RING_SYSCALL_ENTRY, SYSCALL_NUMBER,
					     0) == SYS_futex &&
				    is_ours(thread, field_of(reader, record, RING_SYSCALL_ENTRY,
							     SYSCALL_VALUES, 0));
	else if (record->type == layouts[RING_SYSCALL_RETURN].id)
		task->in_own_call = false;
	else if (record->type == layouts[RING_FAULT].id && reader->options.kernel->options.full)
		task->in_own_fault =
			is_ours(thread, field_of(reader, record, RING_FAULT, FAULT_ADDRESS, 0));
}

void ring_hits_take(void *context, struct ring_task *task, const struct ring_record *record)
{
	struct ring_reader *reader = context;
	const struct kernel *kernel = reader->options.kernel;
	bool is_stack = record->type == kernel->layouts[RING_STACK].id;
	end_waiting(reader, task, is_stack ? record : NULL);
	if (is_stack || task->pid == reader->own_pid || task->role == TASK_AWAITED)
		return;
	struct thread *thread = map_pointer(&reader->followed, task->tid);
	if (thread)
		take_from_recorded(reader, task, record, thread);
	else
		take_from_bystander(reader, task, record);
	vector_each(kprobe, &kernel->kprobes)
		take_probed(reader, task, record, kprobe);
}

void ring_hits_forget(void *context, struct ring_task *task)
{
	end_waiting(context, task, NULL);
	end_syscall(context, task, NULL);
	AUTO_FREE struct ring_thread *state = task->user;
	if (!state)
		return;
	vector_each(entry, &state->entries)
		buffer_deinit(&entry->record);
	vector_deinit(&state->entries);
	vector_deinit(&state->waiting);
	buffer_deinit(&state->syscall_hit);
	task->user = NULL;
}
