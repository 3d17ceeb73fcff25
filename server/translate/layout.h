/* The memory that the stub shares with the program, as numbers that runtime.S can use too.
 *
 * While a thread runs translated code, r11 points to the next word of its ring, and gs to its
 * context. Nothing touches the program's stack, red zone or flags. */
#pragma once

/* The region: one shared file, mapped at one address. */
#define REGION_CONTROL 0x0
#define REGION_SYSCALLS 0x10000 /* a byte for each call number, which chooses a row of: */
#define REGION_ASK 0x20000      /* a byte for each value of dl; not 0 if the stub must look */
#define REGION_KEYS 0x40000     /* see probe_layout.h */
#define REGION_LOOKUP 0x80000   /* a landing's address for each value of a target's low 16 bits */
#define REGION_CONTEXTS 0x100000
#define REGION_CODE 0x600000
#define REGION_END 0x8000000

#define HUGE_PAGE_BYTES 0x200000
#define LOOKUP_ENTRIES 0x10000
#define MAX_SLOTS 16384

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
#define CONTEXT_TIMED 113
#define CONTEXT_WAITS_WITH_TIMEOUT 114
#define CONTEXT_ASKED_AT 120
#define CONTEXT_GS 128
#define CONTEXT_RSEQ 136
#define CONTEXT_WORKSPACE 152
#define CONTEXT_BYTES 256

#define MAILBOX_IDLE 0
#define MAILBOX_POSTED 1
#define MAILBOX_SLEEPING 2
#define MAILBOX_ANSWERED 3

/* A request is the number of an exit, or this. */
#define REQUEST_LOOKUP 0xffffffff

/* The STALL record of block_log_record.h. */
#define STALL_HEAD 0xbc000000
#define STALL_MOST 0x3ffffff
#define STALL_SHIFT 4

/* Registers are spilled into the ring just ahead of r11, which is faster than through gs. */
#define SPILL_FIRST 16  /* any register; also the request */
#define SPILL_SECOND 24 /* rax */
#define SPILL_GS 32     /* our gs base, while it is the program's */
#define SPILL_REACH 40

#ifndef __ASSEMBLER__
#include <stdatomic.h>

#include "base/address.h"
#include "base/util.h"

/* A place in the region, from its start. */
typedef uint32_t cache_offset;

/* The program can overwrite both of these, so the stub checks what it reads from them. */
struct control_block {
	_Atomic uint32_t bell; /* counts requests; the translator waits on it */
	_Alignas(64) _Atomic uint32_t asleep;
	_Atomic uint32_t spins; /* how long a thread spins for its answer before it sleeps */
	_Alignas(64) _Atomic uint32_t owner; /* a robust futex that the translator holds */
	_Alignas(4096) _Atomic uint64_t posted[MAX_SLOTS / 64];
	cache_offset stub_blocks[REGION_END / STUB_BLOCK_BYTES]; /* the stub only writes these */
};

struct thread_context {
	uint64_t r11;     /* the program's, while the register holds the log pointer */
	address_t log;    /* the log pointer, while the register holds the program's */
	uint64_t stamp;   /* the TSC before the last system call */
	address_t target; /* of a REQUEST_LOOKUP; or the number of the last system call */
	address_t answer;
	uint64_t rax, rcx, rdx, rsi, rdi, r10;
	address_t control;
	uint32_t flags; /* as lahf and seto leave them in ax */
	uint32_t request;
	_Atomic uint32_t state;
	uint32_t slot;
	uint8_t no_futex;           /* a seccomp filter forbids it: spin instead */
	uint8_t timed;              /* log how long each answer took */
	uint8_t waits_with_timeout; /* wake now and then, to see whether the stub lives */
	uint64_t asked;             /* the TSC then, or 0 */
	uint64_t gs;                /* the program's base */
	address_t rseq;             /* of the thread's rseq_cs field, or of `no_rseq` */
	uint64_t no_rseq;
	address_t workspace; /* of probe_layout.h, or 0 */
} __attribute__((aligned(CONTEXT_BYTES)));

#define LAID_OUT(type, field, offset)                                                              \
	_Static_assert(offsetof(struct type, field) == (offset), #field)
LAID_OUT(control, asleep, CONTROL_ASLEEP);
LAID_OUT(control, spins, CONTROL_SPINS);
LAID_OUT(control, owner, CONTROL_OWNER);
LAID_OUT(control, posted, CONTROL_POSTED);
LAID_OUT(control, stub_blocks, CONTROL_STUB_BLOCKS);
LAID_OUT(context, gs, CONTEXT_GS);
LAID_OUT(context, answer, CONTEXT_ANSWER);
LAID_OUT(context, control, CONTEXT_CONTROL);
LAID_OUT(context, no_futex, CONTEXT_NO_FUTEX);
LAID_OUT(context, waits_with_timeout, CONTEXT_WAITS_WITH_TIMEOUT);
LAID_OUT(context, rseq, CONTEXT_RSEQ);
LAID_OUT(context, workspace, CONTEXT_WORKSPACE);

/* The code of runtime.S, to be copied to REGION_CODE, and the places in it. */
extern const uint8_t runtime_lookup_miss[], runtime_target_saved[], runtime_request[],
	runtime_rax_saved[], runtime_all_saved[], runtime_end[];

static inline cache_offset runtime_offset(const uint8_t *label)
{
	return REGION_CODE + (cache_offset)((uintptr_t)label - (uintptr_t)runtime_lookup_miss);
}
#endif
