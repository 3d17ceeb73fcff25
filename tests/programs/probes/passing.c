/* Passes every kind of scalar, in registers and on the stack. CONVENTION is an attribute, or empty.
 */
#define FUNCTION CONVENTION __attribute__((noinline))

struct pair {
	int whole;
	double real;
};

struct big {
	long words[4];
};

static inline __attribute__((always_inline)) void escape(void *pointer)
{
	__asm__ volatile("" : : "r"(pointer) : "memory");
}

static volatile int one = 1;

FUNCTION int plain(int n, char c)
{
	return n + c;
}

FUNCTION int taken(int n, short m)
{
	char buffer[64];
	escape(buffer), escape(&n), escape(&m);
	return n + m;
}

FUNCTION static int local(register long n, float f)
{
	escape(&f);
	return n + f;
}

FUNCTION double many(int a, double b, _Bool c, long d, int e, int f, int g, unsigned char h, int i)
{
	escape(&i);
	return a + b + c + d + e + f + g + h + i;
}

FUNCTION struct big after(struct pair p, struct big b, int last)
{
	escape(&p), escape(&b), escape(&last);
	return (struct big){{p.whole, b.words[3], last}};
}

FUNCTION long only(struct pair p)
{
	escape(&p);
	return p.whole;
}

FUNCTION int wide(__int128 i, long double l, _Complex float f, _Complex double d, int last)
{
	escape(&i), escape(&l), escape(&f), escape(&d), escape(&last);
	return last;
}

__attribute__((noinline)) __float128 quad(__float128 q, int last)
{
	return q * last;
}

__attribute__((noinline)) unsigned __int128 huge(unsigned __int128 u)
{
	return u + 1;
}

__attribute__((noinline)) long double extended(long double l)
{
	return l * 2;
}

#ifndef __clang__
__attribute__((noinline)) _Float16 half(_Float16 h)
{
	return -h;
}
#endif

int main(void)
{
	int n = one;
	struct pair pair = {n + 6, n * 0.5};
	volatile long double used = plain(n, n + 'a');
	used += taken(n + 2, -4 * n);
	used += local(n + 4, n * 1.5f);
	used += many(n, n * 2.5, n, n * 4, n * 5, n * 6, n * 7, n * 200, n * 9);
	used += after(pair, (struct big){{1, 2, 3, n + 3}}, n * 8).words[2];
	used += only(pair);
	used += wide(-((__int128)n << 100), n * 0.25L, n + 2.5fi, n * 3 - 4.0i, n * 5);
	used += quad(n * 1.5, n * 3);
	used += huge(-(unsigned __int128)n - 1);
	used += extended(n * 1.25L);
#ifndef __clang__
	used += half(n * 2.5);
#endif
}
