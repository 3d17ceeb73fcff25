/* The log from which one address space is replayed: a snapshot, and every input that followed it.
 *
 * The log is a list of events. An event names the position at which it happened, and then has
 * records that say what changed there. Between two events one thread ran, and nothing but its own
 * instructions changed anything. Replay therefore needs to know nothing of system calls or signals.
 *
 * The log is stored as blocks of whole records, each a CHUNK_VALUES, in a file with no name or in a
 * saved one (saved_log.h). So the structures below are part of docs/format.md. A later snapshot is
 * an event in blocks of its own, which stands in for the event before it: a replay may start there,
 * and otherwise skips it. */
#pragma once

#include <signal.h>
#include <sys/stat.h>
#include <sys/user.h>

#include "base/buffer.h"
#include "decoder/flow/insn.h"
#include "server/process/syscall_table.h"
#include "server/replay/backlog.h"
#include "server/replay/repeats.h"
#include "server/save/chunks.h"

/* A record carries no more of the program's memory than this. */
#define VALUE_LOG_PIECE (64 << 10)
/* To read a repeat, a whole block has to be decompressed, which a smaller piece is not worth. */
#define VALUE_LEAST_REPEAT (16 << 10)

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

/* Each kind's comment names what follows the record's head. Files hold these numbers, so a new kind
 * goes last. It also needs a line in value_record_is_sound. */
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
	/* struct value_pages; others may write these pages. Their bytes are unknown until a
	 * VALUE_WRITE gives them, and each instruction that touches them is an event. */
	VALUE_SHARE,
	VALUE_NAME, /* struct value_name, of the pages at `address` */
	/* struct value_repeat, of a VALUE_WRITE that has the bytes at `address`. A reader gives a
	 * VALUE_WRITE in its place. */
	VALUE_REPEAT,
	VALUE_ANSWER, /* struct value_answer, of cpuid or the like at the thread's pc */
};

struct value_record {
	uint32_t kind;
	pid_t tid;         /* the thread that the record is about, or that caused it */
	address_t address; /* for a VALUE_EVENT, the time stamp counter now and then, and else 0 */
	uint64_t size;     /* of what follows, which is padded to a multiple of eight bytes */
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

/* The `check` of an event that has one of these is only the thread's rsp. */
struct value_answer {
	uint64_t rax, rbx, rcx, rdx;
	address_t next_pc;
};

struct value_pages {
	uint64_t bytes;
	uint64_t protection;
};

/* What /proc/PID/maps says of some pages. A replay does not need it, but one that is recorded does.
 */
struct value_name {
	uint64_t bytes;
	uint64_t offset; /* in the file */
	char text[];     /* ends in a NUL */
};

uint64_t value_check_call(const struct syscall *call);
uint64_t value_check_registers(const struct user_regs_struct *registers);

/* Whether a record from an untrusted file has a known kind, and what that kind needs. */
bool value_record_is_sound(const struct value_record *record);

/* A file with no name that holds blocks, from a snapshot on. */
struct value_file {
	int fd;
	uint64_t size;
};

/* While the backlog is busy, its thread owns the fields from `new_pieces` on. */
struct value_writer {
	struct backlog backlog; /* the copying of files, and the records that must follow it */
	_Atomic int failure;    /* the errno of the first write that failed, or 0 */
	struct chunk_sink sink; /* takes the blocks in place of `file`, if it is set */
	struct repeat_table *repeats; /* of what the sink or `file` holds; the owner may set it */
	stored_pieces new_pieces;     /* those in `block` */
	size_t repeated_bytes;        /* that a reader will add to `block` */
	struct value_file file;
	struct value_file older;   /* what `file` was before the last value_writer_roll */
	struct buffer block;       /* records that have not been written yet */
	struct chunk_values about; /* that block */
	uint64_t open_event;       /* the ticks after the event that is being written, or 0 */
	uint64_t events;           /* how many have been begun */
	uint64_t stamped;          /* the last time that an event was given */
};

#define VALUE_WRITER_CLOSED ((struct value_writer){.file.fd = -1, .older.fd = -1})

/* With a zeroed sink, this makes a file in the folder for temporary files. The first event to be
 * written must be a snapshot. */
struct error *value_writer_init(struct value_writer *writer, pid_t pid, uint32_t log,
				struct chunk_sink sink) MUST_CHECK;
void value_writer_deinit(struct value_writer *writer);
/* A VALUE_EVENT whose `address` is 0 is taken to happen now. */
void value_write(struct value_writer *writer, struct value_record record, const void *data);
/* Writes the bytes that a file has from `offset` on, as those of `range`, and closes `fd`. The
 * caller does not wait for that. If the file has been modified since `status`, the log fails with
 * ESTALE. */
void value_write_file(struct value_writer *writer, struct range range, int fd, uint64_t offset,
		      const struct stat *status);
/* Whether anything has been written that readers cannot see yet. */
bool value_writer_has_news(struct value_writer *writer);
/* Makes all that has been written visible to readers. */
void value_writer_flush(struct value_writer *writer);
/* Says that the next event is a snapshot. */
void value_writer_begin_snapshot(struct value_writer *writer);
/* Drops the older file, and goes on in a new one. A snapshot must follow. */
struct error *value_writer_roll(struct value_writer *writer) MUST_CHECK;
/* Tells a sink that the log is not to be replayed beyond a count of ticks. */
void value_writer_stop_at(struct value_writer *writer, uint64_t ticks);
/* Tells a sink why the log ends before its program does. */
void value_writer_explain_end(struct value_writer *writer, const char *reason);

/* A place in the log, between two records. A zeroed cursor is at the start. */
struct value_cursor {
	uint64_t block; /* the offset in a file with no name, or the index in a saved log */
	size_t offset;  /* in that block's records */
};

struct value_reader {
	int fd;
	const struct saved_log *saved; /* NULL for a log that is still being written */
	uint64_t loaded;               /* the block in `records`, if that is not empty */
	uint64_t next;                 /* the block after it */
	struct buffer records;
	bool met_damage;
};

/* Returns the record at the cursor and moves past it. Returns NULL if it is not in the file yet, or
 * at the end of a saved log, or at damage. The record, with its data, is valid until the next call.
 */
const struct value_record *value_read(struct value_reader *reader, struct value_cursor *cursor);
