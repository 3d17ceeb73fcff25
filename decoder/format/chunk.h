/* The chunks that a trace is made of, in a trace file and in a core's notes alike. docs/format.md
 * specifies the bytes, which never change meaning: a release may add chunk types, and fields at the
 * end of a chunk.
 *
 * Times are in ticks of the time stamp counter, and 0 if unknown. Text that is NULL is written as
 * empty; text that was read is never NULL. */
#pragma once

#include <signal.h>
#include <sys/types.h>

#include "base/address.h"
#include "base/buffer.h"

#define TRACE_MAGIC "\x89TRSTUB\n"
#define TRACE_MAGIC_BYTES 8
#define TRACE_HEADER_BYTES 12
#define TRACE_VERSION 2

/* In a core, each note of this name and type holds a header and whole chunks. */
#define TRACE_NOTE_NAME "TRSTUB"
#define TRACE_NOTE_TYPE 0x54525354

/* A core may have a trailer after its memory: chunks, then their size in 64 bits, then this. */
#define TRAILER_MAGIC "\x89TRAILER"
#define TRAILER_FOOTER_BYTES 16

#define CHUNK_SYNC "\xc1TRC"
#define CHUNK_SYNC_BYTES 4
#define CHUNK_HEADER_BYTES 28
#define CHUNK_MAX_FIELDS (UINT32_C(8) << 20)
#define CHUNK_MAX_BODY (UINT32_C(64) << 20)

enum chunk_type {
	CHUNK_RECORDING = 1,
	CHUNK_CLOCK = 2,
	CHUNK_PROCESS = 3,
	CHUNK_PROCESS_END = 4,
	CHUNK_THREAD = 5,
	CHUNK_THREAD_NAME = 6,
	CHUNK_THREAD_END = 7,
	CHUNK_MAP = 8,
	CHUNK_UNMAP = 9,
	CHUNK_PATHS = 10,
	CHUNK_BLOCKS = 11,
	CHUNK_PT = 12,
	CHUNK_BTS = 13,
	CHUNK_SIGNAL = 14,
	CHUNK_STACK = 15,
	CHUNK_END = 16,
	CHUNK_SITE = 17,
	CHUNK_HITS = 18,
	CHUNK_CALLS = 19, /* in place of history, in a trace that was filtered while recording */
	CHUNK_VALUES = 20,
	CHUNK_CPU = 21,
	CHUNK_FILE = 22,
};

/* CHUNK_RECORDING is the first chunk of a trace, and says how the trace was made. */
struct chunk_recording {
	const char *recorder;
	const char *writer;   /* the program and its version */
	const char *reason;   /* why a tail was saved, in words */
	const char *left_out; /* the filters that were applied while recording */
	bool whole;           /* a whole run, and not each thread's tail */
	bool timed_calls;     /* calls and returns have times, and not only system calls */
	uint32_t stamp_cost;  /* the ticks that taking one time stamp adds to the run */
	uint32_t cpu_family;  /* of the Intel CPU that made PT packets; else 0 */
	uint32_t cpu_model;
	uint32_t cpu_stepping;
	const char *threads; /* the globs of --threads, with commas; other threads are not whole */
	bool only_values;    /* a whole run with logs of values in place of history */
};

/* CHUNK_CLOCK gives one moment on three clocks. The trace writer makes these chunks itself. */
struct chunk_clock {
	uint64_t time;
	uint64_t ticks_per_second;
	uint64_t monotonic_ns;
	uint64_t realtime_ns;
};

enum process_origin {
	PROCESS_LAUNCHED,
	PROCESS_ATTACHED,
	PROCESS_FORKED,
	PROCESS_EXECUTED, /* a known process has a new program */
	PROCESS_RUNNING,  /* it was there before a recording of the machine, and was left alone */
};

/* CHUNK_PROCESS says that a process starts to run a program, with no mappings yet: a child's
 * mappings are written anew. After an exec, the chunk must precede the history that holds the
 * exec. */
struct chunk_process {
	pid_t pid;
	pid_t parent;
	uint64_t time;
	enum process_origin origin;
	const char *program;    /* the path of the executable */
	struct bytes arguments; /* as in /proc/PID/cmdline */
	struct bytes auxv;
};

struct chunk_process_end {
	pid_t pid;
	uint64_t time;
	bool detached; /* the process runs on */
	int status;    /* as from wait, unless `detached` or `unseen` */
	bool unseen;   /* only the kernel told of the end, and not of the status */
};

/* Three chunks have these fields. CHUNK_THREAD follows its process and precedes all else about the
 * thread, CHUNK_THREAD_NAME gives a new name, and CHUNK_THREAD_END follows the last of the thread's
 * history. */
struct chunk_thread {
	pid_t pid;
	pid_t tid;
	uint64_t time;
	const char *name;
};

/* What identifies a file that has no build id. Each is 0 if the file lacks that part. */
struct file_checksums {
	uint32_t code, functions, lines;
};

/* CHUNK_MAP has these fields, and CHUNK_UNMAP has them as far as `range`. Executable mappings are
 * needed; others are welcome. A mapping may be written after history that ran in it, but all of
 * that history must precede its unmapping, or a mapping that replaces it. A body, if any, is the
 * mapping's contents: give one for the vDSO, and under PT or BTS for any code that no file holds.
 */
struct chunk_map {
	pid_t pid;
	uint64_t time;
	struct range range;
	uint64_t offset;     /* in the file */
	uint32_t protection; /* PROT_READ and so on */
	const char *path;    /* or a name such as "[vdso]", or empty */
	struct bytes build_id;
	/* A dated mapping serves PT and BTS, whose pieces cannot be split where a mapping changes.
	 * It unmaps nothing, and applies to the history from `time` up to the next dated mapping
	 * over it. With PROT_WRITE, it says that the code there may change, and is unknown. */
	bool dated;
	struct file_checksums checksums;
};

/* CHUNK_PATHS adds paths to a table, whose ids count up from 1 and are never reused. The block
 * writer makes these chunks. */
struct chunk_paths {
	uint32_t table;
	uint32_t first_id;
	uint32_t count;
};

/* A chunk of history is a piece of one thread's history that decodes by itself. The block writer
 * makes CHUNK_BLOCKS, which alone has the fields from `execs` to `summary`. The body of CHUNK_PT
 * is packets, from a PSB on. The body of CHUNK_BTS is pairs of 64-bit addresses, from and to. */
struct chunk_history {
	pid_t tid;
	address_t start; /* where the thread stands before the piece, or 0 if unknown */
	address_t pc;    /* where it stands after the piece, or 0 if unknown */
	bool after_loss; /* history was lost between the piece before and this one */
	uint64_t first_time;
	uint64_t last_time;
	uint32_t execs; /* how many it holds; it ends in the process's latest program */
	uint32_t table;
	uint32_t word_count;
	uint32_t time_bytes;
	struct bytes summary; /* as in block_summary.h, or empty */
	uint32_t graph_bytes; /* unless this is 0, the words are stored as in word_graph.h */
	uint32_t mtc_period;  /* CHUNK_PT: these turn MTC packets into time */
	uint32_t tsc_art_numerator;
	uint32_t tsc_art_denominator;
};

/* CHUNK_SIGNAL gives the signal that ended a process, or for which the trace was saved. */
struct chunk_signal {
	pid_t tid;
	uint64_t time;
	int number;
	int code;          /* si_code */
	address_t address; /* si_addr, for a fault */
	pid_t sender;      /* si_pid, for a signal that was sent */
};

/* CHUNK_STACK gives the calls that were open where a thread's history starts. The body is their
 * 64-bit return addresses, innermost first. */
struct chunk_stack {
	pid_t tid;
	address_t pc;
};

/* CHUNK_SITE describes a probed place or a kind of kernel event, before its first hit. hit.h has
 * the details. */
struct chunk_site {
	uint32_t id;
	uint32_t kind;      /* enum site_kind */
	uint32_t flags;     /* enum site_flag */
	const char *name;   /* as views show it */
	const char *module; /* the path of the file that it is in, or empty */
	uint64_t function;  /* where the function around it starts, in that file's own addresses */
	struct bytes fields;
	uint64_t size; /* in bytes, of a kernel function */
};

enum hit_lane {
	LANE_PROBES, /* and system calls */
	LANE_KERNEL,
	LANE_OFF_CPU,
	LANE_COUNTS,
	LANE_RING, /* kernel probes and events that came through the kernel's own rings */
	LANE_KERNEL_CALLS,
	LANE_ON_CPU,
	HIT_LANES,
};

/* CHUNK_HITS holds hits of one thread. `lane` is an enum hit_lane, which says where they came from;
 * the hits of one lane are in order of time. */
struct chunk_hits {
	pid_t tid;
	uint32_t lane;
	uint64_t first_time;
	uint64_t last_time;
};

enum values_flag {
	VALUES_IN_SNAPSHOT = 1,
	VALUES_BEGIN_SNAPSHOT = 2,
	VALUES_END_SNAPSHOT = 4,
	VALUES_OMIT_MEMORY = 8, /* memory that was marked MADV_DONTDUMP has been left out */
	VALUES_STOP = 16,       /* the log is shown only as far as `ticks` */
};

/* CHUNK_VALUES is a block of the log from which one program of a process is replayed. Its body is
 * the records of server/replay/value_log.h, and may be empty. */
struct chunk_values {
	pid_t pid;
	uint32_t log;      /* a number that no other log in the file has */
	uint64_t sequence; /* counts the log's blocks */
	uint32_t flags;    /* enum values_flag */
	uint64_t ticks;    /* every event before this count is whole by the end of the block */
	uint64_t time;
	const char *ended; /* why the log ends before its program does, or empty */
};

/* CHUNK_CPU describes the CPU on which values were recorded. */
struct chunk_cpu {
	const char *name;
	const char *features; /* with a space after each */
};

/* CHUNK_FILE holds a part of a program, a library or a debug file. Its parts come in order. */
struct chunk_file {
	const char *path; /* of the module that the file is, or that it describes */
	struct bytes build_id;
	uint32_t role;    /* enum file_role */
	const char *name; /* the path that the file itself had when it was packed */
	uint64_t offset;
	uint64_t size; /* of the whole file */
};

enum file_role {
	FILE_MODULE,
	FILE_DEBUG,
	FILE_SHARED_DEBUG, /* what dwz has moved out of the debug information */
};

/* A chunk in memory borrows all its text and bytes. `type` says which member of the union is
 * used. */
struct chunk {
	enum chunk_type type;
	union {
		struct chunk_recording recording;
		struct chunk_clock clock;
		struct chunk_process process;
		struct chunk_process_end process_end;
		struct chunk_thread thread;
		struct chunk_map map;
		struct chunk_paths paths;
		struct chunk_history history;
		struct chunk_signal signal;
		struct chunk_stack stack;
		struct chunk_site site;
		struct chunk_hits hits;
		struct chunk_values values;
		struct chunk_cpu cpu;
		struct chunk_file file;
	};
	struct bytes body;
};

/* A header precedes each chunk's fields and body in the file. */
struct chunk_header {
	uint16_t type;
	bool compressed;
	uint32_t fields_size;
	uint32_t stored_size; /* of the body in the file */
	uint32_t body_size;   /* once it is decompressed */
	uint32_t body_checksum;
	uint32_t checksum; /* of the header before this, and the fields */
};

/* Appends the chunk's fields. */
void chunk_encode_fields(const struct chunk *chunk, struct buffer *fields);
/* Decodes the fields of a chunk. Text and bytes in the result point into `fields`. An unknown type
 * has no fields. */
struct error *chunk_decode_fields(struct chunk *chunk, unsigned type, struct bytes fields)
	MUST_CHECK;

/* Encodes the header, and sets `header->checksum`, which covers `fields` too. */
void chunk_encode_header(struct chunk_header *header, struct bytes fields,
			 uint8_t bytes[CHUNK_HEADER_BYTES]);
/* Decodes a header. Returns false if the bytes start no chunk, or one that is beyond the limits. */
bool chunk_decode_header(struct chunk_header *header, const uint8_t bytes[CHUNK_HEADER_BYTES]);
uint32_t chunk_header_checksum(const uint8_t bytes[CHUNK_HEADER_BYTES], struct bytes fields);
uint32_t chunk_body_checksum(struct bytes stored);

/* Appends a whole chunk, with its body compressed at one of zstd's levels. */
void chunk_encode(const struct chunk *chunk, int level, struct buffer *out);
/* Appends the footer of a trailer whose chunks have `size` bytes. */
void trailer_encode_footer(uint64_t size, struct buffer *out);

/* Describes a signal that thread `tid` took, from what the kernel says of it. */
struct chunk_signal chunk_signal_of(pid_t tid, uint64_t time, const siginfo_t *info);
