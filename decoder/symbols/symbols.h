/* Leads from the addresses of a trace to modules, functions and names. A module is opened when it
 * is first needed; if its file is missing or differs, a notice says so, once.
 *
 * These functions may be called from several threads. What they return lasts until
 * symbols_destroy. */
#pragma once

#include "decoder/format/trace_flow.h"
#include "decoder/symbols/module.h"

struct symbols;

/* A place describes what is at an address of a process. */
struct place {
	struct range range; /* the addresses around it in the same piece of the function */
	uint64_t bias;      /* to subtract from an address to get the module's own */
	struct module *module;
	struct function *function; /* NULL if the address is in no known one */
	bool mapped;
};

/* A code_address is an address in a module's file, and so means the same in every process. */
struct code_address {
	struct module *module; /* NULL for none */
	uint64_t address;
};

/* `sysroot` may be NULL. The trace must outlive the result. */
struct symbols *symbols_create(const struct trace *trace, const char *sysroot);
void symbols_destroy(struct symbols **symbols);
/* Takes packed files from another trace, which must outlive the symbols. Call this first. */
void symbols_use_packed(struct symbols *symbols, const struct trace *holder);
const struct trace *symbols_trace(const struct symbols *symbols);
void symbols_set_demangle(struct symbols *symbols, enum demangle mode);

struct place symbols_place(struct symbols *symbols, const struct trace_image *image, uint32_t epoch,
			   address_t address);
/* Returns the place's function, or else one made to stand for `address`. */
struct function *symbols_function(struct symbols *symbols, const struct place *place,
				  address_t address);
/* Does as symbols_function, for an address that is the module's own. */
struct function *symbols_function_at(struct symbols *symbols, struct module *module,
				     uint64_t address);
/* Returns a stub with the name of what a slot of the module's GOT leads to, or NULL. */
struct function *symbols_import(struct symbols *symbols, struct module *module, uint64_t slot);
/* Makes a function with the role FUNCTION_EVENT. `name` must be a constant. */
struct function *symbols_event(struct symbols *symbols, const char *name);
/* Returns the kernel's function at an address, or NULL if the trace names none there. */
struct function *symbols_kernel_function(struct symbols *symbols, address_t address);
/* Returns the function's name, printable. A function's roles are complete once it has had a
 * label. */
const struct label *symbols_label(struct symbols *symbols, struct function *function);
/* Returns the label with this printable text. */
const struct label *symbols_label_text(struct symbols *symbols, const char *text);
/* A user that is still building the trace calls this after the mappings have changed. */
void symbols_forget_mappings(struct symbols *symbols);
/* Returns the module that a mapping holds, opened. */
struct module *symbols_module(struct symbols *symbols, const struct trace_image *image,
			      const struct trace_mapping *mapping);

/* Reads the program's memory: from the core, from the trace, or from a mapped file whose build id
 * is right. The core serves only for its own process as it was last. Returns how many bytes could
 * be had. */
size_t symbols_read(struct symbols *symbols, const struct trace_image *image, uint32_t epoch,
		    address_t address, void *bytes, size_t size);
/* Does as symbols_read, in the form that a struct trace_memory takes. */
size_t symbols_read_for_flow(void *context, const struct trace_image *image, uint32_t epoch,
			     address_t address, void *bytes, size_t size);

/* Does as trace_flow_open, and gives the flow the code that PT and BTS need for decoding. */
struct trace_flow *symbols_open_flow(struct symbols *symbols, const struct trace_thread *thread,
				     size_t first);
