/* The program's code as the translator reads it: which memory can run, whether it can change with
 * no system call to tell us, and its bytes, software breakpoints included. */
#pragma once

#include "base/buffer.h"
#include "base/map.h"
#include "base/vector.h"
#include "decoder/flow/insn.h"
#include "server/process/proc.h"

#define SOURCE_PAGES 256

/* An executable mapping that code has been read from, or what is left of one. */
struct area {
	struct range range;
	uint64_t inode;
	bool fixed;   /* a private, read-only ELF file, or the vDSO */
	bool checked; /* its bytes can change at any time, so translations check them on entry */
};

struct source_page {
	address_t address;
	uint64_t epoch; /* 0 if the page is empty */
	uint8_t *bytes;
};

struct source {
	int memory_fd; /* both are borrowed */
	int maps_fd;
	VECTOR(struct area) areas;
	size_t last_area;
	VECTOR(struct range) unsettled; /* mappings that a call may be changing at this moment */
	bool all_changing;              /* every area found from now on is `checked` */
	uint64_t epoch;                 /* pages that are not fixed are good for one translation */
	struct source_page pages[SOURCE_PAGES];
	uint8_t straddling[INSN_MAX_BYTES];
	struct buffer maps;
};

void source_init(struct source *source, int memory_fd, int maps_fd);
void source_deinit(struct source *source);
/* Takes over the areas of a forked child's parent. Calls `lost` for each that the child lacks. */
void source_inherit(struct source *source, const struct source *parent,
		    void (*lost)(void *context, struct range range), void *context);

/* Comes before the reads for one translation. */
void source_begin(struct source *source);
/* Returns false if the address cannot be executed. Only with `discover` does it read the memory map
 * to find an area that it does not know. */
bool source_find(struct source *source, address_t address, bool discover, struct area *area);
/* Room for INSN_MAX_BYTES from an address in the area, valid until the next call. Stores how many
 * of them are code. */
const uint8_t *source_fetch(struct source *source, const struct area *area, address_t address,
			    size_t *size);

/* Until the slot is given another range, what the memory map says of this one is not relied on. */
void source_unsettle(struct source *source, size_t slot, struct range range);
bool source_overlaps(const struct source *source, struct range range);
/* The bytes there have changed. */
void source_drop_bytes(struct source *source, struct range range);
/* The mappings there have changed. */
void source_drop_areas(struct source *source, struct range range);
