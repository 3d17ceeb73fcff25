/* Writes block logs into a trace. Paths get numbers of the trace's own as they are first named, so
 * only those that a log names are stored, and a recorder's reuse of ids stays out of the file. */
#pragma once

#include "decoder/flow/block_log.h"
#include "decoder/format/trace_writer.h"

/* There is one path_writer for each of the recorder's path tables. The threads whose logs name that
 * table share it. */
struct path_writer;
/* There is one block_writer for each thread. */
struct block_writer;

struct path_writer *path_writer_create(struct trace_writer *writer);
/* The block writers that use `paths` must have been closed. */
void path_writer_destroy(struct path_writer *paths);
/* Call this when the recorder's ids change meaning, as after path_table_sweep. A path that comes
 * again keeps the number that it had. */
void path_writer_forget_ids(struct path_writer *paths);

struct block_writer *block_writer_create(struct path_writer *paths, pid_t tid);
/* Takes the next words of the thread's log, which may be cut anywhere. Full chunks are written as
 * they form. */
void block_writer_append(struct block_writer *blocks, const struct path_table *table,
			 const uint32_t *words, size_t count);
/* Works like block_writer_append, for the words of a log from position `from`, or from its oldest
 * word, up to position `to`. */
void block_writer_append_log(struct block_writer *blocks, const struct path_table *table,
			     const struct block_log *log, uint64_t from, uint64_t to);
/* Writes what is pending, as is needed before a CHUNK_UNMAP or the exec of a CHUNK_PROCESS. The
 * words so far must lead to `pc`, with nothing to come that concerns their last path. If they end
 * with a seal, `pc` may be 0. */
void block_writer_flush(struct block_writer *blocks, address_t pc);
/* Flushes as block_writer_flush does, and frees the writer. */
void block_writer_close(struct block_writer *blocks, address_t pc);
