/* Finds the kernel functions that a probe names, and defines a kprobe for each. */
#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>

#include "base/units.h"
#include "decoder/kernel/kprobe_names.h"
#include "server/probe/kernel/kernel.h"
#include "server/probe/kernel/kprobe_plan.h"
#include "server/probe/kernel/tracefs.h"

#define RETURN_SUFFIX "%return"
/* Each kprobe takes the kernel some milliseconds to remove. */
#define MAX_MATCHES 256
/* The kernel misses a return if more calls than this are open on the whole machine. */
#define OPEN_CALLS "2048"
#define MAX_EVENT_NAME 63

struct kprobe_place {
	char *pattern;
	bool at_return;
	uint64_t offset;
};

typedef VECTOR(const struct kernel_symbol *) kernel_symbol_list;

static struct error *parse_place(const char *text, struct kprobe_place *place)
{
	*place = (struct kprobe_place){xstrdup(text)};
	char *suffix = strchr(place->pattern, '%'), *plus = strchr(place->pattern, '+');
	place->at_return = suffix;
	if (suffix && (strcmp(suffix, RETURN_SUFFIX) != 0 || plus))
		return error_new("expected kernel:FUNC, kernel:FUNC%%return or kernel:FUNC+OFF");
	if (plus)
		TRY(units_parse_count(plus + 1, &place->offset));
	place->pattern[strcspn(place->pattern, "%+")] = '\0';
	return NULL;
}

/* The compiler's copies of a function, such as f.isra.0, serve where there is no plain f. */
static void find_functions(const kallsyms *symbols, const char *pattern, kernel_symbol_list *found)
{
	AUTO_FREE char *copies = xasprintf("%s.*", pattern);
	for (int pass = 0; pass < 2 && !found->count; pass++)
		vector_each(symbol, symbols)
			if (symbol->is_code && !fnmatch(pass ? copies : pattern, symbol->name, 0) &&
			    !strstr(symbol->name, ".cold") &&
			    strncmp(symbol->name, "__pfx_", 6) != 0)
				vector_push(found, symbol);
}

static struct error *refuse_function(const kallsyms *symbols, const char *pattern)
{
	CLEANUP(nearest_deinit) struct nearest nearest = {pattern};
	vector_each(symbol, symbols)
		if (symbol->is_code)
			nearest_offer(&nearest, symbol->name);
	return error_new("the kernel has no function '%s'%s", pattern,
			 *nearest_advice(&nearest, false) ? nearest_advice(&nearest, false)
							  : "; it may have been inlined");
}

/* Defines the event that has some of the plan's fetches, and notes where they lie in its record. */
static struct error *define(struct kernel *kernel, struct kprobe_plan *plan,
			    enum kprobe_letter letter, address_t address,
			    struct kernel_event *event)
{
	bool at_entry = letter == KPROBE_FOR_RETURN;
	AUTO_FREE char *name =
		xasprintf("%c%zu_%s", letter, kernel->defined++, plan->scope->function);
	name[MIN(strlen(name), MAX_EVENT_NAME)] = '\0';
	for (char *at = name; *at; at++)
		*at = isalnum((uint8_t)*at) ? *at : '_';
	/* By its address, since several static functions may have one name. */
	CLEANUP(buffer_deinit) struct buffer rest = {0};
	buffer_printf(&rest, "%#" PRIx64, address);
	vector_each(fetch, &plan->fetches)
		if (fetch->at_entry == at_entry)
			buffer_printf(&rest, " %s=%s", fetch->name, fetch->text);
	TRY(ftrace_add_kprobe(&kernel->ftrace, letter == KPROBE_AT_RETURN ? "r" OPEN_CALLS : "p",
			      name, buffer_text(&rest), &event->name));
	CLEANUP(event_arg_list_deinit) event_arg_list fields = {0};
	TRY(tracefs_describe(kernel->ftrace.root, event->name, &event->id, &fields));
	vector_each(field, &fields)
		vector_each(fetch, &plan->fetches)
			if (!strcmp(field->name, fetch->name))
				fetch->offset = field->offset;
	return NULL;
}

static struct error *define_events(struct kernel *kernel, struct kprobe_plan *plan,
				   address_t address, struct kernel_tracepoint *kprobe)
{
	bool needs_entry = false;
	vector_each(fetch, &plan->fetches)
		needs_entry |= fetch->at_entry;
	if (needs_entry)
		TRY(define(kernel, plan, KPROBE_FOR_RETURN, address, &kprobe->entry));
	return define(kernel, plan, plan->scope->at_return ? KPROBE_AT_RETURN : KPROBE_AT_PLACE,
		      address, &kprobe->event);
}

static struct error *add_function(struct kernel *kernel, struct probe *probe,
				  const struct kprobe_scope *scope, address_t address,
				  const char *suffix)
{
	CLEANUP(kprobe_plan_deinit) struct kprobe_plan plan;
	TRY(kprobe_plan_make(&plan, scope));
	AUTO_FREE char *name = xasprintf(KERNEL_PROBE_PREFIX "%s%s", scope->function, suffix);
	struct routine *routine = kernel_add_site(kernel, SITE_KERNEL, name, NULL);
	struct kernel_tracepoint kprobe = {.routine = routine,
					   .function = scope->at_return ? 0 : address};
	struct error *error =
		probe_place_error(probe, define_events(kernel, &plan, address, &kprobe))
			?: kprobe_plan_compile(&plan, routine);
	if (error) {
		kernel_tracepoint_deinit(&kprobe);
		return error;
	}
	/* Every return must be seen, to pair it with its entry. */
	kprobe.filter = kprobe.entry.id ? NULL : kprobe_plan_filter(&plan);
	build_actions(routine, probe);
	vector_push(&kernel->kprobes, kprobe);
	return NULL;
}

static void free_place(struct kprobe_place *place)
{
	free(place->pattern);
}

/* A function that lacks a value of the probe is left out, which is an error only if none remains.
 */
static struct error *add_probe(struct kernel *kernel, struct kernel_types *types,
			       struct probe *probe)
{
	const char *where = probe->text.where + strlen(KERNEL_PROBE_PREFIX);
	CLEANUP(free_place) struct kprobe_place place;
	AUTO_VECTOR kernel_symbol_list found = {0};
	TRY(probe_place_error(probe, parse_place(where, &place)));
	find_functions(&kernel->symbols, place.pattern, &found);
	if (!found.count)
		return probe_place_error(probe, refuse_function(&kernel->symbols, place.pattern));
	if (found.count > MAX_MATCHES)
		return probe_text_error(
			&probe->text, 0,
			"this matches %zu functions, and a kernel probe takes at most "
			"%d; to see them all, use -K",
			found.count, MAX_MATCHES);
	struct error *last = NULL;
	vector_each(symbol, &found) {
		/* A function may have several names. */
		if (symbol > found.items && symbol[-1]->range.begin == (*symbol)->range.begin)
			continue;
		struct kprobe_scope scope = {&probe->text,    &kernel->symbols, types,
					     (*symbol)->name, place.at_return,  place.offset};
		scope.typed = kernel_types_function(types, (*symbol)->module, scope.function,
						    &scope.parameters, &scope.result);
		error_free(last);
		last = add_function(kernel, probe, &scope, (*symbol)->range.begin + place.offset,
				    where + strlen(place.pattern));
		probe->matched |= !last;
		kernel_member_list_deinit(&scope.parameters);
	}
	if (!probe->matched)
		return last;
	error_free(last);
	return NULL;
}

struct error *kprobes_define(struct kernel *kernel)
{
	CLEANUP(kernel_types_close) struct kernel_types *types = kernel_types_open();
	vector_each(probe, &kernel->probes)
		if (probe_is_in_kernel((*probe)->source))
			TRY(add_probe(kernel, types, *probe));
	return NULL;
}

bool kprobes_need_stops(const struct kernel *kernel)
{
	vector_each(kprobe, &kernel->kprobes) {
		const struct probe_action *actions = kprobe->routine->probe->text.actions;
		if (actions[ACTION_SNAPSHOT].left || actions[ACTION_TRACEON].left ||
		    actions[ACTION_TRACEOFF].left)
			return true;
	}
	return false;
}

struct error *kprobes_list(const char *pattern, struct buffer *text)
{
	CLEANUP(kallsyms_deinit) kallsyms symbols = {0};
	AUTO_VECTOR kernel_symbol_list found = {0};
	TRY(kallsyms_read(&symbols));
	find_functions(&symbols, pattern, &found);
	if (!found.count)
		return refuse_function(&symbols, pattern);
	CLEANUP(kernel_types_close) struct kernel_types *types = kernel_types_open();
	vector_each(symbol, &found) {
		CLEANUP(kernel_member_list_deinit) kernel_member_list parameters = {0};
		struct kernel_type result;
		buffer_printf(text, KERNEL_PROBE_PREFIX "%s", (*symbol)->name);
		if ((*symbol)->module)
			buffer_printf(text, "  in %s", (*symbol)->module);
		buffer_append_byte(text, '\n');
		if (found.count <= MAX_MATCHES)
			kernel_types_function(types, (*symbol)->module, (*symbol)->name,
					      &parameters, &result);
		vector_each(parameter, &parameters)
			buffer_printf(text, "    %s: %s\n", parameter->name, parameter->declared);
	}
	return NULL;
}
