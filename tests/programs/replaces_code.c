/* Calls a function in a library, moves other memory over that function's page, and aborts. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

int main(int argc, char **argv)
{
	int (*function)(void) = argc > 1 ? dlsym(dlopen(argv[1], RTLD_NOW), "replaced") : NULL;
	void *other = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	void *page = (void *)((uintptr_t)function & -4096);
	if (function() == 7 &&
	    mremap(other, 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, page) == page)
		abort();
	return 0;
}
