/* Starts and ends a trace run, and inserts and removes the tracepoints' breakpoints. */
#include "base/clock.h"
#include "server/rsp/agent/trace_state.h"

static void action_list_deinit(trace_action_list *actions)
{
	vector_each(action, actions)
		buffer_deinit(&action->code);
	vector_deinit(actions);
}

void tracepoint_deinit(struct gdb_tracepoint *point)
{
	buffer_deinit(&point->condition);
	action_list_deinit(&point->actions);
	action_list_deinit(&point->step_actions);
	string_list_clear(&point->definition);
	free(point->options);
}

static void drop_definitions(struct tracing *tracing)
{
	vector_each(point, &tracing->points)
		tracepoint_deinit(point);
	vector_deinit(&tracing->points);
	vector_each(variable, &tracing->variables)
		free(variable->name);
	vector_deinit(&tracing->variables);
	vector_deinit(&tracing->steppings);
	vector_deinit(&tracing->read_only);
	trace_buffer_clear(&tracing->buffer);
	free(tracing->stop_reason);
	tracing->stop_reason = NULL;
}

static void begin_empty(struct tracing *tracing)
{
	tracing->frame = -1;
	tracing->start_time = tracing->stop_time = 0;
	vector_push(&tracing->variables, (struct trace_variable){1, xstrdup(TRACE_TIMESTAMP)});
}

struct tracing *tracing_create(void)
{
	struct tracing *tracing = xcalloc(1, sizeof(*tracing));
	tracing->buffer.capacity = TRACE_BUFFER_DEFAULT_SIZE;
	begin_empty(tracing);
	return tracing;
}

void tracing_destroy(struct tracing *tracing)
{
	drop_definitions(tracing);
	for (size_t i = 0; i < TRACE_NOTES; i++)
		free(tracing->notes[i]);
	string_list_clear(&tracing->upload);
	free(tracing);
}

void tracing_reset(struct session *session)
{
	tracing_stop(session, NULL);
	drop_definitions(session->tracing);
	begin_empty(session->tracing);
}

bool tracing_runs(const struct tracing *tracing)
{
	return tracing->running;
}

static bool is_traced(const struct tracing *tracing, pid_t pid)
{
	vector_each(point, &tracing->points)
		if (point->installed && point->pid == pid)
			return true;
	return false;
}

bool tracing_persists(const struct tracing *tracing, pid_t pid)
{
	return tracing->disconnected && is_traced(tracing, pid);
}

bool tracing_steps(const struct tracing *tracing, pid_t tid)
{
	vector_each(stepping, &tracing->steppings)
		if (stepping->tid == tid)
			return true;
	return false;
}

uint64_t *tracing_variable(struct tracing *tracing, unsigned number)
{
	vector_each(variable, &tracing->variables) {
		if (variable->number != number)
			continue;
		if (!strcmp(variable->name, TRACE_TIMESTAMP))
			variable->value = clock_read(CLOCK_REALTIME) / 1000;
		return &variable->value;
	}
	return NULL;
}

struct error *tracing_install(struct session *session, struct gdb_tracepoint *point)
{
	TRY(session->target->run->set_breakpoint(session->target, point->pid, OWNER_TRACEPOINTS,
						 BREAKPOINT_SOFTWARE,
						 range_sized(point->address, 1), true));
	point->installed = true;
	return NULL;
}

void tracing_stop(struct session *session, char *reason)
{
	struct tracing *tracing = session->tracing;
	if (!tracing->running) {
		free(reason);
		return;
	}
	vector_each(point, &tracing->points) {
		if (point->installed)
			session->target->run->clear_breakpoints(session->target, point->pid,
								OWNER_TRACEPOINTS);
		point->installed = false;
	}
	tracing->running = false;
	tracing->steppings.count = 0;
	tracing->stop_time = clock_read(CLOCK_REALTIME) / 1000;
	free(tracing->stop_reason);
	tracing->stop_reason = reason;
}

/* Ends the run with a reason of qTStatus's form KIND:TEXT:NUMBER. */
static void stop_with_text(struct session *session, const char *kind, const char *text,
			   unsigned number)
{
	struct buffer reason = {0};
	buffer_printf(&reason, "%s:", kind);
	reply_hex_text(&reason, text);
	buffer_printf(&reason, ":%x", number);
	tracing_stop(session, buffer_text(&reason));
}

void tracing_stop_on_error(struct session *session, unsigned tracepoint, const struct error *error)
{
	stop_with_text(session, "terror", error->message, tracepoint);
}

struct error *tracing_start(struct session *session)
{
	struct tracing *tracing = session->tracing;
	tracing_stop(session, NULL);
	trace_buffer_clear(&tracing->buffer);
	const struct register_info *last =
		&session->registers.all.items[session_register_count(session) - 1];
	tracing->buffer.register_bytes = last->position + last->size;
	tracing->frame = -1;
	tracing->running = true;
	tracing->start_time = clock_read(CLOCK_REALTIME) / 1000;
	tracing->stop_time = 0;
	vector_each(variable, &tracing->variables)
		variable->value = variable->initial;
	vector_each(point, &tracing->points) {
		point->hits = point->bytes_used = 0;
		struct error *error = tracing_install(session, point);
		if (error) {
			tracing_stop_on_error(session, point->number, error);
			return error;
		}
	}
	return NULL;
}

void tracing_process_gone(struct session *session, pid_t pid)
{
	bool was_traced = is_traced(session->tracing, pid);
	bool others = false;
	vector_each(point, &session->tracing->points) {
		point->installed &= point->pid != pid;
		others |= point->installed;
	}
	if (was_traced && !others)
		stop_with_text(session, "tstop", "the program is gone", 0);
}

void tracing_client_gone(struct session *session)
{
	session->tracing->frame = -1;
	if (!session->tracing->disconnected)
		tracing_stop(session, xstrdup("tdisconnected:0"));
}
