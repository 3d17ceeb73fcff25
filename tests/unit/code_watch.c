/* A round of the code watch, on the memory of a real process. */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "server/translate/cache.h"
#include "tests/unit/unit.h"

/* A child that waits, and a cache that has read code from one page of it. */
struct watched {
	pid_t pid;
	address_t page;
	struct cache cache;
};

static int start(void **state)
{
	struct watched *watched = *state = xcalloc(1, sizeof(*watched));
	uint8_t *page =
		mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memset(page, 0x90, PAGE_BYTES);
	mprotect(page, PAGE_BYTES, PROT_READ | PROT_EXEC);
	watched->page = (uintptr_t)page;
	watched->pid = fork();
	while (!watched->pid)
		pause();
	munmap(page, PAGE_BYTES);

	struct program_code *program = &watched->cache.program;
	program_code_init(program, proc_open(watched->pid, "mem", O_RDWR),
			  proc_open(watched->pid, "maps", O_RDONLY));
	program->tid = watched->pid;
	struct code_area area;
	return !program_code_find(program, watched->page, true, &area) ||
	       !program_code_matches(program, &area, watched->page,
				     (struct bytes){(const uint8_t *)"\x90", 1});
}

static void end_process(struct watched *watched)
{
	if (watched->pid && kill(watched->pid, SIGKILL) == 0)
		waitpid(watched->pid, NULL, 0);
	watched->pid = 0;
}

static int finish(void **state)
{
	struct watched *watched = *state;
	end_process(watched);
	close(watched->cache.program.memory_fd);
	close(watched->cache.program.maps_fd);
	cache_deinit(&watched->cache);
	free(watched);
	return 0;
}

/* The watch forgets a page's hash when it drops the page's code. */
static bool round_keeps_code(struct watched *watched)
{
	code_watch_round(&watched->cache);
	return map_get(&watched->cache.program.hashes, watched->page);
}

static void a_page_is_dropped_once_it_has_changed(void **state)
{
	struct watched *watched = *state;
	assert_true(round_keeps_code(watched));
	assert_int_equal(
		pwrite(watched->cache.program.memory_fd, "\xc3", 1, (off_t)watched->page + 9), 1);
	assert_false(round_keeps_code(watched));
}

static void a_page_that_cannot_be_read_is_dropped(void **state)
{
	struct watched *watched = *state;
	struct program_code *program = &watched->cache.program;
	uint64_t hash = map_get(&program->hashes, watched->page);
	watched->page = PAGE_BYTES; /* Nothing is ever mapped so low. */
	vector_push(&program->areas, (struct code_area){range_sized(watched->page, PAGE_BYTES)});
	map_put(&program->hashes, watched->page, hash);
	assert_false(round_keeps_code(watched));
}

/* Dropping code would take each image apart, for a process that will never run again. */
static void the_end_of_the_process_is_no_change(void **state)
{
	struct watched *watched = *state;
	end_process(watched);
	assert_true(round_keeps_code(watched));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(a_page_is_dropped_once_it_has_changed, start,
						finish),
		cmocka_unit_test_setup_teardown(a_page_that_cannot_be_read_is_dropped, start,
						finish),
		cmocka_unit_test_setup_teardown(the_end_of_the_process_is_no_change, start, finish),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
