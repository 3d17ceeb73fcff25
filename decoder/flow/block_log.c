#include "decoder/flow/block_log.h"

#include <assert.h>

#include "decoder/flow/block_log_record.h"

#define FIRST_ALLOCATION 1024 /* words */
#define MANY_WORDS 16384

void block_log_init(struct block_log *log, size_t bytes, address_t pc)
{
	*log = (struct block_log){.pc = pc};
	block_log_resize(log, bytes);
}

void block_log_deinit(struct block_log *log)
{
	free(log->words);
	*log = (struct block_log){0};
}

const uint32_t *block_log_span(const struct block_log *log, uint64_t from, size_t *count)
{
	assert(log->oldest <= from && from < log->position);
	size_t index = from & (log->allocated - 1);
	*count = MIN(log->position - from, log->allocated - index);
	return log->words + index;
}

/* Copies words to the end of the ring, which must have room for them. */
static void put(struct block_log *log, const uint32_t *words, size_t count)
{
	size_t index = log->position & (log->allocated - 1);
	size_t before_end = MIN(count, log->allocated - index);
	memcpy(log->words + index, words, before_end * sizeof(*words));
	memcpy(log->words, words + before_end, (count - before_end) * sizeof(*words));
	log->position += count;
}

/* Moves the words to a ring of another size, which must hold them. */
static void reallocate(struct block_log *log, size_t allocated)
{
	struct block_log old = *log;
	log->words = xreallocarray(NULL, allocated, sizeof(*log->words));
	log->allocated = allocated;
	log->position = old.oldest;
	while (log->position < old.position) {
		size_t count;
		const uint32_t *words = block_log_span(&old, log->position, &count);
		put(log, words, count);
	}
	free(old.words);
}

/* Drops the oldest words until `extra` more would fit. `extra` is at most the capacity. */
static void drop_oldest(struct block_log *log, size_t extra)
{
	if (log->position - log->oldest + extra > log->capacity)
		log->oldest = log->position + extra - log->capacity;
}

void block_log_resize(struct block_log *log, size_t bytes)
{
	assert(bytes >= 4096 && bytes == power_of_two_ceiling(bytes));
	log->capacity = bytes / sizeof(*log->words);
	drop_oldest(log, 0);
	if (log->allocated > log->capacity)
		reallocate(log, log->capacity);
}

static void make_room(struct block_log *log, size_t count)
{
	drop_oldest(log, count);
	size_t needed = log->position - log->oldest + count;
	if (needed > log->allocated)
		reallocate(log, MAX(power_of_two_ceiling(needed), FIRST_ALLOCATION));
}

void block_log_expect(struct block_log *log, size_t count)
{
	size_t needed = MIN(log->position - log->oldest + count, log->capacity);
	if (needed <= log->allocated)
		return;
	reallocate(log, MAX(power_of_two_ceiling(needed), FIRST_ALLOCATION));
	size_t index = log->position & (log->allocated - 1);
	if (count >= MANY_WORDS)
		prefault(log->words + index,
			 MIN(count, log->allocated - index) * sizeof(*log->words));
}

uint32_t *block_log_reserve(struct block_log *log, size_t *count)
{
	*count = MIN(*count, log->capacity / 2);
	make_room(log, *count);
	size_t index = log->position & (log->allocated - 1);
	*count = MIN(*count, log->allocated - index);
	return log->words + index;
}

void block_log_append(struct block_log *log, const uint32_t *words, size_t count, address_t pc)
{
	log->pc = pc;
	if (count == 0)
		return;
	if (count > log->capacity) {
		size_t lost = count - log->capacity;
		log->oldest = log->position += lost;
		words += lost;
		count -= lost;
	}
	make_room(log, count);
	put(log, words, count);
}

void block_log_forget(struct block_log *log)
{
	log->oldest = ++log->position;
}

static void append_record(struct block_log *log, struct record record, address_t pc)
{
	uint32_t words[RECORD_WORDS];
	record_encode(record, words);
	block_log_append(log, words, RECORD_WORDS, pc);
}

void block_log_event(struct block_log *log, enum flow_kind kind, unsigned detail, address_t pc)
{
	assert(kind >= FLOW_SIGNAL && kind <= FLOW_EXEC);
	/* The log does not store where the event led, because the next word says so. */
	append_record(log, (struct record){kind + RECORD_OF_FLOW, detail, log->pc}, pc);
}

static bool is_sealed(const struct block_log *log)
{
	struct record last;
	return log->position >= RECORD_WORDS &&
	       record_decode(log, log->position - RECORD_WORDS, &last) &&
	       last.type == RECORD_SEAL && last.value == log->pc;
}

uint64_t block_log_seal(struct block_log *log)
{
	if (log->position == log->oldest) {
		/* A filler word makes a read of the whole log differ from a read that starts at the
		 * seal. */
		uint32_t nothing = record_head(RECORD_NOTHING);
		block_log_append(log, &nothing, 1, log->pc);
	}
	if (!is_sealed(log))
		append_record(log, (struct record){.type = RECORD_SEAL, .value = log->pc}, log->pc);
	return log->position - RECORD_WORDS;
}

void block_log_mark_paths(const struct block_log *log, bool *used, size_t limit)
{
	for (uint64_t position = log->oldest; position < log->position; position++) {
		path_id id = block_log_entered(block_log_word(log, position));
		if (id && id < limit)
			used[id] = true;
	}
}
