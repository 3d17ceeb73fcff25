/* Which programs of a tree are recorded, by --only and --skip. */
#pragma once

#include "base/options.h"
#include "server/process/tracer.h"

/* Each word is one glob, or several with commas between them. A zeroed choice takes every program.
 */
struct program_choice {
	word_list only;
	word_list skip;
};

/* Returns whether the choice takes the program that a process runs. `*started_as` belongs to the
 * process, starts as 0, and carries the name of a script from one exec to the next. */
bool program_choice_takes(const struct program_choice *choice, struct process *process,
			  uint64_t *started_as);
