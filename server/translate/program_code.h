/* The program's code as the translator reads it: which memory can run, whether it can change with
 * no system call to tell us, and its bytes, software breakpoints included. */
#pragma once

#include "base/buffer.h"
#include "base/map.h"
#include "base/vector.h"
#include "decoder/flow/insn.h"
#include "server/process/proc.h"

#define CODE_PAGES 1024

/* In place of a protection key: no thread may read the memory. */
#define KEY_UNREADABLE 0xff
/* The low bits of a value in `hashes`. */
#define HASH_KNOWN 1
#define HASH_PRIVATE 2 /* the page is known to be the process's own, and not its file's */

/* An executable mapping that code has been read from, or what is left of one. */
struct code_area {
	struct range range;
	uint64_t inode;
	bool fixed;   /* a private, read-only ELF file, or the vDSO */
	bool checked; /* its bytes can change at any time, so translations check them on entry */
	/* These two matter only if it is checked. */
	uint8_t key; /* its protection key, or KEY_UNREADABLE */
	bool plain;  /* it has key 0, and can be written through no other address */
};

struct program_code_page {
	address_t address;
	uint64_t epoch; /* 0 if the page is empty */
	uint8_t *bytes;
	bool searched; /* for a restartable sequence, and then: */
	bool may_have_rseq;
};

/* A range whose mappings a system call may be changing at this moment. */
struct unsettled_range {
	struct range range;
	bool may_hide; /* the call may leave it executable and not readable */
};

enum key_use {
	KEYS_UNKNOWN,
	KEYS_UNUSED, /* all readable memory has key 0 */
	KEYS_USED,
};

struct program_code {
	int memory_fd; /* the two descriptors are borrowed */
	int maps_fd;
	VECTOR(struct code_area) areas;
	size_t last_area;
	VECTOR(struct unsettled_range) unsettled;
	pid_t tid;           /* a live thread, through which to read /proc */
	time_t began;        /* before any code was read */
	time_t mapped_after; /* before the process mapped any file, or 0 if that is not known */
	enum key_use keys;
	struct map written_files; /* inode -> 1 + a descriptor that was opened for writing to it */
	struct map hashes; /* page of an area that is not checked -> a hash of it as it was read */
	uint64_t pages_added; /* to `hashes`, ever */
	bool has_guards;      /* the process has been seen to use MADV_GUARD_INSTALL */
	bool code_on_stack;   /* some code has run near its thread's stack pointer */
	bool all_changing;    /* every area found from now on is `checked` */
	uint64_t epoch;       /* pages that are not fixed are good for one translation */
	/* Only the stub changes mappings and code, so an area that is not `checked` is fixed. */
	bool all_fixed;
	struct program_code_page pages[CODE_PAGES];
	uint8_t straddling[INSN_MAX_BYTES];
	struct mapping_list
		maps; /* as last read; one that may have changed since is not `executable` */
};

void program_code_init(struct program_code *program, int memory_fd, int maps_fd);
void program_code_deinit(struct program_code *program);
/* Takes over the areas of a forked child's parent. Calls `lost` for each that the child lacks. */
void program_code_inherit(struct program_code *program, const struct program_code *parent,
			  void (*lost)(void *context, struct range range), void *context);

/* Call this before the reads for each translation. */
void program_code_begin(struct program_code *program);
/* Returns false if the address cannot be executed. Only with `discover` does it read the memory map
 * to find an area that it does not know. */
bool program_code_find(struct program_code *program, address_t address, bool discover,
		       struct code_area *area);
/* Returns INSN_MAX_BYTES from an address in the area, which are valid until the next call. Stores
 * how many of them are code. */
const uint8_t *program_code_fetch(struct program_code *program, const struct code_area *area,
				  address_t address, size_t *size);

/* As rseq_may_be_in_page, for a page of the area. */
bool program_code_may_have_rseq(struct program_code *program, const struct code_area *area,
				address_t page);

/* Reads whole pages of the area. Returns the end of those that could be read. */
address_t program_code_read(struct program_code *program, const struct code_area *area,
			    struct range pages, uint8_t *bytes);
/* Whether the program has these bytes at an address, all of them inside the area. */
bool program_code_matches(struct program_code *program, const struct code_area *area,
			  address_t address, struct bytes bytes);

/* Says that a system call may be changing a range's mappings, so that code from there checks its
 * own bytes. That lasts until the same `slot` is given another range. */
void program_code_unsettle(struct program_code *program, size_t slot, struct unsettled_range range);
/* The value that `hashes` has for a page with these bytes, apart from HASH_PRIVATE. */
uint64_t program_code_hash(const uint8_t page[PAGE_BYTES]);
/* Notes that code has been taken from a page with that value. */
void program_code_note_hash(struct program_code *program, const struct code_area *area,
			    address_t page, uint64_t hash);
/* Whether any code has been read from a mapping in the range. */
bool program_code_overlaps(const struct program_code *program, struct range range);
/* The bytes in the range have changed. */
void program_code_drop_bytes(struct program_code *program, struct range range);
/* The mappings in the range have changed. */
void program_code_drop_areas(struct program_code *program, struct range range);
