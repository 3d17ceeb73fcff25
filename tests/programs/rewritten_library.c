/* Built with -DLIBRARY, this is a library with a large table. Otherwise it loads that library,
 * changes one page of its own copy, prints from the table, and then writes over the library's file.
 *
 *   rewritten_library LIBRARY closed|open|touched|patched */
#ifndef WORDS
#define WORDS 600000
#endif

#ifdef LIBRARY
long table[WORDS] = {1, [WORDS / 2] = 2, [WORDS - 1] = 3};
#else
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

__attribute__((noinline)) static void seen(long value)
{
	dprintf(1, "seen %ld\n", value);
}

int main(int argc, char **argv)
{
	static char other[WORDS * sizeof(long) / 2];
	void *library = argc == 3 ? dlopen(argv[1], RTLD_NOW) : NULL;
	long *table = library ? dlsym(library, "table") : NULL;
	if (!table)
		return 2;
	table[0] = getpid();
	seen(table[0]);
	seen(table[WORDS / 2]);
	seen(table[WORDS - 1]);
	if (!strcmp(argv[2], "touched"))
		return utimensat(AT_FDCWD, argv[1], NULL, 0);
	if (!strcmp(argv[2], "patched")) {
		char *shared = mmap(NULL, 2 * sizeof(other), PROT_WRITE, MAP_SHARED,
				    open(argv[1], O_RDWR), 0);
		memset(shared + sizeof(other) / 2, 7, sizeof(other));
		return 0;
	}
	if (!strcmp(argv[2], "closed"))
		dlclose(library);
	memset(other, 7, sizeof(other));
	ssize_t written = pwrite(open(argv[1], O_WRONLY), other, sizeof(other), sizeof(other) / 2);
	usleep(200000);
	seen(written);
	return 0;
}
#endif
