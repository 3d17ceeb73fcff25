/* What a client of the translator provides: a table of hooks, any of which may be NULL.
 *
 * A client adds code with the functions of emit.h. That code may append words to the thread's ring,
 * use the client's word in the thread's context, and ask for the stub. A thread can be stopped at
 * any instruction, so code whose effects must happen exactly once calls emit_unfinished, and the
 * client's `left` hook then takes them back. Instructions that are stepped natively run no code of
 * any client, which hears of them as an observer of the tracer.
 *
 * Clients nest. Hooks that come before the program's code runs are called for the newest client
 * first, and `left` for the oldest first. Hooks that are given a cache, an emitter or a plan are
 * called with the space's lock held, on the tracer's thread or on the translator's. */
#pragma once

#include "server/process/syscall_table.h"
#include "server/translate/emit.h"
#include "server/translate/native.h"

/* A place where a thread leaves a fragment's path for another. */
struct way_out {
	enum {
		WAY_BRANCH,       /* the program stands at `exit`'s target */
		WAY_MISSED_GUESS, /* an indirect branch inside a trace is about to go elsewhere */
		WAY_ABORT, /* the kernel has aborted a restartable sequence before the path ran */
	} kind;
	uint16_t offset; /* the bytes of the path that run on this way */
	const struct fragment_exit *exit;
	uint32_t word; /* for a missed guess, the hook may set a word to append after the branch */
	/* For a branch, the hook may set this to its client's index plus 1. The thread then asks
	 * for the stub each time that it goes this way. */
	size_t tells;
};

struct translator_client {
	/* The ring never wraps: `take_output` empties it when it is half full. */
	bool drains_ring;
	/* The ring holds a trail, and nothing else; see trail.h. */
	bool leaves_trail;
	/* Each slot gets a workspace, and the client may use REGION_CLIENT. One client at most. */
	bool needs_workspace;
	/* `serve` is told of brk, which the translator itself has no need to see. */
	bool watches_brk;
	/* `serve` is told of every system call before it is made, and `returned` after it, except
	 * while the client has opened the buffer of call_buffer.h. */
	bool watches_syscalls;
	/* A forked child goes on with its parent's work, so it starts with a copy of the cache. */
	bool forks_go_on;
	/* rt_sigreturn need not be stepped: the client can take it for an indirect branch. */
	bool ignores_sigreturn;
	/* Unless this is 0, a thread that has waited for the stub appends it to its ring, with the
	 * time that it waited in the low bits; see WAIT_SHIFT. */
	uint32_t wait_word;

	/* Names the code that the client emits. A fragment is shared with other processes, and kept
	 * for later runs, only if every client has a name. The hooks of clients with one name must
	 * then do the same to the same bytes, in any process and at any address, except where
	 * `is_special` says otherwise. */
	const char *code_name;

	/* Returns whether the client would cut this path short, or give it code that suits only
	 * this process. */
	bool (*is_special)(const struct cache *cache, const struct path *path);
	/* Returns the `tag` for a fragment that is about to be made or copied. The oldest client's
	 * answer counts. */
	uint32_t (*tag_path)(struct cache *cache, const struct path *path);
	/* As `tag_path`, for all the paths of a module that lies at `base`. They get consecutive
	 * tags, and this returns the first. */
	uint32_t (*tag_paths)(struct cache *cache, const struct path_table *paths, address_t base);
	/* Returns how many of the planned operations the path may keep. With 0, the first
	 * instruction is stepped natively. */
	size_t (*limit_path)(const struct cache *cache, const struct plan *plan);
	/* Emits code that runs each time that a thread enters the fragment, before its path. */
	void (*emit_entry)(struct emitter *emitter);
	/* May emit code that runs before an instruction, starting with emit_before_operation. */
	void (*emit_instruction)(struct emitter *emitter, const struct operation *operation);
	void (*emit_exit)(struct emitter *emitter, struct way_out *way);
	/* May emit code that runs when an indirect branch is about to look its target up. That is
	 * in rax, and rax and rcx are spilled. */
	void (*emit_lookup)(struct emitter *emitter, const struct operation *operation);
	/* May emit bytes that never run, after all the code, for the client's `left` hook to read.
	 */
	void (*emit_data)(struct emitter *emitter);

	/* The cache is new or has been flushed, and so is empty; or else it is a copy of
	 * `parent`'s, in a forked child. No thread of the space is running. */
	void (*cache_started)(struct cache *cache, const struct cache *parent);
	/* A stopped thread is about to enter a fragment. The hook may move `way_in`, which counts
	 * from the fragment's start. It returns false if the thread must take a native step
	 * instead. */
	bool (*entering)(struct cache *cache, struct thread_slot *slot,
			 const struct fragment *fragment, uint16_t *way_in);
	/* No client has refused, so the thread will enter, and `left` will follow. */
	void (*entered)(struct cache *cache, struct thread_slot *slot);
	/* A thread has stopped, and has the program's own registers again. */
	void (*left)(struct cache *cache, struct thread_slot *slot, struct native_stop *stop);
	/* The translator is about to answer a thread that waits. `asked` says that the client's own
	 * code asked, and the thread will then enter its fragment again, or after `tells` go on.
	 * `call` is a system call that the thread will make, or NULL. The hook returns false to
	 * have the thread stopped instead. */
	bool (*serve)(struct cache *cache, struct thread_slot *slot, bool asked,
		      const struct syscall *call);
	/* A thread waits just after a system call. The hook returns false to have it stopped. */
	bool (*returned)(struct cache *cache, struct thread_slot *slot);
	/* A thread has had its answer, so work that is done here keeps nobody waiting. */
	void (*answered)(struct cache *cache);
	/* Returns whether `serve` must be told of a call even while the buffer is open. */
	bool (*sees_first)(uint64_t number);
	/* Takes the words in a running thread's ring: with `drains_ring`, or when the cache is
	 * flushed while the thread is blocked. */
	void (*take_output)(struct cache *cache, struct thread *thread, struct ring_span span);
	/* Returns the `tag` of the fragment that a word in the ring names, or 0. The translator
	 * finds hot code by sampling the rings, so it builds traces only if some client has this
	 * hook, or leaves a trail. */
	uint32_t (*tag_of)(uint32_t word);

	/* `will_step` and `lost` are called on the tracer's thread, and need not have the lock. */

	/* Comes before each native step, and returns false if it has done the step's work itself.
	 */
	bool (*will_step)(struct thread *thread, const struct step *step);
	/* The thread has run, or will run, in a way that no client can follow. */
	void (*lost)(struct thread *thread);
};

/* Runs a statement with `each` set to each client that has a hook, newest first. `index` is the
 * client's place in the list. */
#define clients_each(index, each, clients, hook)                                                   \
	for (size_t index = (clients)->count; index-- > 0;)                                        \
		for (const struct translator_client *each = (clients)->items[index];               \
		     each && each->hook; each = NULL)

static inline uint32_t clients_tag_path(struct cache *cache, const struct path *path)
{
	uint32_t tag = 0;
	clients_each(i, client, cache->clients, tag_path)
		tag = client->tag_path(cache, path);
	return tag;
}

/* For `serve`: the pc of a thread that waits before a system call. */
static inline address_t request_pc(const struct cache *cache, const struct thread_slot *slot)
{
	uint32_t request = slot_context(&cache->region, slot)->request;
	return request < cache->exits.count ? cache_exit(cache, request)->target : 0;
}

/* For `serve`: has the waiting thread go on at another address, with the registers in its context.
 */
static inline void request_divert(const struct cache *cache, const struct thread_slot *slot,
				  address_t pc)
{
	slot_context(&cache->region, slot)->target = pc;
	slot_context(&cache->region, slot)->request = REQUEST_LOOKUP;
}

/* Which of the words for clients, in fragments, slots and contexts, is this client's. */
static inline size_t client_index(const struct cache *cache, const struct translator_client *client)
{
	size_t index = 0;
	while (cache->clients->items[index] != client)
		index++;
	return index;
}
