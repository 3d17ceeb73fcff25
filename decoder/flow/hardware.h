/* Intel PT and BTS as flow. The bytes are untrusted: whatever makes no sense becomes a gap.
 *
 * PT and BTS record user space only. They do not say why the kernel moved a thread, so unless the
 * recorder adds that, a signal or a debugger's jump is a FLOW_SIGNAL with the number 0. */
#pragma once

#include "decoder/flow/code_store.h"
#include "decoder/flow/flow.h"

/* An origin is what decoding needs to know of the CPU that made PT packets. Zeros stand for
 * unknown. The family, model and stepping choose libipt's workarounds for errata, and the other
 * fields turn MTC packets into time. */
struct pt_origin {
	uint32_t family;
	uint32_t model;
	uint32_t stepping;
	uint32_t mtc_period;
	uint32_t tsc_art_numerator;
	uint32_t tsc_art_denominator;
};

/* With timing packets, PT's time is a few microseconds behind at most. This is some tens. */
#define PT_CLOCK_LAG_TICKS 100000

/* A piece is part of one thread's trace. All that it points to must last while its flow is open. */
struct hardware_piece {
	const uint8_t *bytes;
	size_t size;
	address_t start; /* where the thread stood before it, or 0 if unknown */
	address_t pc;    /* where it stands after it, or 0 if unknown */
	struct code_store *code;
	uint64_t near_time; /* a TSC within months of the piece, for the bits that PT leaves out */
};

/* Decodes PT from the first PSB packet, and after each error from the next PSB. */
struct flow *pt_read(const struct hardware_piece *piece, const struct pt_origin *origin);

/* A BTS trace is a list of little-endian records: one for each branch that was taken, and one for
 * each of the recorder's marks. */
struct bts_record {
	uint64_t from; /* or a mark */
	uint64_t to;
};

/* Marks take the place of kernel addresses, which a trace never holds. Trace files store them. */
#define BTS_MARK UINT64_C(0xffffffffffff0000)
/* The records from one BTS_MARK_TIME to the next ran before the mark's time, `to`, and after the
 * time of the previous such mark. */
#define BTS_MARK_TIME (BTS_MARK | 0x100)
#define BTS_MARK_LOST (BTS_MARK | 0x200)   /* records were lost */
#define BTS_MARK_AT (BTS_MARK | 0x300)     /* the thread ran on to `to`, and stopped there */
#define BTS_MARK_JUMP (BTS_MARK | 0x400)   /* a debugger then moved it to `to` */
#define BTS_MARK_SIGNAL (BTS_MARK | 0x500) /* plus a number: that signal then moved it to `to` */

struct flow *bts_read(const struct hardware_piece *piece);

/* Returns whether a block ends in the system call that returns from a signal handler. */
bool block_returns_from_signal(const struct flow_item *block);
