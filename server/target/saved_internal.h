/* The state behind saved.h. */
#pragma once

#include "base/map.h"
#include "decoder/symbols/symbols.h"
#include "server/target/saved.h"
#include "server/target/window.h"

struct saved_thread {
	const struct trace_thread *trace;
	address_t pc;
	size_t first_piece;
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
	uint32_t epoch;
	struct trace_window window;
	bool has_memory;
	VECTOR(struct saved_thread) threads; /* the one that took the signal is first */
	struct map thread_by_tid;            /* to index + 1 */
	VECTOR(struct saved_module) modules;
	const struct module *program; /* or NULL */
};

static inline struct saved *saved_of(struct target *target)
{
	return CONTAINER_OF(target, struct saved, target);
}

/* saved_files.c; all but the first are target_ops. */
void saved_find_modules(struct saved *saved);
size_t saved_read_memory(struct target *target, pid_t pid, address_t address, void *bytes,
			 size_t size);
struct error *saved_read_executable(struct target *target, pid_t pid, struct buffer *path);
struct error *saved_list_libraries(struct target *target, pid_t pid, struct buffer *xml);
int saved_open_file(struct target *target, pid_t pid, const char *path, int flags, mode_t mode);
