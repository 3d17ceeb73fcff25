/* Code that goes away or changes with no call to mmap, munmap or mprotect. */
#include <dlfcn.h>
#include <link.h>
#include <sys/uio.h>

#include "cases.h"

#define RW (PROT_READ | PROT_WRITE)
#define RX (PROT_READ | PROT_EXEC)
#define ADVICE_GUARD_INSTALL 102
#define PROMISED_MICROSECONDS 100000

typedef int function(void);

/* mov eax, VALUE ; ret */
static void put(void *where, int value)
{
	memcpy(where, "\xb8\0\0\0\0\xc3", 6);
	memcpy((char *)where + 1, &value, sizeof(value));
}

static void expect(void *code, int value)
{
	for (int i = 0; i < 3; i++)
		CHECK(((function *)code)() == value);
}

static void *make_code(void *page)
{
	put(page, 42);
	CHECK(mprotect(page, PAGE, RX) == 0);
	expect(page, 42);
	return page;
}

static sigjmp_buf escape;

static void on_fault(int signal, siginfo_t *info, void *context)
{
	siglongjmp(escape, 1);
}

/* A page of zeros starts with a store through rax. */
static void expect_gone(void *code)
{
	handle(SIGSEGV, on_fault, 0);
	if (!sigsetjmp(escape, 1)) {
		__asm__ volatile("xor %%eax, %%eax ; call *%0" : : "d"(code) : "rax", "memory");
		CHECK(!"the old code is gone");
	}
}

CASE(process_madvise_discards)
{
	void *code = make_code(map_pages(1, RW));
	struct iovec ranges[] = {{map_pages(1, RW), PAGE}, {map_pages(1, RW), PAGE}, {code, PAGE}};
	NEED(syscall(SYS_process_madvise, syscall(SYS_pidfd_open, getpid(), 0), ranges, 3,
		     MADV_DONTNEED, 0) > 0);
	expect_gone(code);
}

CASE(guard_is_installed)
{
	void *code = make_code(map_pages(1, RW));
	NEED(madvise(code, PAGE, ADVICE_GUARD_INSTALL) == 0);
	expect_gone(code);
}

CASE(advice_has_high_bits)
{
	void *code = make_code(map_pages(1, RW));
	CHECK(syscall(SYS_madvise, code, PAGE, MADV_DONTNEED | 1L << 32) == 0);
	expect_gone(code);
}

CASE(freed_and_then_paged_out)
{
	uint8_t *code = make_code(map_pages(1, RW));
	NEED(madvise(code, PAGE, MADV_FREE) == 0);
	if (*code)
		expect(code, 42);
	NEED(madvise(code, PAGE, MADV_PAGEOUT) == 0);
	if (!*code)
		expect_gone(code);
}

CASE(child_has_it_wiped_or_left_out)
{
	const int advice[] = {MADV_WIPEONFORK, MADV_DONTFORK};
	for (size_t i = 0; i < COUNT(advice); i++) {
		void *code = make_code(map_pages(1, RW));
		CHECK(madvise(code, PAGE, advice[i]) == 0);
		expect(code, 42);
		pid_t child = fork();
		if (!child) {
			expect_gone(code);
			_exit(0);
		}
		CHECK(reap(child) == 0);
		expect(code, 42);
	}
}

CASE(heap_shrinks)
{
	sbrk(PAGE - (uintptr_t)sbrk(0) % PAGE);
	void *code = make_code(sbrk(PAGE));
	sbrk(-PAGE);
	expect_gone(code);
}

static off_t answer_offset;

/* Loads a copy of a library whose function returns 1. */
static void *load_copy(void)
{
	CHECK(system("cp \"$FIRST_LIBRARY\" copy.so") == 0);
	void *library = dlopen("./copy.so", RTLD_NOW), *answer = dlsym(library, "answer");
	struct link_map *map;
	CHECK(answer && dlinfo(library, RTLD_DI_LINKMAP, &map) == 0);
	answer_offset = (uintptr_t)answer - map->l_addr;
	expect(answer, 1);
	return answer;
}

static void write_function(int fd, off_t offset, int value)
{
	char code[6];
	put(code, value);
	CHECK(pwrite(fd, code, sizeof(code), offset) == sizeof(code));
}

CASE(library_is_written_by_the_program)
{
	void *answer = load_copy();
	CHECK(symlink("copy.so", "alias") == 0 || errno == EEXIST);
	int fd = open("alias", O_WRONLY);
	for (int value = 2; value < 20; value++) {
		write_function(fd, answer_offset, value);
		expect(answer, value);
	}
}

CASE(library_is_opened_for_writing_before_it_is_loaded)
{
	int fd = open("copy.so", O_RDWR | O_CREAT, 0700);
	void *answer = load_copy();
	write_function(fd, answer_offset, 2);
	expect(answer, 2);
}

static void write_from_child(const char *path, off_t offset, int value)
{
	pid_t child = fork();
	if (!child) {
		write_function(open(path, O_WRONLY), offset, value);
		_exit(0);
	}
	CHECK(reap(child) == 0);
}

/* The last wait is so long that the recorder stops looking until the program wakes. */
CASE(library_is_written_by_another_process)
{
	void *answer = load_copy();
	write_from_child("copy.so", answer_offset, 2);
	usleep(PROMISED_MICROSECONDS);
	expect(answer, 2);
	if (!fork()) {
		usleep(15 * PROMISED_MICROSECONDS);
		write_function(open("copy.so", O_WRONLY), answer_offset, 3);
		_exit(0);
	}
	CHECK(wait(NULL) > 0);
	expect(answer, 3);
}

/* push rdi ; mov eax, VALUE ; ... with the stack pointer just above VALUE. */
CASE(push_into_the_next_instruction)
{
	/* mov rdx, rsp ; mov rsp, rsi ; jmp 1f
	 * 1: push rdi ; mov rax, VALUE ; mov rsp, rdx ; ret */
	uint8_t *page = map_pages(1, RW | PROT_EXEC);
	memcpy(page, "\x48\x89\xe2\x48\x89\xf4\xeb\0\x57\x48\xb8........\x48\x89\xd4\xc3", 23);
	for (long i = 0; i < 10; i++)
		CHECK(((long (*)(long, void *))page)(i, page + 19) == i);
	memcpy(page + 6, "\x66\x90", 2); /* nop */
	for (long i = 0; i < 10; i++)
		CHECK(((long (*)(long, void *))page)(i, page + 19) == i);
}
