/* The bounded reader, through which all outside bytes pass: packets, cores and traces.
 *
 * Failure is sticky. A read past the end, or reader_fail, records the cause and the offset; every
 * later read gives zero or NULL. So a parser reads all its fields and checks once. */
#pragma once

#include "base/error.h"

struct reader {
	const uint8_t *data; /* borrowed */
	size_t size;
	size_t offset;
	const char *failure; /* a string constant, or NULL */
};

struct reader reader_over(const void *data, size_t size);
/* Returns the number of bytes not yet read, which is 0 after a failure. */
size_t reader_left(const struct reader *reader);
void reader_fail(struct reader *reader, const char *cause);
/* Returns NULL if no read has failed, and otherwise the error "WHAT: CAUSE at offset N". */
struct error *reader_check(const struct reader *reader, const char *what) MUST_CHECK;

/* Returns the next byte without taking it, or -1 at the end. */
int reader_peek(const struct reader *reader);
/* Takes `size` bytes, and returns where they lie in the data. */
const uint8_t *reader_bytes(struct reader *reader, size_t size);
/* Takes a little-endian number of 1 to 8 bytes. */
uint64_t reader_number(struct reader *reader, size_t size);
/* Takes a string and its NUL. Returns NULL, and fails, if the data ends before a NUL. */
const char *reader_text(struct reader *reader);
