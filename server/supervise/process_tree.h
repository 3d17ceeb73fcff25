/* Attaches to running processes together with their descendants. */
#pragma once

#include "base/options.h"
#include "server/process/tracer.h"

typedef VECTOR(struct process *) process_list;

/* Attaches to the process of each id in `pids`, and appends it, halted, to `attached`. A process
 * that is named twice is taken once. */
struct error *process_tree_attach(struct tracer *tracer, const word_list *pids,
				  process_list *attached) MUST_CHECK;
/* Attaches to all the descendants of the processes in `attached`, and appends them. A notice names
 * each that cannot be had. */
void process_tree_attach_descendants(struct tracer *tracer, process_list *attached);
