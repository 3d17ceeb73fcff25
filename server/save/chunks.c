#include "server/save/chunks.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "server/process/stand_in.h"

struct thread_name thread_read_name(pid_t tid)
{
	struct thread_name name = {""};
	AUTO_CLOSE int fd = proc_open(tid, "comm", O_RDONLY);
	ssize_t size = fd < 0 ? 0 : read(fd, name.text, sizeof(name.text));
	name.text[MAX(size, 1) - 1] = '\0'; /* in place of the newline */
	return name;
}

/* /proc/TID/stat would add up the times of the whole process, so the file in task/ is read. */
struct stat_fields thread_read_stat(pid_t tid)
{
	struct stat_fields fields = {.at[STAT_CPU] = -1};
	CLEANUP(buffer_deinit) struct buffer text = {0};
	AUTO_FREE char *path = xasprintf("task/%d/stat", tid);
	error_free(proc_read(tid, path, &text));
	const char *name = strchr(buffer_text(&text), '(');
	char *cursor = strrchr(buffer_text(&text), ')'); /* the name may hold anything */
	if (!name || !cursor || strlen(cursor) < strlen(") S"))
		return fields;
	snprintf(fields.name, sizeof(fields.name), "%.*s", (int)(cursor - name - 1), name + 1);
	cursor += strlen(") S");
	for (int i = STAT_PARENT; i < STAT_FIELDS; i++)
		fields.at[i] = (int64_t)strtoull(cursor, &cursor, 10);
	return fields;
}

void process_read_program(const struct process *process, struct buffer *path)
{
	if (process_stand_in(process)) {
		buffer_append_text(path, process_stand_in(process)->program);
		return;
	}
	AUTO_FREE char *link = xasprintf("/proc/%d/exe", process_live_tid(process));
	ssize_t size = readlink(link, (char *)buffer_reserve(path, PATH_MAX), PATH_MAX);
	path->size += MAX(size, 0);
}

static bool differs_from_ours(pid_t tid, const char *name)
{
	AUTO_FREE char *our_path = xasprintf("/proc/self/%s", name);
	AUTO_FREE char *their_path = xasprintf("/proc/%d/%s", tid, name);
	struct stat ours, theirs;
	return stat(our_path, &ours) == 0 && stat(their_path, &theirs) == 0 &&
	       (ours.st_dev != theirs.st_dev || ours.st_ino != theirs.st_ino);
}

/* A process may have our root and yet other mounts beneath it. */
char *foreign_root(pid_t tid)
{
	return differs_from_ours(tid, "root") || differs_from_ours(tid, "ns/mnt")
		       ? xasprintf("/proc/%d/root", tid)
		       : NULL;
}

enum process_origin process_origin_of(const struct process *process, const struct thread *parent)
{
	if (parent)
		return PROCESS_FORKED;
	return process_was_attached(process) ? PROCESS_ATTACHED : PROCESS_LAUNCHED;
}

struct backtrace thread_unwind_at_start(struct thread *thread, struct unwinder **unwinder)
{
	if (!*unwinder)
		*unwinder = unwinder_create(thread_process(thread));
	struct backtrace stack = unwinder_read(*unwinder, thread);
	if (!process_next_thread(thread_process(thread), thread))
		unwinder_destroy(unwinder);
	return stack;
}

static void write_chunk(void *writer, const struct chunk *chunk)
{
	trace_write(writer, chunk);
}

struct chunk_sink chunk_sink_to_writer(struct trace_writer *writer)
{
	return (struct chunk_sink){write_chunk, writer};
}

void chunk_for_recording(struct chunk_sink sink, const struct recording *recording,
			 struct chunk_recording about)
{
	about.recorder = about.recorder ?: recording_recorder_name(recording, NULL);
	about.writer = PACKAGE_STRING;
	recording_describe_cpu(recording, &about);
	chunk_sink_take(sink, &(struct chunk){CHUNK_RECORDING, .recording = about});
}

void chunk_for_process(struct chunk_sink sink, const struct process *process,
		       enum process_origin origin, uint64_t time)
{
	pid_t tid = process_live_tid(process);
	CLEANUP(buffer_deinit) struct buffer program = {0};
	CLEANUP(buffer_deinit) struct buffer arguments = {0};
	CLEANUP(buffer_deinit) struct buffer auxv = {0};
	process_read_program(process, &program);
	error_free(proc_read(tid, "cmdline", &arguments));
	error_free(proc_read(tid, "auxv", &auxv));
	int64_t parent = proc_status_number(tid, "PPid", 10);
	arguments.size = MIN(arguments.size, CHUNK_MAX_FIELDS / 2);
	chunk_sink_take(
		sink, &(struct chunk){CHUNK_PROCESS, .process = {.pid = process_pid(process),
								 .parent = (pid_t)MAX(parent, 0),
								 .time = time,
								 .origin = origin,
								 .program = buffer_text(&program),
								 .arguments = bytes_of(&arguments),
								 .auxv = bytes_of(&auxv)}});
}

/* Returns whether a trace must hold the mapping's contents. No file has the vDSO. A block log
 * carries the code that it names, but a hardware trace needs a copy of any code that no file
 * holds. */
static bool needs_contents(const struct recording *recording, const struct process *process,
			   const struct code_map *map)
{
	bool hardware = !recording_keeps_code(recording, process);
	return !strcmp(map->path, "[vdso]") ||
	       (hardware &&
		(!code_map_is_file(map) || map->copied || strstr(map->path, " (deleted)")));
}

void chunk_for_code(struct chunk_sink sink, const struct recording *recording, pid_t pid,
		    const struct code_map *map, struct process *process)
{
	struct chunk chunk = {CHUNK_MAP,
			      .map = {.pid = pid,
				      .range = map->range,
				      .offset = map->offset,
				      .protection = map->protection,
				      .path = map->path,
				      .build_id = {map->build_id.bytes, map->build_id.size},
				      .checksums = map->checksums}};
	AUTO_FREE uint8_t *contents = NULL;
	if (process && needs_contents(recording, process, map)) {
		size_t size = MIN(map->range.end - map->range.begin, CHUNK_MAX_BODY);
		contents = xmalloc(size);
		chunk.body = (struct bytes){
			contents, process_read(process, map->range.begin, contents, size)};
	}
	chunk_sink_take(sink, &chunk);
}

void chunk_for_unmapping(struct chunk_sink sink, pid_t pid, struct range range)
{
	chunk_sink_take(sink, &(struct chunk){CHUNK_UNMAP, .map = {.pid = pid, .range = range}});
}

void chunk_for_signal(struct chunk_sink sink, pid_t tid, const siginfo_t *info, uint64_t time)
{
	chunk_sink_take(sink,
			&(struct chunk){CHUNK_SIGNAL, .signal = chunk_signal_of(tid, time, info)});
}

void chunk_for_stack(struct chunk_sink sink, pid_t tid, const struct backtrace *stack)
{
	if (stack->returns.count)
		chunk_sink_take(
			sink, &(struct chunk){CHUNK_STACK, .stack = {tid, stack->pc},
					      .body = {(const uint8_t *)stack->returns.items,
						       stack->returns.count * sizeof(address_t)}});
}
