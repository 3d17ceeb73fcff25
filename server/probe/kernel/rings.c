#include "server/probe/kernel/rings.h"

#include <inttypes.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>

#include "decoder/kernel/kprobe_names.h"
#include "server/probe/kernel/machine_threads.h"
#include "server/probe/kernel/tracefs.h"

/* These sizes are for each CPU. A call takes about 70 bytes of a ring. */
#define CALLS_RING_BYTES (16 << 20)
#define EVENTS_RING_BYTES (4 << 20)
#define WATCH_RING_BYTES (256 << 10)
#define LEAST_RING_BYTES (256 << 10)
/* By default, all the rings together take at most this part of the machine's memory. */
#define MEMORY_SHARE 32

#define QUOTED(number) #number
#define FUTEX_FILTER(number) "id == " QUOTED(number)

struct wanted_event {
	const char *name;
	const char *filter;
	bool stack;
};

typedef VECTOR(struct wanted_event) wanted_events;

static bool has_kprobes(const struct kernel *kernel)
{
	vector_each(probe, &kernel->probes)
		if (probe_is_in_kernel((*probe)->source))
			return true;
	return false;
}

bool rings_are_needed(const struct kernel *kernel)
{
	return kernel->options.depth || kernel->options.system || has_kprobes(kernel);
}

struct error *rings_check(struct kernel *kernel)
{
	return ftrace_open(&kernel->ftrace,
			   (struct ftrace_needs){kernel->options.depth ? "-K" : NULL,
						 has_kprobes(kernel) ? "a kernel probe" : NULL,
						 "--system"});
}

bool rings_must_watch(const struct probe *probe)
{
	const struct probe_action *actions = probe->text.actions;
	return actions[ACTION_SNAPSHOT].asked || actions[ACTION_TRACEON].asked ||
	       actions[ACTION_TRACEOFF].asked || actions[ACTION_COUNT].asked;
}

/* An event has one filter, so one that is wanted twice goes unfiltered. */
static void want(wanted_events *events, struct wanted_event event)
{
	vector_each(other, events) {
		if (!strcmp(other->name, event.name)) {
			*other = (struct wanted_event){event.name, NULL,
						       other->stack || event.stack};
			return;
		}
	}
	vector_push(events, event);
}

static void want_known(wanted_events *events, enum ring_event event, const char *filter)
{
	want(events, (struct wanted_event){ring_event_specs[event].name, filter});
}

static void want_probed(const struct kernel *kernel, const struct kernel_tracepoint *tracepoint,
			bool watching, wanted_events *events)
{
	const struct probe *probe = tracepoint->routine->probe;
	const struct probe_action *actions = probe->text.actions;
	if (watching ? !rings_must_watch(probe)
		     : kernel->options.flight && actions[ACTION_COUNT].asked)
		return;
	want(events, (struct wanted_event){tracepoint->event.name, tracepoint->filter,
					   !watching && actions[ACTION_STACKTRACE].asked &&
						   !actions[ACTION_COUNT].asked});
	if (tracepoint->entry.id)
		want(events, (struct wanted_event){tracepoint->entry.name});
}

static void want_for_system(const struct kernel *kernel, wanted_events *events)
{
	for (enum ring_event event = RING_SWITCH; event <= RING_EXEC; event++)
		want_known(events, event, NULL);
	if (kernel->fault)
		want_known(events, RING_FAULT, NULL);
	if (kernel->syscalls) {
		want_known(events, RING_SYSCALL_ENTRY, NULL);
		want_known(events, RING_SYSCALL_RETURN, NULL);
	}
}

/* Translated code waits for the translator in futex, and faults its cache in. These events give the
 * addresses by which such calls are known. */
static void want_for_recorder(const struct kernel *kernel, wanted_events *events)
{
	if (!kernel->options.depth && !kernel->kprobes.count)
		return;
	want_known(events, RING_SYSCALL_ENTRY, FUTEX_FILTER(SYS_futex));
	want_known(events, RING_SYSCALL_RETURN, FUTEX_FILTER(SYS_futex));
	if (kernel->options.full)
		want_known(events, RING_FAULT, NULL);
}

static struct error *enable_events(struct kernel *kernel, bool watching)
{
	AUTO_VECTOR wanted_events events = {0};
	if (watching) /* The last switch of each thread says when it can be forgotten. */
		want_known(&events, RING_SWITCH, "prev_state & 48");
	else if (kernel->options.system)
		want_for_system(kernel, &events);
	if (kernel->options.has_program)
		want_for_recorder(kernel, &events);
	for (size_t i = 0; kernel->options.system && i < kernel->tracepoints.count; i++)
		want_probed(kernel, &kernel->tracepoints.items[i], watching, &events);
	vector_each(kprobe, &kernel->kprobes)
		want_probed(kernel, kprobe, watching, &events);
	vector_each(event, &events)
		TRY(ftrace_folder_enable(watching ? &kernel->watch : &kernel->folder, event->name,
					 event->filter, event->stack));
	return NULL;
}

/* An event that the kernel lacks keeps the id 0, and is an error only if it has to be enabled. */
static void read_layouts(struct kernel *kernel)
{
	for (size_t i = 0; i < RING_EVENTS; i++) {
		const struct ring_event_spec *spec = &ring_event_specs[i];
		struct ring_layout *layout = &kernel->layouts[i];
		CLEANUP(event_arg_list_deinit) event_arg_list fields = {0};
		if (i > RING_RETURN || kernel->options.depth)
			error_free(tracefs_describe(kernel->ftrace.root, spec->name, &layout->id,
						    &fields));
		for (size_t j = 0; j < RING_EVENT_FIELDS && spec->fields[j]; j++)
			vector_each(field, &fields)
				if (!strcmp(field->name, spec->fields[j]))
					layout->fields[j] = (struct ring_field){
						field->offset,
						field->value.type.size ?: sizeof(uint32_t)};
	}
}

static uint64_t ring_bytes(const struct kernel_options *options)
{
	uint64_t share = (uint64_t)get_phys_pages() * PAGE_BYTES / MEMORY_SHARE / get_nprocs_conf();
	uint64_t usual = options->depth && !options->flight ? CALLS_RING_BYTES : EVENTS_RING_BYTES;
	return options->buffer ?: MAX(MIN(usual, share), LEAST_RING_BYTES);
}

/* Newer kernels reach each system call through a function that is one large switch. It says
 * nothing, and so does not count as a level. */
static struct error *prepare_calls(struct kernel *kernel)
{
	static const char *const dispatchers[] = {"x64_sys_call", "ia32_sys_call", "x32_sys_call"};
	static const char *const settings[][2] = {{"options/function-trace", "1"},
						  {"options/funcgraph-irqs", "1"},
						  {"tracing_thresh", "0"}};
	struct ftrace_folder *folder = &kernel->folder;
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
		if (ftrace_folder_has(folder, settings[i][0]))
			TRY(ftrace_folder_set(folder, settings[i][0], settings[i][1]));
	CLEANUP(buffer_deinit) struct buffer skipped = {0};
	for (size_t i = 0; i < ARRAY_SIZE(dispatchers); i++)
		if (kallsyms_named(&kernel->symbols, dispatchers[i]))
			buffer_printf(&skipped, "%s ", dispatchers[i]);
	if (skipped.size) /* A kernel in which they cannot be traced refuses them. */
		error_free(ftrace_folder_set(folder, "set_ftrace_notrace", buffer_text(&skipped)));
	AUTO_FREE char *depth = xasprintf("%" PRIu64, kernel->options.depth);
	TRY(ftrace_folder_set(folder, "max_graph_depth", depth));
	/* Until rings_start names the threads, this keeps the cost away from everyone else. */
	AUTO_FREE char *nobody = xasprintf("%d", getpid());
	if (!kernel->options.system)
		TRY(ftrace_folder_set(folder, "set_ftrace_pid", nobody));
	return ftrace_folder_set(folder, "current_tracer", "function_graph");
}

/* What the kernel does after a panic would push the cause out of the rings. So they stop there,
 * with the stack as their last record. The trigger that is added last fires first. */
static void stop_at_panic(struct ftrace_folder *folder)
{
	if (!ftrace_folder_has(folder, "set_ftrace_filter"))
		return;
	error_report(ftrace_folder_add(folder, "set_ftrace_filter", "panic:traceoff"));
	error_report(ftrace_folder_add(folder, "set_ftrace_filter", "panic:stacktrace"));
}

struct error *rings_prepare(struct kernel *kernel)
{
	const struct kernel_options *options = &kernel->options;
	/* Before Linux 6.10, only the top folder can trace calls. */
	TRY(ftrace_claim(&kernel->ftrace, options->depth));
	bool names_code = options->depth || kernel->probes.count;
	if (names_code)
		TRY(kallsyms_read(&kernel->symbols));
	if (has_kprobes(kernel))
		TRY(kprobes_define(kernel));
	read_layouts(kernel);
	TRY(ftrace_folder_open(&kernel->folder, &kernel->ftrace, options->depth ? NULL : "",
			       ring_bytes(options)));
	TRY(enable_events(kernel, false));
	if (options->depth)
		TRY(prepare_calls(kernel));
	if (!options->flight)
		return NULL;
	stop_at_panic(&kernel->folder);
	bool watches = false;
	vector_each(probe, &kernel->probes)
		watches |= rings_must_watch(*probe);
	if (!watches)
		return NULL;
	TRY(ftrace_folder_open(&kernel->watch, &kernel->ftrace, KPROBE_WATCH_SUFFIX,
			       WATCH_RING_BYTES));
	return enable_events(kernel, true);
}

static struct error *set_threads(struct ftrace_folder *folder, const char *file,
				 const char *fork_option, const tid_list *threads)
{
	CLEANUP(buffer_deinit) struct buffer text = {0};
	vector_each(tid, threads)
		buffer_printf(&text, "%d ", *tid);
	TRY(ftrace_folder_set(folder, file, buffer_text(&text)));
	return ftrace_folder_set(folder, fork_option, "1");
}

static void add_own_thread(void *threads, const struct ring_task_facts *facts)
{
	vector_push((tid_list *)threads, facts->tid);
}

struct error *rings_start(struct kernel *kernel, const tid_list *threads)
{
	struct ftrace_folder *folder = &kernel->folder;
	bool system = kernel->options.system, calls = kernel->options.depth;
	if (!system)
		TRY(set_threads(folder, "set_event_pid", "options/event-fork", threads));
	if (!system && calls)
		TRY(set_threads(folder, "set_ftrace_pid", "options/function-fork", threads));
	/* Reading the rings would otherwise fill them with calls. */
	if (system && calls && ftrace_folder_has(folder, "set_ftrace_notrace_pid")) {
		AUTO_VECTOR tid_list own = {0};
		machine_threads_of(getpid(), add_own_thread, &own);
		TRY(set_threads(folder, "set_ftrace_notrace_pid", "options/function-fork", &own));
	}
	if (kernel->watch.prefix)
		TRY(ftrace_folder_set(&kernel->watch, "tracing_on", "1"));
	return ftrace_folder_set(folder, "tracing_on", "1");
}

void rings_switch(struct kernel *kernel, bool on)
{
	error_report(ftrace_folder_set(&kernel->folder, "tracing_on", on ? "1" : "0"));
}
