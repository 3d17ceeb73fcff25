#include "server/probe/kernel/kernel.h"

#include <fnmatch.h>

#include "server/probe/compile/compile.h"
#include "server/probe/kernel/tracefs.h"

static struct routine *make_site(struct probes *probes, enum site_kind kind, const char *name,
				 const struct site_field *fields)
{
	struct routine *routine = routine_create(&probes->catalog.routines, 0);
	routine->site.about.kind = kind;
	routine->site.about.name = routine_keep(routine, xstrdup(name));
	for (; fields && fields->name; fields++)
		vector_push(&routine->site.fields, *fields);
	return routine;
}

/* Returns whether the name is one of ours. */
static bool add_builtin(struct probes *probes, const char *name)
{
	static const struct site_field off_cpu[] = {
		[OFF_CPU_NANOSECONDS] = {"ns", FORMAT_UNSIGNED, 8},
		[OFF_CPU_PREEMPTED] = {"preempted", FORMAT_BOOL, 1},
		{0}};
	static const struct site_field fault[] = {{"address", FORMAT_HEX, 8}, {0}};
	struct kernel *kernel = probes->kernel;
	if (!strcmp(name, "sched") || !strcmp(name, "linux:schedule"))
		kernel->off_cpu = make_site(probes, SITE_OFF_CPU, "linux:schedule", off_cpu);
	else if (!strcmp(name, "faults"))
		kernel->fault = make_site(probes, SITE_KERNEL, "linux:page-fault", fault);
	else if (!strcmp(name, "syscalls"))
		kernel->syscalls = true;
	else
		return false;
	return true;
}

static struct error *add_tracepoint(struct probes *probes, int root, struct probe *probe,
				    const char *name)
{
	CLEANUP(given_list_deinit) given_list fields = {0};
	struct tracepoint tracepoint = {0};
	TRY(tracefs_describe(root, name, &tracepoint.id, &fields));
	vector_each(field, &fields) {
		if (!strcmp(field->name, "pid"))
			tracepoint.pid_offset = field->offset;
		else if (!strcmp(field->name, "prev_state"))
			tracepoint.state_offset = field->offset;
	}
	struct routine *routine = make_site(probes, SITE_KERNEL, name, NULL);
	struct compiler compiler = {&probe->text, .givens = &fields};
	if (!probe->text.fields.count)
		compile_givens(&compiler, routine);
	TRY(compile_probe(&compiler, routine));
	build_actions(routine, probe);
	tracepoint.routine = routine;
	vector_push(&probes->kernel->tracepoints, tracepoint);
	return NULL;
}

/* With a pattern, those that lack a field of the condition are left out. */
static struct error *add_tracepoints(struct probes *probes, struct probe *probe)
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
		last = add_tracepoint(probes, root, probe, *name);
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

static struct error *add_event(struct probes *probes, const char *text)
{
	TRY(probe_list_add(&probes->kernel->probes, SITE_KERNEL, "-E", text, xstrdup(text)));
	struct probe *probe = probe_list_last(&probes->kernel->probes);
	const char *name = probe->text.where;
	if (add_builtin(probes, name))
		return strchr(text + strspn(text, " "), ' ')
			       ? probe_text_error(&probe->text, strlen(name) + 1,
						  "only a tracepoint, as GROUP:NAME, takes more")
			       : NULL;
	if (strchr(name, ':'))
		return add_tracepoints(probes, probe);
	CLEANUP(nearest_deinit) struct nearest nearest = {name};
	nearest_offer(&nearest, "sched");
	nearest_offer(&nearest, "syscalls");
	nearest_offer(&nearest, "faults");
	return probe_text_error(&probe->text, 0, "expected sched, syscalls, faults or GROUP:NAME%s",
				nearest_advice(&nearest, false));
}

struct error *kernel_create(struct probes *probes, const word_list *events)
{
	static const struct site_field loss[] = {{"count", FORMAT_UNSIGNED, 8}, {0}};
	struct kernel *kernel = probes->kernel = xcalloc(1, sizeof(*kernel));
	kernel_read_clocks(&kernel->first_ticks, &kernel->first_nanoseconds);
	kernel->loss = make_site(probes, SITE_LOSS, "linux:lost-events", loss);
	vector_each(event, events) {
		/* `sched,faults` */
		AUTO_FREE char *copy = xstrdup(*event);
		const char *separators = strchr(copy, ' ') || !*copy ? "" : ",";
		for (char *rest = copy, *one; (one = strsep(&rest, separators));)
			TRY(add_event(probes, one));
	}
	return NULL;
}

void kernel_destroy(struct kernel *kernel)
{
	if (!kernel)
		return;
	probe_list_deinit(&kernel->probes);
	vector_deinit(&kernel->tracepoints);
	free(kernel);
}
