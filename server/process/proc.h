/* Reading a process's files under /proc. */
#pragma once

#include <sys/types.h>

#include "base/address.h"
#include "base/buffer.h"
#include "base/reader.h"
#include "base/vector.h"

/* Opens /proc/TID/NAME, to be closed on exec. Returns -1 and sets errno if it cannot. */
int proc_open(pid_t tid, const char *name, int flags);
/* Appends the whole of /proc/TID/NAME. */
struct error *proc_read(pid_t tid, const char *name, struct buffer *contents) MUST_CHECK;
/* A number from /proc/TID/status, such as "Tgid" in base 10 or "SigCgt" in base 16. Gives -1 if the
 * thread or the field is not there. */
int64_t proc_status_number(pid_t tid, const char *field, int base);
/* The letter for the thread's state, such as 'S' or 'Z', or 0 if it is gone. */
char proc_state(pid_t tid);

/* Whether the thread is under seccomp rules beyond those that we are under ourselves. */
bool proc_has_own_seccomp(pid_t tid);

/* A line of /proc/PID/maps. */
struct mapping {
	struct range range;
	uint64_t offset;
	dev_t device;   /* 0 for private anonymous memory */
	uint64_t inode; /* 0 for anonymous memory */
	bool readable;
	bool writable;
	bool executable;
	bool shared;
	const char *name; /* in the text that was parsed; may be empty */
};

/* The lines of a maps file, lowest address first. A zeroed list is empty. */
struct mapping_list {
	VECTOR(struct mapping) all;
	struct buffer text; /* holds the names */
};

/* Replaces the list with what an open maps file shows, or empties it if that fails. Any of our
 * threads may call this, even on a descriptor that another is reading. */
struct error *mapping_list_read(struct mapping_list *list, int maps_fd) MUST_CHECK;
void mapping_list_deinit(struct mapping_list *list);

/* Reads an open maps file from its start, in place of what `text` held. */
struct error *proc_read_maps(int maps_fd, struct buffer *text) MUST_CHECK;
/* Parses the line at `*cursor`, which is changed in place, and moves the cursor to the next line.
 * Returns false at the end. Callers need this only for smaps, which has lines of other kinds. */
bool proc_next_mapping(char **cursor, struct mapping *mapping);
