#include "server/translate/ring.h"

#include <sys/uio.h>

#include "server/record/logger.h"

#define WORD sizeof(uint32_t)
#define PIECE_WORDS 16384

/* process_vm_readv is three times as fast, but is refused once the program has changed its user. */
bool ring_read(const struct cache *cache, const struct thread_slot *slot, address_t address,
	       void *bytes, size_t size)
{
	const struct iovec here = {bytes, size}, there = {(void *)(uintptr_t)address, size};
	return !size ||
	       (size > PAGE_BYTES &&
		process_vm_readv(slot->tid, &here, 1, &there, 1, 0) == (ssize_t)size) ||
	       pread(cache->program.memory_fd, bytes, size, (off_t)address) == (ssize_t)size;
}

static bool read_words(const struct cache *cache, const struct thread_slot *slot, uint64_t offset,
		       uint32_t *words, size_t count)
{
	return ring_read(cache, slot, slot->ring + offset % cache->region.ring_bytes, words,
			 count * WORD);
}

void ring_reset(const struct cache *cache, struct thread_slot *slot)
{
	const uint32_t zero = 0;
	if (pwrite(cache->program.memory_fd, &zero, WORD, (off_t)slot->ring) < 0)
		return; /* the process has just been killed */
}

address_t ring_rewind(struct thread_slot *slot)
{
	return slot->collected = slot->ring + WORD;
}

/* A sink must be given the words before the log can wrap. */
static void append(const struct cache *cache, struct thread_slot *slot, const uint32_t *words,
		   size_t count, address_t pc)
{
	struct block_log *log = logger_log(slot->thread);
	do {
		size_t piece = MIN(count, log->capacity / 2);
		block_log_append(log, words, piece, pc);
		sink_hand_over(slot->thread, &cache->space_paths->paths);
		words += piece;
		count -= piece;
	} while (count);
}

/* `from` and `to` count bytes from the ring's start, and may lie on different laps. */
static bool copy(const struct cache *cache, struct thread_slot *slot, uint64_t from, uint64_t to)
{
	uint32_t words[PIECE_WORDS];
	for (size_t count; from < to; from += count * WORD) {
		count = MIN((to - from) / WORD, PIECE_WORDS);
		if (!read_words(cache, slot, from, words, count))
			return false;
		append(cache, slot, words, count, logger_log(slot->thread)->pc);
	}
	return true;
}

static bool is_in_ring(const struct cache *cache, const struct thread_slot *slot, address_t log)
{
	return log % WORD == 0 &&
	       log - slot->ring <= cache->region.ring_bytes + RING_OVERRUN - SPILL_REACH;
}

void ring_drain(const struct cache *cache, struct thread_slot *slot, address_t log)
{
	if (!is_in_ring(cache, slot, log) || log <= slot->collected)
		return;
	if (logger_log(slot->thread))
		copy(cache, slot, slot->collected - slot->ring, log - slot->ring);
	slot->collected = log;
}

address_t ring_renew(const struct cache *cache, struct thread_slot *slot, address_t log,
		     struct thread_slot *full)
{
	if (slot->spare_ring) {
		*full = *slot;
		slot->ring = full->spare_ring;
		slot->spare_ring = full->ring;
	} else {
		ring_drain(cache, slot, log);
	}
	return ring_rewind(slot);
}

/* Near the end, a spill may have put zero in the first word. */
static bool has_wrapped(const struct cache *cache, const struct thread_slot *slot, uint64_t end)
{
	uint32_t first = 0;
	return !cache->options.whole &&
	       (end + SPILL_REACH > cache->region.ring_bytes ||
		!read_words(cache, slot, 0, &first, 1) || first || end < WORD);
}

static bool is_canonical(address_t address)
{
	return address + (UINT64_C(1) << 47) < UINT64_C(1) << 48;
}

/* Copies the newest words, which are all that taking back a branch needs to see. */
static bool finish(const struct cache *cache, struct thread_slot *slot, uint64_t from, uint64_t to,
		   struct native_stop *stop, struct user_regs_struct *registers)
{
	uint32_t words[8 + 1];
	size_t count = MIN((to - from) / WORD, ARRAY_SIZE(words) - 1);
	uint64_t last = to - count * WORD;
	struct block_log *log = logger_log(slot->thread);
	if ((log && !copy(cache, slot, from, last)) ||
	    !read_words(cache, slot, last, words, count)) {
		if (log)
			block_log_event(log, FLOW_GAP, FLOW_GAP_DAMAGED, registers->rip);
		return false;
	}
	bool undone = !is_canonical(registers->rip) &&
		      native_undo_branch(cache, words, &count, registers, stop);
	if (stop->closing != CLOSING_NONE)
		words[count++] = block_log_leave_word(
			stop->closing == CLOSING_AT ? stop->offset : BLOCK_LOG_WHOLE);
	if (log)
		append(cache, slot, words, count, registers->rip);
	return undone;
}

bool ring_collect(const struct cache *cache, struct thread_slot *slot, struct native_stop *stop,
		  struct user_regs_struct *registers)
{
	uint64_t size = cache->region.ring_bytes;
	uint64_t from = slot->collected - slot->ring, to = stop->log - slot->ring;
	struct block_log *log = logger_log(slot->thread);
	if (!is_in_ring(cache, slot, stop->log)) {
		if (log)
			block_log_event(log, FLOW_GAP, FLOW_GAP_DAMAGED, registers->rip);
		return false;
	}
	bool wrapped = has_wrapped(cache, slot, to);
	if (wrapped) {
		/* The oldest words have been spilled over. */
		to += size;
		from = to - MIN(size - SPILL_REACH, log ? log->capacity * WORD : size / 2);
		if (log)
			block_log_forget(log);
	}
	bool undone = finish(cache, slot, MIN(from, to), to, stop, registers);
	if (wrapped)
		ring_reset(cache, slot);
	ring_rewind(slot);
	return undone;
}

size_t ring_sample(const struct cache *cache, struct thread_slot *slot, uint32_t *words,
		   size_t count)
{
	/* The start is the part that every run between two stops fills. */
	if (!read_words(cache, slot, WORD, words, count))
		return 0;
	uint64_t hash = 0;
	for (size_t i = 0; i < count; i += 7)
		hash = hash * 31 + words[i];
	bool moved = hash != slot->sampled;
	slot->sampled = hash;
	return moved ? count : 0;
}
