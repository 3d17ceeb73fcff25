#include "decoder/calls/call_queue.h"

#include "decoder/calls/call_hits.h"
#include "decoder/hits/hit_text.h"

#define BATCH_ITEMS 512

static bool is_call(const struct call_event *event)
{
	return event->kind == CALL_ENTER || event->kind == CALL_LEAVE;
}

static void add(void *context, struct call_event *event)
{
	struct call_queue *queue = context;
	if (event->kind == CALL_BLOCK || event->kind == CALL_SYSCALL ||
	    (event->kind == CALL_HIT && (!queue->source.values || hit_is_bookkeeping(event->hit))))
		return;
	vector_reserve(&queue->events, 1);
	struct queued_call *queued = &queue->events.items[queue->events.count++];
	queued->event = *event;
	queued->values = event->values ? xstrdup(event->values) : NULL;
	if (is_call(event)) {
		queued->call = *event->call;
	} else if (event->kind == CALL_HIT) {
		struct buffer text = {0};
		hit_append(&text, queue->source.symbols, event->hit);
		queued->values = buffer_text(&text);
	} else {
		queued->item = *event->item;
		queued->event.place = NULL;
	}
}

static void take(void *context, struct call_event *event)
{
	struct call_queue *queue = context;
	if (!queue->whole_calls)
		add(queue, event);
	else if (event->kind == CALL_LEAVE)
		call_parts_take(&queue->parts, event, (struct call_sink){add, queue});
}

static void close_reader(struct call_queue *queue)
{
	call_reader_close(&queue->reader);
	call_parts_finish(&queue->parts, (struct call_sink){add, queue});
}

void call_queue_init(struct call_queue *queue, const struct call_source *source)
{
	*queue = (struct call_queue){call_reader_open(source, (struct call_sink){take, queue}),
				     .source = *source};
}

/* Frees the events that were dropped. */
static void compact(struct call_queue *queue)
{
	for (size_t i = 0; i < queue->next; i++)
		free(queue->events.items[i].values);
	queue->events.count -= queue->next;
	if (queue->events.count)
		memmove(queue->events.items, queue->events.items + queue->next,
			queue->events.count * sizeof(*queue->events.items));
	queue->next = 0;
}

void call_queue_deinit(struct call_queue *queue)
{
	close_reader(queue);
	queue->next = queue->events.count;
	compact(queue);
	vector_deinit(&queue->events);
}

bool call_queue_fill(struct call_queue *queue, size_t count)
{
	size_t waiting = queue->events.count - queue->next;
	if (waiting >= count || !queue->reader)
		return false;
	compact(queue);
	if (!call_reader_advance(queue->reader, BATCH_ITEMS))
		close_reader(queue);
	return true;
}

const struct call_event *call_queue_peek(struct call_queue *queue, size_t index)
{
	if (queue->next + index >= queue->events.count)
		return NULL;
	struct queued_call *queued = &queue->events.items[queue->next + index];
	queued->event.values = queued->values;
	if (is_call(&queued->event))
		queued->event.call = &queued->call;
	else if (queued->event.kind == CALL_HIT)
		queued->event.hit = NULL;
	else
		queued->event.item = &queued->item;
	return &queued->event;
}

void call_queue_drop(struct call_queue *queue, size_t count)
{
	queue->next += count;
}
