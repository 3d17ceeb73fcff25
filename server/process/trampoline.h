/* Code that finishes our work on a thread, and puts the thread back, if we are killed meanwhile.
 *
 * Some system calls of ours need registers that are not the program's. Such a call is made from a
 * copy of trampoline_code.S, which carries the program's registers with it. While we live, the
 * thread stops right after the `syscall` instruction and runs none of the rest. The copy lies in
 * the vDSO's last page, past all that is loaded, so it needs no mapping and no stack. */
#pragma once

/* These are offsets into struct trampoline_data. */
#define TRAMPOLINE_RIP 0
#define TRAMPOLINE_RAX 8
#define TRAMPOLINE_OTHERS 16
#define TRAMPOLINE_MASK 88
#define TRAMPOLINE_DATA_BYTES 112

#ifndef __ASSEMBLER__
#include "server/process/tracer.h"

/* Each of these labels is at a `syscall` instruction.
 *
 * After trampoline_call, the code closes the descriptor in ebx unless that is -1, and restores the
 * signal mask and the registers. trampoline_open closes the call's result instead.
 * trampoline_wait restores only the registers. trampoline_transfer does too, and adds the call's
 * count to the saved rax. */
extern const uint8_t trampoline_open[], trampoline_call[], trampoline_wait[], trampoline_transfer[];

/* Writes or rewrites the stopped thread's trampoline, which will leave it with these registers.
 * `piece` is stored as a struct iovec. Returns false if the thread needs no trampoline because it
 * dies with us, or if there is no room for one. */
bool trampoline_place(struct thread *thread, const struct user_regs_struct *registers,
		      uint64_t signal_mask, struct range piece);
/* Puts back the bytes that the thread's trampoline covers, if it has one. */
void trampoline_remove(struct thread *thread);
/* Where a label, or the stored piece, is in the trampoline that the thread has. */
address_t trampoline_address(const struct thread *thread, const uint8_t *label);
address_t trampoline_piece(const struct thread *thread);
/* Returns a part of the padding that nothing is using, which may be empty. */
struct range trampoline_find_room(struct space *space);
/* Keeps us from writing over the trampolines, left by a trstub that was killed, in which threads of
 * this paused process still stand. */
void trampoline_spare_old(struct process *process);
#endif
