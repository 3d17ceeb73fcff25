/* Descriptors through which a process can change code with a plain write: /proc/PID/mem, and a file
 * that it has mapped. Such code checks its own bytes from then on. */
#pragma once

#include "server/process/tracer.h"
#include "server/translate/program_code.h"

/* Notes a descriptor that the thread `program->tid` has just opened for writing. Returns true if
 * the thread must be stopped for open_files_heed. This needs the space's lock. */
bool open_files_note(struct program_code *program, int fd);
/* Whether the process still has a descriptor that was noted for a file. This needs the lock. */
bool open_files_can_write(const struct program_code *program, uint64_t inode);
/* Whether the process may ever have had such a descriptor. This needs the lock too. */
bool open_files_may_have_opened(const struct program_code *program, uint64_t inode);

/* Drops the translations that one of a stopped thread's descriptors can outdate. */
void open_files_heed(struct thread *thread, int fd);
/* Does that for every descriptor, since a process may have got some before we met it. */
void open_files_heed_all(struct thread *thread);
