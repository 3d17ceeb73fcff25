#include "server/probe/kernel/kernel.h"

#include <fnmatch.h>

#include "base/command.h"
#include "server/probe/compile/compile.h"
#include "server/probe/kernel/rings.h"
#include "server/probe/kernel/tracefs.h"

struct routine *kernel_add_site(struct kernel *kernel, enum site_kind kind, const char *name,
				const struct site_field *fields)
{
	struct routine *routine = routine_create(kernel->routines, 0);
	routine->site.about.kind = kind;
	routine->site.about.name = routine_keep(routine, xstrdup(name));
	for (; fields && fields->name; fields++)
		vector_push(&routine->site.fields, *fields);
	return routine;
}

/* Adds sched, faults or syscalls. Returns false for any other name. */
static bool add_builtin(struct kernel *kernel, const char *name)
{
	static const struct site_field off_cpu[] = {
		[OFF_CPU_NANOSECONDS] = {"ns", FORMAT_UNSIGNED, 8},
		[OFF_CPU_PREEMPTED] = {"preempted", FORMAT_BOOL, 1},
		{0}};
	static const struct site_field fault[] = {{"address", FORMAT_HEX, 8}, {0}};
	if (!strcmp(name, "sched") || !strcmp(name, "linux:schedule"))
		kernel->off_cpu = kernel_add_site(kernel, SITE_OFF_CPU, "linux:schedule", off_cpu);
	else if (!strcmp(name, "faults"))
		kernel->fault = kernel_add_site(kernel, SITE_KERNEL, "linux:page-fault", fault);
	else if (!strcmp(name, "syscalls"))
		kernel->syscalls = true;
	else
		return false;
	return true;
}

static struct error *add_tracepoint(struct kernel *kernel, int root, struct probe *probe,
				    const char *name)
{
	CLEANUP(event_arg_list_deinit) event_arg_list fields = {0};
	struct kernel_tracepoint tracepoint = {0};
	TRY(tracefs_describe(root, name, &tracepoint.event.id, &fields));
	vector_each(field, &fields) {
		if (!strcmp(field->name, "pid"))
			tracepoint.pid_offset = field->offset;
		else if (!strcmp(field->name, "prev_state"))
			tracepoint.state_offset = field->offset;
	}
	struct routine *routine = kernel_add_site(kernel, SITE_KERNEL, name, NULL);
	struct compiler compiler = {&probe->text, .event_args = &fields};
	if (!probe->text.fields.count)
		compile_event_args(&compiler, routine);
	TRY(compile_probe(&compiler, routine));
	build_actions(routine, probe);
	tracepoint.routine = routine;
	tracepoint.event.name = xstrdup(name);
	vector_each(other, &kernel->tracepoints)
		tracepoint.repeated |= other->event.id == tracepoint.event.id;
	vector_push(&kernel->tracepoints, tracepoint);
	return NULL;
}

/* Adds the tracepoints that a glob matches. One that lacks a field of the probe is left out, which
 * is an error only if none remains. */
static struct error *add_tracepoints(struct kernel *kernel, struct probe *probe)
{
	AUTO_CLOSE int root = -1;
	CLEANUP(name_list_deinit) name_list names = {0};
	TRY(error_wrap(tracefs_open(&root), "%s", probe->label));
	TRY(tracefs_list(root, &names));
	CLEANUP(nearest_deinit) struct nearest nearest = {probe->text.where};
	struct error *last = NULL;
	vector_each(name, &names) {
		nearest_offer(&nearest, *name);
		if (fnmatch(probe->text.where, *name, 0) != 0)
			continue;
		error_free(last);
		last = add_tracepoint(kernel, root, probe, *name);
		probe->matched |= !last;
	}
	if (probe->matched) {
		error_free(last);
		return NULL;
	}
	return last ? last
		    : probe_text_error(&probe->text, 0, "this kernel has no tracepoint '%s'%s",
				       probe->text.where,
				       *nearest_advice(&nearest, false)
					       ? nearest_advice(&nearest, false)
					       : "; see trstub probes --kernel");
}

static struct error *add_event(struct kernel *kernel, const char *text)
{
	TRY(probe_list_add(&kernel->probes, SITE_KERNEL, "-E", text, xstrdup(text)));
	struct probe *probe = probe_list_last(&kernel->probes);
	const char *name = probe->text.where;
	if (add_builtin(kernel, name))
		return strchr(text + strspn(text, " "), ' ')
			       ? probe_text_error(&probe->text, strlen(name) + 1,
						  "only a tracepoint, as GROUP:NAME, takes more")
			       : NULL;
	if (strchr(name, ':'))
		return add_tracepoints(kernel, probe);
	CLEANUP(nearest_deinit) struct nearest nearest = {name};
	nearest_offer(&nearest, "sched");
	nearest_offer(&nearest, "syscalls");
	nearest_offer(&nearest, "faults");
	return probe_text_error(&probe->text, 0, "expected sched, syscalls, faults or GROUP:NAME%s",
				nearest_advice(&nearest, false));
}

bool probe_is_in_kernel(const char *text)
{
	return !strncmp(text + strspn(text, " \t\n"), KERNEL_PROBE_PREFIX,
			strlen(KERNEL_PROBE_PREFIX));
}

static struct error *add_kernel_probe(struct kernel *kernel, const char *text)
{
	struct probe *probe = probe_list_append(&kernel->probes, "--probe", text);
	probe->source = xstrdup(text);
	probe->kind = SITE_KERNEL;
	return probe_text_parse(&probe->text, "--probe", probe->source);
}

struct error *kernel_create(const struct kernel_options *options, const word_list *events,
			    const word_list *probes, routine_list *routines, kernel_hit_fn *take,
			    struct kernel **result)
{
	static const struct site_field loss[] = {{"count", FORMAT_UNSIGNED, 8}, {0}};
	struct kernel *kernel = *result = xmalloc(sizeof(*kernel));
	*kernel = (struct kernel){routines, take, .options = *options, .ftrace.root = -1};
	if (options->full && !options->depth)
		return usage_error("--kernel-full goes with -K DEPTH");
	vector_each(text, probes)
		if (probe_is_in_kernel(*text))
			TRY(add_kernel_probe(kernel, *text));
	bool needs_rings = rings_are_needed(kernel);
	if (needs_rings)
		TRY(rings_check(kernel));
	kernel_read_clocks(&kernel->first_ticks, &kernel->first_nanoseconds);
	kernel->loss = kernel_add_site(kernel, SITE_LOSS, "linux:lost-events", loss);
	vector_each(event, events) {
		/* Commas separate events, as in `sched,faults`, unless the text has expressions
		 * too. */
		AUTO_FREE char *copy = xstrdup(*event);
		const char *separators = strchr(copy, ' ') || !*copy ? "" : ",";
		for (char *rest = copy, *one; (one = strsep(&rest, separators));)
			TRY(add_event(kernel, one));
	}
	return needs_rings ? rings_prepare(kernel) : NULL;
}

void kernel_tracepoint_deinit(struct kernel_tracepoint *tracepoint)
{
	free(tracepoint->event.name);
	free(tracepoint->entry.name);
	free(tracepoint->filter);
}

void kernel_destroy(struct kernel *kernel)
{
	if (!kernel)
		return;
	ftrace_folder_close(&kernel->folder);
	ftrace_folder_close(&kernel->watch);
	ftrace_close(&kernel->ftrace);
	kallsyms_deinit(&kernel->symbols);
	probe_list_deinit(&kernel->probes);
	vector_each(tracepoint, &kernel->tracepoints)
		kernel_tracepoint_deinit(tracepoint);
	vector_each(kprobe, &kernel->kprobes)
		kernel_tracepoint_deinit(kprobe);
	vector_deinit(&kernel->kprobes);
	vector_deinit(&kernel->tracepoints);
	map_deinit(&kernel->syscall_sites);
	free(kernel);
}
