/* small_calls MODE LAPS: calls small functions in a hot loop. */
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noinline))
#define CELLS 64

static long cells[CELLS];

APART static long quick(long value)
{
	return value * 3 + 1;
}

APART static long either(long value)
{
	return value % 16 ? quick(value) + 1 : value;
}

/* Any store through a pointer might be a page fault. */
APART static void store(long *cell, long value)
{
	*(volatile long *)cell = value;
}

/* The return from `store` has two likely targets, so no trace goes on through it. */
APART static long wrap(long *cell, long value)
{
	store(cell, value);
	return value + 1;
}

APART static long wrap_again(long *cell, long value)
{
	store(cell, value);
	return value + 2;
}

int main(int argc, char **argv)
{
	long laps = atol(argv[argc - 1]), value = argc;
	if (!strcmp(argv[1], "quick")) {
		for (long i = 0; i < laps; i++)
			value += either(quick(quick(value)) + i);
		cells[0] = value;
	} else if (!strcmp(argv[1], "loop")) { /* Each lap is short in code and long in time. */
		for (long i = 0; i < laps; i++)
			__asm__ volatile(".rept 8; rdtsc; .endr" : : : "rax", "rdx");
	} else if (!strcmp(argv[1], "wrapped")) {
		for (long i = 0; i < laps; i++) {
			value = wrap(&cells[i % CELLS],
				     value + ((volatile long *)cells)[i % CELLS]);
			value = wrap_again(&cells[i % CELLS],
					   value + ((volatile long *)cells)[i % CELLS]);
		}
	} else {
		for (long i = 0; i < laps; i++) {
			store(&cells[i % CELLS], i);
			value += ((volatile long *)cells)[i * 7 % CELLS];
		}
	}
	return value == 1;
}
