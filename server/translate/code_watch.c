#include "server/translate/code_watch.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/sorted.h"
#include "server/process/pagemap.h"
#include "server/translate/blocked_threads.h"
#include "server/translate/file_version.h"

#define ROUND_INTERVAL (NANOSECONDS_PER_SECOND / 20)
#define OVERDUE (ROUND_INTERVAL * 3 / 2)
#define IDLE_ROUNDS 20

/* One read of the pagemap covers at most this many pages, with no longer gap than this. */
#define RUN_PAGES 512
#define RUN_GAP 16

/* Reading a page costs twenty times as much as asking whether it is still its file's. So a page is
 * read only if the process has its own copy, or if its file may have been written. */
struct round {
	struct cache *cache;
	pid_t tid;
	int pagemap_fd;
	uint64_t program_inode; /* The kernel lets nobody write to a running program's file. */
	struct code_area area;
	bool file_is_suspect;
};

static bool stat_in_proc(pid_t tid, const char *link, const char *path, struct statx *status)
{
	AUTO_FREE char *whole = xasprintf("/proc/%d/%s%s", tid, link, path);
	return statx(AT_FDCWD, whole, AT_STATX_DONT_SYNC, STATX_INO | STATX_CTIME, status) == 0;
}

static bool file_may_have_changed(const struct round *round)
{
	const struct cache *cache = round->cache;
	struct statx status;
	if (!round->area.inode || round->area.inode == round->program_inode)
		return false;
	vector_each(mapping, &cache->program.maps.all)
		if (mapping->inode == round->area.inode)
			return !stat_in_proc(round->tid, "root", mapping->name, &status) ||
			       status.stx_ino != mapping->inode ||
			       status.stx_ctime.tv_sec > cache->program.began - FILE_SETTLES;
	return true;
}

static void look_at_page(const struct round *round, address_t page, uint64_t entry)
{
	struct program_code *program = &round->cache->program;
	uint64_t kept = map_get(&program->hashes, page);
	bool is_private = entry & PAGE_IN_USE && !(entry & PAGE_OF_FILE);
	/* A write would have brought a page back from swap. */
	if (kept & HASH_PRIVATE ? entry & PAGE_SWAPPED : !is_private && !round->file_is_suspect)
		return;
	uint8_t bytes[PAGE_BYTES];
	ssize_t got = pread(program->memory_fd, bytes, PAGE_BYTES, (off_t)page);
	if (!got) /* The process has just ended; a page that is only missing gives an error. */
		return;
	uint64_t hash = got == PAGE_BYTES ? program_code_hash(bytes) : 0;
	if (hash == (kept & ~(uint64_t)HASH_PRIVATE)) {
		map_put(&program->hashes, page, hash | (is_private ? HASH_PRIVATE : 0));
		return;
	}
	cache_invalidate(round->cache, range_sized(page, PAGE_BYTES));
	map_remove(&program->hashes, page);
}

/* Looks at the first of some pages, and at those close after it. Returns how many that was. */
static size_t look_at_run(struct round *round, const address_t *pages, size_t count)
{
	if (!range_contains(round->area.range, pages[0])) {
		if (!program_code_find(&round->cache->program, pages[0], false, &round->area))
			return 1;
		round->file_is_suspect = file_may_have_changed(round);
	}
	size_t taken = 1;
	while (taken < count && pages[taken] < round->area.range.end &&
	       (pages[taken] - pages[0]) / PAGE_BYTES < RUN_PAGES &&
	       (pages[taken] - pages[taken - 1]) / PAGE_BYTES <= RUN_GAP)
		taken++;
	uint64_t entries[RUN_PAGES];
	size_t size = ((pages[taken - 1] - pages[0]) / PAGE_BYTES + 1) * sizeof(*entries);
	bool known = pread(round->pagemap_fd, entries, size,
			   (off_t)(pages[0] / PAGE_BYTES * sizeof(*entries))) == (ssize_t)size;
	for (size_t i = 0; i < taken; i++)
		look_at_page(round, pages[i],
			     known ? entries[(pages[i] - pages[0]) / PAGE_BYTES] : PAGE_PRESENT);
	return taken;
}

/* The list still holds if no page has been added, and their number is the same. */
static void list_pages(struct code_watch *watch, const struct program_code *program)
{
	const struct map *hashes = &program->hashes;
	if (watch->pages_added == program->pages_added && watch->pages.count == hashes->count)
		return;
	watch->pages_added = program->pages_added;
	watch->pages.count = 0;
	for (size_t i = 0; i < hashes->capacity; i++)
		if (hashes->slots[i].value)
			vector_push(&watch->pages, hashes->slots[i].key);
	SORT_BY_ADDRESS(&watch->pages);
}

static void look_at_all(struct cache *cache, pid_t tid)
{
	const struct code_watch *watch = &cache->watch;
	if (cache->program.all_fixed)
		return;
	list_pages(&cache->watch, &cache->program);
	if (!watch->pages.count)
		return;

	AUTO_FREE char *path = xasprintf("/proc/%d/pagemap", tid);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct statx program;
	struct round round = {cache, tid, fd,
			      stat_in_proc(tid, "exe", "", &program) ? program.stx_ino : 0};
	for (size_t done = 0; done < watch->pages.count;)
		done += look_at_run(&round, watch->pages.items + done, watch->pages.count - done);
}

void code_watch_round(struct cache *cache)
{
	struct code_watch *watch = &cache->watch;
	uint64_t activity = 0;
	pid_t tid = 0;
	vector_each(slot, &cache->region.slots) {
		const struct thread_context *context = slot_context(&cache->region, slot);
		activity += context->stamp + context->ring_pointer.value;
		tid = slot->thread && !tid ? slot->tid : tid;
	}
	watch->last_round = clock_nanoseconds();
	watch->idle_rounds = activity == watch->activity ? watch->idle_rounds + 1 : 0;
	watch->activity = activity;
	look_at_all(cache, tid);
	watch->resting = watch->idle_rounds >= IDLE_ROUNDS && blocked_threads_recall(cache);
}

uint64_t code_watch_deadline(const struct code_watch *watch)
{
	return watch->resting ? UINT64_MAX : watch->last_round + ROUND_INTERVAL;
}

bool code_watch_wake(struct cache *cache)
{
	struct code_watch *watch = &cache->watch;
	bool rested = watch->resting;
	watch->resting = false;
	watch->idle_rounds = 0;
	if (clock_nanoseconds() - watch->last_round >= OVERDUE)
		code_watch_round(cache);
	return rested;
}
