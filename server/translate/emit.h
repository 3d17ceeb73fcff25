/* The machine code that fragments are made of. Each emitter also leaves the marks by which a stop
 * at any of its instructions is taken back to the program's own state. */
#pragma once

#include "server/translate/cache.h"
#include "server/translate/operation.h"

#define STORE 0x89 /* the opcodes of mov */
#define LOAD 0x8b
#define CONDITION_ALWAYS (-1)
#define CONDITION_NOT_EQUAL 5

struct emitter {
	struct cache *cache;
	struct fragment fragment; /* as much of it as is known */
	uint8_t *start;
	uint8_t *at;
	struct mark now;    /* where the program stands after what has been emitted */
	size_t kept_marks;  /* those before this one are never replaced */
	bool pointer_saved; /* the context holds today's log pointer */
	bool r11_changed;   /* the register holds a value of the program's that the context lacks */
	struct literal {
		uint8_t *site;
		uint64_t value;
	} literals[PATH_MAX_BYTES / 2];
	size_t literal_count;
};

/* Starts a fragment at the cache's free space. */
void emit_begin(struct emitter *emitter, struct cache *cache, address_t start, bool indirect,
		bool trace);
/* Ends it, and completes `fragment`. */
void emit_end(struct emitter *emitter);

static inline uint16_t emit_position(const struct emitter *emitter)
{
	return (uint16_t)(emitter->at - emitter->start);
}

/* Says where the program stands from here on. */
void emit_mark(struct emitter *emitter, enum mark_place place, uint16_t offset);
/* Keeps the last mark even if the next has the same place in the code. */
void emit_keep_mark(struct emitter *emitter);

void emit_bytes(struct emitter *emitter, const void *bytes, size_t size);
void emit_number(struct emitter *emitter, uint64_t value, size_t size);
#define EMIT(emitter, ...)                                                                         \
	emit_bytes(emitter, (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__}))

void emit_constant(struct emitter *emitter, unsigned reg, uint64_t value);
/* mov gs:[FIELD], REG for STORE, and the reverse for LOAD. */
void emit_context_move(struct emitter *emitter, uint8_t opcode, unsigned reg, unsigned field);
void emit_push(struct emitter *emitter, uint64_t value);
/* Stores the displacement that reaches `address` from an instruction ending at `end`, if one does.
 */
bool emit_reaches(const struct emitter *emitter, const uint8_t *end, address_t address,
		  int32_t *distance);

/* A jump whose displacement is filled in later; returns where that is. Only an `aligned` one may be
 * changed while threads run it. */
uint8_t *emit_jump(struct emitter *emitter, int condition, bool aligned);
void emit_point(struct emitter *emitter, uint8_t *site, cache_offset target);
void emit_point_here(struct emitter *emitter, uint8_t *site);
/* The same for jrcxz, loop and their kind, and other short jumps. */
uint8_t *emit_short_jump(struct emitter *emitter, uint8_t opcode);
void emit_point_short_here(struct emitter *emitter, uint8_t *site);

/* All that follows needs the log pointer in r11, but for the first two. */
void emit_use_ring_pointer(struct emitter *emitter);
/* Both go around an instruction of the program's that names r11. */
void emit_before_r11_use(struct emitter *emitter, bool reads);
void emit_after_r11_write(struct emitter *emitter);

void emit_spill(struct emitter *emitter, unsigned reg);
void emit_restore(struct emitter *emitter);
void emit_spill_rax(struct emitter *emitter);
void emit_restore_rax(struct emitter *emitter);
/* These spill and restore rax too. */
void emit_save_flags(struct emitter *emitter);
void emit_restore_flags(struct emitter *emitter);

/* Appends a word to the log. The caller marks what that changes. */
void emit_append(struct emitter *emitter, uint32_t word);
/* Appends up to four, all at one instruction. */
void emit_append_words(struct emitter *emitter, const uint32_t *words, size_t count);
/* Appends a TIME record. One for a system call has all 64 bits, and is kept in the context too. */
void emit_stamp(struct emitter *emitter, bool for_syscall);
/* Brings a log pointer that has run past the ring's end back into the ring. */
void emit_fold(struct emitter *emitter);
