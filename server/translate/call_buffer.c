#include "server/translate/call_buffer.h"

#include <sys/syscall.h>

#define ARGUMENT_AT(position)                                                                      \
	(offsetof(struct buffered_call, arguments) + ((position)-1) * sizeof(uint64_t))

/* Returns false if no rule describes the call. */
static bool make_rule(uint64_t number, struct call_rule *rule)
{
	const struct syscall_info *info = syscall_info(number);
	const struct syscall_output *first = &info->outputs[0], *second = &info->outputs[1];
	*rule = (struct call_rule){0};
	if (!info->listed ||
	    info->flags & (SYSCALL_UNMAPS | SYSCALL_ALTERS_PAGES | SYSCALL_MOVES_BREAK) ||
	    number == SYS_process_vm_writev)
		return false;
	if (first->rule == RULE_NONE)
		return true;
	rule->pointer_at = ARGUMENT_AT(first->pointer_argument);
	if (first->rule == RULE_FIXED) {
		rule->size = first->size;
	} else if (first->rule == RULE_FILLED && first->count_argument) {
		rule->item_size = first->size;
		rule->count_at = ARGUMENT_AT(first->count_argument);
	} else {
		return false;
	}
	if (second->rule == RULE_FIXED || second->rule == RULE_MEASURED)
		rule->other_at = ARGUMENT_AT(second->pointer_argument);
	return first->moments == ON_SUCCESS &&
	       info->outputs[1 + !!rule->other_at].rule == RULE_NONE;
}

/* The rule for any other call names a word that is never 0 as its second output. */
void call_buffer_publish(struct cache *cache)
{
	struct call_rule *rules = (void *)(cache->region.data + REGION_CALL_RULES);
	for (size_t number = 0; number < CALL_RULES; number++)
		if (!make_rule(number, &rules[number]))
			rules[number].other_at = offsetof(struct buffered_call, next);
}

void call_buffer_open(struct call_buffer *buffer, const struct cache *cache,
		      const struct thread_slot *slot, size_t client)
{
	*buffer = (struct call_buffer){(void *)(cache->region.data + REGION_CALLS),
				       slot_context(&cache->region, slot)};
	buffer->head->used = 0;
	buffer->head->word_at = CONTEXT_CLIENT_WORD(client);
	buffer->context->asks_before_calls = false;
}

void call_buffer_bar(const struct call_buffer *buffer)
{
	buffer->context->asks_before_calls = true;
}

void call_buffer_take(struct call_buffer *buffer, struct buffer *calls)
{
	uint32_t used = MIN(atomic_load(&buffer->head->used), CALLS_BYTES);
	if (used <= buffer->taken)
		return;
	buffer_append(calls, buffer->head->calls + buffer->taken, used - buffer->taken);
	buffer->taken = used;
}

bool call_buffer_is_full(const struct call_buffer *buffer)
{
	return buffer->head->used > CALLS_FULL;
}

bool call_buffer_recall(const struct call_buffer *buffer)
{
	uint32_t state = CALL_MADE;
	return atomic_compare_exchange_strong(&buffer->context->call_state, &state,
					      CALL_RECALLED) ||
	       state == CALL_RECALLED;
}

struct buffered_call call_buffer_latest(const struct call_buffer *buffer)
{
	const struct thread_context *context = buffer->context;
	size_t client = (buffer->head->word_at - CONTEXT_CLIENT_WORD(0)) / sizeof(uint64_t);
	return (struct buffered_call){
		.word = context->client_words[client % MAX_CLIENTS],
		.time = context->stamp,
		.next = context->call_next,
		.number = context->call_number,
		.arguments = {context->rdi, context->rsi, context->rdx, context->r10, context->r8,
			      context->r9},
	};
}

const struct buffered_call *call_buffer_next(struct reader *calls, struct range *written)
{
	const struct buffered_call *call =
		reader_left(calls) ? (const void *)reader_bytes(calls, sizeof(*call)) : NULL;
	if (!call)
		return NULL;
	const struct syscall_output *output = &syscall_info(call->number)->outputs[0];
	if (call->size > CALL_MOST_BYTES || (call->size && !output->pointer_argument)) {
		reader_fail(calls, "a call is too large");
		return NULL;
	}
	*written = range_sized(call->size ? call->arguments[output->pointer_argument - 1] : 0,
			       call->size);
	reader_bytes(calls, align_up(call->size, sizeof(uint64_t)));
	return calls->failure ? NULL : call;
}
