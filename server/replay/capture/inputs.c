/* The translator's client that sees a program's inputs: its system calls, its signals, and the
 * instructions whose results differ from run to run.
 *
 * Simple system calls and queries go through a buffer (calls.c), and most other calls are logged on
 * the translator's thread, with no stop. All else happens around a native step, after which
 * capture_sync finds that the registers are not what the log says. */
#include <errno.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "server/replay/accesses.h"
#include "server/replay/capture/internal.h"

#define RED_ZONE 128
#define TRAP_FLAG 0x100
/* A signal frame is an XSAVE area and at most this much more. */
#define SIGNAL_FRAME_BYTES 2048

/* The kernel writes the number of a thread's CPU four bytes into its struct rseq, which is aligned
 * to 32 bytes. glibc's sched_getcpu loads it with one of these instructions, by its version.
 *	mov eax, fs:[rax+4]
 *	mov eax, fs:[FIELD] */
static bool loads_cpu_number(const uint8_t *code, size_t length)
{
	if (length < 4 || code[0] != 0x64 || code[1] != LOAD)
		return false;
	if (length == 4)
		return code[2] >> 6 == 1 && code[3] == 4;
	return length == 8 && code[3] == 0x25 && code[4] % 32 == 4 && code[5] >= 4 && !code[6];
}

static const struct access_filter *filter_of(const struct cache *cache)
{
	static const struct access_filter off;
	const struct capture *capture = space_layers(cache->space)->capture;
	return capture ? &capture->filter : &off;
}

static bool is_special(const struct cache *cache, const struct path *path)
{
	return filter_of(cache)->kind ||
	       turns_have_points(space_layers(cache->space)->capture, path->start);
}

static size_t limit_path(const struct cache *cache, const struct plan *plan)
{
	size_t count = 0, most = access_filter_limit(filter_of(cache), plan);
	for (const struct operation *operation = plan->operations; count < most;
	     operation++, count++) {
		if (loads_cpu_number(operation->code, operation->insn.length) ||
		    turns_stop_before(space_layers(cache->space)->capture, operation))
			break;
		if (operation->info.varies)
			return count ?: is_query(operation);
	}
	return count;
}

static void emit_instruction(struct emitter *emitter, const struct operation *operation)
{
	access_filter_emit(filter_of(emitter->cache), emitter, operation);
	ticks_emit(emitter, operation, false);
	if (operation->info.varies)
		query_emit_test(emitter, operation);
}

static void emit_exit(struct emitter *emitter, struct way_out *way)
{
	ticks_emit_exit(emitter, way);
	if (way->offset && emitter->plan->operations[0].info.varies)
		query_emit_append(emitter, &emitter->plan->operations[0], way);
}

static void cache_started(struct cache *cache, const struct cache *parent)
{
	if (parent && (filter_of(parent)->kind || tracer_layers(cache->tracer)->capturer->chaos))
		cache_invalidate(cache, ALL_ADDRESSES);
	access_filter_publish(filter_of(cache), cache);
}

/* A thread that stands at a system call steps it, and will_step logs it. */
static bool entering(struct cache *cache, struct thread_slot *slot, const struct fragment *fragment,
		     uint16_t *way_in)
{
	(void)way_in;
	struct capture *capture = capture_of(slot->thread);
	if (!capture_is_on(capture))
		return !capture || !shared_update_filter(capture, cache);
	if (cache->program.all_changing)
		capture_give_up(capture, false, "its memory is open for writing through /proc");
	if (fragment->cleared)
		return false;
	WITH_LOCKED(&capture->lock);
	capture_sync(capture, slot->thread);
	if (shared_update_filter(capture, cache))
		return false;
	capture->has_run = capture->running = true;
	*ticks_word(cache, slot, &capture_client) = capture->calls.word = 0;
	return true;
}

static void entered(struct cache *cache, struct thread_slot *slot)
{
	struct capture *capture = capture_of(slot->thread);
	if (!capture_is_on(capture))
		return;
	WITH_LOCKED(&capture->lock);
	calls_open(capture, cache, slot);
}

/* The kernel may have gone back to restart a call that we were not told of. It has then changed
 * rcx, r11 and perhaps rax, which a replay will not have done. */
static void park(struct capture *capture, const struct thread_context *context,
		 const struct user_regs_struct *registers)
{
	struct syscall call = syscall_of(registers);
	if (call.number == SYS_restart_syscall)
		call.number = context->call_number;
	if (registers->rcx == context->call_next &&
	    registers->rip + SYSCALL_INSN_BYTES == context->call_next)
		capture_park_at_call(capture, registers->rip, &call);
	else
		capture_park(capture, registers);
}

static void left(struct cache *cache, struct thread_slot *slot, struct native_stop *stop)
{
	struct capture *capture = capture_of(slot->thread);
	struct captured_thread *thread = thread_layers(slot->thread)->captured;
	if (!capture)
		return;
	WITH_LOCKED(&capture->lock);
	if (capture->current == thread && stop->in_syscall)
		calls_adopt(capture);
	if (capture->current == thread)
		calls_close(capture);
	if (!capture_is_on(capture))
		return;
	if (cache->sections.count)
		capture_give_up(capture, false, "it uses restartable sequences");
	if (thread->in_call && stop->registers->rip != thread->call_pc)
		capture_call_returned(capture, thread, (int64_t)stop->registers->rax);
	thread->in_call = false;
	if (capture->current == thread && capture->has_run) {
		calls_count_ticks(capture, ticks_take(cache, slot, &capture_client, 0, stop));
		query_log_unfinished(capture, client_index(cache, &capture_client), stop);
		park(capture, slot_context(&cache->region, slot), stop->registers);
	}
}

/* A thread keeps its turn through a call that changes the mappings or the threads, so that the
 * change is logged before another thread can use it. The parent of a vfork has to wait for its
 * child. */
static void begin_call(struct capture *capture, struct captured_thread *thread)
{
	const struct syscall *call = &thread->call;
	thread->in_call = true;
	thread->call_began = clock_nanoseconds();
	thread->call_is_quick =
		call->number == SYS_exit ||
		syscall_is(call, SYSCALL_NEVER_BLOCKS | SYSCALL_UNMAPS | SYSCALL_ALTERS_PAGES |
					 SYSCALL_MOVES_BREAK | SYSCALL_SPAWNS |
					 SYSCALL_RESTORES_CONTEXT);
	int operation = call->number == SYS_futex ? (int)call->arguments[1] & FUTEX_CMD_MASK : -1;
	if (operation == FUTEX_LOCK_PI || operation == FUTEX_LOCK_PI2 ||
	    operation == FUTEX_WAIT_REQUEUE_PI)
		capture_give_up(capture, false, "it waits for a mutex that inherits priority");
	if (operation == FUTEX_WAIT || operation == FUTEX_WAIT_BITSET)
		thread->call_began =
			0; /* It will block, so nobody need wait to see whether it does. */
	if (capture->waiting && !thread->call_is_quick)
		kill(getpid(), SIGCHLD); /* The signal wakes the tracer, to pass the turn on. */
}

void inputs_call_begins(struct capture *capture, address_t pc, const struct syscall *call)
{
	calls_close(capture);
	capture->current->call = *call;
	capture->current->call_pc = pc;
	capture_park_at_call(capture, pc, call);
	begin_call(capture, capture->current);
}

static bool is_stepped(uint64_t number)
{
	return number == SYS_exit || number == SYS_exit_group || number == SYS_pkey_alloc ||
	       syscall_info(number)->flags & SYSCALL_CONTROLS_THREAD;
}

static bool frees_lazily(const struct syscall *call)
{
	return call->number == SYS_madvise && call->arguments[2] == MADV_FREE;
}

static bool serve(struct cache *cache, struct thread_slot *slot, bool asked,
		  const struct syscall *call)
{
	struct capture *capture = capture_of(slot->thread);
	if ((!call && !asked) || !capture_is_on(capture))
		return true;
	if (call && (is_stepped(call->number) || frees_lazily(call)))
		return false;
	WITH_LOCKED(&capture->lock);
	if (!call) { /* A query has written to memory, which must be read before it changes. */
		calls_log(capture);
		return true;
	}
	calls_count_ticks(capture, ticks_take(cache, slot, &capture_client, 0, NULL));
	inputs_call_begins(capture, request_pc(cache, slot), call);
	return true;
}

/* A thread that has lost its turn is stopped, and so is one whose event needs a snapshot. */
static bool returned(struct cache *cache, struct thread_slot *slot)
{
	struct capture *capture = capture_of(slot->thread);
	struct captured_thread *thread = thread_layers(slot->thread)->captured;
	const struct thread_context *context = slot_context(&cache->region, slot);
	if (!capture)
		return true;
	WITH_LOCKED(&capture->lock);
	if (capture->current == thread && capture->calls.buffer.head &&
	    (call_buffer_is_full(&capture->calls.buffer) || !capture_is_on(capture))) {
		calls_open(capture, cache, slot);
		return true;
	}
	if (!capture_is_on(capture))
		return true;
	if (capture->current == thread)
		calls_adopt(capture);
	if (!thread->in_call)
		return false;
	capture_call_returned(capture, thread, (int64_t)context->rax);
	if (capture->current != thread || capture->wants_snapshot || capture->newly_shared.count ||
	    capture->has_forked || turns_cut_short(capture) || !mapped_files_are_quiet(capture))
		return false;
	capture_result(capture, (struct value_result){context->rax, context->r11});
	shared_update_filter(capture, cache);
	calls_open(capture, cache, slot);
	return true;
}

static void answered(struct cache *cache)
{
	struct capture *capture = space_layers(cache->space)->capture;
	if (!capture)
		return;
	WITH_LOCKED(&capture->lock);
	calls_log_taken(capture);
}

/* The memory that an instruction which saves the x87 or vector state will write, or more. */
static struct range saved_state(const struct capture *capture, const struct step *step,
				const struct user_regs_struct *registers)
{
	struct accesses accesses;
	accesses_decode(&accesses, &step->insn, step->code);
	if (!accesses.count)
		return (struct range){0};
	return range_sized(access_range(&accesses, accesses.items, registers, 1).begin,
			   capture->capturer->xsave_bytes);
}

/* The kernel marks each robust mutex that a thread holds as it exits. */
static void list_robust_words(struct thread *thread, range_list *words)
{
	address_t start = 0;
	struct robust_list_head head = {0};
	syscall(SYS_get_robust_list, thread_tid(thread), &start, &(size_t){0});
	process_read(thread_process(thread), start, &head, sizeof(head));
	address_t pending = (address_t)head.list_op_pending & ~1UL;
	if (pending)
		vector_push(words, range_sized(pending + head.futex_offset, sizeof(uint32_t)));
	address_t entry = (address_t)head.list.next;
	for (int i = 0; i < ROBUST_LIST_LIMIT && (entry &= ~1UL) && entry != start; i++) {
		vector_push(words, range_sized(entry + head.futex_offset, sizeof(uint32_t)));
		if (!process_read(thread_process(thread), entry, &entry, sizeof(entry)))
			break;
	}
}

/* Asks the kernel which words it will change as the thread exits. */
static void before_thread_exit(struct capture *capture, struct thread *thread)
{
	struct captured_thread *captured = thread_layers(thread)->captured;
	struct process *process = thread_process(thread);
	address_t scratch = thread_registers(thread)->rsp - RED_ZONE - sizeof(address_t);
	struct error *error = thread_inject(thread, NULL, SYS_prctl,
					    (const uint64_t[6]){PR_GET_TID_ADDRESS, scratch});
	process_read(process, scratch, &captured->tid_address, sizeof(address_t));
	WITH_LOCKED(&capture->lock);
	vector_push(&capture->changed,
		    (struct changed_memory){range_sized(scratch, sizeof(address_t))});
	capture->robust_words.count = 0;
	list_robust_words(thread, &capture->robust_words);
	/* A thread that has unmapped its own stack has no use for the word. */
	if (error && error->number != EFAULT)
		capture_give_up(capture, false, "cannot ask about a thread that exits: %s",
				error->message);
	error_free(error);
}

/* Returns false if the debugger is to have a last look first. */
static bool before_call(struct capture *capture, struct thread *thread)
{
	struct captured_thread *captured = thread_layers(thread)->captured;
	struct process *process = thread_process(thread);
	struct syscall call = syscall_of(thread_registers(thread));
	bool alone = !process_next_thread(process, process_next_thread(process, NULL));
	if ((call.number == SYS_exit_group || (call.number == SYS_exit && alone)) &&
	    !captured->stopped_at_exit) {
		captured->stopped_at_exit = true;
		thread_report_breakpoint(thread);
		return false;
	}
	if (syscall_is(&call, SYSCALL_EXECS) && capture->log.sink.take)
		mapped_files_settle(capture);
	if (call.number == SYS_exit && !alone)
		before_thread_exit(capture, thread);
	return thread_is_live(thread);
}

/* A filter may forbid the system calls that we have put in place of the vDSO, even after the
 * capture has ended. */
static void mind_seccomp(struct capture *capture, struct thread *thread)
{
	struct syscall call = syscall_of(thread_registers(thread));
	if ((call.number != SYS_seccomp || call.arguments[0] > 1) &&
	    (call.number != SYS_prctl || call.arguments[0] != PR_SET_SECCOMP))
		return;
	capture_give_up(capture, false, "it installs a seccomp filter");
	vdso_restore(capture, thread_process(thread));
}

static bool will_step(struct thread *thread, const struct step *step)
{
	struct capture *capture = capture_of(thread);
	struct captured_thread *captured = thread_layers(thread)->captured;
	bool calls = step->insn.class == INSN_SYSCALL && !step->restart;
	if (capture && calls)
		mind_seccomp(capture, thread);
	if (!thread_is_live(thread))
		return false;
	/* A thread that steps on a breakpoint runs nothing. */
	if (!capture_is_on(capture) ||
	    (!step->restart && space_breaks_at(capture->space, step->insn.address)))
		return true;
	if (calls && !before_call(capture, thread))
		return false;
	WITH_LOCKED(&capture->lock);
	capture_sync(capture, thread);
	capture->running = true;
	if (calls) {
		captured->call = syscall_of(thread_registers(thread));
		captured->call_pc = step->insn.address;
		capture_park_at_call(capture, captured->call_pc, &captured->call);
		capture->running = true;
	} else if (thread_registers(thread)->eflags & TRAP_FLAG) {
		capture_give_up(capture, false, "it sets its own trap flag");
	} else if (step->mnemonic == ZYDIS_MNEMONIC_SYSENTER ||
		   step->mnemonic == ZYDIS_MNEMONIC_INT) {
		capture_give_up(capture, false, "it makes 32-bit system calls");
	} else if (mnemonic_varies(step->mnemonic) ||
		   loads_cpu_number(step->code, step->insn.length)) {
		struct range range = mnemonic_varies(step->mnemonic)
					     ? saved_state(capture, step, thread_registers(thread))
					     : (struct range){0};
		vector_push(&capture->changed, (struct changed_memory){range, captured->tid});
		captured->xstate_changed |= step->mnemonic == ZYDIS_MNEMONIC_FNSAVE ||
					    step->mnemonic == ZYDIS_MNEMONIC_FNSTENV;
	} else if (!shared_will_step(capture, thread, step)) {
		capture->has_run = !step->restart;
	}
	return true;
}

/* The kernel may zero pages at any later time after MADV_FREE, so we have it do that at once. */
void inputs_stepped(struct thread *thread, const struct step *step)
{
	struct capture *capture = capture_of(thread);
	struct captured_thread *captured = thread_layers(thread)->captured;
	if (!capture_is_on(capture))
		return;
	WITH_LOCKED(&capture->lock);
	if (step->uprobe)
		capture_give_up(capture, false, "it has run into a uprobe of the kernel's");
	if (step->insn.class == INSN_SYSCALL) {
		/* A call that is restarted may have begun before the capture did. */
		if (step->restart && thread_registers(thread)->orig_rax != SYS_restart_syscall)
			captured->call = syscall_entered(thread_registers(thread));
		else if (step->restart && captured->call_pc != step->insn.address)
			captured->call.number = SYSCALL_NUMBERS;
		if (frees_lazily(&captured->call))
			thread_edit_registers(thread)->rdx = MADV_DONTNEED;
		begin_call(capture, captured);
	} else if (capture->current == captured && capture->has_run) {
		capture->ticks += insn_ticks(&step->insn);
		capture_park(capture, thread_registers(thread));
	}
}

void inputs_returned(struct thread *thread)
{
	struct capture *capture = capture_of(thread);
	struct captured_thread *captured = thread_layers(thread)->captured;
	if (!captured || !captured->in_call)
		return;
	if (frees_lazily(&captured->call))
		thread_edit_registers(thread)->rdx = MADV_FREE;
	WITH_LOCKED(&capture->lock);
	captured->in_call = false;
	if (capture_is_on(capture))
		capture_call_returned(capture, captured, (int64_t)thread_registers(thread)->rax);
}

void inputs_entered_handler(struct thread *thread, int signal)
{
	struct capture *capture = capture_of(thread);
	struct captured_thread *captured = thread_layers(thread)->captured;
	if (!capture_is_on(capture))
		return;
	WITH_LOCKED(&capture->lock);
	struct range frame = range_sized(thread_registers(thread)->rsp,
					 capture->capturer->xsave_bytes + SIGNAL_FRAME_BYTES);
	vector_push(&capture->changed, (struct changed_memory){frame, captured->tid});
	if (captured->delivering.si_signo != signal)
		captured->delivering = (siginfo_t){.si_signo = signal};
	captured->entered_handler = captured->xstate_changed = true;
}

static void lost(struct thread *thread)
{
	struct capture *capture = capture_of(thread);
	if (!capture)
		return;
	WITH_LOCKED(&capture->lock);
	calls_log(capture);
	capture_give_up(capture, false, "it no longer runs translated");
	if (capture->current == thread_layers(thread)->captured)
		calls_close(capture);
}

const struct translator_client capture_client = {
	.watches_syscalls = true,
	.code_name = "capture",
	.is_special = is_special,
	.limit_path = limit_path,
	.emit_instruction = emit_instruction,
	.emit_exit = emit_exit,
	.emit_data = ticks_emit_data,
	.cache_started = cache_started,
	.entering = entering,
	.entered = entered,
	.left = left,
	.serve = serve,
	.returned = returned,
	.answered = answered,
	.sees_first = is_stepped,
	.will_step = will_step,
	.lost = lost,
};
