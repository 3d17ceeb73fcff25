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

struct header {
	uint32_t hits_end;
	uint32_t top_frame;
	uint64_t asks;
};

static bool load(const struct cache *cache, address_t address, void *bytes, size_t size)
{
	return pread(cache->source.memory_fd, bytes, size, (off_t)address) == (ssize_t)size;
}

/* It fails only if the process has just been killed. */
static bool store(const struct cache *cache, address_t address, const void *bytes, size_t size)
{
	return pwrite(cache->source.memory_fd, bytes, size, (off_t)address) == (ssize_t)size;
}

uint16_t probe_restore(const struct cache *cache, const struct context *context,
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

static void publish_keys(struct cache *cache, struct prober *prober)
{
	struct points *points = prober->points;
	_Atomic uint64_t *table = (_Atomic uint64_t *)(cache->region.data + REGION_KEYS);
	if (points->keys_published &&
	    (points->keys_are_stale || points->keys_published > KEY_SLOTS * 3 / 4)) {
		for (size_t i = 0; i < KEY_SLOTS; i++)
			atomic_store_explicit(&table[i], 0, memory_order_relaxed);
		points->keys_published = 0;
	}
	points->keys_are_stale = false;
	vector_each(key, &prober->keys) {
		size_t slot = *key * KEY_MULTIPLIER >> (64 - KEY_BITS);
		for (size_t i = 0; i < KEY_SLOTS && table[slot] && table[slot] != *key; i++)
			slot = (slot + 1) % KEY_SLOTS;
		points->keys_published += !atomic_exchange(&table[slot], *key);
	}
	prober->keys.count = 0;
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

static bool is_readable(const struct seat *seat, address_t address)
{
	for (size_t i = 0; i < READABLE_RANGES; i++)
		if (range_contains(seat->readable[i], address))
			return true;
	return false;
}

/* The newest range goes first, and pushes out one that is empty or overlaps it, or else the last.
 */
static void learn_readable(const struct cache *cache, struct seat *seat, struct prober *prober)
{
	CLEANUP(buffer_deinit) struct buffer maps = {0};
	vector_each(address, &prober->readable) {
		if (is_readable(seat, *address))
			continue;
		if (!maps.size)
			error_free(proc_read_maps(space_maps_fd(prober->points->space), &maps));
		struct range range = readable_around(&maps, *address), *all = seat->readable;
		size_t old = 0;
		while (old < READABLE_RANGES - 1 && all[old].begin < all[old].end &&
		       !range_overlaps(all[old], range))
			old++;
		memmove(all + 1, all, old * sizeof(range));
		all[0] = range;
	}
	if (maps.size)
		store(cache, seat->workspace + WORK_READABLE, seat->readable,
		      sizeof(seat->readable));
	prober->readable.count = 0;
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
	size_t count = cache->atlas->points ? syscall_ranges(call, ranges) : 0;
	if (cache->atlas->points && call->number == SYS_brk)
		ranges[count++] = range_sized(align_up(call->arguments[0], PAGE_BYTES), 1);
	for (size_t i = 0; i < count; i++) {
		struct range gone = range_at_risk(call, ranges[i]);
		vector_each(seat, &cache->region.seats) {
			for (size_t j = 0; j < READABLE_RANGES; j++) {
				struct range *range = &seat->readable[j];
				if (!range_overlaps(*range, gone))
					continue;
				range->end = MAX(range->begin, gone.begin);
				store(cache,
				      seat->workspace + WORK_READABLE + j * sizeof(*range) + 8,
				      &range->end, sizeof(range->end));
			}
		}
	}
}

static void lend_frames(const struct cache *cache, struct seat *seat, struct prober *prober)
{
	struct frame frames[1 + LENT_FRAMES];
	size_t count = MIN(prober->frames.count, LENT_FRAMES);
	prober->frames.count -= count;
	frames[0] = (struct frame){prober->frames.count ? 0 : UINT64_MAX, UINT64_MAX};
	if (count)
		memcpy(frames + 1, prober->frames.items + prober->frames.count,
		       count * FRAME_BYTES);
	struct header header = {WORK_HITS, WORK_FRAMES + count * FRAME_BYTES};
	seat->hits_taken = WORK_HITS;
	store(cache, seat->workspace + WORK_FRAMES, frames, (1 + count) * FRAME_BYTES);
	store(cache, seat->workspace + WORK_COMMITTED, &header, sizeof(header));
}

/* Views leave this time out of the call that it fell in. */
static void log_wait(const struct cache *cache, struct prober *prober)
{
	struct block_log *log = logger_log(prober->thread);
	uint32_t word =
		STALL_HEAD | MIN((__rdtsc() - prober->waiting_since) >> STALL_SHIFT, STALL_MOST);
	if (log && prober->waiting_since && cache->dialect.timed_calls)
		block_log_append(log, &word, 1, log->pc);
	prober->waiting_since = 0;
}

address_t probe_enter(struct cache *cache, struct seat *seat, uint32_t index)
{
	const struct fragment *fragment = cache_fragment(cache, index);
	struct prober *prober = prober_of(seat->thread);
	if (!prober) /* inline code would find no workspace ready */
		return cache->atlas->points ? 0 : cache_way_in(cache, index);
	prober->own_code = range_sized(cache->region.base + REGION_CODE,
				       runtime_offset(runtime_end) - REGION_CODE);
	bool done = prober->done.pc == fragment->start && fragment->committed;
	if (done && !fragment->past_probe)
		return 0;
	prober->done.pc = 0;
	publish_keys(cache, prober);
	learn_readable(cache, seat, prober);
	lend_frames(cache, seat, prober);
	log_wait(cache, prober);
	return done ? cache->region.base + fragment->code + fragment->past_probe
		    : cache_way_in(cache, index);
}

/* Copies the hits that have not been seen yet to the prober's. */
static struct header gather_hits(const struct cache *cache, struct seat *seat,
				 struct prober *prober)
{
	struct header header = {0};
	load(cache, seat->workspace + WORK_COMMITTED, &header, sizeof(header));
	if (header.hits_end <= seat->hits_taken || header.hits_end > WORK_END)
		return header;
	size_t size = header.hits_end - seat->hits_taken;
	if (ring_read(cache, seat, seat->workspace + seat->hits_taken,
		      buffer_reserve(&prober->gathered, size), size))
		prober->gathered.size += size;
	seat->hits_taken = header.hits_end;
	return header;
}

static struct buffer claim_gathered(struct prober *prober)
{
	struct buffer hits = prober->gathered;
	prober->gathered = (struct buffer){0};
	prober->wants_drain = false;
	return hits;
}

bool probe_make_room(const struct cache *cache, struct seat *seat)
{
	struct prober *prober = seat->workspace ? prober_of(seat->thread) : NULL;
	struct header header = {0};
	if (!prober || prober->gathered.size >= MOST_GATHERED_BYTES ||
	    !load(cache, seat->workspace + WORK_COMMITTED, &header, sizeof(header)) ||
	    header.hits_end <= WORK_HITS_LIMIT || header.hits_end > WORK_END)
		return false;
	header = (struct header){WORK_HITS, gather_hits(cache, seat, prober).top_frame};
	seat->hits_taken = WORK_HITS;
	store(cache, seat->workspace + WORK_COMMITTED, &header, sizeof(header));
	prober->wants_drain = true;
	kill(getpid(), SIGCHLD); /* which wakes the tracer */
	return true;
}

bool probe_leave(const struct cache *cache, struct seat *seat, address_t cache_pc, bool began,
		 bool undone)
{
	struct prober *prober = prober_of(seat->thread);
	if (!prober)
		return false;
	struct header header = gather_hits(cache, seat, prober);
	CLEANUP(buffer_deinit) struct buffer hits = claim_gathered(prober);
	prober->take(prober, hits.data, hits.size);
	size_t count = (header.top_frame - WORK_FRAMES) / FRAME_BYTES;
	if (count && header.top_frame > WORK_FRAMES && header.top_frame < WORK_FRAMES_END) {
		vector_reserve(&prober->frames, count);
		if (load(cache, seat->workspace + WORK_FRAMES + FRAME_BYTES,
			 prober->frames.items + prober->frames.count, count * FRAME_BYTES))
			prober->frames.count += count;
	}
	cache_offset offset = cache_pc - cache->region.base;
	uint32_t index =
		offset >= runtime_offset(runtime_end) ? cache_fragment_at(cache, offset) : 0;
	const struct fragment *fragment = index ? cache_fragment(cache, index) : NULL;
	const struct user_regs_struct *registers = thread_registers(seat->thread);
	if (undone ||
	    (began && fragment && fragment->committed && registers->rip == fragment->start &&
	     offset - fragment->code >= fragment->committed))
		prober->done = (struct arrival){registers->rip, registers->rsp};
	return header.asks;
}

void probe_serving(const struct seat *seat)
{
	struct prober *prober = seat->workspace ? prober_of(seat->thread) : NULL;
	if (prober && prober->served)
		prober->served(prober);
}

static struct buffer claim_while_running(struct thread *thread)
{
	struct cache *cache = &engine_of_thread(thread)->cache;
	WITH_ATLAS_LOCKED(cache->atlas);
	gather_hits(cache, &cache->region.seats.items[runner_of(thread)->seat], prober_of(thread));
	return claim_gathered(prober_of(thread));
}

void probe_drain(struct thread *thread)
{
	if (!thread_is_live(thread) || !runner_of(thread)->inside)
		return;
	CLEANUP(buffer_deinit) struct buffer hits = claim_while_running(thread);
	prober_of(thread)->take(prober_of(thread), hits.data, hits.size);
}

bool probe_intercepts(struct thread *thread, const struct step *step)
{
	struct prober *prober = prober_of(thread);
	if (!prober || step->restart)
		return false;
	if (prober->done.pc != step->insn.address &&
	    points_at(prober->points, step->insn.address)) {
		prober->waiting_since = __rdtsc();
		thread_report_breakpoint(thread);
		return true;
	}
	struct engine *engine = engine_of_thread(thread);
	if (step->insn.class == INSN_SYSCALL && engine->mailbox) {
		struct syscall call = syscall_of(thread_registers(thread));
		WITH_ATLAS_LOCKED(engine->cache.atlas);
		probe_will_call(&engine->cache, &call);
	}
	return false;
}

void probe_stepped(struct driver *driver, struct thread *thread, const struct step *step)
{
	logger_stepped(driver, thread, step);
	if (prober_of(thread))
		prober_of(thread)->done.pc = 0;
}

/* A handler that was left by a jump never comes back for its note, so a new one in its place on the
 * stack removes that. */
void probe_entered_handler(struct driver *driver, struct thread *thread, int signal)
{
	logger_entered_handler(driver, thread, signal);
	struct prober *prober = prober_of(thread);
	if (!prober)
		return;
	prober->done.signal_frame = thread_registers(thread)->rsp;
	for (size_t i = prober->interrupted.count; i-- > 0;)
		if (prober->interrupted.items[i].signal_frame == prober->done.signal_frame ||
		    (!i && prober->interrupted.count == MAX_INTERRUPTED))
			vector_remove(&prober->interrupted, i);
	if (prober->done.pc)
		vector_push(&prober->interrupted, prober->done);
	prober->done.pc = 0;
}

void probe_returned(struct thread *thread)
{
	struct prober *prober = prober_of(thread);
	if (!prober || !prober->interrupted.count || !thread_returned_elsewhere(thread))
		return;
	const struct user_regs_struct *registers = thread_registers(thread);
	for (size_t i = prober->interrupted.count; i-- > 0;) {
		const struct arrival *note = &prober->interrupted.items[i];
		if (note->pc == registers->rip && note->sp == registers->rsp) {
			prober->done = *note;
			vector_remove(&prober->interrupted, i);
			return;
		}
	}
}
