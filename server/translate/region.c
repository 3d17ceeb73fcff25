#include "server/translate/region.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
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
#define PLACES_TO_TRY 64
#define FIRST_CODE_BYTES (4 << 20)
#define ADVICE_COLLAPSE 25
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

/* The file counts against a limit on file size, and going over that would kill us. */
static struct error *size_file(int fd)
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
	munmap(hole, before);
	munmap(hole + before + size, HUGE_PAGE_BYTES - before);
	return hole + before;
}

static uint8_t *map_view(int fd, cache_offset begin, cache_offset end)
{
	void *view = mmap(reserve_aligned(end - begin), end - begin, PROT_READ | PROT_WRITE,
			  MAP_SHARED | MAP_FIXED, fd, begin);
	return view == MAP_FAILED ? NULL : view;
}

static struct error *map_views(struct shared_region *region, pid_t tid, uint64_t remote_fd)
{
	char name[32];
	snprintf(name, sizeof(name), "fd/%d", (int)remote_fd);
	AUTO_CLOSE int fd = proc_open(tid, name, O_RDWR);
	if (fd < 0)
		return error_errno(errno, "cannot open /proc/%d/%s", tid, name);
	TRY(size_file(fd));
	region->data = map_view(fd, 0, REGION_CODE);
	region->code = map_view(fd, REGION_CODE, region->end);
	return region->data && region->code ? NULL : error_errno(errno, "cannot map the cache");
}

static struct error *map_file(struct shared_region *region, struct injector injector, uint64_t fd)
{
	TRY(map_views(region, thread_tid(injector.thread), fd));
	TRY(map(region, injector, range_sized(region->base.value, REGION_CODE),
		PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0));
	return map(region, injector,
		   range_sized(region->base.value + REGION_CODE, region->end - REGION_CODE),
		   PROT_READ | PROT_EXEC, MAP_SHARED | MAP_FIXED, fd, REGION_CODE);
}

/* The program makes the file, since it may be unable to open one of ours. The descriptor is closed
 * before any of its threads runs. */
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
	if (region->code)
		munmap(region->code, region->end - REGION_CODE);
	region->data = region->code = NULL;
}

static struct error *attach_segment(struct shared_region *region, struct injector injector, int id)
{
	TRY(INJECT(injector, NULL, SYS_munmap, region->base.value, region->end));
	TRY(INJECT(injector, NULL, SYS_shmat, id, region->base.value, SHM_EXEC));
	if (region->end < REGION_END)
		TRY(INJECT(injector, NULL, SYS_munmap, region->base.value + region->end,
			   REGION_END - region->end));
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
		      region->end - REGION_CODE, PROT_READ | PROT_EXEC);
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
	if (region->end < REGION_END)
		munmap(view + region->end, REGION_END - region->end);
	region->data = view;
	region->code = view + REGION_CODE;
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
	return hide(injector, region->base.value, region->end);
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

static void close_in_program(struct injector injector, int fd)
{
	const struct batched_call call = {SYS_close, 0, {fd}};
	if (!thread_inject_batch(injector.thread, &call, 1).done)
		error_free(INJECT(injector, NULL, SYS_close, fd));
}

/* Maps the region and its first ring. Returns false, with nothing changed, if that fails. */
static bool create_by_batch(struct shared_region *region, struct injector injector)
{
	const struct range whole = range_sized(region->base.value, region->end),
			   data = range_sized(whole.begin, REGION_CODE),
			   ring = ring_range(region, next_ring(region));
	const struct batched_call calls[] = {
		{SYS_memfd_create, BATCH_DESCRIPTOR, {BATCH_OWN_NAME, MFD_CLOEXEC}},
		batched_map(data, PROT_READ | PROT_WRITE, 0, BATCH_DESCRIPTOR, 0),
		batched_map((struct range){data.end, whole.end}, PROT_READ | PROT_EXEC, 0,
			    BATCH_DESCRIPTOR, REGION_CODE),
		BATCHED_HIDE(whole),
		BATCHED_RING(ring),
	};
	struct batch_outcome outcome =
		thread_inject_batch(injector.thread, calls, ARRAY_SIZE(calls));
	bool made = outcome.done == ARRAY_SIZE(calls);
	struct error *error =
		made ? map_views(region, thread_tid(injector.thread), outcome.descriptor) : NULL;
	error_free(error);
	if (outcome.descriptor >= 0)
		close_in_program(injector, outcome.descriptor);
	if (!made || error) {
		drop_views(region);
		undo_batch(injector, calls, ARRAY_SIZE(calls), outcome);
		return false;
	}
	region->next_ring = region->ready_ring.value = ring.begin;
	return true;
}

struct error *region_create(struct shared_region *region, struct injector injector,
			    const struct shared_region *like, struct region_options options)
{
	*region = (struct shared_region){
		.base.value = like ? like->base.value : preferred_base(injector.thread),
		.end = like ? like->end : REGION_CODE + FIRST_CODE_BYTES,
		.ring_bytes = options.ring_bytes,
		.next_ring = align_down(RINGS_TOP, options.ring_bytes << 8),
		.avoid = options.avoid,
		.locks_future = options.locks_future,
	};
	if (may_batch(region, injector) && create_by_batch(region, injector))
		return NULL;
	TRY(claim(region, injector, &region->base.value, region->end,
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
	vector_push(ranges, range_sized(region->base.value, region->end));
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
	vector_each(slot, &region->slots)
		for (size_t i = 0; i < MAX_CLIENTS; i++)
			free(slot->client_data[i]);
	vector_deinit(&region->slots);
	*region = (struct shared_region){0};
}

struct error *region_grow_program(struct shared_region *region, struct injector injector,
				  cache_offset end)
{
	return INJECT(injector, NULL, SYS_mremap, region->base.value + REGION_CODE,
		      region->end - REGION_CODE, end - REGION_CODE);
}

struct error *region_grow_view(struct shared_region *region, cache_offset end)
{
	void *code = mremap(region->code, region->end - REGION_CODE, end - REGION_CODE,
			    MREMAP_MAYMOVE | MREMAP_FIXED, reserve_aligned(end - REGION_CODE));
	if (code == MAP_FAILED)
		return error_errno(errno, "cannot grow the cache");
	region->code = code;
	region->end = end;
	return NULL;
}

/* MADV_COLLAPSE works from Linux 6.1 on, whatever the setting for shared memory, provided that one
 * page of each huge one is present. Each call may wait for every CPU, so there is only one. */
void region_make_huge(struct shared_region *region, cache_offset begin, cache_offset end)
{
	for (cache_offset offset = begin; offset < end; offset += HUGE_PAGE_BYTES)
		(void)*(volatile uint8_t *)region_code(region, offset);
	madvise(region_code(region, begin), end - begin, ADVICE_COLLAPSE);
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
	struct batch_outcome outcome =
		thread_inject_batch(injector.thread, calls, ARRAY_SIZE(calls));
	if (outcome.done < ARRAY_SIZE(calls))
		undo_batch(injector, calls, ARRAY_SIZE(calls), outcome);
	return outcome.done == ARRAY_SIZE(calls);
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

bool region_overlaps(const struct shared_region *region, struct range range)
{
	if (range_overlaps(range, range_sized(region->base.value, region->end)) ||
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
