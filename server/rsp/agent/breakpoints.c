#include "server/rsp/agent/breakpoints.h"

/* The key includes the size, because watchpoints of several sizes may start at one address. Keys
 * are distinct, since only program addresses, of at most 56 bits, and the vsyscall page can take a
 * breakpoint. */
static uint64_t key_of(enum breakpoint_kind kind, struct range range)
{
	uint64_t size = kind <= BREAKPOINT_HARDWARE ? 0 : (range.end - range.begin) % 32;
	return range.begin << 8 | size << 3 | kind;
}

void client_breakpoint_free(struct client_breakpoint **breakpoint)
{
	if (!*breakpoint)
		return;
	expression_list_deinit(&(*breakpoint)->conditions);
	expression_list_deinit(&(*breakpoint)->commands);
	free(*breakpoint);
}

static struct client_breakpoint *find(struct session *session, pid_t pid, enum breakpoint_kind kind,
				      struct range range)
{
	struct client_breakpoint *breakpoint =
		map_pointer(&session_process_state(session, pid)->breakpoints, key_of(kind, range));
	return breakpoint && breakpoint->range.begin == range.begin ? breakpoint : NULL;
}

bool breakpoints_has(struct session *session, pid_t pid, enum breakpoint_kind kind,
		     address_t address)
{
	return find(session, pid, kind, range_sized(address, 1));
}

/* A condition that cannot be evaluated triggers the breakpoint and clears *judged. The client then
 * evaluates the condition itself, and explains the failure. */
static bool triggers(const struct client_breakpoint *breakpoint, const struct agent_host *host,
		     bool *judged)
{
	*judged = true;
	vector_each(code, &breakpoint->conditions) {
		uint64_t value = 0;
		struct error *error = agent_run(code, host, &value);
		*judged = !error;
		error_free(error);
		if (value || !*judged)
			return true;
	}
	return !breakpoint->conditions.count;
}

/* Says whether the breakpoint lies on an int3 of the program's own. Such a hit is always reported,
 * because GDB skips that instruction and we would run it. */
static bool is_programs_own(struct session *session, const struct event *event)
{
	uint8_t byte = 0;
	return session_read_exactly(session, event->pid, event->address, &byte, 1) && byte == 0xcc;
}

bool breakpoints_hit(struct session *session, const struct event *event)
{
	const struct client_breakpoint *breakpoint =
		find(session, event->pid, event->breakpoint, range_sized(event->address, 1));
	if (!breakpoint)
		return true;
	CLEANUP(evaluation_deinit) struct evaluation evaluation;
	evaluation_init(&evaluation, session, event->pid, event->tid);
	bool judged = false;
	if (!triggers(breakpoint, &evaluation.host, &judged))
		return is_programs_own(session, event);
	if (!breakpoint->commands.count || !judged)
		return true;
	CLEANUP(buffer_deinit) struct buffer output = {0};
	evaluation.host.output = &output;
	vector_each(code, &breakpoint->commands)
		error_report(error_wrap(agent_run(code, &evaluation.host, NULL), "dprintf"));
	console_write(session->console, &output);
	return false;
}

bool breakpoints_persist(const struct process_state *process)
{
	map_each(struct client_breakpoint, breakpoint, &process->breakpoints)
		if (breakpoint->persists)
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
	map_each(struct client_breakpoint, breakpoint, &parent->breakpoints) {
		if (breakpoint->kind != BREAKPOINT_SOFTWARE)
			continue;
		struct client_breakpoint *copy = xcalloc(1, sizeof(*copy));
		*copy = (struct client_breakpoint){breakpoint->kind, breakpoint->range};
		copy_expressions(&copy->conditions, &breakpoint->conditions);
		copy_expressions(&copy->commands, &breakpoint->commands);
		map_put(&child->breakpoints, key_of(breakpoint->kind, breakpoint->range),
			(uintptr_t)copy);
	}
}

struct error *breakpoints_remove(struct session *session, pid_t pid, enum breakpoint_kind kind,
				 struct range range)
{
	struct client_breakpoint *breakpoint = find(session, pid, kind, range);
	if (breakpoint)
		map_remove(&session_process_state(session, pid)->breakpoints, key_of(kind, range));
	client_breakpoint_free(&breakpoint);
	return session->target->run->set_breakpoint(session->target, pid, OWNER_DEBUGGER, kind,
						    range, false);
}

void breakpoints_withdraw(struct session *session, struct process_state *process)
{
	CLEANUP(map_deinit) struct map all = map_copy(&process->breakpoints);
	map_each(struct client_breakpoint, each, &all)
		if (!each->persists)
			error_free(
				breakpoints_remove(session, process->pid, each->kind, each->range));
}

void breakpoints_forget(struct process_state *process)
{
	map_each(struct client_breakpoint, breakpoint, &process->breakpoints)
		client_breakpoint_free(&breakpoint);
	map_deinit(&process->breakpoints);
}

struct error *breakpoints_insert(struct session *session, pid_t pid,
				 struct client_breakpoint **inserted)
{
	struct client_breakpoint *breakpoint = *inserted;
	struct client_breakpoint *old = find(session, pid, breakpoint->kind, breakpoint->range);
	/* A software breakpoint is inserted again, because the code may have been mapped anew. */
	if (!old || breakpoint->kind == BREAKPOINT_SOFTWARE)
		TRY(session->target->run->set_breakpoint(session->target, pid, OWNER_DEBUGGER,
							 breakpoint->kind, breakpoint->range,
							 true));
	map_put(&session_process_state(session, pid)->breakpoints,
		key_of(breakpoint->kind, breakpoint->range), (uintptr_t)breakpoint);
	*inserted = old;
	return NULL;
}
