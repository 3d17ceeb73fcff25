/* Has the kernel put uprobes on its own functions, for this process only, and prints their hits.
 *
 *	uprobed entry|return early|late|blocked|attach
 *
 * `early` probes are there before the program starts, and `late` ones come when its code is hot. */
#include <linux/perf_event.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ROUNDS 5
#define FIRST_FD 100
#define SKIPPED 77

/* The kernel emulates some instructions, steps a copy of others, and turns a long nop into a call.
 */
__asm__(".macro function name, code:vararg\n"
	".balign 16; .type \\name, @function; \\name: \\code\n"
	".endm\n"
	".macro end name\n"
	"lea 1(%rdi), %eax; ret; .size \\name, . - \\name\n"
	".endm\n"
	"function pushes, push %rbx; pop %rbx; end pushes\n"
	"function loads, mov pushes(%rip), %r11; end loads\n"
	"function jumps, jmp 1f; ud2; 1: end jumps\n"
	"function calls, call loads; end calls\n"
	"function nop_5, .byte 0x0f, 0x1f, 0x44, 0, 0; end nop_5\n"
	"function nop_10, .byte 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0; end nop_10\n");

int pushes(int), loads(int), jumps(int), calls(int), nop_5(int), nop_10(int);
static int (*const functions[])(int) = {pushes, loads, jumps, calls, nop_5, nop_10};
#define FUNCTIONS (int)(sizeof(functions) / sizeof(*functions))

static void set_probes(int at_return)
{
	extern char __executable_start;
	struct perf_event_attr probe = {
		.size = sizeof(probe), .config = at_return, .config1 = (long)"/proc/self/exe"};
	FILE *type = fopen("/sys/bus/event_source/devices/uprobe/type", "r");
	if (!type || fscanf(type, "%u", &probe.type) != 1)
		exit(SKIPPED);
	for (int i = 0; i < FUNCTIONS; i++) {
		probe.config2 = (char *)functions[i] - &__executable_start;
		if (dup2(syscall(SYS_perf_event_open, &probe, 0, -1, -1, 0), FIRST_FD + i) < 0)
			exit(SKIPPED);
	}
}

__attribute__((noipa)) static int call_all(int rounds)
{
	int sum = 0;
	while (rounds--)
		for (int i = 0; i < FUNCTIONS; i++)
			sum = functions[i](sum);
	return sum;
}

static void on_trap(int signal)
{
	puts("trapped");
}

int main(int count, char **arguments)
{
	const char *when = arguments[2];
	signal(SIGTRAP, on_trap);
	if (strcmp(when, "late") == 0)
		call_all(1000);
	if (strcmp(when, "started") != 0)
		set_probes(strcmp(arguments[1], "return") == 0);
	if (strcmp(when, "early") == 0)
		execl(arguments[0], arguments[0], arguments[1], "started", NULL);
	if (strcmp(when, "blocked") == 0)
		sigblock(sigmask(SIGTRAP));
	if (strcmp(when, "attach") == 0 && dprintf(1, "probed\n"))
		getchar();
	usleep(100000);
	printf("sum %d, hits", call_all(ROUNDS));
	for (int i = 0; i < FUNCTIONS; i++) {
		long hits;
		printf(" %ld", read(FIRST_FD + i, &hits, sizeof(hits)) > 0 ? hits : -1);
	}
	printf(", handler kept %d\n", signal(SIGTRAP, SIG_DFL) == on_trap);
}
