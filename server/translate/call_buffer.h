/* Letting a thread note its system calls in shared memory, for a client that watches them all.
 *
 * Such a client otherwise makes the thread wait for the stub before each call and after it, which
 * costs more than most calls do. A thread that the client has opened the buffer to makes a call at
 * once, unless the translator or the client must see it first. If a rule of layout.h says what the
 * call wrote, runtime.S then appends the call, its result and those bytes.
 *
 * The thread asks for the stub after a call that it cannot append, as if there were no buffer. It
 * also asks after it has appended the call that fills the buffer.
 *
 * A space has one buffer, so only one of its threads may use it at a time. */
#pragma once

#include "base/buffer.h"
#include "base/reader.h"
#include "server/translate/cache.h"

/* Writes the rules into a cache's region. */
void call_buffer_publish(struct cache *cache);

/* The stub's end of the buffer. It is zeroed while no thread has it. */
struct call_buffer {
	struct call_buffer_head *head;
	struct thread_context *context;
	uint32_t taken; /* the bytes that call_buffer_take has given */
};

/* Empties the buffer, and gives it to a thread that is stopped or waits for the stub. Each call
 * will carry the thread's word for the client with this index. */
void call_buffer_open(struct call_buffer *buffer, const struct cache *cache,
		      const struct thread_slot *slot, size_t client);
/* The thread, which may be running, asks before each call that it begins from now on. */
void call_buffer_bar(const struct call_buffer *buffer);
/* Appends the calls that are new to `calls`. The thread may be running. */
void call_buffer_take(struct call_buffer *buffer, struct buffer *calls);
/* Whether the thread, which waits after a call, has appended that call and so filled the buffer. */
bool call_buffer_is_full(const struct call_buffer *buffer);

/* Returns whether the thread is in a system call. It will then not append that call, and will ask
 * for the stub when it returns. */
bool call_buffer_recall(const struct call_buffer *buffer);
/* Describes the thread's latest call, with no result, and with the time at which it began. The
 * thread must not have run any of the program's code since. */
struct buffered_call call_buffer_latest(const struct call_buffer *buffer);

/* Gives the next of the calls that have been taken, and what it wrote. Returns NULL at their end,
 * and fails the reader if the program has written over them. */
const struct buffered_call *call_buffer_next(struct reader *calls, struct range *written);
