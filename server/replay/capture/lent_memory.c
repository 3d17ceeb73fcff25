/* Finding what the child of a vfork, or of posix_spawn, has written to the memory that it borrowed.
 * The child is not captured, so the pages are hashed before it runs and again when it has gone. */
#include <fcntl.h>
#include <sys/uio.h>
#include <xxhash.h>

#include "server/process/pagemap.h"
#include "server/replay/capture/internal.h"

#define READ_PAGES 32

/* A page that cannot be read gets the hash 0, which counts as changed. */
static void hash_run(pid_t tid, struct range run, hashed_pages *pages)
{
	uint8_t bytes[READ_PAGES * PAGE_BYTES];
	for (address_t at = run.begin; at < run.end; at += sizeof(bytes)) {
		size_t size = MIN(run.end - at, sizeof(bytes));
		ssize_t got = process_vm_readv(tid, &(struct iovec){bytes, size}, 1,
					       &(struct iovec){(void *)at, size}, 1, 0);
		for (size_t i = 0; i < size; i += PAGE_BYTES)
			vector_push(pages,
				    (struct hashed_page){
					    at + i, (ssize_t)(i + PAGE_BYTES) <= got
							    ? XXH3_64bits(bytes + i, PAGE_BYTES)
							    : 0});
	}
}

/* Hashes the pages that can be written and have been touched. Returns false if it cannot. */
static bool hash_memory(const struct capture *capture, pid_t tid, hashed_pages *pages)
{
	struct process *process = tracer_find_process(capture->capturer->tracer, capture->pid);
	CLEANUP(mapping_list_deinit) struct mapping_list maps = {0};
	AUTO_CLOSE int pagemap = proc_open(tid, "pagemap", O_RDONLY);
	AUTO_VECTOR range_set touched = {0};
	error_free(mapping_list_read(&maps, space_maps_fd(capture->space)));
	vector_each(mapping, &maps.all)
		if (mapping->writable && !owned_by_recorder(process, mapping) &&
		    !range_set_overlaps(&capture->shared, mapping->range) &&
		    !pagemap_find_mapped(pagemap, mapping->range, &touched))
			return false;
	vector_each(run, &touched)
		hash_run(tid, *run, pages);
	return maps.all.count;
}

void lent_memory_begin(struct capture *capture, pid_t tid)
{
	struct lent_memory lent = {tid};
	if (hash_memory(capture, tid, &lent.pages))
		vector_push(&capture->lent, lent);
	else
		vector_deinit(&lent.pages);
}

static void find_changes(const hashed_pages *before, const hashed_pages *after, range_set *changed)
{
	size_t next = 0;
	vector_each(page, after) {
		while (next < before->count && before->items[next].address < page->address)
			next++;
		if (!page->hash || next == before->count ||
		    memcmp(&before->items[next], page, sizeof(*page)) != 0)
			range_set_add(changed, range_sized(page->address, PAGE_BYTES));
	}
}

bool lent_memory_end(struct capture *capture, pid_t tid)
{
	size_t index = 0;
	while (index < capture->lent.count && capture->lent.items[index].tid != tid)
		index++;
	if (index == capture->lent.count)
		return false;
	AUTO_VECTOR hashed_pages before = capture->lent.items[index].pages;
	AUTO_VECTOR hashed_pages after = {0};
	AUTO_VECTOR range_set changed = {0};
	vector_remove(&capture->lent, index);
	if (!hash_memory(capture, tid, &after))
		return false;
	find_changes(&before, &after, &changed);
	if (snapshots_any_undumpable(capture, &changed))
		return false;
	vector_each(range, &changed)
		vector_push(&capture->changed, (struct changed_memory){*range});
	return true;
}

void lent_memory_deinit(struct capture *capture)
{
	vector_each(lent, &capture->lent)
		vector_deinit(&lent->pages);
	vector_deinit(&capture->lent);
}
