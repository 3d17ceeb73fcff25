/* Makes direct, indirect and recursive calls, and prints how many. It is built with no C library,
 * so that every call is one of its own. */
#include <sys/syscall.h>

static volatile unsigned long calls;

__attribute__((noipa)) static long leaf(long n)
{
	calls++;
	return n;
}

static long (*volatile pointer)(long) = leaf;

__attribute__((noipa)) static long fibonacci(long n)
{
	calls++;
	return n < 2 ? pointer(n) : fibonacci(n - 1) + fibonacci(n - 2);
}

__attribute__((force_align_arg_pointer)) void _start(void)
{
	char text[32], *digit = text + sizeof(text);
	long result = SYS_write;
	fibonacci(34);
	*--digit = '\n';
	for (unsigned long left = calls; left; left /= 10)
		*--digit = '0' + left % 10;
	__asm__ volatile("syscall"
			 : "+a"(result)
			 : "D"(1), "S"(digit), "d"(text + sizeof(text) - digit)
			 : "rcx", "r11", "memory");
	__asm__ volatile("syscall" : : "a"(SYS_exit_group), "D"(0));
}
