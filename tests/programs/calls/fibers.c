/* Two fibers that pause in the same function. The argument chooses how contexts are switched. */
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define APART __attribute__((noinline, noclone))
#define STACK_WORDS 8192

/* switch_by_return and switch_by_jump save rsp in *from, and go on with the stack `to`. */
void switch_by_return(void **from, void *to);
void switch_by_jump(void **from, void *to);
#define SWITCH(name, leave)                                                                        \
	asm(".text; .type " #name ", @function; " #name ":"                                        \
	    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"                    \
	    "mov %rsp, (%rdi); mov %rsi, %rsp;"                                                    \
	    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp;" leave "; .size " #name   \
	    ", . - " #name)
SWITCH(switch_by_return, "ret");
SWITCH(switch_by_jump, "pop %rax; jmp *%rax");

static struct fiber {
	ucontext_t context;
	jmp_buf saved;
	int has_saved;
	void *top;
	_Alignas(16) void *stack[STACK_WORDS];
} fibers[3], *running = fibers;
static const char *how;
static volatile int sink;

APART void transfer(struct fiber *to)
{
	struct fiber *from = running;
	running = to;
	if (!strcmp(how, "return")) {
		switch_by_return(&from->top, to->top);
	} else if (!strcmp(how, "jump")) {
		switch_by_jump(&from->top, to->top);
	} else if (!strcmp(how, "longjmp")) {
		from->has_saved = 1;
		if (!_setjmp(from->saved))
			to->has_saved ? _longjmp(to->saved, 1) : (void)setcontext(&to->context);
	} else {
		swapcontext(&from->context, &to->context);
	}
	sink++;
}

APART void woken(void)
{
	sink++;
}

APART void pause_fiber(void)
{
	transfer(fibers);
	woken();
	sink++;
}

APART void ping(void)
{
	for (int i = 0; i < 3; i++)
		pause_fiber();
	transfer(fibers);
	abort();
}

APART void pong(void)
{
	for (int i = 0; i < 5; i++)
		pause_fiber();
	transfer(fibers);
	abort();
}

static void prepare(struct fiber *fiber, void (*function)(void))
{
	getcontext(&fiber->context);
	fiber->context.uc_stack = (stack_t){fiber->stack, 0, sizeof(fiber->stack) / 2};
	makecontext(&fiber->context, function, 0);
	fiber->stack[STACK_WORDS - 2] = function;
	fiber->top = &fiber->stack[STACK_WORDS - 8];
}

int main(int argc, char **argv)
{
	how = argv[argc - 1];
	prepare(&fibers[1], ping);
	prepare(&fibers[2], pong);
	for (const char *next = "1222112122"; *next; next++)
		transfer(&fibers[*next - '0']);
	return 0;
}
