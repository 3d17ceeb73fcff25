/* The translator's state for one address space and for each of its threads.
 *
 * The cache is opened when a thread first enters it, and can be closed at any stop. These functions
 * run on the tracer's thread, and take the space's lock themselves. */
#pragma once

#include "base/lock.h"
#include "server/translate/memory_limits.h"
#include "server/translate/syscalls.h"
#include "server/translate/translator_thread.h"

#define NO_SLOT UINT32_MAX

struct translator {
	struct client_list clients;
	struct fragment_store *store;
	struct code_pool pool;
	void *heap_filler; /* from heap_make_huge */
	size_t open_caches;
	size_t caches_opened; /* ever */
};

struct translated_space {
	struct space *space;
	/* The lock guards all that the translator's thread shares with the tracer's. */
	pthread_mutex_t lock;
	struct map breaks; /* the addresses of breakpoints */
	uint64_t ring_bytes;
	struct range avoid; /* addresses that the program has taken from us */
	/* A thread whose call needs those addresses. No other thread moves until the call is over.
	 */
	struct thread *making_way_for;
	bool locks_future;          /* the kernel may lock each new mapping, after mlockall */
	bool files_are_known;       /* the open cache has been told of every descriptor */
	struct map inherited_files; /* a parent's `written_files`, until the cache opens */
	bool had_guards;            /* an earlier cache, or the parent's, saw MADV_GUARD_INSTALL */
	uint64_t slow_steps;        /* native steps that only the translator has had a need for */
	bool no_tsc;                /* the program has made rdtsc fault */
	bool calls_in_place;        /* a seccomp filter looks at the address of each system call */
	bool code_written;    /* the program's memory has been opened for writing, through /proc */
	const char *obstacle; /* why the translator must give up before any thread enters again */
	bool driving;         /* the space's threads are driven, unless `given_up` is set */
	bool given_up;
	bool forked;         /* the space was made by a fork that is likely to exec */
	bool may_run_little; /* as in struct cache */

	/* The cache is open while `worker` is not NULL, and only then do these fields hold. */
	struct cache cache;
	struct fragment_builder *builder;
	struct translator_thread *worker;
	struct tracer_policy published; /* what the cache's table of system calls was made from */
	uint64_t opened_ticks; /* the TSC and the clock at one moment, to convert between them */
	uint64_t opened_nanoseconds;
	uint64_t room_made; /* the clock when the cache was last opened, grown or flushed */
};

struct translated_thread {
	uint64_t wanted_ring; /* what translator_start asked for, or 0 */
	uint32_t slot;
	struct translated_space *slot_space; /* whose slot that is */
	uint64_t gs_base;                    /* the program's, while the thread is in the cache */
	bool step_next;                      /* the next instruction must run natively */
	bool inside;                         /* the thread is between cache_enter and cache_leave */
	bool modes_are_known;                /* see thread_modes.h */
	bool may_deny_our_key;
	bool rseq_is_known; /* its context has that address, and no call may have changed it */
	struct seccomp_filters *filters;
	struct seccomp_filters
		*filters_before_sync; /* in case the last SECCOMP_FILTER_FLAG_TSYNC fails */

	/* While the thread steps a system call, these are the space in which it made the call, the
	 * call, and the filters that it will have if the call succeeds. */
	struct translated_space *call_space;
	struct syscall call;
	struct seccomp_filters *next_filters;
	struct rlimit wanted_limit; /* if that call sets RLIMIT_AS */
	unsigned swapped_argument;  /* the position of one that points to a limit of ours, or 0 */
	bool had_tsc;               /* before that call */
	address_t returned_to; /* the pc after `call`, until its result has been acted on; or 0 */
};

/* The state of a space or a thread is made on first use. */
struct translated_space *translated_space_of(struct space *space);
struct translated_thread *translated_thread_of(struct thread *thread);
void translated_space_destroy(struct space *space);
/* Forgets all about a thread without a slot, except whether it is wanted. */
void translated_thread_reset(struct thread *thread);

static inline struct translated_space *translated_space_of_thread(const struct thread *thread)
{
	return translated_space_of(process_space(thread_process(thread)));
}

static inline struct translator *translator_of(const struct thread *thread)
{
	return tracer_layers(process_tracer(thread_process(thread)))->translator;
}

static inline const struct client_list *clients_of(const struct thread *thread)
{
	return &translator_of(thread)->clients;
}

static inline struct injector injector_of(struct thread *thread)
{
	return (struct injector){thread, translated_thread_of(thread)->filters};
}

/* Gives a paused thread all that it needs to enter: the cache, room in it, and a slot. This may
 * pause the other threads. */
struct error *translated_space_prepare(struct translated_space *translated, struct thread *thread)
	MUST_CHECK;
bool translated_space_is_prepared(struct translated_space *translated, struct thread *thread);
/* While this holds, the space's threads wait, and the tracer is woken when it ends. */
static inline bool translated_space_is_starting(const struct translated_space *translated)
{
	return translated->worker && translator_thread_is_making_first(translated->worker);
}

/* Readies a forked child. Its cache starts empty, and fills from the store as the child runs. Where
 * a client rules the store out or has `forks_go_on`, it starts as a copy of the parent's, if memory
 * allows. */
void translated_space_inherit(struct thread *child, struct translated_space *parent);
/* The program is about to install a seccomp filter that forbids the calls by which the cache grows.
 * This maps a large cache beforehand, and with `slots`, spare slots for threads yet to come. */
void translated_space_reserve(struct translated_space *translated, struct thread *thread,
			      bool slots);
void translated_space_release_slot(struct translated_space *translated, struct thread *thread);

/* Pauses every thread of the space, and takes the cache out of the program. */
void translated_space_close(struct translated_space *translated);
/* Closes the cache if it is using addresses in the range. It opens again elsewhere.
 * Returns whether it was. */
bool translated_space_make_way(struct translated_space *translated, struct range range);
/* Says whether translated code may use rdtsc, and closes the cache if that is news. */
void translated_space_use_tsc(struct translated_space *translated, bool usable);
/* Drops the fragments of a range whose mappings are changing. This needs the lock. */
void translated_space_forget(struct translated_space *translated, struct range range);
/* Closes the cache, prints `cause`, and lets the threads run natively until the next exec. */
void translated_space_give_up(struct translated_space *translated, struct thread *thread,
			      struct error *cause);
