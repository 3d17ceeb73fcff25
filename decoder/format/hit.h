/* Hits: what probes and kernel events leave in a trace. A site describes a place and its fields
 * once, and each hit names its site and holds the values as 64-bit words.
 *
 * A field takes no word if it is FORMAT_ABSENT or has faulted. One whose format is counted takes a
 * word with its size in bytes and the COUNTED_ flags, and then those bytes, padded. Any other takes
 * one word, of which only the field's `size` low bytes mean anything. */
#pragma once

#include "base/vector.h"
#include "decoder/format/chunk.h"

#define SITE_MAX_FIELDS 32
#define SITE_ID_BITS 20
#define HIT_MAX_WORDS 4095
/* Addresses from here up are the kernel's, and its sites have this for their module. */
#define KERNEL_ADDRESSES (UINT64_C(1) << 63)
#define KERNEL_PATH "[kernel]"

#define COUNTED_CUT (UINT64_C(1) << 32)  /* the value was longer than what was kept */
#define COUNTED_NULL (UINT64_C(1) << 33) /* the pointer to it was null */

/* Trace files store the numbers of the enums in this header. */
enum site_kind {
	SITE_PROBE,
	SITE_ARGUMENTS, /* one hit for each call of its function */
	SITE_RESULT,    /* one for each return */
	SITE_ALLOCATE,  /* enum allocator_field */
	SITE_RELEASE,   /* enum allocator_field */
	SITE_COUNT,     /* one field: how many hits were counted and not kept */
	SITE_KERNEL,
	SITE_SYSCALL, /* the arguments, and last the result; the time is that of the entry */
	SITE_OFF_CPU, /* enum off_cpu_field; the time is that of leaving the CPU */
	SITE_LOSS,    /* one field: how many kernel events were lost */
	/* One field: the addresses of heap blocks that nothing pointed to as the process ended.
	 * There is at least one such hit for each process whose memory was searched. */
	SITE_LOST_BLOCKS,
	/* The next four kinds make up LANE_KERNEL_CALLS. The first also gives a name to the
	 * addresses of its function, and so may have no hits. */
	SITE_KERNEL_FUNCTION, /* a hit enters the function */
	SITE_KERNEL_RETURN,   /* a hit leaves the innermost function */
	SITE_KERNEL_STALL,    /* one field: the ticks since the hit before that the recorder took */
	SITE_KERNEL_GAP,      /* records may be lost here, and no function is open any more */
	SITE_ON_CPU,          /* enum on_cpu_field; the time is that of getting the CPU */

	/* The stub uses the hits of the following kinds itself, and no trace holds them. */
	SITE_MAP = 29, /* the address, the size and the caller */
	SITE_UNMAP,    /* the address and the size */
	SITE_EXIT,     /* the stack pointer and the callee-saved registers, as exit is called */
};

/* The hits of allocations and releases start with these fields. The later ones are known by their
 * names, and a site may lack any of them:
 *
 *	size      how many bytes were asked for
 *	old       the block that realloc was given
 *	entered   the time at which the allocator was called
 *	own       not 0 if the allocator's own code made the call */
enum allocator_field {
	ALLOCATOR_ADDRESS,
	ALLOCATOR_CALLER,
};

enum off_cpu_field {
	OFF_CPU_NANOSECONDS,
	OFF_CPU_PREEMPTED,
};

enum on_cpu_field {
	ON_CPU_NUMBER,
	ON_CPU_TICKS,
};

enum site_flag {
	SITE_WRAPS = 1 << 0,   /* a release that passes its pointer on to another */
	SITE_AT_STUB = 1 << 1, /* it is at an entry of the PLT, and not in the function */
};

/* The bits of chunk_site.flags from here up are a pool: a number that an allocator shares with the
 * releasers that suit it. */
#define SITE_POOL_SHIFT 16

enum field_format {
	FORMAT_ABSENT, /* optimized out */
	FORMAT_SIGNED,
	FORMAT_UNSIGNED,
	FORMAT_HEX,
	FORMAT_OCTAL,
	FORMAT_CHAR,
	FORMAT_BOOL,
	FORMAT_FLOAT,
	FORMAT_SYMBOL,      /* an address of code */
	FORMAT_ENUM,        /* signed, with names in `choices` */
	FORMAT_AUTO,        /* of no known type: decimal if small, and else hexadecimal */
	FORMAT_ERRNO,       /* a system call's result */
	FORMAT_OPAQUE,      /* a value too complex to keep */
	FORMAT_BFLOAT,      /* the top 16 bits of a float */
	FORMAT_STRING = 32, /* this format and the later ones are counted */
	FORMAT_BYTES,
	FORMAT_STACK,    /* the pc, and then return addresses */
	FORMAT_CALLS,    /* pairs of addresses, from and to, oldest first */
	FORMAT_EXTENDED, /* an x87 long double */
	FORMAT_QUAD,     /* a 128-bit float */
	FORMAT_SIGNED_128,
	FORMAT_UNSIGNED_128,
	FORMAT_COMPLEX, /* two floats of the field's `size`, each in a word; or two long doubles */
};

struct site_field {
	const char *name;
	enum field_format format;
	uint8_t size;
	const char *choices; /* "0=RED,1=GREEN,*=OTHER,"; for FORMAT_CALLS, the number asked for */
};

/* A raw_hit is a hit as it lies in a thread's buffer. */
struct raw_hit {
	uint32_t site : SITE_ID_BITS;
	uint32_t word_count : 32 - SITE_ID_BITS;
	uint32_t faults; /* bit N: field N could not be read */
	uint64_t time;
	uint64_t words[];
};

static inline size_t raw_hit_size(const struct raw_hit *hit)
{
	return sizeof(*hit) + hit->word_count * sizeof(uint64_t);
}

struct hit_site {
	struct chunk_site about;
	VECTOR(struct site_field) fields;
};

/* A hit_value is one field of one hit. */
struct hit_value {
	const struct site_field *field;
	bool known;         /* neither absent nor faulted */
	uint64_t number;    /* extended to 64 bits; for a counted field, its flags */
	struct bytes bytes; /* of a counted field */
};

static inline bool format_is_counted(enum field_format format)
{
	return format >= FORMAT_STRING;
}

/* Appends what goes in chunk_site.fields. */
void hit_site_encode(const struct hit_site *site, struct buffer *fields);
/* Fills in `fields` from about.fields, which their texts then point into. */
void hit_site_decode(struct hit_site *site);

/* Appends a hit to the body of a CHUNK_HITS. `*time` is that of the hit before, or 0. */
void hit_encode(struct buffer *body, const struct raw_hit *hit, uint64_t *time);
struct reader;
/* Reads the next hit of a CHUNK_HITS. `hit` has room for HIT_MAX_WORDS, and on entry its `time` is
 * that of the hit before, or 0. Returns false if the body is damaged. */
bool hit_decode(struct reader *body, struct raw_hit *hit);

/* Gives a value for each of the site's fields. The values point into the hit. */
void hit_values(const struct hit_site *site, const struct raw_hit *hit,
		struct hit_value values[SITE_MAX_FIELDS]);
