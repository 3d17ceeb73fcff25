#include "server/supervise/panics.h"

#include <sys/syscall.h>

#include "base/clock.h"
#include "server/process/observer.h"
#include "server/record/history_range.h"
#include "server/save/chunks.h"

/* A stack that seems deeper than this is not the one that the thread started on. */
#define MAX_STACK_BYTES (16 << 20)
/* One panic often causes the next, as through a join or a poisoned lock. So of the panics that come
 * this shortly before the last, the first is blamed. */
#define CHAIN_NANOSECONDS (10 * (uint64_t)NANOSECONDS_PER_SECOND)

static void drop(struct panics *panics, size_t index)
{
	thread_past_deinit(&panics->kept.items[index].past);
	vector_remove(&panics->kept, index);
}

void panics_forget(struct panics *panics, pid_t pid)
{
	for (size_t i = panics->kept.count; i--;)
		if (panics->kept.items[i].pid == pid)
			drop(panics, i);
}

void panics_deinit(struct panics *panics)
{
	vector_each(panic, &panics->kept)
		thread_past_deinit(&panic->past);
	vector_deinit(&panics->kept);
	vector_deinit(&panics->shown);
}

bool panics_any(const struct panics *panics, pid_t pid)
{
	vector_each(panic, &panics->kept)
		if (panic->pid == pid)
			return true;
	return false;
}

static struct panic *panic_of(const struct panics *panics, const struct thread *thread)
{
	vector_each(panic, &panics->kept)
		if (panic->past.tid == thread_tid(thread) && !panic->past.ended)
			return panic;
	return NULL;
}

static address_t word_at(struct process *process, address_t address)
{
	address_t word = 0;
	process_read(process, address, &word, sizeof(word));
	return word;
}

/* Go keeps the goroutine in r14, and the second word of that is the top of its stack. The C
 * libraries put the thread pointer just above the stack of every thread but the first. */
static void copy_stack(struct panic *panic, struct thread *thread)
{
	struct thread_past *past = &panic->past;
	address_t top = past->registers.fs_base;
	if (panic->is_go)
		top = word_at(thread_process(thread), past->registers.r14 + sizeof(address_t));
	else if (past->tid == panic->pid)
		top = thread_read_stat(past->tid).at[STAT_STACK_START];
	uint64_t size = top - past->registers.rsp;
	if (size > MAX_STACK_BYTES)
		size = sizeof(address_t);
	past->stack.size = process_read(thread_process(thread), past->registers.rsp,
					buffer_reserve(&past->stack, size), size);
}

static void note_panic(struct panics *panics, struct thread *thread, bool is_go)
{
	struct panic *earlier = panic_of(panics, thread);
	/* A deferred function may panic again, and Go enters a function anew after growing the
	 * stack. The first panic is the one that matters. */
	if (earlier && is_go && !earlier->recovered &&
	    earlier->past.registers.r14 == thread_registers(thread)->r14)
		return;
	if (earlier) {
		drop(panics, earlier - panics->kept.items);
		history_range_release(thread);
	}
	struct panic panic = {process_pid(thread_process(thread)), clock_nanoseconds(), is_go,
			      .past = thread_past_hold(thread)};
	copy_stack(&panic, thread);
	vector_push(&panics->kept, panic);
}

void panics_note_breakpoint(struct panics *panics, struct thread *thread)
{
	const struct user_regs_struct *registers = thread_registers(thread);
	unsigned owners = process_breakpoint_owners(thread_process(thread), registers->rip);
	if (owners & (OWNER_RUST_PANICS | OWNER_GO_PANICS))
		note_panic(panics, thread, owners & OWNER_GO_PANICS);
	if (!(owners & OWNER_GO_RECOVERIES))
		return;
	/* The argument of runtime.recovery is the goroutine, which may have changed threads. */
	vector_each(panic, &panics->kept)
		panic->recovered |= panic->pid == process_pid(thread_process(thread)) &&
				    panic->past.registers.r14 == registers->rax;
}

void panics_note_exit(struct panics *panics, struct thread *thread)
{
	const struct panic *panic = panic_of(panics, thread);
	if (!panic)
		return;
	/* The newest MAX_ENDED_THREADS stay, and the newcomer takes the slot that is left over. */
	uint64_t taken = 0;
	pid_t pid = panic->pid;
	for (size_t i = panics->kept.count; i--;) {
		const struct panic *other = &panics->kept.items[i];
		if (other->pid != pid || !other->past.ended)
			continue;
		if (__builtin_popcountll(taken) + 1 == MAX_ENDED_THREADS)
			drop(panics, i);
		else
			taken |= UINT64_C(1) << other->past.slot;
	}
	core_trace_keep_ended(thread, &panic_of(panics, thread)->past, __builtin_ctzll(~taken));
}

bool panics_is_open(const struct panics *panics, struct thread *thread)
{
	const struct panic *panic = panic_of(panics, thread);
	if (!panic || panic->is_go)
		return panic && !panic->recovered;
	const struct thread_past *past = &panic->past;
	struct reader stack = reader_over(past->stack.data, past->stack.size);
	return thread_registers(thread)->rsp < past->registers.rsp &&
	       word_at(thread_process(thread), past->registers.rsp) ==
		       reader_number(&stack, sizeof(address_t));
}

/* Returns whether the memory that was a panic's stack has since been put to another use. A thread's
 * control block, which lies above its stack, starts with its own address. */
static bool is_stack_reused(const struct panics *panics, const struct panic *panic,
			    struct process *process)
{
	const struct thread_past *past = &panic->past;
	for (const struct panic *later = panic + 1; later < panics->kept.items + panics->kept.count;
	     later++)
		if (later->pid == panic->pid &&
		    range_overlaps(thread_past_stack(&later->past), thread_past_stack(past)))
			return true;
	address_t block = past->registers.fs_base;
	for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));)
		if (past->ended && thread_tid(thread) != past->tid &&
		    thread_registers(thread)->fs_base == block)
			return true;
	return past->ended && !panic->is_go && word_at(process, block) != block;
}

/* Returns whether a core can show the panic. A thread that has ended may still be on its way out;
 * or its id may have gone to a new thread, and then the panic is lost. */
static bool can_show(struct panics *panics, struct panic *panic, struct process *process)
{
	struct thread *thread = tracer_find_thread(process_tracer(process), panic->past.tid);
	panic->past.stack_lost = is_stack_reused(panics, panic, process);
	if (thread && panic->past.ended && thread_registers(thread)->orig_rax != SYS_exit)
		return false;
	if (thread)
		panic->past.ended = false;
	return thread ? !panic->past.stack_lost : panic->past.ended;
}

pid_t panics_show(struct panics *panics, struct snapshot *snapshot, bool to_blame)
{
	struct process *process = thread_process(snapshot->thread);
	const struct panic *blamed = NULL;
	uint64_t last = 0;
	panics->shown.count = 0;
	for (size_t i = panics->kept.count; i--;) {
		struct panic *panic = &panics->kept.items[i];
		if (panic->pid != process_pid(process) || !can_show(panics, panic, process) ||
		    (!to_blame && !panic->past.ended))
			continue;
		vector_insert(&panics->shown, 0, &panic->past);
		last = last ?: panic->nanoseconds;
		if (!blamed ||
		    (!panic->recovered &&
		     (blamed->recovered || last - panic->nanoseconds < CHAIN_NANOSECONDS)))
			blamed = panic;
	}
	snapshot->others = panics->shown;
	if (!to_blame || !blamed)
		return 0;
	if (snapshot->signal) /* The thread that takes the signal stays first. */
		return thread_tid(snapshot->thread);
	if (blamed->past.ended)
		snapshot->ended_first = &blamed->past;
	else
		snapshot->thread = tracer_find_thread(process_tracer(process), blamed->past.tid);
	return blamed->past.tid;
}
