#include "server/translate/code_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define ADVICE_COLLAPSE 25
#define IDLE_MOST_COUNT 32
#define IDLE_MOST_BYTES (160 << 20)

/* The file counts against a limit on file size, and going over that would kill us. */
struct error *region_file_size(int fd)
{
	struct rlimit limit;
	if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < REGION_END)
		return error_new("the limit on file size (ulimit -f) is under %d MiB",
				 REGION_END >> 20);
	return ftruncate(fd, REGION_END) < 0 ? error_errno(errno, "cannot size the cache") : NULL;
}

/* Reserves addresses in our own process at which huge pages fit. If this gives MAP_FAILED, the
 * mapping that is then made over it fails too. */
static void *reserve_aligned(size_t size)
{
	uint8_t *hole =
		mmap(NULL, size + HUGE_PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (hole == MAP_FAILED)
		return hole;
	size_t before = -(uintptr_t)hole % HUGE_PAGE_BYTES;
	if (before)
		munmap(hole, before);
	munmap(hole + before + size, HUGE_PAGE_BYTES - before);
	return hole + before;
}

struct code_memory code_memory_map(int fd, cache_offset end)
{
	void *view = mmap(reserve_aligned(end - REGION_CODE), end - REGION_CODE,
			  PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, REGION_CODE);
	return (struct code_memory){view == MAP_FAILED ? NULL : view, end, .fd = -1};
}

struct code_memory code_memory_create(cache_offset end)
{
	const int seals = F_SEAL_FUTURE_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
	int fd = memfd_create("trstub", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	struct error *error = region_file_size(fd);
	error_free(error);
	struct code_memory memory = error ? (struct code_memory){0} : code_memory_map(fd, end);
	if (memory.view && fcntl(fd, F_ADD_SEALS, seals) == 0) {
		memory.fd = fd;
		return memory;
	}
	cleanup_close(&fd);
	code_memory_deinit(&memory);
	return memory;
}

void code_memory_deinit(struct code_memory *memory)
{
	if (memory->view) {
		munmap(memory->view, memory->end - REGION_CODE);
		cleanup_close(&memory->fd);
	}
	memory->view = NULL;
}

struct error *code_memory_grow(struct code_memory *memory, cache_offset end)
{
	void *view = mremap(memory->view, memory->end - REGION_CODE, end - REGION_CODE,
			    MREMAP_MAYMOVE | MREMAP_FIXED, reserve_aligned(end - REGION_CODE));
	if (view == MAP_FAILED)
		return error_errno(errno, "cannot grow the cache");
	memory->view = view;
	memory->end = end;
	return NULL;
}

/* MADV_COLLAPSE works from Linux 6.1 on, whatever the setting for shared memory, provided that one
 * page of each huge one is present. Each call may wait for every CPU, so there is only one. */
void code_memory_make_huge(struct code_memory *memory, cache_offset end)
{
	if (end <= memory->huge_end)
		return;
	size_t from = MAX(memory->huge_end, REGION_CODE) - REGION_CODE;
	memory->huge_end = align_up(end, HUGE_PAGE_BYTES);
	size_t to = memory->huge_end - REGION_CODE;
	for (size_t offset = from; offset < to; offset += HUGE_PAGE_BYTES)
		(void)*(volatile uint8_t *)(memory->view + offset);
	madvise(memory->view + from, to - from, ADVICE_COLLAPSE);
}

static struct code_memory take_at(struct code_pool *pool, size_t index)
{
	struct code_memory memory = pool->idle.items[index];
	vector_remove(&pool->idle, index);
	return memory;
}

/* Memory that has grown is kept for the program that needed it. */
static struct code_memory take_fitting(struct code_pool *pool, uint64_t program)
{
	for (size_t i = pool->idle.count; i-- > 0;)
		if (pool->idle.items[i].program == program &&
		    pool->idle.items[i].end > FIRST_CODE_END)
			return take_at(pool, i);
	for (size_t i = pool->idle.count; i-- > 0;)
		if (pool->idle.items[i].end == FIRST_CODE_END)
			return take_at(pool, i);
	return code_memory_create(FIRST_CODE_END);
}

struct code_memory code_pool_take(struct code_pool *pool, uint64_t program)
{
	struct code_memory memory = take_fitting(pool, program);
	memory.program = program;
	return memory;
}

static size_t idle_bytes(const struct code_pool *pool)
{
	size_t bytes = 0;
	vector_each(memory, &pool->idle)
		bytes += memory->end - REGION_CODE;
	return bytes;
}

void code_pool_give(struct code_pool *pool, struct code_memory *memory)
{
	if (!memory->view || memory->fd < 0)
		return;
	vector_push(&pool->idle, *memory);
	memory->view = NULL;
	while (pool->idle.count > IDLE_MOST_COUNT || idle_bytes(pool) > IDLE_MOST_BYTES) {
		struct code_memory oldest = take_at(pool, 0);
		code_memory_deinit(&oldest);
	}
}

void code_pool_deinit(struct code_pool *pool)
{
	vector_each(memory, &pool->idle)
		code_memory_deinit(memory);
	vector_deinit(&pool->idle);
}
