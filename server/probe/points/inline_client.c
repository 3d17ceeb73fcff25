/* The stub's side of inline probes: filling and emptying each slot's workspace, and making each
 * arrival at a point count once, however the thread is stopped around it. */
#include <x86intrin.h>

#include "server/probe/points/inline.h"
#include "server/probe/points/readable.h"
#include "server/process/proc.h"
#include "server/record/logger.h"

/* How many of a thread's frames go into its workspace. Below them is a sentinel, at which
 * inline code asks for the stub. */
#define LENT_FRAMES 256
#define MAX_INTERRUPTED 64
/* With more hits than this waiting for the tracer's thread, the thread that made them is stopped.
 */
#define MOST_GATHERED_BYTES (2 << 20)
#define KEY_SLOTS (1 << KEY_BITS)

/* What a workspace has at WORK_COMMITTED. */
struct workspace_header {
	uint32_t hits_end;
	uint32_t top_frame;
	uint64_t asks;
};

/* What the stub knows of a slot's workspace. */
struct workspace_state {
	uint32_t hits_taken;                    /* the offset up to which hits have been read */
	struct range readable[READABLE_RANGES]; /* a copy of WORK_READABLE */
};

static const struct translator_client client;

static struct workspace_state *state_of(const struct cache *cache, struct thread_slot *slot)
{
	void **state = &slot->client_data[client_index(cache, &client)];
	if (!*state)
		*state = xcalloc(1, sizeof(struct workspace_state));
	return *state;
}

static union probed_fragment places_in(const struct cache *cache, const struct fragment *fragment)
{
	return (union probed_fragment){
		fragment ? fragment->client_words[client_index(cache, &client)] : 0};
}

/* load and store copy from and to a workspace. They fail only if the process has just been killed.
 */
static bool load(const struct cache *cache, const struct thread_slot *slot, uint32_t offset,
		 void *bytes, size_t size)
{
	return ring_read_bytes(cache, slot->tid, cache_address_add(slot->workspace, offset), bytes,
			       size);
}

static bool store(const struct cache *cache, const struct thread_slot *slot, uint32_t offset,
		  const void *bytes, size_t size)
{
	return pwrite(cache->program.memory_fd, bytes, size,
		      (off_t)(slot->workspace.value + offset)) == (ssize_t)size;
}

/* For a thread that stopped in the middle of a point. The translator has restored rax and rcx. */
static void restore_registers(const struct cache *cache, const struct thread_slot *slot,
			      struct user_regs_struct *registers)
{
	uint64_t saved[WORK_FLAGS / 8 + 1] = {0};
	load(cache, slot, WORK_REGISTERS, saved, sizeof(saved));
	registers->rdx = saved[DWARF_RDX];
	registers->rbx = saved[DWARF_RBX];
	registers->rsi = saved[DWARF_RSI];
	registers->rdi = saved[DWARF_RDI];
	registers->rsp = saved[DWARF_RSP];
	registers->r8 = saved[DWARF_R8];
	registers->r9 = saved[DWARF_R9];
	registers->r10 = saved[DWARF_R10];
	native_restore_flags(registers, saved[WORK_FLAGS / 8]);
}

/* Adds the keys that the stub has met to the table that inline code reads. */
static void publish_keys(struct cache *cache, struct probe_thread *probed)
{
	struct points *points = probed->points;
	_Atomic uint64_t *table = (_Atomic uint64_t *)(cache->region.data + REGION_CLIENT);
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

static bool is_readable(const struct range *readable, address_t address)
{
	for (size_t i = 0; i < READABLE_RANGES; i++)
		if (range_contains(readable[i], address))
			return true;
	return false;
}

/* Lets inline code read the mappings in which the stub has read for it. The newest range goes
 * first, and pushes out one that is empty or overlaps it, or else the last. */
static void learn_readable(struct cache *cache, struct thread_slot *slot,
			   struct probe_thread *probed)
{
	CLEANUP(mapping_list_deinit) struct mapping_list maps = {0};
	struct range *all = state_of(cache, slot)->readable;
	vector_each(address, &probed->readable) {
		if (is_readable(all, *address))
			continue;
		if (!maps.all.count)
			error_free(mapping_list_read(&maps, cache->program.maps_fd));
		struct range range = readable_around(cache, &maps, *address);
		size_t old = 0;
		while (old < READABLE_RANGES - 1 && all[old].begin < all[old].end &&
		       !range_overlaps(all[old], range))
			old++;
		memmove(all + 1, all, old * sizeof(range));
		all[0] = range;
	}
	if (maps.all.count)
		store(cache, slot, WORK_READABLE, all, READABLE_RANGES * sizeof(*all));
	probed->readable.count = 0;
}

/* Whether a thread other than the slot's may be about to read what a system call takes away. */
static bool others_may_read(const struct cache *cache, const struct thread_slot *own,
			    const range_list *gone)
{
	vector_each(range, gone) {
		vector_each(slot, &cache->region.slots) {
			for (size_t i = 0; slot != own && slot->thread && i < READABLE_RANGES; i++)
				if (range_overlaps(state_of(cache, slot)->readable[i], *range))
					return true;
		}
	}
	return false;
}

static void forget_readable(const struct cache *cache, const range_list *gone)
{
	vector_each(lost, gone) {
		vector_each(slot, &cache->region.slots) {
			for (size_t i = 0; i < READABLE_RANGES; i++) {
				struct range *range = &state_of(cache, slot)->readable[i];
				if (!range_overlaps(*range, *lost))
					continue;
				*range = range->begin < lost->begin
						 ? (struct range){range->begin, lost->begin}
						 : (struct range){range->begin, 0};
				store(cache, slot, WORK_READABLE + i * sizeof(*range) + 8,
				      &range->end, sizeof(range->end));
			}
		}
	}
}

/* Empties the workspace, and moves the thread's innermost frames into it. */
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
	state_of(cache, slot)->hits_taken = WORK_HITS;
	store(cache, slot, WORK_FRAMES, frames, (1 + count) * FRAME_BYTES);
	store(cache, slot, WORK_COMMITTED, &header, sizeof(header));
}

static bool entering(struct cache *cache, struct thread_slot *slot, const struct fragment *fragment,
		     uint16_t *way_in)
{
	struct probe_thread *probed = probe_thread_of(slot->thread);
	if (!probed) /* Inline code would find no workspace ready. */
		return !space_layers(cache->space)->points;
	AUTO_VECTOR range_list gone = {0};
	struct syscall call = syscall_of(thread_registers(slot->thread));
	if (fragment->cleared)
		readable_list_lost(cache, &call, &gone);
	if (others_may_read(cache, slot,
			    &gone)) /* `serve` would only have the thread stopped again. */
		return false;
	probed->own_code = range_sized(region_address(&cache->region, REGION_RUNTIME).value,
				       runtime_offset(runtime_call) - REGION_RUNTIME);
	union probed_fragment places = places_in(cache, fragment);
	if (probed->done.pc == fragment->start && places.committed) {
		if (!places.past_probe)
			return false;
		*way_in = places.past_probe;
	}
	return true;
}

static void entered(struct cache *cache, struct thread_slot *slot)
{
	struct probe_thread *probed = probe_thread_of(slot->thread);
	if (!probed)
		return;
	probed->done.pc = 0;
	publish_keys(cache, probed);
	learn_readable(cache, slot, probed);
	lend_frames(cache, slot, probed);
	if (cache->options.wait_word) /* Views leave this time out of the call that it fell in. */
		logger_stall(slot->thread, probed->waiting_since);
	probed->waiting_since = 0;
}

/* Copies the hits that have not been seen yet to `gathered`. */
static struct workspace_header gather_hits(const struct cache *cache, struct thread_slot *slot,
					   struct probe_thread *probed)
{
	struct workspace_header header = {0};
	load(cache, slot, WORK_COMMITTED, &header, sizeof(header));
	if (header.hits_end <= state_of(cache, slot)->hits_taken || header.hits_end > WORK_END)
		return header;
	size_t size = header.hits_end - state_of(cache, slot)->hits_taken;
	if (load(cache, slot, state_of(cache, slot)->hits_taken,
		 buffer_reserve(&probed->gathered, size), size))
		probed->gathered.size += size;
	state_of(cache, slot)->hits_taken = header.hits_end;
	return header;
}

static struct buffer claim_gathered(struct probe_thread *probed)
{
	struct buffer hits = probed->gathered;
	probed->gathered = (struct buffer){0};
	probed->wants_drain = false;
	return hits;
}

/* If inline code has asked for want of room, this sets its hits aside for the tracer's thread, and
 * returns true. */
static bool make_room(const struct cache *cache, struct thread_slot *slot,
		      struct probe_thread *probed)
{
	struct workspace_header header = {0};
	if (!probed || probed->gathered.size >= MOST_GATHERED_BYTES ||
	    !load(cache, slot, WORK_COMMITTED, &header, sizeof(header)) ||
	    header.hits_end <= WORK_HITS_LIMIT || header.hits_end > WORK_END)
		return false;
	header = (struct workspace_header){WORK_HITS, gather_hits(cache, slot, probed).top_frame};
	state_of(cache, slot)->hits_taken = WORK_HITS;
	store(cache, slot, WORK_COMMITTED, &header, sizeof(header));
	probed->wants_drain = true;
	kill(getpid(), SIGCHLD); /* The signal wakes the tracer's thread. */
	return true;
}

static void left(struct cache *cache, struct thread_slot *slot, struct native_stop *stop)
{
	if (stop->unfinished & 1 << client_index(cache, &client))
		restore_registers(cache, slot, stop->registers);
	struct probe_thread *probed = probe_thread_of(slot->thread);
	if (!probed)
		return;
	struct workspace_header header = gather_hits(cache, slot, probed);
	CLEANUP(buffer_deinit) struct buffer hits = claim_gathered(probed);
	probed->take(probed, hits.data, hits.size);
	size_t count = (header.top_frame - WORK_FRAMES) / FRAME_BYTES;
	if (count && header.top_frame > WORK_FRAMES && header.top_frame < WORK_FRAMES_END) {
		vector_reserve(&probed->frames, count);
		if (load(cache, slot, WORK_FRAMES + FRAME_BYTES,
			 probed->frames.items + probed->frames.count, count * FRAME_BYTES))
			probed->frames.count += count;
	}
	const struct user_regs_struct *registers = stop->registers;
	uint16_t committed = places_in(cache, stop->fragment).committed;
	if (stop->branch_undone || (committed && stop->position >= committed && !stop->offset &&
				    registers->rip == stop->fragment->start))
		probed->done = (struct arrival){registers->rip, registers->rsp};
	stop->step_next |= header.asks != 0;
}

static bool serve(struct cache *cache, struct thread_slot *slot, bool asked,
		  const struct syscall *call)
{
	struct probe_thread *probed = probe_thread_of(slot->thread);
	bool goes_on = !asked || make_room(cache, slot, probed);
	AUTO_VECTOR range_list gone = {0};
	if (call)
		readable_list_lost(cache, call, &gone);
	/* Another thread may be between its test of an address and its read, and must be stopped.
	 */
	if (others_may_read(cache, slot, &gone))
		goes_on = false;
	else
		forget_readable(cache, &gone);
	if (probed && probed->served)
		probed->served(probed);
	return goes_on;
}

void probe_thread_drain(struct probe_thread *probed)
{
	struct thread_slot *slot =
		probed->points->inlined ? translator_running_slot(probed->thread) : NULL;
	if (!slot)
		return;
	pthread_mutex_lock(translator_lock(probed->points->space));
	gather_hits(translator_cache(probed->points->space), slot, probed);
	CLEANUP(buffer_deinit) struct buffer hits = claim_gathered(probed);
	pthread_mutex_unlock(translator_lock(probed->points->space));
	probed->take(probed, hits.data, hits.size);
}

/* A thread that is about to step on a point whose routines have not run reports a breakpoint. */
static bool will_step(struct thread *thread, const struct step *step)
{
	struct probe_thread *probed = probe_thread_of(thread);
	if (!probed || step->restart)
		return true;
	if (probed->done.pc != step->insn.address &&
	    points_at(probed->points, step->insn.address)) {
		probed->waiting_since = __rdtsc();
		thread_report_breakpoint(thread);
		return false;
	}
	struct cache *cache = translator_cache(probed->points->space);
	if (step->insn.class == INSN_SYSCALL && cache) {
		struct syscall call = syscall_of(thread_registers(thread));
		WITH_LOCKED(translator_lock(cache->space));
		AUTO_VECTOR range_list gone = {0};
		readable_list_lost(cache, &call, &gone);
		if (others_may_read(cache, NULL, &gone))
			translator_interrupt_running(cache->space);
		forget_readable(cache, &gone);
	}
	return true;
}

static void on_stepped(struct thread *thread, const struct step *step)
{
	(void)step;
	if (probe_thread_of(thread))
		probe_thread_of(thread)->done.pc = 0;
}

/* Sets `done` aside until the handler returns. A handler that was left by a jump never comes back
 * for its note, so a new handler in the same place on the stack removes that note. */
static void on_entered_handler(struct thread *thread, int signal)
{
	(void)signal;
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

static void on_returned(struct thread *thread)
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
		address_t pushed = 0;
		if (note->sp == registers->rsp + sizeof(pushed) &&
		    process_read(thread_process(thread), registers->rsp, &pushed, sizeof(pushed)) &&
		    pushed == note->pc) {
			points_note_preempted(probed->points, thread_process(thread), *note);
			vector_remove(&probed->interrupted, i);
			return;
		}
	}
}

static bool is_special(const struct cache *cache, const struct path *path)
{
	const struct points *points = space_layers(cache->space)->points;
	return points && path_covers_key(path, &points->lists);
}

static const struct translator_client client = {
	.needs_workspace = true,
	.watches_brk = true,
	.code_name = "probes",
	.is_special = is_special,
	.limit_path = inline_limit_path,
	.emit_entry = inline_emit_entry,
	.entering = entering,
	.entered = entered,
	.left = left,
	.serve = serve,
	.will_step = will_step,
};

void inline_install(struct tracer *tracer)
{
	static const struct observer observer = {.stepped = on_stepped,
						 .returned = on_returned,
						 .entered_handler = on_entered_handler};
	translator_add_client(tracer, &client);
	tracer_observe(tracer, &observer);
}
