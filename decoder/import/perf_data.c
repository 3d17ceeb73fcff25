/* Imports a perf.data file, whose PT is either each thread's or each CPU's. */
#include <stdio.h>

#include "base/sorted.h"
#include "decoder/import/cpu_trace.h"
#include "decoder/import/import.h"
#include "decoder/import/perf_tasks.h"
#include "decoder/import/pt_clock.h"

struct perf_import {
	struct trace_writer *writer;
	struct perf_records records;
	struct perf_tasks tasks;
	struct pt_origin origin;

	/* These fields serve while a thread's own ring is read. */
	pid_t tid;
	struct range times;
};

/* A placed_slice is a slice with the thread that ran it, and the program in which it did. */
struct placed_slice {
	struct perf_program *program;
	struct perf_thread *thread;
	const struct trace_slice *slice;
};

typedef VECTOR(struct placed_slice) placed_slices;

static void perf_import_deinit(struct perf_import *self)
{
	perf_tasks_deinit(&self->tasks);
	perf_records_deinit(&self->records);
}

static struct pt_origin find_origin(const struct perf_records *records, struct pt_origin origin)
{
	if (!origin.family && records->file.cpu &&
	    sscanf(records->file.cpu, "GenuineIntel,%3u,%3u,%3u", &origin.family, &origin.model,
		   &origin.stepping) != 3)
		origin = (struct pt_origin){0};
	uint64_t bits = records->info[INFO_MTC_PERIOD_BITS];
	vector_each(attr, &records->file.attrs)
		if (attr->type == records->info[INFO_PMU_TYPE] && bits)
			origin.mtc_period = (attr->config & bits) >> __builtin_ctzll(bits);
	origin.tsc_art_numerator = records->info[INFO_TSC_ART_NUMERATOR];
	origin.tsc_art_denominator = records->info[INFO_TSC_ART_DENOMINATOR];
	return origin;
}

static void write_thread(const struct perf_import *self, enum chunk_type type,
			 const struct perf_thread *thread, uint64_t time)
{
	trace_write(self->writer, &(struct chunk){type, .thread = {thread->pid, thread->tid, time,
								   thread->name}});
}

static void measure_run(void *context, struct bytes packets, bool after_loss)
{
	(void)after_loss;
	struct perf_import *self = context;
	struct range span = pt_time_span(packets, &self->origin, self->records.near_time);
	self->times =
		(struct range){self->times.begin ?: span.begin, MAX(self->times.end, span.end)};
}

static void write_run(void *context, struct bytes packets, bool after_loss)
{
	const struct perf_import *self = context;
	import_write_packets(self->writer, self->tid, packets, after_loss, &self->origin);
}

/* These records may have no times, so an exec counts only as new mappings. */
static void import_threads(struct perf_import *self)
{
	const struct perf_records *records = &self->records;
	vector_each(change, &records->changes)
		if (change->kind == TASK_EXECUTED)
			change->kind = TASK_NAMED;
	vector_each(change, &records->changes)
		perf_tasks_apply(&self->tasks, change);
	AUTO_VECTOR VECTOR(struct range) times = {0};
	uint64_t end = 0;
	vector_each(ring, &records->rings) {
		self->times = (struct range){0};
		perf_ring_read(ring, records->info[INFO_SNAPSHOT], measure_run, self);
		vector_push(&times, self->times);
		end = MAX(end, self->times.end);
	}
	import_write_recording(self->writer, &self->origin, end,
			       perf_records_ticks_per_second(records));
	for (size_t i = 0; i < times.count; i++) {
		const struct perf_ring *ring = &records->rings.items[i];
		if (!ring->spans.count)
			continue;
		const struct perf_thread *thread = perf_tasks_thread(&self->tasks, 0, ring->owner);
		perf_program_write(perf_tasks_program(&self->tasks, thread->pid), &records->file,
				   times.items[i].begin, self->writer);
		write_thread(self, CHUNK_THREAD, thread, times.items[i].begin);
		self->tid = thread->tid;
		perf_ring_read(ring, records->info[INFO_SNAPSHOT], write_run, self);
	}
}

static int compare_placed(const void *left, const void *right)
{
	const struct placed_slice *a = left, *b = right;
	return sorted_compare(&a->program->index, &b->program->index)
		       ?: sorted_compare(&a->thread->index, &b->thread->index)
		       ?: (a->slice > b->slice) - (a->slice < b->slice);
}

/* Lists the slices by program, by thread and then by time. A loss before a thread's first packets
 * in a program says nothing, and is left out. */
static void place_slices(struct perf_import *self, const struct trace_slices *slices,
			 placed_slices *placed)
{
	const struct task_change *changes = self->records.changes.items;
	size_t applied = 0, count = self->records.changes.count;
	vector_each(slice, &slices->all) {
		for (; applied < count && changes[applied].time <= slice->times.begin; applied++)
			perf_tasks_apply(&self->tasks, &changes[applied]);
		struct perf_thread *thread =
			perf_tasks_thread(&self->tasks, slice->pid, slice->tid);
		struct perf_program *program = perf_tasks_program(&self->tasks, thread->pid);
		if (slice->packets.begin == slice->packets.end && thread->last_program != program)
			continue;
		thread->last_program = program;
		vector_push(placed, (struct placed_slice){program, thread, slice});
	}
	for (; applied < count; applied++)
		perf_tasks_apply(&self->tasks, &changes[applied]);
	SORT_VECTOR(placed, compare_placed);
}

static bool may_have_run_unseen(const struct trace_slices *slices, struct range times)
{
	vector_each(blind, &slices->blind_times)
		if (blind->begin <= times.end && times.begin <= blind->end)
			return true;
	return false;
}

/* Writes what one thread ran in one program, which starts at `first`. Returns the slice after. */
static const struct placed_slice *write_slices(struct perf_import *self,
					       const struct trace_slices *slices,
					       const struct placed_slice *first,
					       const struct placed_slice *end)
{
	struct perf_thread *thread = first->thread;
	uint64_t time = first->slice->times.begin;
	perf_program_write(first->program, &self->records.file, time, self->writer);
	if (!thread->written)
		write_thread(self, CHUNK_THREAD, thread, time);
	thread->written = true;

	CLEANUP(buffer_deinit) struct buffer run = {0};
	bool after_loss = false;
	const struct placed_slice *each = first;
	for (; each < end && each->thread == thread && each->program == first->program; each++) {
		struct range packets = each->slice->packets;
		if (packets.begin == packets.end ||
		    (each > first &&
		     may_have_run_unseen(slices, (struct range){time, each->slice->times.begin}))) {
			import_write_packets(self->writer, thread->tid, bytes_of(&run), after_loss,
					     &self->origin);
			run.size = 0;
			after_loss = true;
		}
		buffer_append(&run, slices->packets.data + packets.begin,
			      packets.end - packets.begin);
		time = each->slice->times.begin;
	}
	import_write_packets(self->writer, thread->tid, bytes_of(&run), after_loss, &self->origin);
	if (thread->end_time && thread->last_program == first->program)
		write_thread(self, CHUNK_THREAD_END, thread, thread->end_time);
	return each;
}

static struct error *import_cpus(struct perf_import *self, const char *name)
{
	static const char how[] =
		"record with a plain 'perf record -e intel_pt//u', or add --per-thread";
	const struct perf_records *records = &self->records;
	bool asked = records->has_switches;
	vector_each(attr, &records->file.attrs)
		asked |= attr->context_switch;
	if (!asked || !records->switches.count)
		return error_new("%s has a trace for each CPU, and no timed record of which thread "
				 "ran when; %s",
				 name, how);
	CLEANUP(trace_slices_deinit) struct trace_slices slices = {0};
	trace_slices_make(&slices, records, &self->origin);
	AUTO_VECTOR placed_slices placed = {0};
	place_slices(self, &slices, &placed);
	if (!placed.count)
		return error_new("%s has no user code with times in its trace for each CPU; %s",
				 name, how);
	uint64_t last_time = 0;
	vector_each(slice, &slices.all)
		if (slice->packets.begin < slice->packets.end)
			last_time = MAX(last_time, slice->times.end);
	import_write_recording(self->writer, &self->origin, last_time,
			       perf_records_ticks_per_second(records));
	for (const struct placed_slice *next = placed.items, *end = next + placed.count;
	     next < end;)
		next = write_slices(self, &slices, next, end);
	return NULL;
}

struct error *import_perf_data(struct trace_writer *writer, const char *name, struct bytes file,
			       struct pt_origin origin)
{
	CLEANUP(perf_import_deinit) struct perf_import self = {writer};
	const struct perf_records *records = &self.records;
	TRY(perf_records_read(&self.records, name, file));
	bool any = false;
	vector_each(ring, &records->rings)
		any |= ring->spans.count > 0;
	if (!records->has_pt || !any)
		return error_new(
			"%s holds no Intel PT%s; record with 'perf record -e intel_pt//u'", name,
			records->file.cut ? " before the place where it is cut or damaged" : "");
	self.origin = find_origin(records, origin);
	if (records->info[INFO_PER_CPU])
		TRY(import_cpus(&self, name));
	else
		import_threads(&self);
	if (records->file.cut)
		notice("%s is cut short or damaged; what comes before that is imported", name);
	if (records->lost)
		notice("perf lost some of the kernel's records for %s, so threads and code may be "
		       "missing; give perf record a larger -m",
		       name);
	return NULL;
}
