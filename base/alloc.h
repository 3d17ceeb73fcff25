/* Allocation that does not fail. The first lack of memory spends the reserve of shortage.h, and the
 * next prints a message and exits. A size that comes from outside bytes must therefore be checked
 * against a limit first. */
#pragma once

#include "base/util.h"

#define HUGE_PAGE_BYTES 0x200000

void *xmalloc(size_t size) __attribute__((returns_nonnull));
void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *xreallocarray(void *pointer, size_t count, size_t size) __attribute__((returns_nonnull));
void *xmemdup(const void *bytes, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull));
char *xasprintf(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((returns_nonnull));

/* As xmalloc, on huge pages if the kernel allows. If most of the memory is used, that saves
 * many faults. `size` is a multiple of HUGE_PAGE_BYTES. */
void *xmalloc_huge(size_t size) __attribute__((returns_nonnull));

/* As malloc, for memory that is all about to be written. It may return NULL. */
void *malloc_populated(size_t size);

/* Asks for huge pages behind the next `size` bytes that the heap grows by. Returns a block that
 * takes up the heap below them, for the caller to free when it no longer cares, or NULL. */
void *heap_make_huge(size_t size);

/* Asks the kernel to back memory that is all about to be written, since one call is cheaper than a
 * fault for each page. An older kernel ignores the request. */
void prefault(void *bytes, size_t size);
