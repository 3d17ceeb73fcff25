/* The list of steps that put tracefs back as it was. Each step is listed before the change that it
 * undoes is made, in a file under /run/trstub that trstub keeps locked.
 *
 * Whoever gets the lock of a list carries it out: trstub itself at the end; after a kill, a guard
 * process that has been waiting for the lock; and if that was killed too, the next run. */
#pragma once

#include "base/error.h"

#define UNDO_CLOCK "x86-tsc"

enum undo_step {
	UNDO_WRITE = 'w',    /* write the text to a file of the top folder */
	UNDO_APPEND = 'a',   /* append it to one */
	UNDO_KPROBE = 'k',   /* append it to a file that all tracers share */
	UNDO_INSTANCE = 'i', /* remove the instance that the path names */
};

struct undo_list;

/* Carries out the lists that nobody holds, and then starts one, with its guard. Only one list at a
 * time can be for the top folder. tracing_files_init must have been called. */
struct error *undo_list_create(bool for_top_folder, struct undo_list **list) MUST_CHECK;
struct error *undo_list_add(struct undo_list *list, enum undo_step step, const char *path,
			    const char *text) MUST_CHECK;
/* Carries the list out, last step first, and frees it. No file of a ring may still be open. */
void undo_list_finish(struct undo_list *list);
