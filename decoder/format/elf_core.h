/* An ELF core of an x86-64 Linux process, whoever wrote it. Opening one reads its headers and the
 * notes that describe the process; memory is read on demand. */
#pragma once

#include <signal.h>
#include <sys/user.h>

#include "base/vector.h"
#include "decoder/format/chunk.h"
#include "decoder/format/source.h"

#define CORE_CUT_CAUSES "a limit on its size (ulimit -c), a full disk or a kill does that"

struct core_thread {
	pid_t tid;
	int signal; /* pr_cursig */
	struct user_regs_struct registers;
	struct buffer xstate; /* the XSAVE area, or the 512 bytes of FXSAVE, or empty */
	bool has_siginfo;
	siginfo_t siginfo;
};

struct core_segment {
	struct range range;
	uint32_t flags;       /* PF_R, PF_W and PF_X */
	struct extent stored; /* the start of the range; the rest was not dumped */
};

/* A core_file is an entry of the NT_FILE note. */
struct core_file {
	struct range range;
	uint64_t offset; /* in bytes */
	char *path;
};

struct elf_core {
	const struct source *source;
	pid_t pid;
	pid_t parent;
	char name[17];
	char command[81];                     /* the start of the command line */
	VECTOR(struct core_thread) threads;   /* the one that took the signal is first */
	VECTOR(struct core_segment) segments; /* by address */
	VECTOR(struct core_file) files;
	struct buffer auxv;
	VECTOR(struct extent) traces; /* the contents of our own notes */
	uint64_t end;                 /* the offset at which its last segment ends */
	bool cut;                     /* the file is shorter than its headers say */
};

/* Reads the headers and notes. `source` must outlive the core. Call elf_core_deinit after a failure
 * too. */
struct error *elf_core_init(struct elf_core *core, const struct source *source) MUST_CHECK;
void elf_core_deinit(struct elf_core *core);

/* Returns the segment that holds an address, or NULL. */
const struct core_segment *elf_core_segment(const struct elf_core *core, address_t address);
/* Reads memory that the core itself holds, and returns how many bytes could be had. For the pages
 * of mapped files that were not dumped, see symbols_read. */
size_t elf_core_read(const struct elf_core *core, address_t address, void *bytes, size_t size);
