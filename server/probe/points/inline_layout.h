/* A slot's workspace: the memory that inline probes use, as numbers that inline_pieces.S can use
 * too.
 *
 * A point's code goes at the start of a fragment, before its path is logged. It saves the registers
 * here and runs on a stack of its own, which is safe because no signal is delivered in the cache.
 * It writes hits and frames only past the ends that WORK_COMMITTED gives, and moves both ends with
 * one store. So wherever a thread stops, the point has either run whole or left no trace.
 *
 * A fault would reset a handler if its signal were blocked, so code reads only within
 * WORK_READABLE, and leaves any other address to the stub. */
#pragma once

#define WORK_REGISTERS 0 /* sixteen, in DWARF's order */
#define WORK_FLAGS 128   /* as lahf and seto leave them in ax */
#define WORK_ON_FAULT 136
#define WORK_ON_DOUBT 144
#define WORK_COMMITTED 152 /* where the hits end, and the top frame: two 32-bit offsets */
#define WORK_ASKS 160      /* not 0 if the stub must run the point */
#define WORK_READABLE 256
#define READABLE_RANGES 16
#define WORK_READABLE_END (WORK_READABLE + 16 * READABLE_RANGES)
#define WORK_STACK 0x8000
#define WORK_FRAMES 0xc000 /* the first is a sentinel */
#define WORK_FRAMES_END 0x8c000
#define WORK_HITS 0x90000
#define WORK_HITS_LIMIT 0xd0000 /* no hit starts after this */
#define WORK_END 0xe0000

#define FRAME_BYTES 64
#define FRAME_KEY 8
#define FRAME_FIRST_SLOT 16

/* REGION_CLIENT has the keys of frames whose return addresses are points, as an open hash table. */
#define KEY_BITS 15
#define KEY_MULTIPLIER 0x9e3779b97f4a7c15
