/* The state of the saved target, which saved.c and saved_files.c share. */
#pragma once

#include "base/map.h"
#include "decoder/symbols/symbols.h"
#include "server/replay/saved_log.h"
#include "server/target/saved.h"
#include "server/target/window.h"

struct saved_thread {
	const struct trace_thread *trace;
	address_t pc;       /* where the served history ends */
	size_t first_piece; /* the first of trace->pieces that is served */
	struct event stop;
};

/* A file as the process had it loaded. */
struct saved_module {
	struct module *module;
	uint64_t bias;
};

struct saved {
	struct target target;
	struct target_ops ops;
	const char *sysroot;
	struct trace *trace;
	struct symbols *symbols;
	const struct trace_image *image;
	uint32_t epoch; /* selects the image's mappings at the moment served */
	struct trace_window window;
	bool has_memory;                     /* whether the file holds writable memory */
	VECTOR(struct saved_thread) threads; /* the thread that GDB starts in is first */
	struct map thread_by_tid;            /* tid to index in `threads`, plus 1 */
	VECTOR(struct saved_module) modules;
	const struct module *program; /* or NULL */
	struct saved_past *past;      /* NULL unless the process's values are served */
	/* These two are NULL until saved_branches_need. */
	struct trace *branches;
	struct symbols *branch_symbols;
};

static inline struct saved *saved_of(struct target *target)
{
	return CONTAINER_OF(target, struct saved, target);
}

/* Fills in saved->modules and saved->program. */
void saved_find_modules(struct saved *saved);
/* The functions below implement the target_ops of like names. */
size_t saved_read_memory(struct target *target, pid_t pid, address_t address, void *bytes,
			 size_t size);
struct error *saved_read_executable(struct target *target, pid_t pid, struct buffer *path);
struct error *saved_list_libraries(struct target *target, pid_t pid, struct buffer *xml);
int saved_open_file(struct target *target, pid_t pid, const char *path, int flags, mode_t mode);

/* Sets saved->past, once the image, the window and the first thread have been chosen. */
struct error *saved_past_create(struct saved *saved, const struct trace_thread *first,
				const struct saved_options *options) MUST_CHECK;
void saved_past_destroy(struct saved *saved);
const struct saved_log *saved_past_log(const struct saved *saved);

/* Makes saved->branches, for a file that holds only values. */
struct error *saved_branches_need(struct saved *saved) MUST_CHECK;
