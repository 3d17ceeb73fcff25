/* The stub's side of inline probes: a seat's workspace, and making each arrival count once. */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <x86intrin.h>

#include "server/probe/points/inline.h"
#include "server/process/proc.h"
#include "server/record/logger.h"
#include "server/translate/ring.h"
#include "server/translate/translated_space.h"

/* How many of a thread's frames go into its workspace. Below them is a sentinel that asks. */
#define LENT_FRAMES 256
#define MAX_INTERRUPTED 64
/* With more hits than this waiting for the tracer's thread, their own is stopped. */
#define MOST_GATHERED_BYTES (2 << 20)
#define KEY_SLOTS (1 << KEY_BITS)

struct workspace_header {
	uint32_t hits_end;
	uint32_t top_frame;
	uint64_t asks;
};

static bool load(const struct cache *cache, address_t address, void *bytes, size_t size)
{
	return pread(cache->program.memory_fd, bytes, size, (off_t)address) == (ssize_t)size;
}

/* It fails only if the process has just been killed. */
static bool store(const struct cache *cache, address_t address, const void *bytes, size_t size)
{
	return pwrite(cache->program.memory_fd, bytes, size, (off_t)address) == (ssize_t)size;
}

uint16_t probe_restore(const struct cache *cache, const struct thread_context *context,
		       struct user_regs_struct *registers)
{
	uint64_t saved[WORK_FLAGS / 8 + 1] = {0};
	load(cache, context->workspace, saved, sizeof(saved));
	registers->rdx = saved[DWARF_RDX];
	registers->rbx = saved[DWARF_RBX];
	registers->rsi = saved[DWARF_RSI];
	registers->rdi = saved[DWARF_RDI];
	registers->rsp = saved[DWARF_RSP];
	registers->r8 = saved[DWARF_R8];
	registers->r9 = saved[DWARF_R9];
	registers->r10 = saved[DWARF_R10];
	return saved[WORK_FLAGS / 8];
}

static void publish_keys(struct cache *cache, struct probe_thread *probed)
{
	struct points *points = probed->points;
	_Atomic uint64_t *table = (_Atomic uint64_t *)(cache->region.data + REGION_KEYS);
	if (points->keys_published &&
	    (points->keys_are_stale || points->keys_published > KEY_SLOTS * 3 / 4)) {
		for (size_t i = 0; i < KEY_SLOTS; i++)
			atomic_store_explicit(&table[i], 0, memory_order_relaxed);
		points->keys_published = 0;
	}
	points->keys_are_stale = false;
	vector_each(key, &probed->keys) {
		size_t slot = *key * KEY_MULTIPLIER >> (64 - KEY_BITS);
		for (size_t i = 0; i < KEY_SLOTS && table[slot] && table[slot] != *key; i++)
			slot = (slot + 1) % KEY_SLOTS;
		points->keys_published += !atomic_exchange(&table[slot], *key);
	}
	probed->keys.count = 0;
}

/* The run of readable mappings around an address. The kernel's own pages can raise SIGBUS. */
static struct range readable_around(const struct buffer *maps, address_t address)
{
	AUTO_FREE char *text =
		xasprintf("%.*s", (int)maps->size, maps->size ? (char *)maps->data : "");
	struct range run = {0};
	struct mapping mapping;
	for (char *cursor = text; proc_next_mapping(&cursor, &mapping);) {
		if (!mapping.readable || !strncmp(mapping.name, "[v", 2))
			continue;
		if (mapping.range.begin != run.end && range_contains(run, address))
			break;
		run = (struct range){mapping.range.begin == run.end ? run.begin
								    : mapping.range.begin,
				     mapping.range.end};
	}
	return range_contains(run, address) ? run : (struct range){0};
}

static bool is_readable(const struct thread_slot *slot, address_t address)
{
	for (size_t i = 0; i < READABLE_RANGES; i++)
		if (range_contains(slot->readable[i], address))
			return true;
	return false;
}

/* The newest range goes first, and pushes out one that is empty or overlaps it, or else the last.
 */
static void learn_readable(const struct cache *cache, struct thread_slot *slot,
			   struct probe_thread *probed)
{
	CLEANUP(buffer_deinit) struct buffer maps = {0};
	vector_each(address, &probed->readable) {
		if (is_readable(slot, *address))
			continue;
		if (!maps.size)
			error_free(proc_read_maps(space_maps_fd(probed->points->space), &maps));
		struct range range = readable_around(&maps, *address), *all = slot->readable;
		size_t old = 0;
		while (old < READABLE_RANGES - 1 && all[old].begin < all[old].end &&
		       !range_overlaps(all[old], range))
			old++;
		memmove(all + 1, all, old * sizeof(range));
		all[0] = range;
	}
	if (maps.size)
		store(cache, slot->workspace + WORK_READABLE, slot->readable,
		      sizeof(slot->readable));
	probed->readable.count = 0;
}

static struct range range_at_risk(const struct syscall *call, struct range given)
{
	bool protects = call->number == SYS_mprotect;
	if (call->number == SYS_shmdt)
		return (struct range){given.begin, UINT64_MAX};
	return protects && call->arguments[2] & PROT_READ ? (struct range){0} : given;
}

void probe_will_call(const struct cache *cache, const struct syscall *call)
{
	struct range ranges[SYSCALL_MAX_RANGES];
	size_t count = cache->space_paths->points ? syscall_ranges(call, ranges) : 0;
	if (cache->space_paths->points && call->number == SYS_brk)
		ranges[count++] = range_sized(align_up(call->arguments[0], PAGE_BYTES), 1);
	for (size_t i = 0; i < count; i++) {
		struct range gone = range_at_risk(call, ranges[i]);
		vector_each(slot, &cache->region.slots) {
			for (size_t j = 0; j < READABLE_RANGES; j++) {
				struct range *range = &slot->readable[j];
				if (!range_overlaps(*range, gone))
					continue;
				range->end = MAX(range->begin, gone.begin);
				store(cache,
				      slot->workspace + WORK_READABLE + j * sizeof(*range) + 8,
				      &range->end, sizeof(range->end));
			}
		}
	}
}

static void lend_frames(const struct cache *cache, struct thread_slot *slot,
			struct probe_thread *probed)
{
	struct frame frames[1 + LENT_FRAMES];
	size_t count = MIN(probed->frames.count, LENT_FRAMES);
	probed->frames.count -= count;
	frames[0] = (struct frame){probed->frames.count ? 0 : UINT64_MAX, UINT64_MAX};
	if (count)
		memcpy(frames + 1, probed->frames.items + probed->frames.count,
		       count * FRAME_BYTES);
	struct workspace_header header = {WORK_HITS, WORK_FRAMES + count * FRAME_BYTES};
	slot->hits_taken = WORK_HITS;
	store(cache, slot->workspace + WORK_FRAMES, frames, (1 + count) * FRAME_BYTES);
	store(cache, slot->workspace + WORK_COMMITTED, &header, sizeof(header));
}

/* Views leave this time out of the call that it fell in. */
static void log_wait(const struct cache *cache, struct probe_thread *probed)
{
	struct block_log *log = logger_log(probed->thread);
	uint32_t word =
		STALL_HEAD | MIN((__rdtsc() - probed->waiting_since) >> STALL_SHIFT, STALL_MOST);
	if (log && probed->waiting_since && cache->options.timed_calls)
		block_log_append(log, &word, 1, log->pc);
	probed->waiting_since = 0;
}

address_t probe_enter(struct cache *cache, struct thread_slot *slot, uint32_t index)
{
	const struct fragment *fragment = cache_fragment(cache, index);
	struct probe_thread *probed = probe_thread_of(slot->thread);
	if (!probed) /* inline code would find no workspace ready */
		return cache->space_paths->points ? 0 : cache_way_in(cache, index);
	probed->own_code = range_sized(cache->region.base + REGION_CODE,
				       runtime_offset(runtime_end) - REGION_CODE);
	bool done = probed->done.pc == fragment->start && fragment->committed;
	if (done && !fragment->past_probe)
		return 0;
	probed->done.pc = 0;
	publish_keys(cache, probed);
	learn_readable(cache, slot, probed);
	lend_frames(cache, slot, probed);
	log_wait(cache, probed);
	return done ? cache->region.base + fragment->code + fragment->past_probe
		    : cache_way_in(cache, index);
}

/* Copies the hits that have not been seen yet to the prober's. */
static struct workspace_header gather_hits(const struct cache *cache, struct thread_slot *slot,
					   struct probe_thread *probed)
{
	struct workspace_header header = {0};
	load(cache, slot->workspace + WORK_COMMITTED, &header, sizeof(header));
	if (header.hits_end <= slot->hits_taken || header.hits_end > WORK_END)
		return header;
	size_t size = header.hits_end - slot->hits_taken;
	if (ring_read(cache, slot, slot->workspace + slot->hits_taken,
		      buffer_reserve(&probed->gathered, size), size))
		probed->gathered.size += size;
	slot->hits_taken = header.hits_end;
	return header;
}

static struct buffer claim_gathered(struct probe_thread *probed)
{
	struct buffer hits = probed->gathered;
	probed->gathered = (struct buffer){0};
	probed->wants_drain = false;
	return hits;
}

bool probe_make_room(const struct cache *cache, struct thread_slot *slot)
{
	struct probe_thread *probed = slot->workspace ? probe_thread_of(slot->thread) : NULL;
	struct workspace_header header = {0};
	if (!probed || probed->gathered.size >= MOST_GATHERED_BYTES ||
	    !load(cache, slot->workspace + WORK_COMMITTED, &header, sizeof(header)) ||
	    header.hits_end <= WORK_HITS_LIMIT || header.hits_end > WORK_END)
		return false;
	header = (struct workspace_header){WORK_HITS, gather_hits(cache, slot, probed).top_frame};
	slot->hits_taken = WORK_HITS;
	store(cache, slot->workspace + WORK_COMMITTED, &header, sizeof(header));
	probed->wants_drain = true;
	kill(getpid(), SIGCHLD); /* which wakes the tracer */
	return true;
}

bool probe_leave(const struct cache *cache, struct thread_slot *slot, address_t cache_pc,
		 bool began, bool undone)
{
	struct probe_thread *probed = probe_thread_of(slot->thread);
	if (!probed)
		return false;
	struct workspace_header header = gather_hits(cache, slot, probed);
	CLEANUP(buffer_deinit) struct buffer hits = claim_gathered(probed);
	probed->take(probed, hits.data, hits.size);
	size_t count = (header.top_frame - WORK_FRAMES) / FRAME_BYTES;
	if (count && header.top_frame > WORK_FRAMES && header.top_frame < WORK_FRAMES_END) {
		vector_reserve(&probed->frames, count);
		if (load(cache, slot->workspace + WORK_FRAMES + FRAME_BYTES,
			 probed->frames.items + probed->frames.count, count * FRAME_BYTES))
			probed->frames.count += count;
	}
	cache_offset offset = cache_pc - cache->region.base;
	uint32_t index =
		offset >= runtime_offset(runtime_end) ? cache_fragment_at(cache, offset) : 0;
	const struct fragment *fragment = index ? cache_fragment(cache, index) : NULL;
	const struct user_regs_struct *registers = thread_registers(slot->thread);
	if (undone ||
	    (began && fragment && fragment->committed && registers->rip == fragment->start &&
	     offset - fragment->code >= fragment->committed))
		probed->done = (struct arrival){registers->rip, registers->rsp};
	return header.asks;
}

void probe_serving(const struct thread_slot *slot)
{
	struct probe_thread *probed = slot->workspace ? probe_thread_of(slot->thread) : NULL;
	if (probed && probed->served)
		probed->served(probed);
}

static struct buffer claim_while_running(struct thread *thread)
{
	struct cache *cache = &translated_space_of_thread(thread)->cache;
	WITH_PATHS_LOCKED(cache->space_paths);
	gather_hits(cache, &cache->region.slots.items[translated_thread_of(thread)->slot],
		    probe_thread_of(thread));
	return claim_gathered(probe_thread_of(thread));
}

void probe_drain(struct thread *thread)
{
	if (!thread_is_live(thread) || !translated_thread_of(thread)->inside)
		return;
	CLEANUP(buffer_deinit) struct buffer hits = claim_while_running(thread);
	probe_thread_of(thread)->take(probe_thread_of(thread), hits.data, hits.size);
}

bool probe_intercepts(struct thread *thread, const struct step *step)
{
	struct probe_thread *probed = probe_thread_of(thread);
	if (!probed || step->restart)
		return false;
	if (probed->done.pc != step->insn.address &&
	    points_at(probed->points, step->insn.address)) {
		probed->waiting_since = __rdtsc();
		thread_report_breakpoint(thread);
		return true;
	}
	struct translated_space *translated = translated_space_of_thread(thread);
	if (step->insn.class == INSN_SYSCALL && translated->worker) {
		struct syscall call = syscall_of(thread_registers(thread));
		WITH_PATHS_LOCKED(translated->cache.space_paths);
		probe_will_call(&translated->cache, &call);
	}
	return false;
}

void probe_stepped(struct thread *thread, const struct step *step)
{
	logger_stepped(thread, step);
	if (probe_thread_of(thread))
		probe_thread_of(thread)->done.pc = 0;
}

/* A handler that was left by a jump never comes back for its note, so a new one in its place on the
 * stack removes that. */
void probe_entered_handler(struct thread *thread, int signal)
{
	logger_entered_handler(thread, signal);
	struct probe_thread *probed = probe_thread_of(thread);
	if (!probed)
		return;
	probed->done.signal_frame = thread_registers(thread)->rsp;
	for (size_t i = probed->interrupted.count; i-- > 0;)
		if (probed->interrupted.items[i].signal_frame == probed->done.signal_frame ||
		    (!i && probed->interrupted.count == MAX_INTERRUPTED))
			vector_remove(&probed->interrupted, i);
	if (probed->done.pc)
		vector_push(&probed->interrupted, probed->done);
	probed->done.pc = 0;
}

void probe_returned(struct thread *thread)
{
	struct probe_thread *probed = probe_thread_of(thread);
	if (!probed || !probed->interrupted.count || !thread_returned_elsewhere(thread))
		return;
	const struct user_regs_struct *registers = thread_registers(thread);
	for (size_t i = probed->interrupted.count; i-- > 0;) {
		const struct arrival *note = &probed->interrupted.items[i];
		if (note->pc == registers->rip && note->sp == registers->rsp) {
			probed->done = *note;
			vector_remove(&probed->interrupted, i);
			return;
		}
	}
}
