/* Writing a draft's machine code, for the translator and for its clients. Each function also leaves
 * the marks by which a stop at any of its instructions is taken back to the program's own state. */
#pragma once

#include "server/translate/plan.h"

#define REX 0x40
#define REX_W 0x48
#define REX_R 0x04
#define REX_B 0x01
#define STORE 0x89 /* the opcodes of mov */
#define LOAD 0x8b
#define LOOP 0xe2
#define JRCXZ 0xe3
#define JMP_SHORT 0xeb
#define CONDITION_ALWAYS (-1)
#define CONDITION_NOT_EQUAL 5

struct emitter {
	struct cache *cache; /* emitting reads it, and changes none of its fragments */
	const struct plan *plan;
	size_t client;      /* the index of the client whose hook is running */
	uint8_t *at;        /* in the draft's code */
	struct mark now;    /* where the program stands after what has been emitted */
	size_t kept_marks;  /* the marks before this one are never replaced */
	bool pointer_saved; /* the context holds the present ring pointer */
	bool r11_changed;   /* the register holds a value of the program's that the context lacks */
	uint8_t *lent_end;  /* just after the code of the last emit_restore_or_lend */
	struct literal {
		uint8_t *site;
		uint64_t value;
	} literals[PATH_MAX_BYTES / 2];
	size_t literal_count;
	struct draft draft;
};

/* Starts a draft of the plan, which will run at `place`. */
void emit_begin(struct emitter *emitter, const struct plan *plan, cache_offset place,
		bool indirect);
void emit_end(struct emitter *emitter);

static inline uint16_t emit_position(const struct emitter *emitter)
{
	return (uint16_t)(emitter->at - emitter->draft.code);
}

/* Where in the cache the next byte will run. */
static inline cache_offset emit_here(const struct emitter *emitter)
{
	return emitter->draft.fragment.code + emit_position(emitter);
}

/* Says where the program stands from here on. */
void emit_mark(struct emitter *emitter, enum mark_place place, uint16_t offset);
/* Keeps the last mark even if the next has the same place in the code. */
void emit_keep_mark(struct emitter *emitter);

/* A client calls this before it emits code for an instruction. */
void emit_before_operation(struct emitter *emitter, const struct operation *operation);
/* Says whether a stop from here on finds the client's work unfinished, which its `left` hook must
 * then undo. Before an instruction, that lasts until the instruction has run. */
void emit_unfinished(struct emitter *emitter, bool unfinished);
/* Sets STATE_TALLIED from here on, along this way through the fragment. */
void emit_tallied(struct emitter *emitter);

void emit_bytes(struct emitter *emitter, const void *bytes, size_t size);
void emit_number(struct emitter *emitter, uint64_t value, size_t size);
#define EMIT(emitter, ...)                                                                         \
	emit_bytes(emitter, (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__}))

/* Says that the bytes at `site` must change when the fragment is copied to another process. */
void emit_relocation(struct emitter *emitter, const uint8_t *site, enum relocation_kind kind);
/* A constant of more than 32 bits may be an address, so it keeps the fragment in this process. */
void emit_constant(struct emitter *emitter, unsigned reg, uint64_t value);
/* As emit_constant, for an address that moves as `kind` says. */
void emit_address(struct emitter *emitter, unsigned reg, uint64_t value, enum relocation_kind kind);
/* Emits mov gs:[FIELD], REG for STORE, and the reverse for LOAD. */
void emit_context_move(struct emitter *emitter, uint8_t opcode, unsigned reg, unsigned field);
/* Pushes an address of the program's. */
void emit_push(struct emitter *emitter, address_t value);
/* Stores the displacement from an instruction that ends at `end` to an address of the program's.
 * Returns false if that is too far. */
bool emit_reaches(const struct emitter *emitter, const uint8_t *end, address_t address,
		  int32_t *distance);

/* Emits a jump, and returns the site of its displacement, which emit_point fills in. Only an
 * `aligned` jump may be changed while threads run it. */
uint8_t *emit_jump(struct emitter *emitter, int condition, bool aligned);
void emit_point(struct emitter *emitter, uint8_t *site, cache_offset target);
void emit_point_here(struct emitter *emitter, uint8_t *site);
/* A short jump, such as jrcxz or loop, has a displacement of one byte. */
uint8_t *emit_short_jump(struct emitter *emitter, uint8_t opcode);
void emit_point_short_here(struct emitter *emitter, uint8_t *site);

/* A comparison that leaves the flags alone works out, in a spilled rcx, the difference of two
 * values plus `emit_match`. emit_jump_unless_match follows, which is as emit_jump and overwrites
 * rcx. */
static inline int emit_match(const struct emitter *emitter)
{
	return emitter->cache->options.quick_loop;
}
uint8_t *emit_jump_unless_match(struct emitter *emitter, bool aligned);
/* As emit_jump, for a jump that is seldom taken, and only if rcx is 0. It overwrites rcx. */
uint8_t *emit_jump_if_zero(struct emitter *emitter);

/* Adds an exit that has no jump yet. */
struct fragment_exit *emit_add_exit(struct emitter *emitter, enum exit_kind kind, address_t target,
				    uint16_t offset);
/* Makes the aligned jump at `site` the exit's own. */
void emit_bind_exit(struct emitter *emitter, struct fragment_exit *exit, const uint8_t *site);
/* Emits a jump, from before the path, that asks for the stub. No register may be spilled. */
void emit_ask(struct emitter *emitter, enum exit_kind kind);
/* Emits a jump, from just before an instruction, after which the thread is stopped and steps it. No
 * register may be spilled. A path has room for FRAGMENT_MAX_EXITS of all kinds. */
void emit_step_exit(struct emitter *emitter, const struct operation *operation);
/* The code between these two calls runs only if rcx, which must be spilled, is not 0, and must
 * leave the fragment. Either way, rcx is restored. */
struct zero_test {
	uint8_t *site;
	struct mark state;
};
struct zero_test emit_unless_zero(struct emitter *emitter);
void emit_end_unless_zero(struct emitter *emitter, struct zero_test test);

/* Puts the ring pointer back in r11, if the program's value is there. */
void emit_use_ring_pointer(struct emitter *emitter);
/* An instruction of the program's that names r11 goes between the next two calls. */
void emit_before_r11_use(struct emitter *emitter, bool reads);
void emit_after_r11_write(struct emitter *emitter);

/* The functions from here on need the ring pointer in r11. */

/* One register can be spilled besides rax. */
void emit_spill(struct emitter *emitter, unsigned reg);
void emit_restore(struct emitter *emitter);
/* Restores rcx, just before an instruction. If that is an indirect branch whose code would spill
 * rcx again, emit_borrow takes the restore back. So no jump may lead to the place after it. */
void emit_restore_or_lend(struct emitter *emitter);
/* Spills rcx for code that does not read its value. */
void emit_borrow(struct emitter *emitter);
/* Says that the spilled register now has the value that the program gives it. */
void emit_drop_spill(struct emitter *emitter);
void emit_spill_rax(struct emitter *emitter);
void emit_restore_rax(struct emitter *emitter);
/* The flags are kept in ax, so these two spill and restore rax too. */
void emit_save_flags(struct emitter *emitter);
void emit_restore_flags(struct emitter *emitter);

/* Moves the ring pointer past bytes that have been written there. All clients together may append
 * RING_OVERRUN / FOLD_WINDOW bytes at most for each byte of the program's code. */
void emit_advance(struct emitter *emitter, uint8_t bytes);
/* Appends a word to the ring. The caller marks what that changes. */
void emit_append(struct emitter *emitter, uint32_t word);
/* As emit_append, for a word that is the fragment's tag shifted left by one, plus 0 or 1. */
void emit_append_tag(struct emitter *emitter, uint32_t word);
/* As emit_append_tag, but the ring pointer stays where it is. */
void emit_store_tag(struct emitter *emitter, uint32_t word);
/* Brings a ring pointer that has run past the ring's end back into the ring. */
void emit_fold(struct emitter *emitter);
