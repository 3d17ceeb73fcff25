#include "decoder/import/perf_tasks.h"

#include <elf.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/utsname.h>

#include "decoder/flow/hardware.h"
#include "decoder/format/build_id.h"

void perf_tasks_deinit(struct perf_tasks *tasks)
{
	vector_each(program, &tasks->programs) {
		vector_deinit(&(*program)->mappings);
		free(*program);
	}
	vector_each(thread, &tasks->threads)
		free(*thread);
	vector_deinit(&tasks->programs);
	vector_deinit(&tasks->threads);
	map_deinit(&tasks->program_by_pid);
	map_deinit(&tasks->thread_by_tid);
}

static struct perf_program *add_program(struct perf_tasks *tasks, struct chunk_process about)
{
	struct perf_program *program = xmalloc(sizeof(*program));
	*program = (struct perf_program){tasks->programs.count, about};
	vector_push(&tasks->programs, program);
	map_put(&tasks->program_by_pid, about.pid, (uintptr_t)program);
	return program;
}

struct perf_program *perf_tasks_program(struct perf_tasks *tasks, pid_t pid)
{
	return map_pointer(&tasks->program_by_pid, pid)
		       ?: add_program(tasks,
				      (struct chunk_process){pid, .origin = PROCESS_ATTACHED});
}

struct perf_thread *perf_tasks_thread(struct perf_tasks *tasks, pid_t pid, pid_t tid)
{
	struct perf_thread *thread = map_pointer(&tasks->thread_by_tid, tid);
	if (thread)
		return thread;
	thread = xmalloc(sizeof(*thread));
	*thread = (struct perf_thread){tasks->threads.count, pid ?: tid, tid, ""};
	vector_push(&tasks->threads, thread);
	map_put(&tasks->thread_by_tid, tid, (uintptr_t)thread);
	return thread;
}

/* perf makes up a birth, with no time, for each task that was there before it. It then lists the
 * task's own mappings. */
static void take_birth(struct perf_tasks *tasks, const struct task_change *change)
{
	if (!change->time)
		return;
	const char *name = perf_tasks_thread(tasks, change->parent, change->parent)->name;
	map_remove(&tasks->thread_by_tid, change->tid);
	perf_tasks_thread(tasks, change->pid, change->tid)->name = name;
	if (change->pid == change->parent)
		return;
	const struct perf_program *parent = perf_tasks_program(tasks, change->parent);
	struct perf_program *child =
		add_program(tasks, (struct chunk_process){change->pid, change->parent,
							  .origin = PROCESS_FORKED});
	vector_append(&child->mappings, parent->mappings.items, parent->mappings.count);
}

static void take_exec(struct perf_tasks *tasks, const struct task_change *change)
{
	const struct perf_program *old = perf_tasks_program(tasks, change->pid);
	add_program(tasks, old->about)->previous = old;
	/* A thread that is not the leader takes the id of the leader, which has ended by now. */
	if (perf_tasks_thread(tasks, change->pid, change->tid)->end_time)
		map_remove(&tasks->thread_by_tid, change->tid);
}

void perf_tasks_apply(struct perf_tasks *tasks, const struct task_change *change)
{
	if (change->kind == TASK_BORN)
		take_birth(tasks, change);
	else if (change->kind == TASK_EXECUTED)
		take_exec(tasks, change);
	struct perf_thread *thread = perf_tasks_thread(tasks, change->pid, change->tid);
	thread->name = change->name ?: thread->name;
	if (change->kind == TASK_ENDED)
		thread->end_time = change->time;
	if (change->kind == TASK_MAPPED) {
		struct perf_program *program = perf_tasks_program(tasks, change->pid);
		vector_push(&program->mappings, change->mapping);
	}
}

/* Returns the contents of the vDSO, if `map` is one. The file does not have them, so our own vDSO
 * serves if it has the same build id. Through a pipe perf gives no ids, and the kernel's release
 * decides. */
static struct bytes find_vdso(const struct perf_file *file, const struct chunk_map *map)
{
	const Elf64_Ehdr *header = (const void *)getauxval(AT_SYSINFO_EHDR);
	struct utsname system;
	if (!header || strcmp(map->path, "[vdso]") != 0 || uname(&system) < 0)
		return (struct bytes){0};
	struct bytes vdso = {(const uint8_t *)header,
			     header->e_shoff + (size_t)header->e_shnum * header->e_shentsize};
	struct source source = source_over(vdso.data, vdso.size);
	struct build_id id = build_id_of_file(&source);
	bool same = map->build_id.size
			    ? id.size == map->build_id.size &&
				      memcmp(id.bytes, map->build_id.data, id.size) == 0
			    : file->release && strcmp(file->release, system.release) == 0;
	return same ? vdso : (struct bytes){0};
}

static const struct chunk_map *find_replaced(const struct perf_program *program,
					     const struct perf_mapping *mapping)
{
	for (const struct perf_mapping *other = mapping; other-- > program->mappings.items;)
		if (range_overlaps(other->map.range, mapping->map.range))
			return &other->map;
	return NULL;
}

/* Where one mapping replaced another, both are dated, with unknown code for the time in doubt. */
static void write_mapping(const struct perf_program *program, const struct perf_file *file,
			  const struct perf_mapping *mapping, struct trace_writer *writer)
{
	struct chunk_map map = mapping->map;
	const struct chunk_map *old = find_replaced(program, mapping);
	map.pid = program->about.pid;
	if (!map.build_id.size)
		map.build_id = perf_file_build_id(file, map.path);
	trace_write(writer, &(struct chunk){CHUNK_MAP, .map = map, .body = find_vdso(file, &map)});
	bool same = old && strcmp(old->path, map.path) == 0 &&
		    old->range.begin - old->offset == map.range.begin - map.offset;
	/* Only mprotect reports a part of a mapping again, so that part has been writable. Code
	 * that has been writable stays in doubt once it no longer is. */
	if (same && mapping->earliest &&
	    (map.range.begin > old->range.begin || map.range.end < old->range.end))
		map.protection |= PROT_WRITE;
	bool replaces = old && (!same || map.protection & PROT_WRITE);
	struct chunk dated = {CHUNK_MAP,
			      .map = {map.pid, mapping->earliest, map.range, .dated = true}};
	if (replaces && mapping->earliest < mapping->latest)
		trace_write(writer, &dated);
	dated.map = map;
	dated.map.dated = true;
	if (replaces && map.protection & PROT_WRITE)
		dated.map.time = mapping->earliest - MIN(mapping->earliest, PT_CLOCK_LAG_TICKS);
	else if (replaces)
		dated.map.time = mapping->latest;
	if (replaces || !old)
		trace_write(writer, &dated);
}

void perf_program_write(struct perf_program *program, const struct perf_file *file, uint64_t time,
			struct trace_writer *writer)
{
	if (program->written)
		return;
	program->written = true;
	struct chunk chunk = {CHUNK_PROCESS, .process = program->about};
	chunk.process.time = time;
	for (const struct perf_program *earlier = program; (earlier = earlier->previous);)
		if (earlier->written)
			chunk.process.origin = PROCESS_EXECUTED;
	if (program->mappings.count)
		chunk.process.program = program->mappings.items[0].map.path;
	trace_write(writer, &chunk);
	vector_each(mapping, &program->mappings)
		write_mapping(program, file, mapping, writer);
}
