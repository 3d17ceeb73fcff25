/* The history that the `soft` and `step` recorders make: a ring of 32-bit words that name paths.
 *
 *   0 iiii...i w   ENTER  the thread entered path i. The path before it, if no LEAVE cut it, ran
 *                         whole when w is set. Otherwise it was left by the first of its
 *                         conditional branches whose way out of the path leads to path i, and ran
 *                         whole if there is none.
 *   10 tttt a...   a record of type t, with a 26-bit argument:
 *                  LEAVE  the open path ran only for `a` bytes. The first LEAVE after an ENTER
 *                         counts; BLOCK_LOG_WHOLE stands for all of its bytes.
 *                  an event or a seal, at a pc, closes the open path as an ENTER there would.
 *                  block_log_record.h has the types and their layout.
 *   11 d...        30 more bits of the record before.
 *
 * A seal is a record that only closes the open path, so that a read can start there. Each word says
 * which of the three kinds it is, so a reader can start anywhere in a wrapped ring. Translated code
 * writes only ENTER, LEAVE and time. */
#pragma once

#include "decoder/flow/flow.h"
#include "decoder/flow/path_blocks.h"

#define BLOCK_LOG_WHOLE 0xffff
/* Where calls are timed, a call or a return may lack a time of its own if a timed one follows
 * within this many instructions, and all of those instructions are quick. */
#define BLOCK_LOG_UNTIMED_REACH 64

static inline uint32_t block_log_enter_word(path_id id, bool after_whole_path)
{
	return id << 1 | after_whole_path;
}

static inline uint32_t block_log_leave_word(uint32_t offset)
{
	return UINT32_C(0x80000000) | offset;
}

/* Returns the path that a word enters, or 0 if the word is not an ENTER. */
static inline path_id block_log_entered(uint32_t word)
{
	return word >> 31 ? 0 : word >> 1;
}

/* Returns whether the word is a LEAVE, and if so stores its offset. */
static inline bool block_log_left(uint32_t word, uint32_t *offset)
{
	if (word >> 16 != 0x8000)
		return false;
	*offset = word & 0xffff;
	return true;
}

struct block_log {
	uint32_t *words;  /* grows on demand, up to `capacity` */
	size_t allocated; /* in words */
	size_t capacity;  /* in words; a power of two */
	uint64_t oldest;  /* position of the oldest word; positions count all words ever appended */
	uint64_t position; /* of the next word */
	address_t pc;      /* where the thread stands after the last word */
};

/* Starts an empty log for a thread that stands at `pc`. The capacity, `bytes`, is a power of two
 * and at least 4096. */
void block_log_init(struct block_log *log, size_t bytes, address_t pc);
void block_log_deinit(struct block_log *log);
/* Changes the capacity. The newest words that fit are kept, at the same positions. */
void block_log_resize(struct block_log *log, size_t bytes);

/* Appends ENTER and LEAVE words that start at log->pc and lead to `pc`. With no words it only
 * corrects where the last branch led, as when the kernel restarts a system call. */
void block_log_append(struct block_log *log, const uint32_t *words, size_t count, address_t pc);
/* Says that this many words are about to come, so that the log grows only once. */
void block_log_expect(struct block_log *log, size_t count);
/* Returns where the next words go, and lowers `*count` to as many as fit there, which is at most
 * half the capacity. The caller writes them, and then adds their number to `position`. */
uint32_t *block_log_reserve(struct block_log *log, size_t *count);
/* Drops every word, as when more ran than a ring could hold. No earlier position stays valid. */
void block_log_forget(struct block_log *log);
/* Appends a FLOW_SIGNAL, FLOW_ABORT, FLOW_JUMP, FLOW_GAP or FLOW_EXEC from log->pc to `pc`.
 * `detail` is the signal's number or the enum flow_gap. */
void block_log_event(struct block_log *log, enum flow_kind kind, unsigned detail, address_t pc);
/* Closes the open path, and returns a position from which a later read starts at the present pc. It
 * adds nothing, and returns the same position, if nothing was appended since it was last called. */
uint64_t block_log_seal(struct block_log *log);

/* Returns the words from position `from` on, as far as they are contiguous in the ring; call it
 * again for the remainder. `from` must be in the log. Appending the words to another log, records
 * and all, copies the history. */
const uint32_t *block_log_span(const struct block_log *log, uint64_t from, size_t *count);

/* Sets `used[id]` for each path that the log names; ids from `limit` up are ignored. */
void block_log_mark_paths(const struct block_log *log, bool *used, size_t limit);

/* Reads from position `from`, or from the oldest word if that is later. The log and the table must
 * not change while the flow is open. The words are untrusted: whatever makes no sense becomes a
 * FLOW_GAP_DAMAGED. A read from a seal starts at the seal's pc, with a FLOW_JUMP if the kernel has
 * since moved the thread back to restart a system call; to other reads a seal is invisible. */
struct flow *block_log_read(const struct block_log *log, const struct path_table *paths,
			    uint64_t from);

/* Works like block_log_read, for a plain array of words that leads to `pc`. Many reads in turn can
 * share `paths`. */
struct flow *block_log_read_words(const uint32_t *words, size_t count, address_t pc,
				  struct path_blocks *paths);
/* Tells a flow from block_log_read_words, before its first item, that a branch has led to `pc`. */
void block_log_continue_from(struct flow *flow, address_t pc);
