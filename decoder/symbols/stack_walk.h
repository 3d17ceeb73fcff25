/* Unwinds stacks with libdw, for a live process and for a core alike. */
#pragma once

#include <elfutils/libdwfl.h>
#include <sys/user.h>

#include "base/address.h"

/* The user fills in the first three fields, zeroes the others, and ends `dwfl` when done. A walker
 * must not move after its first walk. */
struct stack_walker {
	/* The modules at their addresses in the process. The first walk needs at least one, and
	 * `take` may report more as a walk reaches them. */
	Dwfl *dwfl;
	/* Reads the process's memory, and returns how many bytes it could. */
	size_t (*read)(void *context, address_t address, void *bytes, size_t size);
	void *context;
	struct stack_walk *walk; /* the one in progress */
	bool attached;
};

/* Takes the address at which a frame goes on, and returns whether the walk should continue. */
typedef bool stack_frame_fn(void *context, address_t pc);

/* Gives `take` each caller of the code that `registers` are in, innermost first. Returns whether
 * the walk reached the outermost frame. */
bool stack_walk(struct stack_walker *walker, const struct user_regs_struct *registers,
		stack_frame_fn *take, void *context);

/* A find_debuginfo for libdwfl that finds nothing, so that only a module's own tables are used. */
int stack_walk_no_debuginfo(Dwfl_Module *module, void **context, const char *name, Dwarf_Addr base,
			    const char *file, const char *link, GElf_Word checksum, char **found);
