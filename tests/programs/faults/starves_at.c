/* A library to preload into trstub. From its Nth call of ptrace on, every allocation fails, so that
 * not even the reserve helps. STARVE_AT gives N. */
#include <dlfcn.h>
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);

static _Atomic long calls_left = 1;
static long (*real_ptrace)(int, int, void *, void *);

__attribute__((constructor)) static void start(void)
{
	real_ptrace = dlsym(RTLD_NEXT, "ptrace");
	calls_left = atol(getenv("STARVE_AT"));
	unsetenv("LD_PRELOAD"); /* The traced program runs without this library. */
}

long ptrace(int request, int tid, void *address, void *data)
{
	calls_left--;
	return real_ptrace(request, tid, address, data);
}

static bool fails(void)
{
	if (calls_left <= 0)
		errno = ENOMEM;
	return calls_left <= 0;
}

void *malloc(size_t size)
{
	return fails() ? NULL : __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
	return fails() ? NULL : __libc_calloc(count, size);
}

void *realloc(void *block, size_t size)
{
	return fails() ? NULL : __libc_realloc(block, size);
}
