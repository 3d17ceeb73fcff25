/* The one reader: a trace file, a core with our notes, or a plain core.
 *
 * Opening reads what describes the run, and only notes where the history is; trace_flow.h reads the
 * history. Damage is not an error: it is listed in `problems`, and the rest still reads. Everything
 * here is read-only, and lives until the trace is closed. */
#pragma once

#include "base/map.h"
#include "decoder/format/elf_core.h"
#include "decoder/format/hit.h"

/* A stored_body says where a chunk's body lies in the source. */
struct stored_body {
	uint64_t offset;
	struct chunk_header header;
};

#define EPOCH_NEVER UINT32_MAX
/* EPOCH_DATED plus the index of a dated mapping is an epoch in which that mapping holds its
 * addresses. */
#define EPOCH_DATED (UINT32_C(1) << 31)

/* A trace_mapping is a range that was mapped at some time. An image's epoch counts its unmappings
 * so far, and so tells apart the mappings that have held one address. */
struct trace_mapping {
	struct range range;
	uint64_t offset;
	uint32_t protection;
	uint32_t gone_at; /* the first epoch without it, or EPOCH_NEVER */
	const char *path;
	struct bytes build_id;
	struct file_checksums checksums;
	struct stored_body contents; /* of size 0 unless the trace carries them */
	address_t contents_address;
	bool dated; /* as in struct chunk_map; `gone_at` is then 0 */
	uint64_t since;
};

struct trace_value_block {
	struct stored_body body;
	uint32_t flags; /* as in struct chunk_values, like the next two */
	uint64_t ticks;
	uint64_t time;
	bool after_loss; /* the block before it is missing, or is another log's */
	bool begins_log;
	uint64_t stop; /* the ticks of a chunk with VALUES_STOP that follows it, or 0 */
};

/* The log of values from which an image is replayed. */
struct trace_values {
	VECTOR(struct trace_value_block) blocks;
	uint64_t next_sequence;
	const char *ended; /* why the log ends before the image does, or NULL */
};

/* A file that `trstub pack` has added. */
struct trace_file {
	struct chunk_file about; /* its `offset` counts the bytes that are there */
	VECTOR(struct stored_body) parts;
};

/* An image is one process running one program: from its start or an exec, to its end or the next
 * exec. */
struct trace_image {
	size_t index;
	struct chunk_process process;
	const struct trace_image *previous; /* before the exec that began it, or NULL */
	const struct trace_image *next;
	VECTOR(struct trace_mapping) mappings;
	uint32_t epoch; /* the latest epoch */
	bool ended;
	struct chunk_process_end end;
	struct trace_values values;
};

/* A piece is one chunk of a thread's history. Its body and its summary are read on demand. */
struct trace_piece {
	enum chunk_type type;
	struct chunk_history history;
	struct stored_body body;
	const struct trace_image *image; /* the image in which the piece ends */
	uint32_t epoch;
	bool after_damage;
};

struct trace_hits {
	struct chunk_hits about;
	struct stored_body body;
	const struct trace_image *image;
	uint32_t epoch;
};

struct trace_thread {
	size_t index;
	pid_t pid;
	pid_t tid;
	const struct trace_image *image; /* the last that it ran */
	VECTOR(const char *) names;      /* every name that it had, in order */
	uint64_t start_time;
	uint64_t end_time;
	bool ended;
	VECTOR(struct trace_piece) pieces;
	VECTOR(struct trace_hits) hits;
	struct chunk_signal signal;      /* `number` is 0 if there is none */
	bool has_stack;                  /* the trace says which calls were open at the start */
	VECTOR(address_t) stack;         /* their return addresses, innermost first */
	const struct core_thread *state; /* its registers, or NULL */
};

struct trace {
	char *name;
	struct source source;
	struct elf_core *core; /* NULL for a trace file */
	uint32_t version;      /* 0 for a plain core */
	bool complete;         /* the file was not cut short */
	struct chunk_recording recording;
	struct chunk_clock clock; /* the latest; zeros if there is none */
	uint64_t start_time;      /* the earliest and the latest time in it */
	uint64_t end_time;
	VECTOR(struct trace_image *) images;
	VECTOR(struct trace_thread *) threads;
	VECTOR(struct hit_site *) sites; /* by id; NULL where there is none */
	struct chunk_cpu cpu;            /* its texts are empty unless the file holds values */
	VECTOR(struct trace_file) files;
	struct map value_blocks; /* see trace_find_value_block */
	/* The chunks that more could be added to: a trace file's whole ones, or a core's trailer.
	 */
	struct extent last_chunks;
	VECTOR(char *) problems;
	VECTOR(void *) memory; /* what the texts above lie in */
	struct path_store *paths;
};

struct error *trace_open(const char *path, struct trace **trace) MUST_CHECK;
/* Opens a trace that lies in memory, which it borrows. `name` is for messages. */
struct error *trace_open_memory(const char *name, const void *data, size_t size,
				struct trace **trace) MUST_CHECK;
void trace_close(struct trace **trace);

/* Returns the latest thread with this id, or NULL. */
const struct trace_thread *trace_find_thread(const struct trace *trace, pid_t tid);
/* Returns the thread that took the signal for which the trace was saved, or NULL. */
const struct trace_thread *trace_signalled_thread(const struct trace *trace);
/* Returns the thread's last name, or "". */
const char *trace_thread_name(const struct trace_thread *thread);
/* Returns how many words the thread's block log has. */
uint64_t trace_thread_words(const struct trace_thread *thread);
/* Returns the mapping that held an address in an epoch, or NULL. */
const struct trace_mapping *trace_image_mapping(const struct trace_image *image, uint32_t epoch,
						address_t address);
/* Returns where a block of a log of values is stored, or NULL. */
const struct stored_body *trace_find_value_block(const struct trace *trace, uint32_t log,
						 uint64_t sequence);
/* trace_nanoseconds and trace_ticks convert a length of time by the trace's clock. Without a clock,
 * a tick counts as a nanosecond. */
uint64_t trace_nanoseconds(const struct trace *trace, uint64_t ticks);
uint64_t trace_ticks(const struct trace *trace, uint64_t nanoseconds);

/* Replaces the contents of `bytes` with a body, checked and decompressed. */
struct error *trace_read_body(const struct trace *trace, const struct stored_body *body,
			      struct buffer *bytes) MUST_CHECK;
/* Does as trace_read_body, and may leave out the frames that follow the first `size` bytes. */
struct error *trace_read_body_start(const struct trace *trace, const struct stored_body *body,
				    uint64_t size, struct buffer *bytes) MUST_CHECK;
/* Does as trace_read_body, and returns false if the body is damaged or is not all there. */
bool source_read_body(const struct source *source, const struct stored_body *body,
		      struct buffer *bytes);
/* Whether a body has its checksum. This does not decompress it. `room` is for scratch. */
bool trace_body_is_sound(const struct trace *trace, const struct stored_body *body,
			 struct buffer *room);
/* Returns a piece's summary, which lies in `room`; or nothing if it cannot be read. */
struct bytes trace_read_summary(const struct trace *trace, const struct trace_piece *piece,
				struct buffer *room);
