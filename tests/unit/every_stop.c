/* Stops a thread at every instruction that it runs in the code cache, and checks each time that it
 * shows the registers, the stack and the history of a twin that is single-stepped natively.
 *
 *   every_stop PROGRAM [whole | probes | ticks]
 *
 * The linker sends the tracer's ptrace calls here. Where it would let the thread run free, the
 * thread is stepped to a place where it has not been stopped yet, and is interrupted there. All
 * else is the product's own path. Prints the mnemonic at each place. */
#include <linux/futex.h>
#include <sched.h>
#include <stdio.h>
#include <sys/personality.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "server/probe/points/interpret.h"
#include "server/record/sink.h"
#include "server/record/space_paths.h"
#include "server/replay/ticks.h"
#include "server/translate/client.h"

#define FLAG_TRAP 0x100
#define FLAG_RESUME 0x10000
#define LAPS_PER_ROUND 32
#define MOST_ROUNDS 200
#define WARM_LAPS 20000
#define STACK_BYTES 192 /* as far as the pc in a signal frame */

#define CHECK(condition, ...)                                                                      \
	do {                                                                                       \
		if (!(condition)) {                                                                \
			notice(__VA_ARGS__);                                                       \
			exit(EXIT_FAILURE);                                                        \
		}                                                                                  \
	} while (0)

static struct {
	struct tracer *tracer;
	struct recording *recording;
	struct thread *thread;
	struct history_mark mark;
	pid_t twin;
	_Atomic bool creeping;
	struct map visited;
	address_t place;
	_Atomic bool stop_wanted;
} test;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
long __real_ptrace(enum __ptrace_request request, pid_t tid, uintptr_t address, uintptr_t data);
long __wrap_ptrace(enum __ptrace_request request, pid_t tid, uintptr_t address, uintptr_t data);
void __real_tracer_interrupt_later(struct tracer *tracer, pid_t tid);
void __wrap_tracer_interrupt_later(struct tracer *tracer, pid_t tid);
size_t __real_profile_sample(struct branch_profile *profile, struct cache *cache,
			     const uint32_t *words, size_t count);
size_t __wrap_profile_sample(struct branch_profile *profile, struct cache *cache,
			     const uint32_t *words, size_t count);
/* NOLINTEND(bugprone-reserved-identifier) */

static struct user_regs_struct raw_registers(pid_t tid)
{
	struct user_regs_struct registers;
	__real_ptrace(PTRACE_GETREGS, tid, 0, (uintptr_t)&registers);
	return registers;
}

static void visit(address_t place)
{
	uint8_t code[INSN_MAX_BYTES];
	struct insn insn;
	ZydisDecodedInstruction decoded;
	size_t size = process_read(thread_process(test.thread), place, code, sizeof(code));
	CHECK(insn_decode_raw(&insn, &decoded, place, code, size), "no instruction at %#lx", place);
	puts(ZydisMnemonicGetString(decoded.mnemonic));
	map_put(&test.visited, place, true);
	test.place = place;
}

/* Holds the translator back until the thread is about to sleep, so that it takes the longest way
 * through the mailbox. Returns false if the thread has been left waiting to be stopped. */
static bool step_once(pid_t tid, const struct user_regs_struct *registers, pthread_mutex_t *lock)
{
	bool may_sleep = registers->rax == SYS_futex && registers->rsi == FUTEX_WAIT;
	if (may_sleep)
		pthread_mutex_unlock(lock);
	__real_ptrace(PTRACE_SINGLESTEP, tid, 0, 0);
	int status;
	pid_t stopped;
	while (!(stopped = waitpid(tid, &status, may_sleep ? WNOHANG : 0)) && !test.stop_wanted)
		sched_yield();
	if (may_sleep)
		pthread_mutex_lock(lock);
	CHECK(!stopped || (WIFSTOPPED(status) && WSTOPSIG(status) == SIGTRAP), "status %#x",
	      status);
	return stopped;
}

static bool creep(pid_t tid)
{
	pthread_mutex_t *lock = translator_lock(process_space(thread_process(test.thread)));
	WITH_LOCKED(lock);
	test.stop_wanted = false;
	while (!test.stop_wanted) {
		struct user_regs_struct registers = raw_registers(tid);
		if (!map_get(&test.visited, registers.rip)) {
			visit(registers.rip);
			thread_request_halt(test.thread);
			break;
		}
		if (!step_once(tid, &registers, lock))
			return false;
	}
	return true;
}

/* The tracer also resumes a thread in the mailbox, just to take the trap that our step left. */
static bool is_entering(pid_t tid)
{
	struct user_regs_struct registers = raw_registers(tid);
	return registers.gs_base && registers.rip % REGION_END >= runtime_offset(runtime_end);
}

long __wrap_ptrace(enum __ptrace_request request, pid_t tid, uintptr_t address, uintptr_t data)
{
	if (request == PTRACE_CONT && test.creeping && is_entering(tid) && !creep(tid))
		return 0;
	return __real_ptrace(request, tid, address, data);
}

void __wrap_tracer_interrupt_later(struct tracer *tracer, pid_t tid)
{
	test.stop_wanted = true;
	__real_tracer_interrupt_later(tracer, tid);
}

/* No fragment may give way to a trace before all of it has been visited. */
size_t __wrap_profile_sample(struct branch_profile *profile, struct cache *cache,
			     const uint32_t *words, size_t count)
{
	return test.creeping ? count : __real_profile_sample(profile, cache, words, count);
}

static void move_twin(enum __ptrace_request request)
{
	int status;
	__real_ptrace(request, test.twin, 0, 0);
	CHECK(waitpid(test.twin, &status, 0) > 0 && WIFSTOPPED(status), "the twin has ended");
}

static void start_twin(char **argv)
{
	test.twin = fork();
	if (test.twin == 0) {
		personality(ADDR_NO_RANDOMIZE);
		__real_ptrace(PTRACE_TRACEME, 0, 0, 0);
		execv(argv[0], argv);
		_exit(127);
	}
	waitpid(test.twin, NULL, 0);
	__real_ptrace(PTRACE_SETOPTIONS, test.twin, 0, PTRACE_O_EXITKILL);
	move_twin(PTRACE_CONT);
}

/* With `probes`, the targets of calls are probed, with their returns. */
static struct {
	struct points points;
	struct probe_thread probed;
	routine_list routines;
	struct map targets;
	uint64_t hits;     /* at entries */
	uint64_t arrivals; /* there, by the twin */
} probing;

static void count_hit(const struct raw_hit *hit)
{
	probing.hits += probing.routines.items[hit->site]->opens.size > 0;
}

static void take_inline_hits(struct probe_thread *probed, const uint8_t *hits, size_t size)
{
	(void)probed;
	for (const uint8_t *at = hits; at < hits + size; at += raw_hit_size((const void *)at))
		count_hit((const void *)at);
}

static void take_stub_hit(struct probe_thread *probed, const struct routine *routine,
			  struct buffer *hit)
{
	(void)probed, (void)routine;
	count_hit(hit_in(hit));
}

static struct routine *make_routine(address_t address)
{
	struct routine *routine = routine_create(&probing.routines, address);
	struct fetch text = {.limit = 3, .until_nul = true}, null = {0};
	routine->site.about.name = "test";
	code_register(&text.code, DWARF_RSP);
	CODE(&null.code, OP_CONST8, 0, OP_REF8);
	routine_add_field(routine, (struct site_field){"text", FORMAT_STRING}, text);
	routine_add_field(routine, (struct site_field){"null", FORMAT_HEX}, null);
	return routine;
}

static void arm_probes(void)
{
	for (size_t i = 0; i < probing.targets.capacity; i++) {
		address_t address = probing.targets.slots[i].value;
		if (!address)
			continue;
		struct routine *routine = make_routine(address);
		routine->at_return = make_routine(address);
		code_register(&routine->opens, DWARF_RSP);
		CODE(&routine->opens, OP_END);
		points_add(&probing.points, thread_process(test.thread), address,
			   (struct probe_binding){routine});
	}
}

/* With `ticks`, a client counts them. */
static struct {
	bool on;
	uint64_t counted;
	uint64_t run; /* by the twin */
} ticking;
static const struct translator_client ticking_client;

static void emit_tick(struct emitter *emitter, const struct operation *operation)
{
	ticks_emit(emitter, operation, false);
}

static void take_ticks(struct cache *cache, struct thread_slot *slot, struct native_stop *stop)
{
	ticking.counted += ticks_take(cache, slot, &ticking_client, 0, stop);
}

static bool count_step(struct thread *thread, const struct step *step)
{
	(void)thread;
	ticking.counted += insn_ticks(&step->insn);
	return true;
}

static const struct translator_client ticking_client = {
	.emit_instruction = emit_tick,
	.emit_exit = ticks_emit_exit,
	.emit_data = ticks_emit_data,
	.left = take_ticks,
	.will_step = count_step,
};

static void follow_block(const struct flow_item *block)
{
	if (block->class == INSN_CALL)
		map_put(&probing.targets, block->next, block->next);
	struct insn insn;
	for (address_t pc = block->begin; pc < block->end; pc += insn.length) {
		CHECK(raw_registers(test.twin).rip == pc,
		      "the history has %#lx, the twin ran %#llx", pc, raw_registers(test.twin).rip);
		const binding_list *armings = points_at(&probing.points, pc);
		probing.arrivals += armings && !armings->items[0].returning;
		insn_decode(&insn, pc, block->code + (pc - block->begin), block->end - pc);
		ticking.run += insn_ticks(&insn);
		do
			move_twin(PTRACE_SINGLESTEP);
		while (insn.class == INSN_PLAIN && raw_registers(test.twin).rip == pc);
	}
}

/* The twin has registered no restartable sequence, so it is moved by hand. */
static void follow_abort(const struct flow_item *abort)
{
	struct user_regs_struct registers = raw_registers(test.twin);
	CHECK(registers.rip == abort->begin, "an abort at %#lx, not %#llx", abort->begin,
	      registers.rip);
	registers.rip = abort->next;
	__real_ptrace(PTRACE_SETREGS, test.twin, 0, (uintptr_t)&registers);
}

static struct error *follow_history(void *stepping, struct history *history)
{
	test.mark = history->end;
	for (struct flow_item item; stepping && flow_next(history->flow, &item);) {
		if (item.kind == FLOW_BLOCK)
			follow_block(&item);
		else if (item.kind == FLOW_ABORT)
			follow_abort(&item);
		else
			CHECK(item.kind == FLOW_END, "event %d at %#lx", item.kind, item.begin);
	}
	return NULL;
}

/* Stepping a system call leaves the trap flag in r11. */
static struct user_regs_struct comparable(struct user_regs_struct registers)
{
	registers.orig_rax = 0;
	registers.eflags &= ~(FLAG_TRAP | FLAG_RESUME);
	registers.r11 &= ~FLAG_TRAP;
	return registers;
}

static void compare_with_twin(void)
{
	struct user_regs_struct got = comparable(*thread_registers(test.thread));
	struct user_regs_struct wanted = comparable(raw_registers(test.twin));
	const unsigned long long *ours = &got.r15, *theirs = &wanted.r15;
	for (size_t i = 0; i < sizeof(got) / sizeof(*ours); i++)
		CHECK(ours[i] == theirs[i], "at %#lx, for %#llx: register %zu is %#llx, not %#llx",
		      test.place, wanted.rip, i, ours[i], theirs[i]);
	uint8_t stack[2 * STACK_BYTES], native[sizeof(stack)];
	const struct iovec here = {native, sizeof(native)},
			   there = {(void *)(got.rsp - STACK_BYTES), sizeof(native)};
	process_read(thread_process(test.thread), got.rsp - STACK_BYTES, stack, sizeof(stack));
	CHECK(process_vm_readv(test.twin, &here, 1, &there, 1, 0) == sizeof(native) &&
		      memcmp(stack, native, sizeof(stack)) == 0,
	      "at %#lx: the stack differs", test.place);
}

static enum event_kind resume(void)
{
	struct event event;
	thread_resume(test.thread, &(struct resume){0});
	while (!tracer_next_event(test.tracer, &event))
		sched_yield();
	if (event.from_recorder) {
		interpret_point(&probing.probed, take_stub_hit);
		probing.probed.done.pc = event.address;
		return EVENT_HALTED;
	}
	CHECK(event.kind == EVENT_HALTED || event.signal == SIGTRAP, "event %d, signal %d",
	      event.kind, event.signal);
	return event.kind;
}

static void run_laps(uint64_t laps, bool creeping)
{
	struct user_regs_struct registers = *thread_registers(test.thread);
	registers.r15 = laps;
	CHECK(!error_report(thread_set_registers(test.thread, &registers)), "no registers");
	registers = raw_registers(test.twin);
	registers.r15 = laps;
	__real_ptrace(PTRACE_SETREGS, test.twin, 0, (uintptr_t)&registers);

	test.creeping = creeping;
	ticking.counted = ticking.run = 0;
	if (!creeping)
		move_twin(PTRACE_CONT);
	for (bool more = true; more; compare_with_twin()) {
		more = resume() == EVENT_HALTED;
		CHECK(!error_report(recording_read(test.recording, test.thread, &test.mark,
						   follow_history, creeping ? &test : NULL)),
		      "no history");
		CHECK(!ticking.on || !creeping || ticking.counted == ticking.run,
		      "at %#lx: %lu ticks, not %lu", test.place, ticking.counted, ticking.run);
	}
}

static void visit_everything(void)
{
	for (int round = 0; round < MOST_ROUNDS; round++) {
		size_t before = test.visited.count;
		run_laps(LAPS_PER_ROUND, true);
		if (test.visited.count == before)
			return;
	}
	CHECK(false, "some places are still unvisited");
}

static bool has_trace(void)
{
	struct space_paths *paths = space_paths_of(process_space(thread_process(test.thread)));
	WITH_LOCKED(&paths->lock);
	vector_each(entry, &paths->table.entries)
		if (entry->segment_count > 1)
			return true;
	return false;
}

static void drop_words(struct sink *sink, void *stream, const struct path_table *paths,
		       const uint32_t *words, size_t count)
{
	(void)sink, (void)stream, (void)paths, (void)words, (void)count;
}

static struct error *start(char **argv, struct sink *sink)
{
	struct process *process;
	struct launch launch = {.argv = argv,
				.stdio = {-1, -1, -1},
				.no_randomization = true,
				.dies_with_tracer = true};
	TRY(tracer_create(&test.tracer));
	TRY(recording_create(test.tracer,
			     &(struct recording_options){.recorder = "soft", .sink = sink},
			     &test.recording));
	if (ticking.on)
		translator_add_client(test.tracer, &ticking_client);
	TRY(tracer_launch(test.tracer, &launch, &process));
	test.thread = process_next_thread(process, NULL);
	resume();
	return recording_start(test.recording, test.thread, 0);
}

static int stop_in_probes(void)
{
	points_init(&probing.points, process_space(thread_process(test.thread)), true, NULL);
	probing.probed.take = take_inline_hits;
	probe_thread_attach(&probing.probed, test.thread, &probing.points);
	run_laps(2, true);
	arm_probes();
	visit_everything();
	CHECK(probing.hits && probing.hits == probing.arrivals, "%lu hits for %lu arrivals",
	      probing.hits, probing.arrivals);
	return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	CHECK(argc > 1, "name a program");
	/* Steps are several times faster on one core. */
	cpu_set_t one;
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	sched_setaffinity(0, sizeof(one), &one);

	char *program[] = {argv[1], NULL};
	struct sink whole = {.whole = true, .timed_calls = true, .words = drop_words};
	ticking.on = argc > 2 && !strcmp(argv[2], "ticks");
	start_twin(program);
	CHECK(!error_report(start(program, argc > 2 && !ticking.on ? &whole : NULL)),
	      "cannot start");
	if (argc > 2 && !strcmp(argv[2], "probes"))
		return stop_in_probes();
	visit_everything();
	for (int rounds = 0; rounds < 8 || !has_trace(); rounds++) {
		CHECK(rounds < MOST_ROUNDS, "hot code was never made a trace");
		run_laps(WARM_LAPS, false);
	}
	puts("traces:");
	visit_everything();
	return EXIT_SUCCESS;
}
