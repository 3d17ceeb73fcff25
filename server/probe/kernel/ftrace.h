/* Sets up the kernel's own tracer, ftrace, in a way that can be undone and that leaves anyone
 * else's tracing alone. */
#pragma once

#include "decoder/kernel/ring_pages.h"
#include "server/probe/kernel/undo_list.h"

/* What the user has asked of the kernel. Each is the name to use in messages, or NULL. */
struct ftrace_needs {
	const char *functions;
	const char *kprobes;
	const char *events;
};

struct ftrace {
	int root; /* a descriptor of tracefs, or -1 */
	struct undo_list *undo;
};

/* A folder of tracefs has a ring for each CPU. It is the top folder or an instance of ours. */
struct ftrace_folder {
	struct ftrace *ftrace;
	char *prefix; /* of its paths: empty, or "instances/NAME/" */
	uint64_t ring_bytes;
	VECTOR(int) rings; /* a descriptor for each CPU; -1 for one that is offline */
};

typedef void ftrace_page_fn(void *context, unsigned cpu, const uint8_t page[RING_PAGE_BYTES]);

/* Opens tracefs to read. The error is one line that names what is missing: a library, a right or a
 * kernel option. Nothing is changed. Call ftrace_close after a failure too. */
struct error *ftrace_open(struct ftrace *ftrace, struct ftrace_needs needs) MUST_CHECK;
/* Must come before any change. With `top_folder`, it fails if someone else is using that. */
struct error *ftrace_claim(struct ftrace *ftrace, bool top_folder) MUST_CHECK;
/* Undoes every change. The folders must have been closed. */
void ftrace_close(struct ftrace *ftrace);
/* Defines the event trstub_PID:`name`, and gives that full name, which the caller frees. `kind` and
 * `rest` are the parts of a line of kprobe_events before and after the name. */
struct error *ftrace_add_kprobe(struct ftrace *ftrace, const char *kind, const char *name,
				const char *rest, char **event) MUST_CHECK;

/* Readies empty rings that are switched off: those of the top folder if `suffix` is NULL, and else
 * of a new instance, trstub_PID`suffix`. Call ftrace_folder_close after a failure too. */
struct error *ftrace_folder_open(struct ftrace_folder *folder, struct ftrace *ftrace,
				 const char *suffix, uint64_t ring_bytes) MUST_CHECK;
void ftrace_folder_close(struct ftrace_folder *folder);
bool ftrace_folder_has(const struct ftrace_folder *folder, const char *file);
/* Sets a file that holds one value, or a list that was empty. */
struct error *ftrace_folder_set(struct ftrace_folder *folder, const char *file, const char *value)
	MUST_CHECK;
/* Adds a line to a file that takes `!line` to remove it. */
struct error *ftrace_folder_add(struct ftrace_folder *folder, const char *file, const char *line)
	MUST_CHECK;
/* Enables GROUP:NAME where `filter` holds, which may be NULL. With `stack`, the kernel's stack
 * follows each record. */
struct error *ftrace_folder_enable(struct ftrace_folder *folder, const char *event,
				   const char *filter, bool stack) MUST_CHECK;
/* Takes pages out of the rings, at least all the records up to the time `until`. */
void ftrace_folder_read(struct ftrace_folder *folder, uint64_t until, ftrace_page_fn *take,
			void *context);
