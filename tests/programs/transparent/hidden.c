/* Memory that the program may run and not read, and flags under which the recorder's own code would
 * fault. A fault while its signal is blocked would reset the program's handler. */
#include "cases.h"

#define RWX (PROT_READ | PROT_WRITE | PROT_EXEC)
#define FLAG_ALIGNMENT_CHECK 0x40000

static void on_fault(int signal, siginfo_t *info, void *context)
{
	_exit(3);
}

static void block_faults(void)
{
	handle(SIGSEGV, on_fault, 0);
	handle(SIGBUS, on_fault, 0);
	mask(SIG_BLOCK, SIGSEGV);
	mask(SIG_BLOCK, SIGBUS);
}

static void expect_handlers_kept(void)
{
	struct sigaction segv, bus;
	CHECK(sigaction(SIGSEGV, NULL, &segv) == 0 && sigaction(SIGBUS, NULL, &bus) == 0);
	CHECK(segv.sa_sigaction == on_fault && bus.sa_sigaction == on_fault);
	CHECK(is_blocked(SIGSEGV) && is_blocked(SIGBUS));
}

/* push rbx ; pop rbx ; mov eax, VALUE ; ret */
static void put(uint8_t *page, int value)
{
	memcpy(page, "\x53\x5b\xb8\0\0\0\0\xc3", 8);
	memcpy(page + 3, &value, sizeof(value));
}

static void expect(void *code, int value)
{
	for (int i = 0; i < 3; i++)
		CHECK(((int (*)(void))code)() == value);
}

CASE(execute_only_view_of_changing_code)
{
	int fd = memfd_create("code", 0);
	CHECK(ftruncate(fd, PAGE) == 0);
	void *writable = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	void *code = mmap(NULL, PAGE, PROT_EXEC, MAP_SHARED, fd, 0);
	block_faults();
	for (int value = 0; value < 20; value++) {
		put(writable, value);
		expect(code, value);
	}
	expect_handlers_kept();
}

CASE(code_with_a_protection_key)
{
	int key = pkey_alloc(0, 0);
	NEED(key > 0);
	uint8_t *page = map_pages(1, RWX);
	put(page, -1);
	expect(page, -1);
	CHECK(pkey_mprotect(page, PAGE, RWX, key) == 0);
	block_faults();
	for (int value = 0; value < 30; value++) {
		pkey_set(key, 0);
		put(page, value);
		pkey_set(key, value % 3);
		expect(page, value);
	}
	expect_handlers_kept();
}

/* The kernel itself needs key 0 for a restartable sequence. */
CASE(key_0_is_denied)
{
	NEED(pkey_alloc(0, 0) > 0);
	if (!getenv("GLIBC_TUNABLES")) {
		setenv("GLIBC_TUNABLES", "glibc.pthread.rseq=0", 1);
		become("key_0_is_denied");
	}
	block_faults();
	__asm__ volatile("xor %%ecx, %%ecx ; rdpkru ; or $1, %%eax ; wrpkru ; jmp 1f\n"
			 "1: and $~1, %%eax ; wrpkru"
			 :
			 :
			 : "rax", "rcx", "rdx");
	expect_handlers_kept();
}

CASE(alignment_checks_with_sigbus_blocked)
{
	block_faults();
	for (int i = 0; i < 8; i++) {
		__asm__ volatile("sub $128, %%rsp ; pushf ; orl %0, (%%rsp) ; popf"
				 :
				 : "i"(FLAG_ALIGNMENT_CHECK));
		__asm__ volatile("call 1f ; jmp 2f ; 1: ret ; 2: call 1b");
		__asm__ volatile("pushf ; andl %0, (%%rsp) ; popf ; add $128, %%rsp"
				 :
				 : "i"(~FLAG_ALIGNMENT_CHECK));
		work(i);
	}
	expect_handlers_kept();
}
