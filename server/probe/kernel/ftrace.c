#include "server/probe/kernel/ftrace.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include "decoder/kernel/kprobe_names.h"
#include "server/probe/kernel/tracefs.h"
#include "server/probe/kernel/tracing_files.h"

/* The kernel gives its first PID namespace this inode. */
#define FIRST_PID_NAMESPACE 0xeffffffcU

static bool file_mentions(const char *path, const char *word)
{
	AUTO_FREE char *text = tracing_file_read(path);
	return text && strstr(text, word);
}

static struct error *check_kernel(struct ftrace_needs needs, const char *asker)
{
	if (needs.functions && !file_mentions("available_tracers", "function_graph"))
		return error_new(
			"%s needs a kernel with CONFIG_FUNCTION_GRAPH_TRACER, and this one "
			"was built without it",
			needs.functions);
	if (needs.kprobes && !tracing_file_exists("kprobe_events"))
		return error_new("%s needs a kernel with CONFIG_KPROBE_EVENTS, and this one was "
				 "built without it",
				 needs.kprobes);
	if (!file_mentions("trace_clock", UNDO_CLOCK))
		return error_new("%s needs the clock " UNDO_CLOCK " in tracefs, which this kernel "
				 "lacks or, in lockdown, hides",
				 asker);
	struct stat status;
	if (stat("/proc/self/ns/pid", &status) == 0 && status.st_ino != FIRST_PID_NAMESPACE)
		return error_new("%s needs the host's PID namespace, by which the kernel's tracer "
				 "knows threads; run trstub outside the container, or with "
				 "--pid=host",
				 asker);
	return NULL;
}

struct error *ftrace_open(struct ftrace *ftrace, struct ftrace_needs needs)
{
	const char *asker = needs.functions ?: needs.kprobes ?: needs.events;
	*ftrace = (struct ftrace){-1};
	TRY(error_wrap(tracing_files_check_build(), "%s", asker));
	if (geteuid() != 0)
		return error_new("%s needs root, to set up the kernel's tracer", asker);
	struct error *error = tracefs_open(&ftrace->root);
	if (error) {
		bool absent = error->number == ENODEV;
		error_free(error);
		return error_new(absent ? "%s needs a kernel with CONFIG_FTRACE, and this one was "
					  "built without it"
					: "%s needs tracefs, which is not mounted at "
					  "/sys/kernel/tracing; mounting it takes CAP_SYS_ADMIN",
				 asker);
	}
	TRY(tracing_files_init(ftrace->root));
	TRY(check_kernel(needs, asker));
	if (faccessat(ftrace->root, "tracing_on", W_OK, AT_EACCESS) < 0)
		return error_errno(errno, "%s needs to write in tracefs", asker);
	return NULL;
}

/* Returns whether a list has an entry. An empty one may hold a comment or a phrase. */
static bool lists_something(const char *path)
{
	AUTO_FREE char *text = tracing_file_read(path);
	for (char *rest, *line = text ? strtok_r(text, "\n", &rest) : NULL; line;
	     line = strtok_r(NULL, "\n", &rest))
		if (*line != '#' && strcmp(line, "no pid") != 0 && strcmp(line, "nop") != 0)
			return true;
	return false;
}

/* Returns the file that shows someone else at work, which the caller frees, or NULL. */
static char *find_other_user(void)
{
	static const char *const lists[] = {"current_tracer",        "set_event",
					    "set_event_pid",         "set_ftrace_pid",
					    "set_ftrace_filter",     "set_ftrace_notrace",
					    "set_graph_function",    "set_graph_notrace",
					    "set_event_notrace_pid", "set_ftrace_notrace_pid"};
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		if (lists_something(lists[i]))
			return xstrdup(lists[i]);
	for (int cpu = 0; cpu < get_nprocs_conf(); cpu++) {
		AUTO_FREE char *path = xasprintf("per_cpu/cpu%d/stats", cpu);
		if (tracing_file_exists(path) && !file_mentions(path, "entries: 0\n"))
			return xstrdup("trace");
	}
	if (lists_something("snapshot"))
		return xstrdup("snapshot");
	if (file_mentions("buffer_size_kb", "X")) /* The rings have been given different sizes. */
		return xstrdup("buffer_size_kb");
	/* Since Linux 6.10 an instance can trace calls too, and would get our limit of depth. */
	AUTO_FREE char *names = tracing_instance_names();
	for (char *rest, *name = strtok_r(names, " ", &rest); name;
	     name = strtok_r(NULL, " ", &rest)) {
		AUTO_FREE char *path = xasprintf("instances/%s/current_tracer", name);
		if (file_mentions(path, "function_graph"))
			return xstrdup(path);
	}
	return NULL;
}

struct error *ftrace_claim(struct ftrace *ftrace, bool top_folder)
{
	TRY(undo_list_create(top_folder, &ftrace->undo));
	AUTO_FREE char *file = top_folder ? find_other_user() : NULL;
	return file ? error_new(
			      "-K needs the top folder of tracefs, which is in use, as "
			      "/sys/kernel/tracing/%s shows; once that tracing is over, clear it, "
			      "as `trace-cmd reset` does",
			      file)
		    : NULL;
}

void ftrace_close(struct ftrace *ftrace)
{
	undo_list_finish(ftrace->undo);
	cleanup_close(&ftrace->root);
	*ftrace = (struct ftrace){-1};
}

/* The kernel explains a line that it has refused in error_log, just before it quotes the line. */
static struct error *explain_kprobe(int cause, const char *event)
{
	AUTO_FREE char *log = tracing_file_read("error_log");
	const char *reason = NULL;
	for (char *at = log; at && (at = strstr(at, "error: ")); at++) {
		const char *quoted = at + strcspn(at, "\n");
		const char *found = strstr(quoted, event);
		if (found && found < strchrnul(quoted + 1, '\n'))
			reason = at + strlen("error: ");
	}
	return reason ? error_new("the kernel refuses this probe: %.*s", (int)strcspn(reason, "\n"),
				  reason)
		      : error_errno(cause, "the kernel refuses this probe");
}

struct error *ftrace_add_kprobe(struct ftrace *ftrace, const char *kind, const char *name,
				const char *rest, char **event)
{
	AUTO_FREE char *path = xasprintf(KPROBE_GROUP_PREFIX "%d/%s", getpid(), name);
	AUTO_FREE char *removal = xasprintf("-:%s", path);
	AUTO_FREE char *line = xasprintf("%s:%s %s", kind, path, rest);
	TRY(undo_list_add(ftrace->undo, UNDO_KPROBE, "kprobe_events", removal));
	if (!tracing_file_append("kprobe_events", line))
		return explain_kprobe(errno, path);
	*event = xasprintf(KPROBE_GROUP_PREFIX "%d:%s", getpid(), name);
	return NULL;
}

bool ftrace_folder_has(const struct ftrace_folder *folder, const char *file)
{
	AUTO_FREE char *path = xasprintf("%s%s", folder->prefix, file);
	return tracing_file_exists(path);
}

/* Returns what to write to a file to give it the setting that it shows in `text`. */
static const char *setting_in(char *text, const char *file)
{
	if (!strncmp(file, "set_", strlen("set_")))
		return "";
	if (!strcmp(text, "none")) /* an event's filter */
		return "0";
	/* The clocks are listed as "[local] global", and the size may be "7 (expanded: 1408)". */
	char *chosen = strchr(text, '[') ?: strstr(text, "expanded:");
	if (chosen) {
		text = chosen + strcspn(chosen, "[ ") + 1;
		text[strcspn(text, "])")] = '\0';
	}
	/* An event that has a trigger is enabled as "0*" or "1*". */
	text[strcspn(text, "*\n")] = '\0';
	return text;
}

static struct error *refused(const char *path, const char *value)
{
	if (errno == EBUSY)
		return error_new("%s in tracefs is in use, as it is while someone reads trace_pipe",
				 path);
	return error_errno(errno, "cannot set %s in tracefs to '%.60s'", path, value);
}

/* Nothing in an instance is listed, since removing the instance undoes it all. */
struct error *ftrace_folder_set(struct ftrace_folder *folder, const char *file, const char *value)
{
	AUTO_FREE char *path = xasprintf("%s%s", folder->prefix, file);
	AUTO_FREE char *text = tracing_file_read(path);
	if (!text)
		return error_new("this kernel's tracefs has no %s", file);
	if (!strcmp(text, value))
		return NULL;
	if (!*folder->prefix)
		TRY(undo_list_add(folder->ftrace->undo, UNDO_WRITE, path, setting_in(text, file)));
	return tracing_file_write(path, value) ? NULL : refused(path, value);
}

struct error *ftrace_folder_add(struct ftrace_folder *folder, const char *file, const char *line)
{
	AUTO_FREE char *path = xasprintf("%s%s", folder->prefix, file);
	AUTO_FREE char *removal = xasprintf("!%.*s", (int)strcspn(line, " "), line);
	if (!*folder->prefix)
		TRY(undo_list_add(folder->ftrace->undo, UNDO_APPEND, path, removal));
	return tracing_file_append(path, line) ? NULL : refused(path, line);
}

static char *event_file(const char *event, const char *file)
{
	size_t length = strcspn(event, ":");
	return xasprintf("events/%.*s/%s/%s", (int)length, event, event + length + 1, file);
}

struct error *ftrace_folder_enable(struct ftrace_folder *folder, const char *event,
				   const char *filter, bool stack)
{
	AUTO_FREE char *filter_file = event_file(event, "filter");
	AUTO_FREE char *trigger_file = event_file(event, "trigger");
	AUTO_FREE char *enable_file = event_file(event, "enable");
	AUTO_FREE char *trigger = xasprintf("stacktrace%s%s", filter ? " if " : "", filter ?: "");
	AUTO_FREE char *filter_path = xasprintf("%s%s", folder->prefix, filter_file);
	AUTO_FREE char *trigger_path = xasprintf("%s%s", folder->prefix, trigger_file);
	if (!file_mentions(filter_path, "none") || lists_something(trigger_path))
		return error_new("the event %s is in use: someone has given it a filter or a "
				 "trigger in /sys/kernel/tracing",
				 event);
	if (filter)
		TRY(ftrace_folder_set(folder, filter_file, filter));
	if (stack)
		TRY(ftrace_folder_add(folder, trigger_file, trigger));
	return ftrace_folder_set(folder, enable_file, "1");
}

/* The top folder may have any options left in it, and an instance copies them. */
static struct error *set_options(struct ftrace_folder *folder)
{
	static const char *const settings[][2] = {
		{"options/overwrite", "1"},      {"options/stacktrace", "0"},
		{"options/userstacktrace", "0"}, {"options/event-fork", "0"},
		{"options/function-fork", "0"},  {"buffer_subbuf_size_kb", "4"}};
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
		if (ftrace_folder_has(folder, settings[i][0]))
			TRY(ftrace_folder_set(folder, settings[i][0], settings[i][1]));
	CLEANUP(buffer_deinit) struct buffer mask = {0};
	for (int left = get_nprocs_conf(), bits; left; left -= bits) {
		bits = (left - 1) % 32 + 1;
		buffer_printf(&mask, "%s%" PRIx32, mask.size ? "," : "", UINT32_MAX >> (32 - bits));
	}
	return *folder->prefix ? NULL
			       : ftrace_folder_set(folder, "tracing_cpumask", buffer_text(&mask));
}

struct error *ftrace_folder_open(struct ftrace_folder *folder, struct ftrace *ftrace,
				 const char *suffix, uint64_t ring_bytes)
{
	AUTO_FREE char *name = xasprintf(KPROBE_GROUP_PREFIX "%d%s", getpid(), suffix ?: "");
	AUTO_FREE char *size = xasprintf("%" PRIu64, ring_bytes >> 10);
	*folder = (struct ftrace_folder){
		ftrace, suffix ? xasprintf("instances/%s/", name) : xstrdup(""), ring_bytes};
	if (suffix) {
		TRY(undo_list_add(ftrace->undo, UNDO_INSTANCE, name, ""));
		if (!tracing_instance_create(name))
			return error_errno(errno, "cannot make instances/%s in tracefs", name);
	}
	TRY(ftrace_folder_set(folder, "trace_clock", UNDO_CLOCK));
	TRY(ftrace_folder_set(folder, "tracing_on", "0"));
	TRY(set_options(folder));
	return error_wrap(ftrace_folder_set(folder, "buffer_size_kb", size), "--kernel-buffer");
}

void ftrace_folder_close(struct ftrace_folder *folder)
{
	vector_each(fd, &folder->rings)
		cleanup_close(fd);
	vector_deinit(&folder->rings);
	free(folder->prefix);
	folder->prefix = NULL;
}

/* Each read gives one page, which the kernel cuts short if it is still being written. */
static void read_ring(int fd, unsigned cpu, uint64_t until, size_t most, ftrace_page_fn *take,
		      void *context)
{
	uint8_t page[RING_PAGE_BYTES];
	while (most-- && read(fd, page, sizeof(page)) == sizeof(page)) {
		take(context, cpu, page);
		if (ring_page_time(page) > until)
			return;
	}
}

void ftrace_folder_read(struct ftrace_folder *folder, uint64_t until, ftrace_page_fn *take,
			void *context)
{
	/* They are opened this late because the tracer cannot be changed while they are open. */
	for (int cpus = folder->rings.count ? 0 : get_nprocs_conf(), cpu = 0; cpu < cpus; cpu++) {
		AUTO_FREE char *path =
			xasprintf("%sper_cpu/cpu%d/trace_pipe_raw", folder->prefix, cpu);
		vector_push(&folder->rings, tracing_file_open(path));
	}
	size_t most = 2 * (folder->ring_bytes / RING_PAGE_BYTES + 2);
	for (size_t cpu = 0; cpu < folder->rings.count; cpu++)
		read_ring(folder->rings.items[cpu], cpu, until, most, take, context);
}
