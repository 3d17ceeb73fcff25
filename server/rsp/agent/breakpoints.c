#include "server/rsp/agent/breakpoints.h"

/* Watchpoints of several sizes may start at one address. Only program addresses, of at most 56
 * bits, and the vsyscall page can be inserted, so keys are distinct. */
static uint64_t key_of(enum breakpoint_kind kind, struct range range)
{
	uint64_t size = kind <= BREAKPOINT_HARDWARE ? 0 : (range.end - range.begin) % 32;
	return range.begin << 8 | size << 3 | kind;
}

void site_free(struct site **site)
{
	if (!*site)
		return;
	expression_list_deinit(&(*site)->conditions);
	expression_list_deinit(&(*site)->commands);
	free(*site);
}

static struct site *site_in(const struct map *sites, size_t slot)
{
	return (struct site *)sites->slots[slot].value;
}

static struct site *find(struct session *session, pid_t pid, enum breakpoint_kind kind,
			 struct range range)
{
	struct site *site = (struct site *)map_get(
		&session_process_state(session, pid)->breakpoints, key_of(kind, range));
	return site && site->range.begin == range.begin ? site : NULL;
}

bool breakpoints_has(struct session *session, pid_t pid, enum breakpoint_kind kind,
		     address_t address)
{
	return find(session, pid, kind, range_sized(address, 1));
}

/* A condition that cannot be judged is the client's to judge, and to explain. */
static bool triggers(const struct site *site, const struct agent_host *host, bool *judged)
{
	*judged = true;
	vector_each(code, &site->conditions) {
		uint64_t value = 0;
		struct error *error = agent_run(code, host, &value);
		*judged = !error;
		error_free(error);
		if (value || !*judged)
			return true;
	}
	return !site->conditions.count;
}

/* With a breakpoint on an int3 of the program's, GDB skips that instruction, and we would run it.
 */
static bool is_programs_own(struct session *session, const struct event *event)
{
	uint8_t byte = 0;
	return session_read_exactly(session, event->pid, event->address, &byte, 1) && byte == 0xcc;
}

bool breakpoints_hit(struct session *session, const struct event *event)
{
	const struct site *site =
		find(session, event->pid, event->breakpoint, range_sized(event->address, 1));
	if (!site)
		return true;
	CLEANUP(evaluation_deinit) struct evaluation evaluation;
	evaluation_init(&evaluation, session, event->pid, event->tid);
	bool judged = false;
	if (!triggers(site, &evaluation.host, &judged))
		return is_programs_own(session, event);
	if (!site->commands.count || !judged)
		return true;
	CLEANUP(buffer_deinit) struct buffer output = {0};
	evaluation.host.output = &output;
	vector_each(code, &site->commands)
		error_report(error_wrap(agent_run(code, &evaluation.host, NULL), "dprintf"));
	console_write(session->console, &output);
	return false;
}

bool breakpoints_persist(const struct process_state *process)
{
	for (size_t i = 0; i < process->breakpoints.capacity; i++)
		if (site_in(&process->breakpoints, i) &&
		    site_in(&process->breakpoints, i)->persists)
			return true;
	return false;
}

static void copy_expressions(expression_list *copy, const expression_list *expressions)
{
	vector_each(code, expressions) {
		struct buffer bytes = {0};
		buffer_append(&bytes, code->data, code->size);
		vector_push(copy, bytes);
	}
}

void breakpoints_inherit(struct process_state *child, const struct process_state *parent)
{
	breakpoints_forget(child);
	for (size_t i = 0; i < parent->breakpoints.capacity; i++) {
		const struct site *site = site_in(&parent->breakpoints, i);
		if (!site || site->kind != BREAKPOINT_SOFTWARE)
			continue;
		struct site *copy = xcalloc(1, sizeof(*copy));
		*copy = (struct site){site->kind, site->range};
		copy_expressions(&copy->conditions, &site->conditions);
		copy_expressions(&copy->commands, &site->commands);
		map_put(&child->breakpoints, key_of(site->kind, site->range), (uintptr_t)copy);
	}
}

struct error *breakpoints_remove(struct session *session, pid_t pid, enum breakpoint_kind kind,
				 struct range range)
{
	struct site *site = find(session, pid, kind, range);
	if (site)
		map_remove(&session_process_state(session, pid)->breakpoints, key_of(kind, range));
	site_free(&site);
	return session->target->run->set_breakpoint(session->target, pid, OWNER_DEBUGGER, kind,
						    range, false);
}

void breakpoints_withdraw(struct session *session, struct process_state *process)
{
	struct map all = map_copy(&process->breakpoints);
	for (size_t i = 0; i < all.capacity; i++) {
		const struct site *site = site_in(&all, i);
		if (site && !site->persists)
			error_free(
				breakpoints_remove(session, process->pid, site->kind, site->range));
	}
	map_deinit(&all);
}

void breakpoints_forget(struct process_state *process)
{
	for (size_t i = 0; i < process->breakpoints.capacity; i++) {
		struct site *site = site_in(&process->breakpoints, i);
		site_free(&site);
	}
	map_deinit(&process->breakpoints);
	process->breakpoints = (struct map){0};
}

struct error *breakpoints_insert(struct session *session, pid_t pid, struct site **inserted)
{
	struct site *site = *inserted;
	struct site *old = find(session, pid, site->kind, site->range);
	if (!old || site->kind == BREAKPOINT_SOFTWARE) /* the code may have been mapped anew */
		TRY(session->target->run->set_breakpoint(session->target, pid, OWNER_DEBUGGER,
							 site->kind, site->range, true));
	map_put(&session_process_state(session, pid)->breakpoints, key_of(site->kind, site->range),
		(uintptr_t)site);
	*inserted = old;
	return NULL;
}
