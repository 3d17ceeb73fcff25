#include "server/translate/region.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <x86intrin.h>

#include "base/auxv.h"
#include "server/process/call_batch.h"
#include "server/process/proc.h"

/* Position-independent programs start just above 0x5555 << 32. What lies below them, down to
 * 0x5500 << 32, is the program's own under every sanitizer, and the kernel puts nothing there. */
#define RINGS_TOP UINT64_C(0x555000000000)
#define DEFAULT_BASE UINT64_C(0x555100000000)
#define PROGRAMS_END UINT64_C(0x568000000000)
/* The region lies near enough for rip-relative operands to reach the program, and too far for a
 * wild index to reach the region. */
#define DISTANCE_BELOW_PROGRAM (UINT64_C(1) << 30)
/* If the program has taken all of those addresses, we go here, far from its heap and libraries. */
#define FALLBACK_BASE UINT64_C(0x6f0000000000)
/* Later threads get no views of their rings, since a process can have only so many mappings. */
#define VIEWED_SLOTS 16
#define PLACES_TO_TRY 64
#define NO_FD UINT64_MAX

#define INJECT(injector, result, number, ...)                                                      \
	error_wrap(seccomp_inject((injector).filters, (injector).thread, result, number,           \
				  (const uint64_t[6]){__VA_ARGS__}),                               \
		   "%s", &#number[strlen("SYS_")])

static address_t preferred_base(struct thread *thread)
{
	CLEANUP(buffer_deinit) struct buffer auxv = {0};
	error_free(proc_read(thread_tid(thread), "auxv", &auxv));
	address_t headers = auxv_get(bytes_of(&auxv), AT_PHDR);
	if (range_contains((struct range){DEFAULT_BASE, PROGRAMS_END}, headers))
		return align_down(headers - DISTANCE_BELOW_PROGRAM, REGION_END);
	return DEFAULT_BASE;
}

static struct error *map_whole(struct injector injector, struct range range, int protection,
			       int flags, uint64_t fd, uint64_t offset)
{
	uint64_t got, size = range.end - range.begin;
	TRY(INJECT(injector, &got, SYS_mmap, range.begin, size, protection, flags, fd, offset));
	if (got == range.begin)
		return NULL;
	/* An old kernel took the address as a hint. */
	TRY(INJECT(injector, NULL, SYS_munmap, got, size));
	return error_errno(EEXIST, "mmap");
}

/* After mlockall, a new mapping is filled and locked, and fails if that passes the limit. So it
 * starts as one page, which is unlocked and then grown. Shared anonymous memory cannot grow, and is
 * only kept from being filled. */
static struct error *map_unlocked(struct injector injector, struct range range, int protection,
				  int flags, uint64_t fd, uint64_t offset)
{
	uint64_t size = range.end - range.begin;
	bool grows = !(flags & MAP_SHARED && flags & MAP_ANONYMOUS);
	struct range first = grows ? range_sized(range.begin, PAGE_BYTES) : range;
	if (flags & MAP_FIXED)
		TRY(INJECT(injector, NULL, SYS_munmap, range.begin, size));
	TRY(map_whole(injector, first, grows ? protection : PROT_NONE, flags, fd, offset));
	struct error *error =
		INJECT(injector, NULL, SYS_munlock, first.begin, first.end - first.begin);
	if (!error)
		error = grows ? INJECT(injector, NULL, SYS_mremap, range.begin, PAGE_BYTES, size)
			      : INJECT(injector, NULL, SYS_mprotect, range.begin, size, protection);
	if (error)
		error_free(
			INJECT(injector, NULL, SYS_munmap, first.begin, first.end - first.begin));
	if (error && error->number == ENOMEM) /* Something may lie in the way. */
		error->number = EEXIST;
	return error;
}

static struct error *map(const struct shared_region *region, struct injector injector,
			 struct range range, int protection, int flags, uint64_t fd,
			 uint64_t offset)
{
	return (region->locks_future ? map_unlocked : map_whole)(injector, range, protection, flags,
								 fd, offset);
}

/* Maps anonymous memory at `*address`, or at the first free place `step` lower each time. */
static struct error *claim(const struct shared_region *region, struct injector injector,
			   address_t *address, uint64_t size, uint64_t step, int sharing)
{
	for (int tries = 0; tries < (step ? 2 * PLACES_TO_TRY : 1); tries++, *address -= step) {
		if (tries == PLACES_TO_TRY)
			*address = align_down(FALLBACK_BASE, step);
		if (range_overlaps(range_sized(*address, MAX(size, step)), region->avoid))
			continue;
		struct error *error = map(
			region, injector, range_sized(*address, size), PROT_READ | PROT_WRITE,
			sharing | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, NO_FD, 0);
		if (!error || error->number != EEXIST)
			return error;
		error_free(error);
	}
	return error_new("there is no room in its address space");
}

/* Keeps a mapping out of forked children and out of the kernel's cores. */
static struct error *hide(struct injector injector, address_t address, uint64_t size)
{
	TRY(INJECT(injector, NULL, SYS_madvise, address, size, MADV_DONTFORK));
	return INJECT(injector, NULL, SYS_madvise, address, size, MADV_DONTDUMP);
}

static uint8_t *map_data(int fd)
{
	void *view = mmap(NULL, REGION_CODE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	return view == MAP_FAILED ? NULL : view;
}

static struct error *map_views(struct shared_region *region, pid_t tid, uint64_t remote_fd)
{
	char name[32];
	snprintf(name, sizeof(name), "fd/%d", (int)remote_fd);
	AUTO_CLOSE int fd = proc_open(tid, name, O_RDWR);
	if (fd < 0)
		return error_errno(errno, "cannot open /proc/%d/%s", tid, name);
	TRY(region_file_size(fd));
	region->data = map_data(fd);
	region->code = code_memory_map(fd, region->code.end);
	return region->data && region->code.view ? NULL
						 : error_errno(errno, "cannot map the cache");
}

static struct error *map_file(struct shared_region *region, struct injector injector, uint64_t fd)
{
	TRY(map_views(region, thread_tid(injector.thread), fd));
	TRY(map(region, injector, range_sized(region->base.value, REGION_CODE),
		PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0));
	return map(region, injector,
		   range_sized(region->base.value + REGION_CODE, region->code.end - REGION_CODE),
		   PROT_READ | PROT_EXEC, MAP_SHARED | MAP_FIXED, fd, REGION_CODE);
}

/* Here the program makes the file, since it may be unable to open one of ours. The descriptor is
 * closed before any of its threads runs. */
static struct error *share_file(struct shared_region *region, struct injector injector)
{
	uint64_t fd;
	TRY(INJECT(injector, &fd, SYS_memfd_create, region->base.value, MFD_CLOEXEC));
	struct error *error = map_file(region, injector, fd);
	error_free(INJECT(injector, NULL, SYS_close, fd));
	return error;
}

static void drop_views(struct shared_region *region)
{
	if (region->data)
		munmap(region->data, REGION_CODE);
	region->data = NULL;
	code_memory_deinit(&region->code);
}

static struct error *attach_segment(struct shared_region *region, struct injector injector, int id)
{
	TRY(INJECT(injector, NULL, SYS_munmap, region->base.value, region->code.end));
	TRY(INJECT(injector, NULL, SYS_shmat, id, region->base.value, SHM_EXEC));
	if (region->code.end < REGION_END)
		TRY(INJECT(injector, NULL, SYS_munmap, region->base.value + region->code.end,
			   REGION_END - region->code.end));
	/* In another IPC namespace the id may name some other segment. */
	uint64_t *token = (uint64_t *)(region->data + REGION_CLIENT), seen = 0;
	uint64_t written = *token = __rdtsc();
	process_read(thread_process(injector.thread), region->base.value + REGION_CLIENT, &seen,
		     sizeof(seen));
	*token = 0;
	if (seen != written)
		return error_new("it does not see our shared memory");
	TRY(INJECT(injector, NULL, SYS_mprotect, region->base.value, REGION_CODE,
		   PROT_READ | PROT_WRITE));
	return INJECT(injector, NULL, SYS_mprotect, region->base.value + REGION_CODE,
		      region->code.end - REGION_CODE, PROT_READ | PROT_EXEC);
}

/* System V memory needs no descriptor, and no limit on file size applies to it. */
static struct error *share_segment(struct shared_region *region, struct injector injector)
{
	int id = shmget(IPC_PRIVATE, REGION_END, SHM_NORESERVE | S_IRWXU);
	uint8_t *view = shmat(id, NULL, 0);
	int cause = errno;
	shmctl(id, IPC_RMID, NULL); /* Linux still lets it be attached */
	if (view == MAP_FAILED)
		return error_errno(cause, "cannot make shared memory");
	if (region->code.end < REGION_END)
		munmap(view + region->code.end, REGION_END - region->code.end);
	region->data = view;
	region->code = (struct code_memory){view + REGION_CODE, region->code.end, .fd = -1};
	return attach_segment(region, injector, id);
}

static struct error *share(struct shared_region *region, struct injector injector)
{
	static const char name[] = "trstub";
	struct space *space = process_space(thread_process(injector.thread));
	if (!space ||
	    pwrite(space_memory_fd(space), name, sizeof(name), (off_t)region->base.value) < 0)
		return error_errno(errno, "cannot write to its memory");
	struct error *error = share_file(region, injector);
	if (error) {
		drop_views(region);
		struct error *second = share_segment(region, injector);
		error_free(second ? second : error);
		if (second)
			return error;
	}
	return hide(injector, region->base.value, region->code.end);
}

static struct range ring_range(const struct shared_region *region, cache_address ring)
{
	return range_sized(ring.value, region->ring_bytes + RING_OVERRUN);
}

static void unmap(struct injector injector, struct range range)
{
	error_free(INJECT(injector, NULL, SYS_munmap, range.begin, range.end - range.begin));
}

/* Most processes have nothing in the way at the first addresses that we try, and nothing that
 * forbids a call. There, one batch of calls does what would otherwise take a score of stops. */
static bool may_batch(const struct shared_region *region, struct injector injector)
{
	return !injector.filters && !region->locks_future && !region->avoid.end;
}

/* Folding clears the eight address bits above the ring's size, so rings lie 256 sizes apart. */
static cache_address next_ring(const struct shared_region *region)
{
	return (cache_address){region->next_ring - (region->ring_bytes << 8)};
}

static struct batched_call batched_map(struct range range, int protection, int flags, uint64_t fd,
				       uint64_t offset)
{
	return (struct batched_call){SYS_mmap,
				     range.begin,
				     {range.begin, range.end - range.begin, protection,
				      flags | MAP_SHARED | MAP_FIXED_NOREPLACE, fd, offset}};
}

/* These calls do what `hide` does. */
#define BATCHED_HIDE(range)                                                                        \
	{SYS_madvise, 0, {(range).begin, (range).end - (range).begin, MADV_DONTFORK}},             \
	{                                                                                          \
		SYS_madvise, 0,                                                                    \
		{                                                                                  \
			(range).begin, (range).end - (range).begin, MADV_DONTDUMP                  \
		}                                                                                  \
	}

/* These calls do what map_ring_stepwise does. */
#define BATCHED_RING(ring)                                                                         \
	batched_map(ring, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | MAP_NORESERVE, NO_FD, 0),        \
		BATCHED_HIDE(ring),                                                                \
	{                                                                                          \
		SYS_mremap, (ring).end - RING_OVERRUN,                                             \
		{                                                                                  \
			(ring).begin, 0, RING_OVERRUN, MREMAP_MAYMOVE | MREMAP_FIXED,              \
				(ring).end - RING_OVERRUN                                          \
		}                                                                                  \
	}

/* Takes back the mappings of a batch. An old kernel may have put the last one elsewhere. */
static void undo_batch(struct injector injector, const struct batched_call *calls, size_t count,
		       struct batch_outcome outcome)
{
	for (size_t i = 0; i < count && i <= outcome.done; i++) {
		int64_t address =
			i < outcome.done ? (int64_t)calls[i].expected : outcome.next_result;
		if (calls[i].number == SYS_mmap && address >= 0)
			unmap(injector, range_sized(address, calls[i].arguments[1]));
	}
}

/* Returns false, with nothing left mapped or open, if any call fails. */
static bool run_batch(struct injector injector, const struct batched_call *calls, size_t count,
		      struct bytes text)
{
	struct batch_outcome outcome = thread_inject_batch(injector.thread, calls, count, text);
	if (outcome.descriptor >= 0)
		error_free(INJECT(injector, NULL, SYS_close, outcome.descriptor));
	if (outcome.done < count)
		undo_batch(injector, calls, count, outcome);
	return outcome.done == count;
}

/* Whether a name means to the thread what it does to us. */
static bool has_our_root(pid_t tid)
{
	char path[32];
	struct statx ours, its;
	const unsigned wanted = STATX_INO | STATX_MNT_ID;
	snprintf(path, sizeof(path), "/proc/%d/root", tid);
	return statx(AT_FDCWD, "/", AT_STATX_DONT_SYNC, wanted, &ours) == 0 &&
	       statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, wanted, &its) == 0 &&
	       (ours.stx_mask & its.stx_mask & wanted) == wanted &&
	       ours.stx_mnt_id == its.stx_mnt_id && ours.stx_ino == its.stx_ino;
}

static uint64_t inode_of_program(pid_t tid)
{
	char path[32];
	struct statx status;
	snprintf(path, sizeof(path), "/proc/%d/exe", tid);
	return statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_INO, &status) == 0 ? status.stx_ino
										  : 0;
}

/* These calls map one of our files, whose name is at `name` in the batch's text. */
#define BATCHED_FILE(name, access, range, protection, offset)                                      \
	{SYS_openat, BATCH_DESCRIPTOR, {AT_FDCWD, BATCH_TEXT(name), (access) | O_CLOEXEC}},        \
		batched_map(range, protection, 0, BATCH_DESCRIPTOR, offset),                       \
	{                                                                                          \
		SYS_close, 0,                                                                      \
		{                                                                                  \
			BATCH_DESCRIPTOR                                                           \
		}                                                                                  \
	}

/* Has the program map the region's two files, and its first ring. */
static bool map_by_batch(struct shared_region *region, struct injector injector, int data_fd)
{
	const struct range whole = range_sized(region->base.value, region->code.end),
			   data = range_sized(whole.begin, REGION_CODE),
			   code = {data.end, whole.end},
			   ring = ring_range(region, next_ring(region));
	char names[2][32] = {0};
	snprintf(names[0], sizeof(*names), "/proc/%d/fd/%d", getpid(), data_fd);
	snprintf(names[1], sizeof(*names), "/proc/%d/fd/%d", getpid(), region->code.fd);
	const struct batched_call calls[] = {
		BATCHED_FILE(0, O_RDWR, data, PROT_READ | PROT_WRITE, 0),
		BATCHED_FILE(sizeof(*names), O_RDONLY, code, PROT_READ | PROT_EXEC, REGION_CODE),
		BATCHED_HIDE(whole),
		BATCHED_RING(ring),
	};
	if (!run_batch(injector, calls, ARRAY_SIZE(calls),
		       (struct bytes){(uint8_t *)names, sizeof(names)}))
		return false;
	region->next_ring = region->ready_ring.value = ring.begin;
	return true;
}

/* Makes the region of files of ours, so that its code can come from a pool, unless that is NULL.
 * Returns false, with nothing changed, if that fails, as it does for a program of another user. */
static bool create_by_batch(struct shared_region *region, struct injector injector,
			    struct code_pool *pool)
{
	pid_t tid = thread_tid(injector.thread);
	if (!thread_may_batch(injector.thread) || !has_our_root(tid))
		return false;
	AUTO_CLOSE int data_fd = memfd_create("trstub", MFD_CLOEXEC);
	struct error *error = region_file_size(data_fd);
	error_free(error);
	if (error)
		return false;
	cache_offset end = region->code.end;
	region->data = map_data(data_fd);
	region->code = pool ? code_pool_take(pool, inode_of_program(tid)) : code_memory_create(end);
	if (region->data && region->code.view && map_by_batch(region, injector, data_fd))
		return true;
	drop_views(region);
	region->code.end = end;
	return false;
}

struct error *region_create(struct shared_region *region, struct injector injector,
			    const struct shared_region *like, struct region_options options)
{
	*region = (struct shared_region){
		.base.value = like ? like->base.value : preferred_base(injector.thread),
		.code.end = like ? like->code.end : FIRST_CODE_END,
		.ring_bytes = options.ring_bytes,
		.next_ring = align_down(RINGS_TOP, options.ring_bytes << 8),
		.avoid = options.avoid,
		.locks_future = options.locks_future,
	};
	if (may_batch(region, injector) &&
	    create_by_batch(region, injector, like ? NULL : options.pool))
		return NULL;
	TRY(claim(region, injector, &region->base.value, region->code.end,
		  like ? 0 : 16 * (uint64_t)REGION_END, MAP_PRIVATE));
	struct error *error = share(region, injector);
	if (error) {
		region_unmap(region, injector);
		region_deinit(region);
	}
	return error;
}

void region_list(const struct shared_region *region, range_list *ranges)
{
	vector_push(ranges, range_sized(region->base.value, region->code.end));
	if (region->ready_ring.value)
		vector_push(ranges, ring_range(region, region->ready_ring));
	vector_each(slot, &region->slots) {
		vector_push(ranges, ring_range(region, slot->ring));
		if (slot->spare_ring.value)
			vector_push(ranges, ring_range(region, slot->spare_ring));
		if (slot->workspace.value)
			vector_push(ranges, ring_range(region, slot->workspace));
	}
}

void region_unmap(struct shared_region *region, struct injector injector)
{
	AUTO_VECTOR range_list ranges = {0};
	region_list(region, &ranges);
	vector_each(range, &ranges)
		unmap(injector, *range);
}

void region_deinit(struct shared_region *region)
{
	drop_views(region);
	vector_each(slot, &region->slots) {
		for (size_t i = 0; i < MAX_CLIENTS; i++)
			free(slot->client_data[i]);
		if (slot->ring_view)
			munmap((void *)MIN(slot->ring_view, slot->spare_view),
			       2 * (region->ring_bytes + RING_OVERRUN));
	}
	vector_deinit(&region->slots);
	*region = (struct shared_region){0};
}

struct error *region_grow_program(struct shared_region *region, struct injector injector,
				  cache_offset end)
{
	return INJECT(injector, NULL, SYS_mremap, region->base.value + REGION_CODE,
		      region->code.end - REGION_CODE, end - REGION_CODE);
}

/* With an old size of 0, mremap maps the same shared pages a second time. It counts them against a
 * limit on address space before it takes away those that they replace. */
static struct error *map_again(struct injector injector, address_t ring, uint64_t size)
{
	for (bool made_room = false;; made_room = true) {
		struct error *error = INJECT(injector, NULL, SYS_mremap, ring, 0, RING_OVERRUN,
					     MREMAP_MAYMOVE | MREMAP_FIXED, ring + size);
		if (!error || error->number != ENOMEM || made_room)
			return error;
		error_free(error);
		unmap(injector, range_sized(ring + size, RING_OVERRUN));
	}
}

static struct error *map_ring_stepwise(const struct shared_region *region, struct injector injector,
				       cache_address *ring)
{
	uint64_t size = region->ring_bytes;
	TRY(claim(region, injector, &ring->value, size + RING_OVERRUN, size << 8, MAP_SHARED));
	struct error *error = hide(injector, ring->value, size + RING_OVERRUN);
	if (!error)
		error = map_again(injector, ring->value, size);
	if (error)
		unmap(injector, ring_range(region, *ring));
	return error;
}

static bool map_ring_by_batch(struct injector injector, struct range ring)
{
	const struct batched_call calls[] = {BATCHED_RING(ring)};
	return run_batch(injector, calls, ARRAY_SIZE(calls), (struct bytes){0});
}

struct error *region_map_ring(struct shared_region *region, struct injector injector,
			      cache_address *ring)
{
	if (region->slots.count == MAX_SLOTS)
		return error_new("it has more than %d threads", MAX_SLOTS);
	*ring = region->ready_ring;
	region->ready_ring.value = 0;
	if (ring->value)
		return NULL;
	*ring = next_ring(region);
	if (!may_batch(region, injector) || !map_ring_by_batch(injector, ring_range(region, *ring)))
		TRY(map_ring_stepwise(region, injector, ring));
	region->next_ring = ring->value;
	return NULL;
}

/* A ring that is drained never wraps, so its start need not be mapped again after its end. */
bool region_map_viewed_rings(struct shared_region *region, struct injector injector,
			     struct thread_slot *slot)
{
	if (region->slots.count >= VIEWED_SLOTS || !may_batch(region, injector) ||
	    !thread_may_batch(injector.thread) || !has_our_root(thread_tid(injector.thread)))
		return false;
	const size_t size = region->ring_bytes + RING_OVERRUN;
	AUTO_CLOSE int fd = memfd_create("trstub", MFD_CLOEXEC);
	struct error *error = region_file_size(fd);
	error_free(error);
	uint8_t *view = error ? MAP_FAILED : mmap(NULL, 2 * size, PROT_READ, MAP_SHARED, fd, 0);
	if (view == MAP_FAILED)
		return false;
	const struct range ring = ring_range(region, next_ring(region)),
			   spare = range_sized(ring.begin - (region->ring_bytes << 8), size);
	char name[32] = {0};
	snprintf(name, sizeof(name), "/proc/%d/fd/%d", getpid(), fd);
	const struct batched_call calls[] = {
		BATCHED_FILE(0, O_RDWR, ring, PROT_READ | PROT_WRITE, 0),
		BATCHED_FILE(0, O_RDWR, spare, PROT_READ | PROT_WRITE, size),
		BATCHED_HIDE(ring),
		BATCHED_HIDE(spare),
	};
	if (!run_batch(injector, calls, ARRAY_SIZE(calls),
		       (struct bytes){(uint8_t *)name, sizeof(name)})) {
		munmap(view, 2 * size);
		return false;
	}
	*slot = (struct thread_slot){
		{ring.begin}, {spare.begin}, view, view + size, .workspace = slot->workspace};
	region->next_ring = spare.begin;
	return true;
}

bool region_overlaps(const struct shared_region *region, struct range range)
{
	if (range_overlaps(range, range_sized(region->base.value, region->code.end)) ||
	    (region->ready_ring.value &&
	     range_overlaps(range, ring_range(region, region->ready_ring))))
		return true;
	if (range.begin >=
	    FALLBACK_BASE + (region->ring_bytes << 8)) /* Most mappings lie above every ring. */
		return false;
	vector_each(slot, &region->slots)
		if (range_overlaps(range, ring_range(region, slot->ring)) ||
		    (slot->spare_ring.value &&
		     range_overlaps(range, ring_range(region, slot->spare_ring))) ||
		    (slot->workspace.value &&
		     range_overlaps(range, ring_range(region, slot->workspace))))
			return true;
	return false;
}
