/* A module is a program or a library, with its functions. Addresses here are the file's own, as in
 * its symbol table. Nothing here is locked: several threads must go through symbols.h. */
#pragma once

#include <elfutils/libdwfl.h>

#include "base/map.h"
#include "decoder/flow/insn.h"
#include "decoder/format/trace.h"
#include "decoder/symbols/checksums.h"
#include "decoder/symbols/label.h"

#define VDSO_PATH "[vdso]"

enum module_state {
	MODULE_FOUND,
	MODULE_MISSING,
	MODULE_DIFFERS, /* A file of the module's name has another build id. */
	MODULE_NO_FILE, /* generated code, or no code at all */
};

enum function_role {
	FUNCTION_STUB = 1 << 0,    /* an entry of the PLT, with the name of what it leads to */
	FUNCTION_STARTUP = 1 << 1, /* what the compiler links in around main */
	FUNCTION_RUNTIME =
		1 << 2, /* of a language's library or a sanitizer, wherever it is linked */
	FUNCTION_SETJMP = 1 << 3,       /* a function that returns more than once */
	FUNCTION_UNWINDS = 1 << 4,      /* a function that leaves by a jump to an outer frame */
	FUNCTION_UNKNOWN = 1 << 5,      /* code whose start and end nothing gives */
	FUNCTION_WITHHELD = 1 << 6,     /* all the code of a module that differs */
	FUNCTION_EVENT = 1 << 7,        /* no code, but time that a thread spent in another way */
	FUNCTION_RUST_LIBRARY = 1 << 8, /* of the library that every Rust program has */
	FUNCTION_KERNEL = 1 << 9,
};

struct function {
	struct range range;
	struct module *module;
	const char *symbol;      /* NULL if the function has none */
	struct function *parent; /* of a part that the compiler moved away, such as main.cold */
	unsigned roles;
	bool may_be_merged;                         /* with another function, by the linker */
	const struct label *labels[DEMANGLE_MODES]; /* filled by symbols_label */
};

/* A frame_entry leads from the start of a function to its FDE in .eh_frame. */
struct frame_entry {
	uint64_t begin; /* of the code */
	uint64_t description;
};

struct module {
	size_t index;
	const char *path; /* as the trace has it */
	char *name;       /* the last part of the path, printable; the module owns it */
	struct bytes build_id;
	struct file_checksums checksums; /* of the file that ran, if that has no build id */
	bool system;                     /* one of the system's libraries */
	bool loader;
	const struct trace *trace; /* whose packed files come before any others; or NULL */
	const struct trace_file *packed[FILE_SHARED_DEBUG + 1]; /* by role; NULL for none */
	bool is_packed;                                         /* `file` leads to `packed_fd` */
	int packed_fd;
	bool is_go; /* built by Go, whose names hold dots */

	enum module_state state;
	char *file; /* the path that was opened */
	Dwfl *dwfl;
	Dwfl_Module *handle;
	Elf *elf;
	uint64_t elf_bias; /* what libdwfl adds to the file's addresses */
	VECTOR(GElf_Phdr) segments;
	VECTOR(struct frame_entry) frame_index; /* for a file with no .eh_frame_hdr */
	struct bytes image;                     /* the whole file */
	int fd;                                 /* of the file, until libdwfl takes it */
	char *debug_path;
	Dwfl_Callbacks callbacks;
	Dwarf *expanded; /* in place of libdwfl's DWARF, if the sections are zstd */
	int expanded_fd;

	bool has_functions;
	VECTOR(struct function) functions; /* by address */
	struct map imports;                /* a slot of the GOT, to a function in `made` */
	struct map unknown;                /* an address, to a function in `made` */
	VECTOR(struct function *) made;
	VECTOR(char *) texts;
	struct debug_info *debug;
};

struct module_section {
	Elf_Scn *handle;
	GElf_Shdr header;
	const char *name; /* empty if it cannot be read */
};

/* Returns the length of a path without the mark that /proc adds to that of a deleted file. */
size_t path_length_undeleted(const char *path);
/* Whether a path names the dynamic loader of glibc or musl. */
bool path_is_loader(const char *path);
/* Whether a path names one of the system's libraries: a shared object under /lib, /lib64, /usr/lib
 * or /usr/lib64, the vDSO, or the loader, libc, libstdc++ or libgcc_s in any folder. */
bool path_is_system_library(const char *path);

/* Finds the module's file: in its trace, under `sysroot`, at its path, by its build id, or from
 * debuginfod. A `sysroot` of the form /proc/PID/root also finds the deleted files of that process.
 * `contents`, if not empty, is the file. The caller has set `path`, `name` and any `build_id`, and
 * calls module_close even after a failure. This sets the state, and fails if the file is not found.
 */
struct error *module_open(struct module *module, const char *sysroot, struct bytes contents)
	MUST_CHECK;
void module_close(struct module *module);
/* Returns the debug information, from the file or a separate one, or NULL. `bias` is to its
 * addresses what `elf_bias` is to the file's. */
Dwarf *module_dwarf(struct module *module, uint64_t *bias);
/* Steps through the sections of the module's file, starting from a zeroed `section`. */
bool module_next_section(const struct module *module, struct module_section *section);
/* Returns the first section of a name, or a zeroed one. */
struct module_section module_find_section(const struct module *module, const char *name);
/* Returns the first segment of a type such as PT_TLS, or NULL. */
const GElf_Phdr *module_segment(const struct module *module, uint32_t type);
/* Whether an address is in an executable segment. */
bool module_has_code(const struct module *module, uint64_t address);
bool module_decode(const struct module *module, uint64_t address, struct insn *insn);

/* Returns what to subtract from an address in a mapping of the module to get the file's own. */
uint64_t module_bias(const struct module *module, const struct trace_mapping *mapping);
/* Returns the file's bytes from an address to the end of its segment, which may be none. */
struct bytes module_bytes(const struct module *module, uint64_t address);
