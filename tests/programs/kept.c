/* A program for the tests of kept translations. It prints what `answer` returns and the result of a
 * hot loop. With an argument, it first attacks the code that it runs itself. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define LAPS 1500000
#define PAGE 4096

static unsigned table[16];

__attribute__((noipa)) int answer(void)
{
	return 0x11223344;
}

__attribute__((noipa)) static unsigned mix(unsigned n)
{
	return table[n % 16] += n * 2654435761U >> 7;
}

__attribute__((noipa)) void done(void)
{
}

static unsigned (*volatile mixer)(unsigned) = mix;

static void patch_own_code(void)
{
	char *code = (char *)answer, *page = (char *)((uintptr_t)code & -PAGE);
	if (mprotect(page, 2 * PAGE, PROT_READ | PROT_WRITE | PROT_EXEC) < 0)
		exit(2);
	*(char *)memmem(code, 16, "\x44\x33\x22\x11", 4) = 0x55;
	mprotect(page, 2 * PAGE, PROT_READ | PROT_EXEC);
}

/* Changes the translation of `answer`, by a second mapping of the recorder's code. Only root may
 * make that, and only if the code is not sealed. */
static void patch_translation(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512];
	uintptr_t begin, end, offset;
	while (fgets(line, sizeof(line), maps)) {
		if (!strstr(line, "memfd:trstub") || !strstr(line, "r-xs") ||
		    sscanf(line, "%lx-%lx %*s %lx", &begin, &end, &offset) != 3)
			continue;
		snprintf(line, sizeof(line), "/proc/self/map_files/%lx-%lx", begin, end);
		char *again = mmap(NULL, end - begin, PROT_READ | PROT_WRITE, MAP_SHARED,
				   open(line, O_RDWR), offset);
		if (again == MAP_FAILED)
			exit(77);
		char *last = again + (end - begin);
		for (char *at = again; (at = memmem(at, last - at, "\xb8\x44\x33\x22\x11", 5));)
			at[1] = 0x66;
	}
}

static void answer_in_children(void)
{
	for (int i = 0; i < 4; i++) {
		if (!fork()) {
			dprintf(STDOUT_FILENO, "%x\n", answer());
			_exit(0);
		}
		wait(NULL);
	}
}

int main(int argc, char **argv)
{
	answer();
	if (argc > 1 && strcmp(argv[1], "own-code") == 0)
		patch_own_code();
	if (argc > 1 && strcmp(argv[1], "translation") == 0)
		patch_translation();
	if (argc > 1 && strcmp(argv[1], "children") == 0) {
		answer_in_children();
		patch_own_code();
		answer_in_children();
	}
	unsigned sum = 0;
	for (unsigned i = 0; i < LAPS; i++)
		sum ^= mixer(i);
	printf("%x %x\n", answer(), sum);
	fflush(stdout);
	done();
	return 0;
}
