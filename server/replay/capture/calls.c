/* Logging the system calls that the thread with the turn has made without waiting for the stub; see
 * translate/call_buffer.h.
 *
 * Such a thread counts as running even while it is blocked. So whoever needs the log to be up to
 * date, or needs the turn, first catches up with it. */
#include "server/replay/capture/internal.h"

/* Taking the TSC for this fast only makes a blocked thread keep its turn a little longer. */
#define MOST_GIGAHERTZ 4

static struct syscall syscall_from(const struct buffered_call *buffered)
{
	struct syscall call = {buffered->number};
	memcpy(call.arguments, buffered->arguments, sizeof(call.arguments));
	return call;
}

/* The thread's word counts down from 0. */
static void count_ticks_to(struct capture *capture, uint64_t word)
{
	capture->ticks += capture->calls.word - word;
	capture->calls.word = word;
}

void calls_log_taken(struct capture *capture)
{
	struct buffer *taken = &capture->calls.taken;
	struct reader reader = reader_over(taken->data, taken->size);
	struct range written;
	for (const struct buffered_call *call;
	     capture_is_on(capture) && (call = call_buffer_next(&reader, &written));) {
		struct syscall made = syscall_from(call);
		count_ticks_to(capture, call->word);
		if (!query_log(capture, call))
			capture_whole_call(capture, call->next - SYSCALL_INSN_BYTES, &made,
					   call->time, written, call + 1,
					   (struct value_result){call->rax, call->r11});
	}
	if (reader.failure)
		capture_give_up(capture, false, "it has written over the recorder's memory");
	taken->size = 0;
}

static void take(struct capture *capture)
{
	if (capture->calls.buffer.head)
		call_buffer_take(&capture->calls.buffer, &capture->calls.taken);
}

void calls_log(struct capture *capture)
{
	take(capture);
	calls_log_taken(capture);
}

void calls_count_ticks(struct capture *capture, uint64_t ticks)
{
	calls_log(capture);
	count_ticks_to(capture, -ticks);
	capture->calls.word = 0;
}

void calls_adopt(struct capture *capture)
{
	calls_log(capture);
	if (!capture->calls.buffer.head || !capture_is_on(capture))
		return;
	struct buffered_call latest = call_buffer_latest(&capture->calls.buffer);
	address_t pc = latest.next - SYSCALL_INSN_BYTES;
	/* A thread cannot come to the same call again without a tick. */
	if (latest.word == capture->calls.word && capture->last.at_call &&
	    capture->last.position.pc == pc)
		return;
	count_ticks_to(capture, latest.word);
	struct syscall call = syscall_from(&latest);
	inputs_call_begins(capture, pc, &call);
	capture->current->call_began -=
		MIN((trace_now() - latest.time) / MOST_GIGAHERTZ, capture->current->call_began);
}

void calls_close(struct capture *capture)
{
	if (capture->calls.buffer.head)
		call_buffer_bar(&capture->calls.buffer);
	take(capture);
	capture->calls.buffer = (struct call_buffer){0};
}

void calls_catch_up(struct capture *capture)
{
	if (capture->calls.buffer.head && call_buffer_recall(&capture->calls.buffer))
		calls_adopt(capture);
	else
		calls_log(capture);
}

/* A thread that waits for the turn must get it as soon as this one blocks. After each call, chaos
 * may end a turn, and a mapped file may have been written to. */
void calls_open(struct capture *capture, const struct cache *cache, const struct thread_slot *slot)
{
	calls_close(capture);
	if (capture_is_on(capture) && cache->options.has_tsc && !capture->waiting &&
	    !capture->chaos && !capture->has_data_files)
		call_buffer_open(&capture->calls.buffer, cache, slot,
				 client_index(cache, &capture_client));
}
