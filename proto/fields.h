/* Reads the fields of a request through the bounded reader. Failure is sticky, so read every field
 * and call field_end before acting on any. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/reader.h"

/* In a thread id, either part may stand for all processes or threads, or for any one. */
#define ID_ALL (-1)
#define ID_ANY 0

struct thread_id {
	pid_t pid;
	pid_t tid;
};

/* Returns the value of a hexadecimal digit, or -1. */
int field_digit(int byte);

/* Takes `text` if it comes next, and says whether it did. */
bool field_accept(struct reader *reader, const char *text);
void field_expect(struct reader *reader, char separator);
/* Takes everything before the first of `separators`, or before the end. */
struct reader field_until(struct reader *reader, const char *separators);
/* Says whether exactly `text` is left. */
bool field_is(const struct reader *reader, const char *text);

uint64_t field_hex(struct reader *reader);
/* Reads a separator, and then a hexadecimal number. */
uint64_t field_hex_after(struct reader *reader, char separator);
/* Decodes pairs of hexadecimal digits for as long as they come, and appends up to `limit` bytes. */
void field_hex_bytes(struct reader *reader, struct buffer *bytes, size_t limit);
/* Decodes pairs of hexadecimal digits into a string, which the caller frees. The result is never
 * NULL, even after a failure. */
char *field_hex_text(struct reader *reader);
char *field_hex_text_after(struct reader *reader, char separator);
/* Appends all the bytes that are left, with the '}' escapes undone. */
void field_binary(struct reader *reader, struct buffer *bytes);
/* Reads TID, pPID or pPID.TID, where each number may be 0 or -1. */
struct thread_id field_thread_id(struct reader *reader);
bool thread_id_matches(struct thread_id pattern, pid_t pid, pid_t tid);

/* Fails if a field was bad or bytes are left over. */
struct error *field_end(struct reader *reader) MUST_CHECK;
