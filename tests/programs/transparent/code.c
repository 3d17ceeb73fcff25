/* Code that changes: the program must always run its current bytes. */
#include <dlfcn.h>
#include <sys/sendfile.h>
#include <sys/shm.h>
#include <sys/uio.h>

#include "cases.h"

#define RW (PROT_READ | PROT_WRITE)
#define RX (PROT_READ | PROT_EXEC)
#define RWX (RW | PROT_EXEC)
#define ROUNDS 100

struct __attribute__((packed)) function {
	uint8_t mov; /* mov eax, VALUE ; ret */
	int value;
	uint8_t ret;
};

static struct function returning(int value)
{
	return (struct function){0xb8, value, 0xc3};
}

static void put(void *where, int value)
{
	*(volatile struct function *)where = returning(value);
}

static int call(void *code)
{
	return ((int (*)(void))code)();
}

/* Often enough that it is linked, and found through the lookup table. */
static void expect(void *code, int value)
{
	for (int i = 0; i < 3; i++)
		CHECK(call(code) == value);
}

static void protect(void *page, int protection)
{
	CHECK(mprotect(page, PAGE, protection) == 0);
}

static int page_file(void)
{
	int fd = open("code", O_RDWR | O_CREAT | O_TRUNC, 0700);
	CHECK(fd >= 0 && ftruncate(fd, PAGE) == 0);
	return fd;
}

static uint8_t *view(int fd, int protection, int flags)
{
	void *page = mmap(NULL, PAGE, protection, flags, fd, 0);
	NEED(page != MAP_FAILED);
	return page;
}

static void rewrite_through(void *writable, void *code)
{
	for (int i = 0; i < ROUNDS; i++) {
		put(writable, i);
		expect(code, i);
	}
}

static void rewrite_file(int fd, off_t offset, void *code)
{
	for (int i = 0; i < ROUNDS; i++) {
		struct function function = returning(i);
		CHECK(pwrite(fd, &function, sizeof(function), offset) == sizeof(function));
		expect(code, i);
	}
}

CASE(writable_and_executable)
{
	uint8_t *page = map_pages(1, RWX);
	rewrite_through(page, page);
}

CASE(across_two_pages)
{
	uint8_t *pages = map_pages(2, RWX);
	for (int before = 1; before < 6; before++)
		rewrite_through(pages + PAGE - before, pages + PAGE - before);
}

CASE(across_two_mappings)
{
	uint8_t *pages = map_pages(2, RWX);
	put(pages + PAGE - 2, 0);
	protect(pages, RX);
	for (int i = 0; i < ROUNDS; i++) {
		pages[PAGE] = i;
		expect(pages + PAGE - 2, i << 8);
	}
}

CASE(mprotect_flips)
{
	uint8_t *page = map_pages(1, RW);
	for (int i = 0; i < ROUNDS; i++) {
		put(page, i);
		protect(page, RX);
		expect(page, i);
		protect(page, i % 2 ? RW : RWX);
	}
}

CASE(execute_only)
{
	uint8_t *page = view(page_file(), RW, MAP_SHARED);
	for (int i = 0; i < 10; i++) {
		put(page, i);
		protect(page, PROT_EXEC);
		expect(page, i);
		protect(page, RW);
	}
}

CASE(two_mappings_of_a_memfd)
{
	int fd = memfd_create("code", 0);
	CHECK(ftruncate(fd, PAGE) == 0);
	rewrite_through(view(fd, RW, MAP_SHARED), view(fd, RX, MAP_SHARED));
}

CASE(second_mapping_made_later)
{
	int fd = page_file();
	uint8_t *code = view(fd, RX, MAP_PRIVATE);
	struct function first = returning(-1);
	CHECK(write(fd, &first, sizeof(first)) > 0);
	expect(code, -1);
	rewrite_through(view(fd, RW, MAP_SHARED), code);
}

CASE(file_written_under_a_shared_mapping)
{
	int fd = page_file();
	rewrite_file(fd, 0, view(fd, RX, MAP_SHARED));
}

CASE(file_written_under_a_private_mapping)
{
	int fd = page_file();
	rewrite_file(fd, 0, view(fd, RX, MAP_PRIVATE));
}

CASE(system_v_memory)
{
	int id = shmget(IPC_PRIVATE, 2 * PAGE, 0700);
	uint8_t *writable = shmat(id, NULL, 0), *code = shmat(id, NULL, SHM_EXEC | SHM_RDONLY);
	shmctl(id, IPC_RMID, NULL);
	NEED(code != (void *)-1);
	rewrite_through(writable + PAGE, code + PAGE);
	CHECK(shmdt(code) == 0);
	CHECK(mmap(code, 2 * PAGE, RWX, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == code);
	rewrite_through(code + PAGE, code + PAGE);
}

CASE(written_by_read)
{
	uint8_t *page = map_pages(1, RWX);
	int ends[2];
	CHECK(pipe(ends) == 0);
	for (int i = 0; i < ROUNDS; i++) {
		struct function function = returning(i);
		CHECK(write(ends[1], &function, sizeof(function)) > 0);
		CHECK(read(ends[0], page, sizeof(function)) > 0);
		expect(page, i);
	}
}

CASE(read_over_the_next_instruction)
{
	uint8_t *page = map_pages(1, RWX);
	memcpy(page, "\x31\xc0\x0f\x05", 4); /* xor eax, eax ; syscall */
	put(page + 4, -1);
	int ends[2];
	CHECK(pipe(ends) == 0);
	for (int i = 0; i < ROUNDS; i++) {
		CHECK(write(ends[1], &i, sizeof(i)) > 0);
		CHECK(((int (*)(int, void *, size_t))page)(ends[0], page + 5, sizeof(i)) == i);
	}
}

CASE(written_by_another_process)
{
	uint8_t *page = view(-1, RWX, MAP_SHARED | MAP_ANONYMOUS);
	for (int i = 0; i < 5; i++) {
		pid_t child = fork();
		if (!child) {
			put(page, i);
			_exit(call(page));
		}
		CHECK(reap(child) == i << 8);
		expect(page, i);
	}
}

CASE(child_changes_its_copy)
{
	uint8_t *page = map_pages(1, RW);
	put(page, 1);
	protect(page, RX);
	expect(page, 1);
	pid_t child = fork();
	if (!child) {
		expect(page, 1);
		protect(page, RW);
		put(page, 2);
		protect(page, RX);
		_exit(call(page));
	}
	SHOW(reap(child));
	expect(page, 1);
}

CASE(store_into_the_same_block)
{
	/* mov [rip+1], edi ; mov eax, VALUE ; ret */
	uint8_t *page = map_pages(1, RWX);
	memcpy(page, "\x89\x3d\x01\0\0\0", 6);
	put(page + 6, -1);
	for (int i = 0; i < ROUNDS; i++)
		CHECK(((int (*)(int))page)(i) == i);
}

CASE(string_store_into_the_same_block)
{
	/* mov eax, esi ; mov ecx, 4 ; rep stosb ; mov eax, VALUE ; ret */
	uint8_t *page = map_pages(1, RWX);
	memcpy(page, "\x89\xf0\xb9\x04\0\0\0\xf3\xaa", 9);
	put(page + 9, -1);
	for (int i = 0; i < ROUNDS; i++)
		CHECK(((int (*)(void *, int))page)(page + 10, i) == i * 0x01010101);
}

CASE(loop_that_rewrites_itself)
{
	/* xor eax, eax ; 1: add eax, 0 ; inc byte [rip-7] ; dec edi ; jnz 1b ; ret */
	uint8_t *page = map_pages(1, RWX);
	memcpy(page, "\x31\xc0\x83\xc0\x00\xfe\x05\xf9\xff\xff\xff\xff\xcf\x75\xf3\xc3", 16);
	SHOW(((int (*)(int))page)(1000));
}

CASE(code_on_the_stack)
{
	uint8_t room[2 * PAGE], *page = (uint8_t *)((uintptr_t)(room + PAGE) & -PAGE);
	protect(page, RWX);
	rewrite_through(page, page);
}

CASE(unmapped_and_mapped_again)
{
	uint8_t *page = map_pages(1, RW);
	for (int i = 0; i < ROUNDS; i++) {
		put(page, i);
		protect(page, RX);
		expect(page, i);
		if (i % 2)
			munmap(page, PAGE);
		CHECK(mmap(page, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | (i % 2 ? 0 : MAP_FIXED),
			   -1, 0) == page);
	}
}

CASE(moved_by_mremap)
{
	uint8_t *page = map_pages(1, RW);
	for (int i = 0; i < 20; i++) {
		uint8_t *next = map_pages(1, RW);
		put(next, i);
		protect(next, RX);
		CHECK(mremap(next, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, page) == page);
		expect(page, i);
	}
}

__attribute__((noinline, noipa, aligned(64))) static int patchable(void)
{
	return 1000;
}

static uint8_t *text_page(void)
{
	return (uint8_t *)((uintptr_t)patchable & -PAGE);
}

static void heat_patchable(int value)
{
	for (long start = milliseconds(); milliseconds() < start + 40;)
		for (int i = 0; i < 10000; i++)
			CHECK(patchable() == value);
}

CASE(hot_text_patched_and_discarded)
{
	heat_patchable(1000);
	protect(text_page(), RWX);
	put(patchable, 7);
	protect(text_page(), RX);
	heat_patchable(7);
	CHECK(madvise(text_page(), PAGE, MADV_DONTNEED) == 0);
	heat_patchable(1000);
}

CASE(written_through_proc_mem)
{
	heat_patchable(1000);
	int fd = open("/proc/self/mem", O_RDWR);
	struct function first = returning(7);
	NEED(lseek(fd, (off_t)patchable, SEEK_SET) > 0 && write(fd, &first, sizeof(first)) > 0);
	heat_patchable(7);
	rewrite_file(fd, (off_t)patchable, patchable);
}

static struct {
	uint8_t *page;
	bool flips;
	atomic_int asked, patched;
} cross;

static void *patch_when_asked(void *rounds)
{
	for (int i = 1; i <= (long)rounds; i++) {
		while (cross.asked != i)
			sched_yield();
		usleep(i % 3 * 20);
		if (cross.flips)
			protect(cross.page, RWX);
		*(volatile int *)(cross.page + 12) = i;
		if (cross.flips)
			protect(cross.page, RX);
		cross.patched = i;
	}
	return NULL;
}

/* Intel's protocol for code that another thread changes. On one CPU the waiting thread is
 * preempted anywhere in its loop. */
static void wait_for_patches(bool flips, long rounds)
{
	/* push rbx ; 1: cmp [rdi], esi ; jne 1b ; xor eax, eax ; cpuid ; pop rbx ; nop ;
	 * mov eax, VALUE ; ret */
	cross.page = map_pages(1, RWX);
	cross.flips = flips;
	memcpy(cross.page, "\x53\x39\x37\x75\xfc\x31\xc0\x0f\xa2\x5b\x90", 11);
	put(cross.page + 11, 0);
	cpu_set_t one = {0};
	CPU_SET(sched_getcpu(), &one);
	sched_setaffinity(0, sizeof(one), &one);
	pthread_t patcher = spawn(patch_when_asked, (void *)rounds);
	for (int i = 1; i <= rounds; i++) {
		cross.asked = i;
		CHECK(((int (*)(void *, int))cross.page)(&cross.patched, i) == i);
	}
	join(patcher);
}

CASE(written_by_another_thread)
{
	wait_for_patches(false, 40);
}

CASE(flipped_by_another_thread)
{
	wait_for_patches(true, 40);
}

static void *flip_own_page(void *unused)
{
	for (int i = 0; i < ROUNDS; i++) {
		uint8_t *page = map_pages(1, i % 2 ? RW : RWX);
		int value = gettid() * ROUNDS + i;
		put(page, value);
		if (i % 2)
			protect(page, RX);
		expect(page, value);
		if (i % 2 == 0)
			put(page, ++value);
		expect(page, value);
		munmap(page, PAGE);
	}
	return unused;
}

CASE(threads_reuse_each_others_addresses)
{
	pthread_t threads[4];
	for (size_t i = 0; i < COUNT(threads); i++)
		threads[i] = spawn(flip_own_page, NULL);
	for (size_t i = 0; i < COUNT(threads); i++)
		join(threads[i]);
}

CASE(library_replaced_at_its_address)
{
	void *first = NULL;
	for (int i = 0; i < 10; i++) {
		void *library =
			dlopen(getenv(i % 2 ? "SECOND_LIBRARY" : "FIRST_LIBRARY"), RTLD_NOW);
		CHECK(library);
		void *answer = dlsym(library, "answer");
		NEED(!first || answer == first);
		expect(first = answer, 1 + i % 2);
		dlclose(library);
	}
}

static sigjmp_buf escape;
static uint8_t *fault_address, *fault_pc;

static void on_fault(int signal, siginfo_t *info, void *context)
{
	fault_address = info->si_addr;
	fault_pc = (uint8_t *)saved_registers(context)[REG_RIP];
	siglongjmp(escape, info->si_code);
}

static void expect_fault(uint8_t *code)
{
	int cause = sigsetjmp(escape, 1);
	if (!cause)
		CHECK(!call(code) && !"it ran");
	dprintf(1, "cause %d at %+td, pc %+td\n", cause, fault_address - code, fault_pc - code);
}

CASE(no_longer_executable)
{
	handle(SIGSEGV, on_fault, 0);
	uint8_t *pages = map_pages(2, RWX);
	put(pages + PAGE - 2, 3);
	put(pages, 4);
	expect(pages + PAGE - 2, 3);
	expect(pages, 4);
	protect(pages + PAGE, RW);
	expect_fault(pages + PAGE - 2);
	protect(pages, RW);
	expect_fault(pages);
	munmap(pages, 2 * PAGE);
	expect_fault(pages);
}

CASE(file_cut_short_under_code)
{
	handle(SIGBUS, on_fault, 0);
	int fd = page_file();
	uint8_t *code = view(fd, RX, MAP_SHARED);
	rewrite_file(fd, 0, code);
	CHECK(ftruncate(fd, 0) == 0);
	expect_fault(code);
}

static atomic_bool finished;

static void *work_until_finished(void *unused)
{
	for (uint64_t first = work(1000); !finished; usleep(100))
		CHECK(work(1000) == first);
	return unused;
}

/* Each version is new code, and together they fill the cache twice. */
CASE(cache_fills_and_is_recycled)
{
	enum {
		FUNCTIONS = 200,
		NOPS = 90,
		SIZE = NOPS * 8 + 8
	};
	uint8_t *code = map_pages(FUNCTIONS * SIZE / PAGE + 1, RWX);
	pthread_t bystander = spawn(work_until_finished, NULL);
	for (int version = 0; version < 16; version++) {
		for (int i = 0; i < FUNCTIONS; i++) {
			uint8_t *function = code + i * SIZE;
			for (int nop = 0; !version && nop < NOPS; nop++)
				memcpy(function + 8 * nop, "\x0f\x1f\x84\0\0\0\0", 8);
			put(function + 8 * NOPS, version + i);
			expect(function, version + i);
		}
	}
	finished = true;
	join(bystander);
}

/* Loads a copy of a library that is open for writing, and rewrites it once `between` has run. */
static void rewrite_library_after(void (*between)(void))
{
	int fd = page_file(), original = open(getenv("FIRST_LIBRARY"), O_RDONLY);
	CHECK(sendfile(fd, original, NULL, 1 << 20) > 0);
	void *library = dlopen("./code", RTLD_NOW);
	NEED(library);
	char *answer = dlsym(library, "answer");
	Dl_info place;
	CHECK(dladdr(answer, &place));
	between();
	rewrite_file(fd, answer - (char *)place.dli_fbase, answer);
}

static void go_on_in_a_child(void)
{
	pid_t child = fork();
	if (child)
		_exit(reap(child) != 0);
}

CASE(library_written_by_a_child)
{
	rewrite_library_after(go_on_in_a_child);
}

/* The recorder opens a new cache each time. */
static void forbid_and_allow_rdtsc(void)
{
	NEED(prctl(PR_SET_TSC, PR_TSC_SIGSEGV) == 0 && prctl(PR_SET_TSC, PR_TSC_ENABLE) == 0);
}

CASE(library_written_after_the_cache_is_reopened)
{
	rewrite_library_after(forbid_and_allow_rdtsc);
}

/* Running other new code has the recorder read the mappings, before the writable one is made. */
CASE(second_mapping_of_a_library_that_is_then_closed)
{
	int fd = page_file();
	CHECK(write(fd, "\177ELF", 4) == 4);
	uint8_t *code = view(fd, RX, MAP_PRIVATE), *other = map_pages(1, RWX);
	rewrite_through(other, other);
	uint8_t *writable = view(fd, RW, MAP_SHARED);
	CHECK(close(fd) == 0);
	rewrite_through(writable + 64, code + 64);
}
