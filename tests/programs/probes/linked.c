/* Prints each call of its own functions as `trview replay` should show it. Comments mark lines
 * that run and lines that never do. The test writes filler.inc, which is code that nothing calls.
 */
#include <stdio.h>

#define CALLED __attribute__((noinline))

volatile int sink;

static inline __attribute__((always_inline)) int step(int n)
{
	return sink + n; /* NEVER */
}

void dropped(void){
#include "filler.inc"
}

CALLED int fib(int n)
{
	printf("fib(%d)\n", n); /* RUNS */
	if (n < 2)
		return n;
	sink = fib(n - 1);
	sink += fib(n - 2); /* RUNS */
	return sink;
}

CALLED __attribute__((cold)) void complain(long code)
{
	printf("complain(%ld)\n", code); /* RUNS */
}

CALLED void check(int value, const char *what)
{
	printf("check(%d, \"%s\")\n", value, what);
	if (value == 2) {
		complain(-70000L * value);
		sink = 5; /* RUNS */
	}
	if (value > 99)
		puts("too many"); /* NEVER */
}

/* An optimizer makes a clone of this function, for the constant. */
static CALLED void scaled(int factor, int value)
{
	printf("scaled(%d, %d)\n", factor, value); /* RUNS */
}

CALLED void many(int a, long b, int c, int d, int e, int f, double g)
{
	printf("many(%d, %ld, %d, %d, %d, %d, %g)\n", a, b, c, d, e, f, g); /* RUNS */
}

int unused(int n)
{
	return sink = n; /* NEVER */
}

int main(int argc, char **argv)
{
	(void)argv;
	fib(argc + 3); /* CALLS FIB */
	for (int i = argc; i < 4; i++) {
		check(i, i & 1 ? "odd" : "even");
		scaled(7, i);
	}
	many(argc, -2, 3, 4, 5, argc + 5, argc / 4.0);
	return 0;
}
