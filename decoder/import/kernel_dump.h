/* Reads a kernel's memory from its crash dump, through libkdumpfile. The dump itself has the
 * kernel's symbols and, as BTF, the layout of its structures, so no other file is needed.
 *
 * Failure is sticky: after a read has failed, `error` is set, and all later ones give zeros. */
#pragma once

#include "base/map.h"
#include "decoder/kernel/kallsyms.h"

struct kernel_dump {
	struct _kdump_ctx *context;
	int fd;
	kallsyms symbols;
	struct btf *types;
	struct map members; /* a hash of a name, to the size and the offset */
	struct error *error;
};

/* Call kernel_dump_close after a failure too. */
struct error *kernel_dump_open(struct kernel_dump *dump, const char *path) MUST_CHECK;
void kernel_dump_close(struct kernel_dump *dump);
/* Returns the dump's error, or NULL, and lets reads work again. */
struct error *kernel_dump_check(struct kernel_dump *dump) MUST_CHECK;

void kernel_dump_read(struct kernel_dump *dump, address_t address, void *bytes, size_t size);
uint64_t kernel_dump_number(struct kernel_dump *dump, address_t address, size_t size);
/* Returns the string at an address, or an empty one for address 0. The caller frees it. */
char *kernel_dump_text(struct kernel_dump *dump, address_t address);
address_t kernel_dump_symbol(struct kernel_dump *dump, const char *name);
uint64_t kernel_dump_enumerator(struct kernel_dump *dump, const char *name);
uint64_t kernel_dump_size_of(struct kernel_dump *dump, const char *structure);
/* A member is named with its structure, as in "task_struct.pid". */
uint64_t kernel_dump_offset(struct kernel_dump *dump, const char *member);
/* Returns a member of the structure at `address`. The member is a number or a pointer. */
uint64_t kernel_dump_member(struct kernel_dump *dump, address_t address, const char *member);

typedef VECTOR(address_t) dump_objects;

/* Returns the structures on one of the kernel's lists, which are linked by the member `link`. */
dump_objects kernel_dump_list(struct kernel_dump *dump, address_t head, const char *link);
