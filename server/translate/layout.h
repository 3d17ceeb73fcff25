/* The memory that the stub shares with the program, as numbers that runtime.S can use too.
 *
 * While a thread runs translated code, r11 is its ring pointer, which points to the next free word
 * of its ring, and gs points to its context. Nothing touches the program's stack, red zone or
 * flags. */
#pragma once

/* The region is one shared file, mapped at one address. These are offsets into it. */
#define REGION_CONTROL 0x0
#define REGION_SYSCALLS 0x10000   /* a byte for each call number, which chooses a row of: */
#define REGION_ASK 0x20000        /* the next row, by a byte of the arguments; see syscalls.c */
#define REGION_CALL_RULES 0x21000 /* these two are for call_buffer.h */
#define REGION_CALLS 0x22000
#define REGION_CLIENT 0x40000 /* for the client that needs a workspace */
#define REGION_CONTEXTS 0x100000
#define REGION_FILTER 0x500000 /* for the client that filters memory accesses */
#define REGION_FILTER_END 0x600000
#define REGION_CODE 0x600000      /* from here on, the program can only read and execute */
#define REGION_LOOKUP REGION_CODE /* where an indirect branch goes, by its low 16 bits */
#define REGION_RUNTIME 0x680000   /* a page for runtime.S; fragments follow */
#define REGION_END 0x8000000

#define LOOKUP_ENTRIES 0x10000
#define MAX_SLOTS 16384
#define MAX_CLIENTS 4

/* struct control_block */
#define CONTROL_BELL 0x0
#define CONTROL_ASLEEP 0x40
#define CONTROL_SPINS 0x44
#define CONTROL_OWNER 0x80
#define CONTROL_OWNER_DIED (CONTROL_OWNER + 3) /* the byte that is 0 while the stub lives */
#define CONTROL_POSTED 0x1000
#define CONTROL_STUB_BLOCKS 0x1800

/* Each exit has a stub, and stubs lie in blocks. */
#define STUB_BYTES 21
#define STUB_TARGET 13 /* the offset of the address at which the program would go on natively */
#define STUB_BLOCK_SHIFT 12
#define STUBS_PER_BLOCK (1 << STUB_BLOCK_SHIFT)
#define STUB_BLOCK_BYTES (STUBS_PER_BLOCK * STUB_BYTES)

/* struct thread_context */
#define CONTEXT_R11 0
#define CONTEXT_RING_POINTER 8
#define CONTEXT_STAMP 16
#define CONTEXT_TARGET 24
#define CONTEXT_ANSWER 32
#define CONTEXT_RAX 40
#define CONTEXT_RCX 48
#define CONTEXT_RDX 56
#define CONTEXT_RSI 64
#define CONTEXT_RDI 72
#define CONTEXT_R10 80
#define CONTEXT_CONTROL 88
#define CONTEXT_FLAGS 96
#define CONTEXT_REQUEST 100
#define CONTEXT_STATE 104
#define CONTEXT_SLOT 108
#define CONTEXT_NO_FUTEX 112
#define CONTEXT_WAITS_WITH_TIMEOUT 114
#define CONTEXT_WAIT_WORD 116
#define CONTEXT_ASKED_AT 120
#define CONTEXT_GS 128
#define CONTEXT_RSEQ 136
#define CONTEXT_NO_RSEQ 144
#define CONTEXT_WORKSPACE 152
#define CONTEXT_CLIENT_WORD(index) (160 + 8 * (index))
#define CONTEXT_R8 192
#define CONTEXT_R9 200
#define CONTEXT_CALL_NEXT 208
#define CONTEXT_CALL_BACK 216
#define CONTEXT_CALL_NUMBER 224
#define CONTEXT_CALL_STATE 228
#define CONTEXT_HELD_SIGNALS 232
#define CONTEXT_X87_PC 240
#define CONTEXT_REPORTS_RETURN 248
#define CONTEXT_CALLS_ARE_WATCHED 252
#define CONTEXT_HAS_COMPANY 253 /* runtime.S tests this and the byte before as one */
#define CONTEXT_ASKS_BEFORE_CALLS 254
#define CONTEXT_STEPS_SIGRETURN 255
#define CONTEXT_BYTES 256

/* struct call_rule, of which there is one for each call number below CALL_RULES */
#define CALL_RULES 512
#define RULE_POINTER_AT 0
#define RULE_COUNT_AT 1
#define RULE_OTHER_AT 2
#define RULE_SIZE 4
#define RULE_ITEM_SIZE 6

/* struct call_buffer_head */
#define CALLS_USED 0
#define CALLS_WORD_AT 4
#define CALLS_START 64
#define CALLS_BYTES (REGION_CLIENT - REGION_CALLS - CALLS_START)
#define CALLS_FULL (CALLS_BYTES - BUFFERED_BYTES - CALL_MOST_BYTES)
#define CALL_MOST_BYTES 0x4000 /* of the program's memory, in one buffered call */

/* struct buffered_call */
#define BUFFERED_WORD 0
#define BUFFERED_TIME 8
#define BUFFERED_NEXT 16
#define BUFFERED_NUMBER 24
#define BUFFERED_SIZE 28
#define BUFFERED_ARGUMENTS 32
#define BUFFERED_RAX 80
#define BUFFERED_R11 88
#define BUFFERED_BYTES 96

/* A context's `state`, through which its thread asks the stub for something. */
#define MAILBOX_IDLE 0
#define MAILBOX_POSTED 1
#define MAILBOX_SLEEPING 2
#define MAILBOX_ANSWERED 3

/* A context's `call_state`, by which the stub knows whether its thread may be blocked. */
#define CALL_NONE 0
#define CALL_MADE 1     /* the thread is in a system call of the program's */
#define CALL_RECALLED 2 /* the same, and it must ask the stub when the call returns */
#define CALL_HELD 3     /* the thread is being stopped, and must not start a call */

/* A request is the index of an exit, or one of these. With each, the context has a `target`. */
#define REQUEST_CALL 0xfffffffd   /* a system call must be stepped after all */
#define REQUEST_RETURN 0xfffffffe /* a system call has returned, and the stub must know */
#define REQUEST_LOOKUP 0xffffffff /* an indirect branch found no fragment */

/* A client's `wait_word` carries the TSC's ticks shifted right by this much, up to this many. */
#define WAIT_SHIFT 4
#define WAIT_MOST 0x3ffffff

/* Registers are spilled into the ring just ahead of r11, which is faster than through gs. */
#define SPILL_FIRST 16  /* any register; also the request */
#define SPILL_SECOND 24 /* rax */
#define SPILL_GS 32     /* our gs base, while it is the program's */
#define SPILL_FRAME 32  /* the address of a signal frame, during rt_sigreturn */
#define SPILL_X87 296   /* an FXSAVE area starts at the multiple of 256 at or below this */
#define SPILL_REACH (SPILL_X87 + 512)

/* ucontext_t, to which rsp points at rt_sigreturn */
#define FRAME_RIP 168
#define FRAME_FLAGS 176
#define FRAME_CS 184

#ifndef __ASSEMBLER__
#include <stdatomic.h>

#include "base/address.h"
#include "base/alloc.h"

/* A place in the region, from its start. */
typedef uint32_t cache_offset;

/* The address, in the program's process, of something that the translator has mapped there. It is a
 * structure so that the compiler refuses to mix it with an address_t, which is the program's own.
 */
typedef struct {
	uint64_t value;
} cache_address;

static inline cache_address cache_address_add(cache_address address, uint64_t bytes)
{
	return (cache_address){address.value + bytes};
}

/* The program can overwrite the control block and the contexts, so the stub checks what it reads.
 */
struct control_block {
	_Atomic uint32_t bell; /* counts requests; the translator waits on it */
	_Alignas(64) _Atomic uint32_t asleep;
	_Atomic uint32_t spins; /* how long a thread spins for its answer before it sleeps */
	_Alignas(64) _Atomic uint32_t owner; /* a robust futex that the translator holds */
	_Alignas(4096) _Atomic uint64_t posted[MAX_SLOTS / 64];
	cache_offset stub_blocks[REGION_END / STUB_BLOCK_BYTES]; /* the stub only writes these */
};

struct thread_context {
	uint64_t r11;               /* the program's, while the register holds the ring pointer */
	cache_address ring_pointer; /* while the register holds the program's r11 */
	uint64_t stamp;             /* the TSC before the last system call */
	address_t target;           /* of a request that names no exit */
	cache_address answer;       /* where the thread goes on */
	uint64_t rax, rcx, rdx, rsi, rdi, r10;
	cache_address control;
	uint32_t flags; /* as lahf and seto leave them in ax */
	uint32_t request;
	_Atomic uint32_t state;
	uint32_t slot;
	uint16_t no_futex;          /* a seccomp filter forbids futex, so the thread spins */
	uint8_t waits_with_timeout; /* the thread wakes now and then, to see whether the stub lives
				     */
	uint32_t wait_word;         /* as in struct translator_client */
	uint64_t asked_at;          /* with a `wait_word`: the TSC as it began to wait, or 0 */
	uint64_t gs;                /* the program's base */
	uint64_t rseq;              /* the address of the thread's rseq_cs field, or of `no_rseq` */
	uint64_t no_rseq; /* otherwise, what that field held as the thread asked for the stub */
	cache_address workspace;            /* 0 unless a client needs one */
	uint64_t client_words[MAX_CLIENTS]; /* each is 0 when a thread first gets the slot */
	uint64_t r8, r9;                    /* only for the stub to read */
	address_t call_next;                /* the address after the last system call */
	cache_address call_back;            /* where the fragment of that call goes on */
	uint32_t call_number;
	_Atomic uint32_t call_state;
	uint64_t held_signals; /* blocked by the stub; the thread unblocks them if the stub dies */
	address_t x87_pc;      /* of the last x87 instruction, or 0; see x87_pointer.h */
	uint32_t reports_return; /* 1 if the next system call is to start as CALL_RECALLED, or 0 */
	uint8_t calls_are_watched; /* a call whose return is not reported goes into the buffer */
	uint8_t has_company; /* the process has other threads, so a short transfer is reported */
	_Atomic uint8_t asks_before_calls; /* even before those that the buffer takes */
	uint8_t steps_sigreturn; /* the frame may have key rights under which our code faults */
} __attribute__((aligned(CONTEXT_BYTES)));

/* What a call writes if it succeeds: `size` bytes, and `item_size` for each that its result counts.
 * Each `..._at` is the offset of an argument in a struct buffered_call, or 0 for none. */
struct call_rule {
	uint8_t pointer_at;
	uint8_t count_at; /* the most items that there is room for */
	uint8_t other_at; /* a pointer to a second output, which has to be NULL */
	uint16_t size;
	uint16_t item_size;
};

struct call_buffer_head {
	_Atomic uint32_t used; /* the bytes of `calls` that hold whole calls */
	uint32_t word_at;      /* the offset in a context of the word that each call carries */
	_Alignas(CALLS_START) uint8_t calls[];
};

/* The `size` bytes that the call wrote follow, padded to a multiple of eight. */
struct buffered_call {
	uint64_t word;
	uint64_t time;  /* the TSC as it returned */
	address_t next; /* the address after its instruction */
	uint32_t number;
	uint32_t size;
	uint64_t arguments[6];
	uint64_t rax, r11;
};

#define LAID_OUT(type, field, offset)                                                              \
	_Static_assert(offsetof(struct type, field) == (offset), #field)
LAID_OUT(control_block, asleep, CONTROL_ASLEEP);
LAID_OUT(control_block, spins, CONTROL_SPINS);
LAID_OUT(control_block, owner, CONTROL_OWNER);
LAID_OUT(control_block, posted, CONTROL_POSTED);
LAID_OUT(control_block, stub_blocks, CONTROL_STUB_BLOCKS);
LAID_OUT(thread_context, held_signals, CONTEXT_HELD_SIGNALS);
LAID_OUT(thread_context, gs, CONTEXT_GS);
LAID_OUT(thread_context, answer, CONTEXT_ANSWER);
LAID_OUT(thread_context, control, CONTEXT_CONTROL);
LAID_OUT(thread_context, no_futex, CONTEXT_NO_FUTEX);
LAID_OUT(thread_context, waits_with_timeout, CONTEXT_WAITS_WITH_TIMEOUT);
LAID_OUT(thread_context, wait_word, CONTEXT_WAIT_WORD);
LAID_OUT(thread_context, client_words, CONTEXT_CLIENT_WORD(0));
LAID_OUT(thread_context, r9, CONTEXT_R9);
LAID_OUT(thread_context, call_next, CONTEXT_CALL_NEXT);
LAID_OUT(thread_context, call_state, CONTEXT_CALL_STATE);
LAID_OUT(thread_context, x87_pc, CONTEXT_X87_PC);
LAID_OUT(thread_context, reports_return, CONTEXT_REPORTS_RETURN);
LAID_OUT(thread_context, calls_are_watched, CONTEXT_CALLS_ARE_WATCHED);
LAID_OUT(thread_context, has_company, CONTEXT_HAS_COMPANY);
LAID_OUT(thread_context, asks_before_calls, CONTEXT_ASKS_BEFORE_CALLS);
LAID_OUT(call_rule, item_size, RULE_ITEM_SIZE);
LAID_OUT(call_buffer_head, calls, CALLS_START);
LAID_OUT(buffered_call, r11, BUFFERED_R11);
LAID_OUT(thread_context, steps_sigreturn, CONTEXT_STEPS_SIGRETURN);
LAID_OUT(thread_context, rseq, CONTEXT_RSEQ);
LAID_OUT(thread_context, no_rseq, CONTEXT_NO_RSEQ);
LAID_OUT(thread_context, workspace, CONTEXT_WORKSPACE);

/* The code of runtime.S is copied to REGION_RUNTIME. These are the labels in it. */
extern const uint8_t runtime_lookup_miss[], runtime_target_saved[], runtime_request[],
	runtime_rax_saved[], runtime_all_saved[], runtime_call[], runtime_syscall[],
	runtime_returned[], runtime_r11_saved[], runtime_result_saved[], runtime_flags_saved[],
	runtime_sigreturn[], runtime_sigreturn_rax_saved[], runtime_sigreturn_flags_saved[],
	runtime_sigreturn_refused[], runtime_sigreturn_accepted[], runtime_frame_changed[],
	runtime_sigreturn_failed[], runtime_landing[], runtime_landing_r11_saved[],
	runtime_landing_spilled[], runtime_end[];

static inline cache_offset runtime_offset(const uint8_t *label)
{
	return REGION_RUNTIME + (cache_offset)((uintptr_t)label - (uintptr_t)runtime_lookup_miss);
}
#endif
