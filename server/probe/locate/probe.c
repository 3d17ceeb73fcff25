#include "server/probe/locate/probe.h"

#include <inttypes.h>

struct probe *probe_list_append(probe_list *list, const char *option, const char *typed)
{
	struct probe *probe = xcalloc(1, sizeof(*probe));
	vector_push(list, probe);
	probe->label = xasprintf("%s %s", option, typed);
	probe->text.option = option;
	return probe;
}

struct error *probe_list_add(probe_list *list, enum site_kind kind, const char *option,
			     const char *typed, char *source)
{
	struct probe *probe = probe_list_append(list, option, typed);
	probe->source = source;
	probe->kind = kind;
	TRY(probe_text_parse(&probe->text, option, source));
	struct error *error = where_parse(&probe->where, probe->text.where);
	probe->where.only_calls = kind != SITE_PROBE;
	return probe_place_error(probe, error);
}

struct error *probe_place_error(const struct probe *probe, struct error *error)
{
	if (!error)
		return NULL;
	struct error *placed = probe_text_error(&probe->text, 0, "%s", error->message);
	error_free(error);
	return placed;
}

void probe_list_deinit(probe_list *list)
{
	vector_each(probe, list) {
		probe_text_deinit(&(*probe)->text);
		where_deinit(&(*probe)->where);
		free((*probe)->label);
		free((*probe)->source);
		free(*probe);
	}
	vector_deinit(list);
}

bool probe_list_starts_tracing(const probe_list *list, bool otherwise)
{
	vector_each(probe, list) {
		const struct probe_action *actions = (*probe)->text.actions;
		if (actions[ACTION_TRACEON].asked || actions[ACTION_TRACEOFF].asked)
			return !actions[ACTION_TRACEON].asked;
	}
	return otherwise;
}

void probe_list_report_counts(const probe_list *list)
{
	vector_each(probe, list)
		if ((*probe)->text.actions[ACTION_COUNT].asked && (*probe)->matched)
			notice("%s: %" PRIu64 " %s", (*probe)->label, (*probe)->counted,
			       (*probe)->counted == 1 ? "hit" : "hits");
}

bool probe_fires(struct probe *probe, enum action_kind kind)
{
	struct probe_action *action = &probe->text.actions[kind];
	if (!action->left)
		return false;
	action->left--;
	return true;
}

bool probe_needs_stub(const struct probe *probe)
{
	for (size_t kind = 0; kind < ACTION_KINDS; kind++)
		if (kind != ACTION_COUNT && probe->text.actions[kind].left)
			return true;
	return probe->watches_loader;
}

void build_actions(struct routine *routine, struct probe *probe)
{
	const struct probe_action *actions = probe->text.actions;
	routine->probe = probe;
	routine->stopped = probe_needs_stub(probe);
	routine->stops = routine->stopped;
	if (actions[ACTION_COUNT].asked) {
		vector_each(fetch, &routine->fetches)
			buffer_deinit(&fetch->code);
		routine->site.fields.count = routine->fetches.count = 0;
		routine->site.about.kind = SITE_COUNT;
		vector_push(&routine->site.fields,
			    (struct site_field){"count", FORMAT_UNSIGNED, 8});
		return;
	}
	if (actions[ACTION_STACKTRACE].asked)
		vector_push(&routine->site.fields, (struct site_field){"stack", FORMAT_STACK});
	if (actions[ACTION_HISTORY].asked)
		vector_push(
			&routine->site.fields,
			(struct site_field){
				"history", FORMAT_CALLS,
				.choices = routine_keep(
					routine,
					xasprintf("%u", (unsigned)actions[ACTION_HISTORY].calls))});
}
