/* The kernel's table of symbols, as /proc/kallsyms or a crash dump gives it. */
#pragma once

#include "base/address.h"
#include "base/buffer.h"
#include "base/vector.h"

struct kernel_symbol {
	struct range range; /* up to the next symbol */
	char *name;
	char *module; /* NULL in the kernel itself */
	bool is_code;
};

/* A zeroed table is empty. */
typedef VECTOR(struct kernel_symbol) kallsyms;

void kallsyms_deinit(kallsyms *symbols);
/* `type` is the letter that nm would show. `module` may be NULL. */
void kallsyms_add(kallsyms *symbols, address_t address, char type, const char *name,
		  const char *module);
/* Readies the table for kallsyms_function_at, after additions. */
void kallsyms_sort(kallsyms *symbols);
/* Reads the running kernel's table, and sorts it. */
struct error *kallsyms_read(kallsyms *symbols) MUST_CHECK;

/* Both return NULL if there is no such symbol. */
const struct kernel_symbol *kallsyms_function_at(const kallsyms *symbols, address_t address);
const struct kernel_symbol *kallsyms_named(const kallsyms *symbols, const char *name);
