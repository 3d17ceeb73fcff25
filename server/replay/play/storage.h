/* Where some bytes of a value are kept: in memory, or in a part of one thread's register. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "decoder/flow/insn.h"

#define VECTOR_REGISTER_BYTES 64

/* Packets carry these numbers. */
enum storage_kind {
	STORAGE_NONE,
	STORAGE_MEMORY,
	STORAGE_GENERAL,
	STORAGE_VECTOR,
};

struct storage {
	enum storage_kind kind;
	unsigned number;    /* of the register, as in machine code */
	struct range range; /* addresses, or offsets into the register */
};

struct playback;

static inline size_t storage_size(struct storage storage)
{
	return storage.range.end - storage.range.begin;
}

/* Whether both are memory, or both are in the same register. */
static inline bool storage_same_home(struct storage a, struct storage b)
{
	return a.kind == b.kind && a.number == b.number;
}

static inline struct storage storage_part(struct storage whole, size_t offset, size_t size)
{
	whole.range = range_sized(whole.range.begin + offset, size);
	return whole;
}

/* Whether it names bytes that exist, and not too many. */
bool storage_is_sound(struct storage storage);
/* Any register but a general or a vector one gives STORAGE_NONE. */
struct storage storage_of_register(ZydisRegister name);

/* These two use a thread as playback_save_thread left it. Bytes that cannot be read are zeros. */
void storage_read(const struct playback *playback, pid_t tid, struct storage storage,
		  uint8_t *bytes);
/* Registers are changed in the playback's record of the thread, and not in its process. */
struct error *storage_write(struct playback *playback, pid_t tid, struct storage storage,
			    const uint8_t *bytes) MUST_CHECK;
