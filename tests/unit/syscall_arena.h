/* Makes real system calls on buffers in a patterned arena, and compares the bytes that the kernel
 * changed with the ranges that syscall_outputs gives. */
#pragma once

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/util.h"
#include "server/process/syscall_outputs.h"
#include "tests/unit/unit.h"

#define ARENA_BYTES (16 * PAGE_BYTES)
#define ARENA_PATTERN 0xa5
#define ARENA_GAP 32

/* The page after the arena is inaccessible. */
static struct {
	uint8_t *bytes;
	size_t used;
	bool given[ARENA_BYTES];   /* the byte is in a buffer */
	bool covered[ARENA_BYTES]; /* the byte is in a range of the last call */
	uint8_t before[ARENA_BYTES];
	size_t covered_count;
	enum syscall_outputs verdict;
} arena;

/* Takes back every buffer. */
static inline void arena_reset(void)
{
	if (!arena.bytes) {
		arena.bytes = mmap(NULL, ARENA_BYTES + PAGE_BYTES, PROT_READ | PROT_WRITE,
				   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		assert_return_code(mprotect(arena.bytes + ARENA_BYTES, PAGE_BYTES, PROT_NONE),
				   errno);
	}
	memset(arena.bytes, ARENA_PATTERN, ARENA_BYTES);
	memset(arena.given, 0, sizeof(arena.given));
	arena.used = ARENA_GAP;
}

/* Returns a buffer that holds the pattern. */
static inline void *out(size_t size)
{
	size_t start = arena.used;
	arena.used = align_up(start + size + ARENA_GAP, 16);
	assert_true(arena.used <= ARENA_BYTES - PAGE_BYTES);
	memset(arena.given + start, true, size);
	return arena.bytes + start;
}

/* Returns a buffer of which only the first `size` bytes can be written. */
static inline void *out_before_fault(size_t size)
{
	memset(arena.given + ARENA_BYTES - size, true, size);
	return arena.bytes + ARENA_BYTES - size;
}

#define OUT(type) out(sizeof(type))
/* Returns a buffer that holds a value of the type. */
#define IN(type, ...) memcpy(OUT(type), &(type){__VA_ARGS__}, sizeof(type))

static inline size_t arena_read(void *context, address_t address, void *bytes, size_t size)
{
	(void)context;
	uint64_t offset = address - (address_t)arena.bytes;
	if (offset >= ARENA_BYTES)
		return 0;
	size = MIN(size, ARENA_BYTES - offset);
	memcpy(bytes, arena.bytes + offset, size);
	return size;
}

static inline void arena_judge(const struct syscall *call, int64_t result, int line)
{
	range_list written = {0};
	arena.verdict = syscall_outputs(call, result, (struct memory_reader){arena_read}, &written);
	memset(arena.covered, 0, sizeof(arena.covered));
	vector_each(range, &written) {
		uint64_t begin = range->begin - (address_t)arena.bytes;
		uint64_t end = range->end - (address_t)arena.bytes;
		if (begin >= end || begin >= ARENA_BYTES || end > ARENA_BYTES + PAGE_BYTES)
			fail_msg("line %d: a range is empty or outside the arena", line);
		memset(arena.covered + begin, true, MIN(end, ARENA_BYTES) - begin);
	}
	vector_deinit(&written);
	arena.covered_count = 0;
	for (size_t i = 0; i < ARENA_BYTES; i++) {
		arena.covered_count += arena.covered[i];
		if (arena.covered[i] && !arena.given[i])
			fail_msg("line %d: byte %zu is in a range but in no buffer", line, i);
		if (arena.bytes[i] != arena.before[i] && !arena.covered[i] &&
		    arena.verdict == OUTPUTS_KNOWN)
			fail_msg("line %d: byte %zu changed but is in no range", line, i);
	}
}

/* Makes a call, judges its ranges, and returns its result or its negative errno. */
static inline int64_t arena_call(struct syscall call, int line)
{
	const uint64_t *a = call.arguments;
	memcpy(arena.before, arena.bytes, ARENA_BYTES);
	int64_t result = syscall((long)call.number, a[0], a[1], a[2], a[3], a[4], a[5]);
	if (result == -1)
		result = -errno;
	if (result == 0 && syscall_is(&call, SYSCALL_SPAWNS))
		_exit(0);
	/* A tracer sees one of the kernel's restart codes where the program sees EINTR. */
	for (int code = 512; result == -EINTR && code <= 516; code++)
		arena_judge(&call, -code, line);
	arena_judge(&call, result, line);
	return result;
}

static inline int64_t arena_expect(int64_t result, bool as_expected, int line)
{
	if (!as_expected || arena.verdict != OUTPUTS_KNOWN)
		fail_msg("line %d: the result is %lld, the verdict is %d, and %zu bytes are in "
			 "ranges",
			 line, (long long)result, arena.verdict, arena.covered_count);
	return result;
}

static inline int64_t arena_expect_known(int64_t result, int line)
{
	return arena_expect(result, true, line);
}

static inline int64_t arena_expect_bytes(int64_t result, int error, size_t bytes, int line)
{
	return arena_expect(
		result, (error ? result == -error : result >= 0) && arena.covered_count == bytes,
		line);
}

/* clang-format off */
#define SIX_ARGUMENTS(a, b, c, d, e, f, ...) \
	{(uint64_t)(a), (uint64_t)(b), (uint64_t)(c), (uint64_t)(d), (uint64_t)(e), (uint64_t)(f)}
/* clang-format on */
/* The call may have any result and any verdict. */
#define MAKE(number, ...)                                                                          \
	arena_call((struct syscall){number, SIX_ARGUMENTS(__VA_ARGS__, 0, 0, 0, 0, 0, 0)}, __LINE__)
/* The call's outputs must be known. It may fail, as where the kernel lacks it or forbids it. */
#define KNOWN(...) arena_expect_known(MAKE(__VA_ARGS__), __LINE__)
/* The call must succeed, with exactly so many bytes in its ranges. */
#define TIGHT(bytes, ...) arena_expect_bytes(MAKE(__VA_ARGS__), 0, bytes, __LINE__)
/* The call must fail with the errno, with exactly so many bytes in its ranges. */
#define FAILS(error, bytes, ...) arena_expect_bytes(MAKE(__VA_ARGS__), error, bytes, __LINE__)
