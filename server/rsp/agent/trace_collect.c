/* Collects trace frames when a thread comes to a tracepoint, or steps on from one. */
#include <errno.h>

#include "server/rsp/agent/trace_state.h"

/* A frame that is being collected. The evaluation must be the first field, because the hooks are
 * given its address. */
struct frame_collection {
	struct evaluation evaluation;
	struct buffer blocks;
};

/* Memory that cannot be read is left out, and GDB shows it as unavailable. */
static void collect_memory(void *context, address_t address, uint64_t size)
{
	struct frame_collection *collection = context;
	const struct evaluation *evaluation = &collection->evaluation;
	uint64_t capacity = evaluation->session->tracing->buffer.capacity;
	AUTO_FREE uint8_t *bytes = xmalloc(MIN(size, UINT16_MAX) + 1);
	for (size_t got = 1; size && got && collection->blocks.size <= capacity;
	     address += got, size -= got) {
		got = evaluation->host.read_memory(context, address, bytes, MIN(size, UINT16_MAX));
		if (got)
			trace_block_append(&collection->blocks,
					   &(struct trace_block){'M', address, bytes, got});
	}
}

static void collect_variable(void *context, unsigned number, uint64_t value)
{
	trace_block_append(&((struct frame_collection *)context)->blocks,
			   &(struct trace_block){'V', number, (uint8_t *)&value, sizeof(value)});
}

/* An R block has a fixed size, so it holds every register, whichever were asked for. */
static void collect_registers(struct frame_collection *collection)
{
	const struct session *session = collection->evaluation.session;
	const struct registers *registers = evaluation_registers(&collection->evaluation, true);
	size_t size = session->tracing->buffer.register_bytes;
	AUTO_FREE uint8_t *bytes = xcalloc(1, size);
	for (size_t number = 0; number < session->registers.all.count; number++) {
		size_t position = session->registers.all.items[number].position;
		if (position < size)
			registers_get(&session->registers, registers, number, bytes + position);
	}
	trace_block_append(&collection->blocks, &(struct trace_block){'R', 0, bytes, size});
}

static struct error *perform(struct frame_collection *collection, const struct trace_action *action)
{
	const struct agent_host *host = &collection->evaluation.host;
	if (action->kind == 'R') {
		collect_registers(collection);
	} else if (action->kind == 'M') {
		uint64_t base = 0;
		if (action->base >= 0 && !host->read_register(collection, action->base, &base))
			return error_new("there is no register %d", action->base);
		collect_memory(collection, base + action->offset, action->size);
	} else {
		struct error *error = agent_run(&action->code, host, NULL);
		if (error && error->number != EFAULT) /* A null pointer is no reason to stop. */
			return error;
		error_free(error);
	}
	return NULL;
}

static void collect_frame(struct session *session, const struct event *event, address_t pc,
			  struct gdb_tracepoint *point, const trace_action_list *actions)
{
	struct frame_collection collection = {0};
	evaluation_init(&collection.evaluation, session, event->pid, event->tid);
	collection.evaluation.host.collect_memory = collect_memory;
	collection.evaluation.host.collect_variable = collect_variable;
	struct error *error = NULL;
	for (size_t i = 0; i < actions->count && !error; i++)
		error = perform(&collection, &actions->items[i]);
	if (trace_buffer_add(&session->tracing->buffer, point->number, pc, &collection.blocks))
		point->bytes_used += collection.blocks.size;
	else
		tracing_stop(session, xstrdup("tfull:0"));
	if (error)
		tracing_stop_on_error(session, point->number, error);
	error_free(error);
	buffer_deinit(&collection.blocks);
	evaluation_deinit(&collection.evaluation);
}

static bool condition_holds(struct session *session, const struct event *event,
			    const struct gdb_tracepoint *point)
{
	if (!point->condition.size)
		return true;
	CLEANUP(evaluation_deinit) struct evaluation evaluation;
	evaluation_init(&evaluation, session, event->pid, event->tid);
	uint64_t value = 0;
	struct error *error = agent_run(&point->condition, &evaluation.host, &value);
	bool holds = !error && value;
	if (error)
		tracing_stop_on_error(session, point->number, error);
	error_free(error);
	return holds;
}

static const struct gdb_tracepoint *if_passed(const struct gdb_tracepoint *point)
{
	return point->pass_count && point->hits >= point->pass_count ? point : NULL;
}

/* Collects the `while-stepping` frames of a thread. Returns a tracepoint that has reached its pass
 * count, or NULL. */
static const struct gdb_tracepoint *collect_steps(struct session *session,
						  const struct event *event, address_t pc)
{
	struct tracing *tracing = session->tracing;
	const struct gdb_tracepoint *passed = NULL;
	for (size_t i = 0; i < tracing->steppings.count; i++) {
		struct trace_stepping *stepping = &tracing->steppings.items[i];
		if (stepping->tid != event->tid)
			continue;
		struct gdb_tracepoint *point = &tracing->points.items[stepping->tracepoint];
		if (!--stepping->left) {
			vector_remove(&tracing->steppings, i);
			i--;
			passed = passed ?: if_passed(point);
		}
		collect_frame(session, event, pc, point, &point->step_actions);
	}
	return passed;
}

/* Collects a frame for each tracepoint at `pc`. Returns one that has reached its pass count, or
 * NULL. */
static const struct gdb_tracepoint *collect_hits(struct session *session, const struct event *event,
						 address_t pc)
{
	struct tracing *tracing = session->tracing;
	const struct gdb_tracepoint *passed = NULL;
	vector_each(point, &tracing->points) {
		if (!point->installed || !point->enabled || point->pid != event->pid ||
		    point->address != pc || !condition_holds(session, event, point))
			continue;
		point->hits++;
		collect_frame(session, event, pc, point, &point->actions);
		if (!point->step_count)
			passed = passed ?: if_passed(point);
		else if (tracing->running)
			vector_push(&tracing->steppings,
				    (struct trace_stepping){event->tid,
							    point - tracing->points.items,
							    point->step_count});
	}
	return passed;
}

void tracing_arrive(struct session *session, const struct event *event, address_t pc)
{
	const struct gdb_tracepoint *stepped =
		event->kind == EVENT_STEPPED ? collect_steps(session, event, pc) : NULL;
	const struct gdb_tracepoint *passed = collect_hits(session, event, pc) ?: stepped;
	if (passed)
		tracing_stop(session, xasprintf("tpasscount:%x", passed->number));
}
