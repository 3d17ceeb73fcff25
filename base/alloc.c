#include "base/alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "base/last_resort.h"
#include "base/shortage.h"

/* Spends the reserve after a first failure, so that the caller can try once more. Otherwise it
 * does not return. */
static void note_failure(bool tried_before)
{
	if (!tried_before && shortage_spend_memory())
		return;
	last_resort_take();
}

static void *noted(void *block, size_t size)
{
	if (size >= SHORTAGE_LARGE_BYTES)
		shortage_note_large(size);
	return block;
}

void *xmalloc(size_t size)
{
	return xreallocarray(NULL, 1, size);
}

void *xcalloc(size_t count, size_t size)
{
	for (bool again = false;; again = true) {
		void *result = calloc(MAX(count, 1), MAX(size, 1));
		if (result)
			return noted(result, count * size);
		note_failure(again);
	}
}

void *xreallocarray(void *pointer, size_t count, size_t size)
{
	for (bool again = false;; again = true) {
		void *result = reallocarray(pointer, MAX(count, 1), MAX(size, 1));
		if (result)
			return noted(result, count * size);
		note_failure(again);
	}
}

void *xmalloc_huge(size_t size)
{
	void *result = aligned_alloc(HUGE_PAGE_BYTES, size);
	if (!result)
		return xmalloc(size);
	madvise(result, size, MADV_HUGEPAGE);
	return noted(result, size);
}

/* A smaller block is likely to lie in memory that the heap has already. */
void *malloc_populated(size_t size)
{
	bool huge = size >= HUGE_PAGE_BYTES;
	size = huge ? align_up(size, HUGE_PAGE_BYTES) : size;
	void *result = huge ? aligned_alloc(HUGE_PAGE_BYTES, size) : malloc(size);
	if (result && huge)
		madvise(result, size, MADV_HUGEPAGE);
	else if (result)
		prefault(result, size);
	return result ? noted(result, size) : NULL;
}

void *heap_make_huge(size_t size)
{
	uint8_t *block = malloc(size + HUGE_PAGE_BYTES);
	if (!block)
		return NULL;
	size_t before = HUGE_PAGE_BYTES - (uintptr_t)block % HUGE_PAGE_BYTES;
	madvise(block + before, size, MADV_HUGEPAGE);
	return xreallocarray(block, before, 1);
}

void *xmemdup(const void *bytes, size_t size)
{
	void *copy = xmalloc(size);
	return size ? memcpy(copy, bytes, size) : copy;
}

char *xstrdup(const char *text)
{
	return xmemdup(text, strlen(text) + 1);
}

char *xasprintf(const char *format, ...)
{
	for (bool again = false;; again = true) {
		char *text;
		va_list arguments;
		va_start(arguments, format);
		int length = vasprintf(&text, format, arguments);
		va_end(arguments);
		if (length >= 0)
			return text;
		note_failure(again);
	}
}

void prefault(void *bytes, size_t size)
{
	const int populate_write = 23; /* MADV_POPULATE_WRITE, from Linux 5.14 */
	size_t before = (uintptr_t)bytes % (size_t)getpagesize();
	madvise((char *)bytes - before, size + before, populate_write);
}
