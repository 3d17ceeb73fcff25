/* The log from which one address space is replayed: a snapshot, and every input that followed it.
 *
 * The log is a list of events. An event names the position at which it happened, and then has
 * records that say what changed there. Between two events one thread ran, and nothing but its own
 * instructions changed anything. Replay therefore needs to know nothing of system calls or signals.
 *
 * The file has no name, and is read only by the trstub that writes it. It is a list of blocks, each
 * a 32-bit size and a zstd frame of whole records. */
#pragma once

#include <signal.h>
#include <sys/user.h>

#include "base/buffer.h"
#include "decoder/flow/insn.h"
#include "server/process/syscall_table.h"

/* A record carries no more of the program's memory than this. */
#define VALUE_LOG_PIECE (64 << 10)

/* A moment in the life of an address space. Between two ticks (ticks.h) the pc only rises, so
 * positions are ordered by `ticks` and then by `pc`. Each event also counts as one tick. */
struct position {
	uint64_t ticks;
	address_t pc;
};

static inline bool position_before(struct position a, struct position b)
{
	return a.ticks < b.ticks || (a.ticks == b.ticks && a.pc < b.pc);
}

/* Each kind's comment names what follows the record's head. */
enum value_record_kind {
	VALUE_EVENT,      /* struct value_event; `tid` is the thread that runs after the event */
	VALUE_EVENT_END,  /* nothing */
	VALUE_RESULT,     /* struct value_result, of the system call at the thread's pc */
	VALUE_REGISTERS,  /* struct user_regs_struct; a thread that is not yet known is created */
	VALUE_XSTATE,     /* the XSAVE area */
	VALUE_SIGNAL,     /* siginfo_t, of a signal whose handler the thread enters */
	VALUE_THREAD_END, /* nothing */
	VALUE_WRITE,      /* the bytes at `address` */
	VALUE_MAP,        /* struct value_pages; the pages at `address` become zeros */
	VALUE_PROTECT,    /* struct value_pages */
	VALUE_DISCARD, /* struct value_pages; the pages become zeros, and keep their protection */
	VALUE_UNMAP,   /* struct value_pages */
};

struct value_record {
	uint32_t kind;
	pid_t tid; /* the thread that the record is about, or that caused it */
	address_t address;
	uint64_t size; /* of what follows, which is padded to a multiple of eight bytes */
};

struct value_event {
	struct position position; /* of the thread that was running */
	uint64_t rcx;             /* which says how far a rep instruction there has got */
	uint64_t check;           /* of that thread's registers */
	uint64_t at_call; /* it was about to make a system call, and `check` is of the call */
};

struct value_result {
	uint64_t rax, r11;
};

struct value_pages {
	uint64_t bytes;
	uint64_t protection;
};

uint64_t value_check_call(const struct syscall *call);
uint64_t value_check_registers(const struct user_regs_struct *registers);

struct value_writer {
	int fd;
	uint64_t written;    /* the size of the file */
	int failure;         /* the errno of the first write that failed, or 0 */
	struct buffer block; /* records that are not in the file yet */
};

/* Makes a file with no name in the folder for temporary files. */
struct error *value_writer_init(struct value_writer *writer) MUST_CHECK;
void value_writer_deinit(struct value_writer *writer);
void value_write(struct value_writer *writer, struct value_record record, const void *data);
/* Makes all that has been written visible to readers. */
void value_writer_flush(struct value_writer *writer);

/* A place in the log, between two records. A zeroed cursor is at the start. */
struct value_cursor {
	uint64_t block; /* the offset in the file */
	size_t offset;  /* in that block's records */
};

struct value_reader {
	int fd;
	uint64_t loaded; /* the offset of the block in `records`, if that is not empty */
	uint64_t next;   /* the offset of the block after it */
	struct buffer records;
};

/* Returns the record at the cursor and moves past it, or returns NULL if it is not in the file yet.
 * The record, with its data, is valid until the next call. */
const struct value_record *value_read(struct value_reader *reader, struct value_cursor *cursor);
