#include "server/record/logger.h"

#include <cpuid.h>
#include <inttypes.h>
#include <x86intrin.h>

#include "base/clock.h"
#include "decoder/flow/block_log_record.h"
#include "server/record/space_paths.h"
#include "server/record/untraceable.h"

/* How far above the stack pointer GDB may put the breakpoint that its calls return to. */
#define CALL_FRAME_REACH (1 << 20)

/* A log, and a number that tells its positions from those of any other. */
struct versioned_log {
	struct block_log log;
	uint64_t generation;
};

struct logger {
	struct versioned_log current;
	/* What was logged before each call by the debugger that has not yet returned. */
	VECTOR(struct versioned_log) interrupted;
	bool out_of_sight;
	bool warned;
};

static struct logger *logger_of(struct thread *thread)
{
	return thread_recording_of(thread)->logger;
}

struct block_log *logger_log(struct thread *thread)
{
	struct logger *logger = logger_of(thread);
	return logger ? &logger->current.log : NULL;
}

static address_t pc_of(struct thread *thread)
{
	return thread_registers(thread)->rip;
}

static void versioned_log_init(struct versioned_log *current, size_t bytes, address_t pc)
{
	block_log_init(&current->log, bytes, pc);
	current->generation = clock_nanoseconds();
}

static size_t versioned_log_bytes(const struct versioned_log *current)
{
	return current->log.capacity * sizeof(*current->log.words);
}

void logger_stop(struct thread *thread)
{
	struct logger *logger = logger_of(thread);
	if (!logger)
		return;
	block_log_deinit(&logger->current.log);
	vector_each(current, &logger->interrupted)
		block_log_deinit(&current->log);
	vector_deinit(&logger->interrupted);
	free(logger);
	thread_recording_of(thread)->logger = NULL;
}

/* GDB calls a function by pushing the address of a breakpoint that it has put on the stack. */
static bool is_debugger_call(struct thread *thread)
{
	struct process *process = thread_process(thread);
	address_t sp = thread_registers(thread)->rsp;
	address_t back;
	return process_read(process, sp, &back, sizeof(back)) == sizeof(back) &&
	       back - sp < CALL_FRAME_REACH && space_breaks_at(process_space(process), back);
}

/* A call by the debugger is no part of what the program did, and would push the real history out of
 * the ring. It gets a log of its own, which goes when the debugger puts the pc back. */
static bool return_from_debugger_call(struct logger *logger, address_t pc)
{
	for (size_t depth = logger->interrupted.count; depth-- > 0;) {
		if (logger->interrupted.items[depth].log.pc != pc)
			continue;
		while (logger->interrupted.count > depth) {
			block_log_deinit(&logger->current.log);
			logger->current = logger->interrupted.items[--logger->interrupted.count];
		}
		return true;
	}
	return false;
}

/* Accounts for a pc that is not where the log left it. */
static void catch_up(struct thread *thread, struct logger *logger)
{
	address_t pc = pc_of(thread);
	struct versioned_log *current = &logger->current;
	if (logger->out_of_sight) {
		block_log_event(&current->log, FLOW_GAP, FLOW_GAP_UNRECORDED, pc);
	} else if (pc == current->log.pc || return_from_debugger_call(logger, pc)) {
		return;
	} else if (is_debugger_call(thread)) {
		vector_push(&logger->interrupted, *current);
		versioned_log_init(current, versioned_log_bytes(current), pc);
	} else {
		block_log_event(&current->log, FLOW_JUMP, 0, pc);
	}
}

static void on_moving(struct thread *thread)
{
	struct logger *logger = logger_of(thread);
	if (!logger)
		return;
	catch_up(thread, logger);
	logger->out_of_sight = false;
}

static bool cpu_has_transactions(void)
{
	const unsigned always_aborts = 1 << 11;
	unsigned a, b, c, d;
	return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & bit_RTM || d & always_aborts);
}

/* A transaction cannot survive a stop, and where a stepped one ends differs between CPUs. Any
 * transaction may abort, so abort it here, with the status that tells the program not to retry. */
static bool abort_transaction(struct thread *thread, const struct step *step)
{
	int32_t distance;
	if (step->mnemonic != ZYDIS_MNEMONIC_XBEGIN || step->insn.length != 2 + sizeof(distance) ||
	    space_breaks_at(process_space(thread_process(thread)), step->insn.address) ||
	    !cpu_has_transactions())
		return false;
	memcpy(&distance, step->code + 2, sizeof(distance));
	struct user_regs_struct *registers = thread_edit_registers(thread);
	registers->rip = insn_end(&step->insn) + distance;
	registers->rax = 0;
	if (logger_log(thread))
		block_log_event(logger_log(thread), FLOW_ABORT, 0, registers->rip);
	return true;
}

bool logger_will_step(struct thread *thread, const struct step *step)
{
	if (step->insn.class == INSN_SYSCALL && !step->restart && !untraceable_call(thread))
		recording_will_call(thread);
	return thread_is_live(thread) && !abort_transaction(thread, step);
}

static void log_unknown(struct thread *thread, struct logger *logger, address_t address)
{
	if (!logger->warned)
		notice("thread %d ran an instruction at 0x%" PRIx64
		       " that cannot be decoded; its history has a gap there",
		       thread_tid(thread), address);
	logger->warned = true;
	process_stats_of(thread_process(thread))->unrecorded++;
	block_log_event(&logger->current.log, FLOW_GAP, FLOW_GAP_UNRECORDED, pc_of(thread));
}

static void log_time(struct block_log *log, uint64_t ticks)
{
	uint32_t words[] = {record_head(RECORD_TIME) | (ticks & 0xffffff),
			    RECORD_MORE | (ticks >> 24 & 0xffffff), RECORD_TIME_END | ticks >> 48};
	block_log_append(log, words, ARRAY_SIZE(words), log->pc);
}

static bool is_timed(const struct thread *thread, enum insn_class class)
{
	const struct sink *sink = sink_of(thread);
	bool nests = class == INSN_CALL || class == INSN_INDIRECT_CALL || class == INSN_RETURN;
	return class == INSN_SYSCALL || (nests && sink && sink->timed_calls);
}

static void on_stepped(struct thread *thread, const struct step *step)
{
	struct logger *logger = logger_of(thread);
	if (!logger)
		return;
	if (step->uprobe == UPROBE_TRAMPOLINE) {
		block_log_append(&logger->current.log, NULL, 0, pc_of(thread));
		return;
	}
	if (!step->insn.length) {
		log_unknown(thread, logger, step->insn.address);
		return;
	}
	struct block_log *log = &logger->current.log;
	if (step->restart)
		block_log_append(log, NULL, 0, step->insn.address);

	struct space_paths *paths = space_paths_of(process_space(thread_process(thread)));
	WITH_LOCKED(&paths->lock);
	uint32_t word = block_log_enter_word(space_paths_step_path(paths, step), false);
	block_log_append(log, &word, 1, pc_of(thread));
	if (is_timed(thread, step->insn.class))
		log_time(log, __rdtsc());
	sink_hand_over(thread, &paths->table);
}

/* Logs a block as one path, or as several if it is too long for one. `known` has the paths that
 * were made for earlier blocks. */
static void log_block(struct block_log *log, struct path_table *table, struct map *known,
		      const struct flow_item *block)
{
	for (address_t begin = block->begin, end; begin < block->end; begin = end) {
		const uint8_t *code = block->code + (begin - block->begin);
		end = block->end - begin <= PATH_MAX_BYTES ? block->end : begin;
		for (struct insn insn;
		     end < block->end && end - begin + INSN_MAX_BYTES <= PATH_MAX_BYTES;)
			end += insn_decode(&insn, end, code + (end - begin), block->end - end)
				       ? insn.length
				       : 1;
		struct path_segment segment = {begin, end - begin};
		uint64_t key = begin * (PATH_MAX_BYTES + 1) + segment.size;
		if (!map_get(known, key))
			map_put(known, key,
				path_table_add(table, &(struct path){&segment, code, 1,
								     segment.size, begin}));
		uint32_t word = block_log_enter_word(map_get(known, key), false);
		block_log_append(log, &word, 1, end == block->end ? block->next : end);
	}
}

void logger_take_flow(struct thread *thread, struct flow *flow)
{
	struct block_log *log = logger_log(thread);
	struct space_paths *paths = space_paths_of(process_space(thread_process(thread)));
	CLEANUP(map_deinit) struct map known = {0};
	WITH_LOCKED(&paths->lock);
	for (struct flow_item item; flow_next(flow, &item) && item.kind != FLOW_END;) {
		log->pc = item.begin;
		if (item.kind != FLOW_BLOCK) {
			unsigned detail = item.kind == FLOW_GAP      ? item.gap
					  : item.kind == FLOW_SIGNAL ? (unsigned)item.signal
								     : 0;
			block_log_event(log, item.kind, detail, item.next);
			continue;
		}
		log_block(log, &paths->table, &known, &item);
		if (item.time && is_timed(thread, item.class))
			log_time(log, item.time);
	}
}

static void on_returned(struct thread *thread)
{
	struct logger *logger = logger_of(thread);
	if (logger && !logger->out_of_sight && thread_returned_elsewhere(thread))
		block_log_append(&logger->current.log, NULL, 0, pc_of(thread));
}

static void on_entered_handler(struct thread *thread, int signal)
{
	if (logger_log(thread))
		block_log_event(logger_log(thread), FLOW_SIGNAL, signal, pc_of(thread));
}

/* The old program's paths go with its address space, and its history with them. */
static void on_executed(struct thread *thread)
{
	struct logger *logger = logger_of(thread);
	if (!logger)
		return;
	size_t bytes = versioned_log_bytes(&logger->current);
	logger_stop(thread);
	logger_start(thread, bytes);
}

static const struct observer observer = {
	.executed = on_executed,
	.space_gone = space_paths_destroy,
	.moving = on_moving,
	.stepped = on_stepped,
	.returned = on_returned,
	.entered_handler = on_entered_handler,
};

void logger_start(struct thread *thread, uint64_t size)
{
	struct thread_recording *recorded = thread_recording_of(thread);
	if (recorded->logger) {
		block_log_resize(&recorded->logger->current.log, size);
		return;
	}
	tracer_observe(process_tracer(thread_process(thread)), &observer);
	recorded->logger = xcalloc(1, sizeof(*recorded->logger));
	versioned_log_init(&recorded->logger->current, size, pc_of(thread));
}

void logger_stall(struct thread *thread, uint64_t since)
{
	struct block_log *log = logger_log(thread);
	if (!log || !since)
		return;
	uint32_t word = record_head(RECORD_STALL) |
			MIN((__rdtsc() - since) >> LOGGER_STALL_SHIFT, LOGGER_STALL_MOST);
	block_log_append(log, &word, 1, log->pc);
}

void logger_lose_sight(struct thread *thread)
{
	struct logger *logger = logger_of(thread);
	if (!logger || logger->out_of_sight)
		return;
	catch_up(thread, logger);
	logger->out_of_sight = true;
	process_stats_of(thread_process(thread))->unrecorded++;
}

void logger_mark_paths(struct thread *thread, bool *used, size_t limit)
{
	struct logger *logger = logger_of(thread);
	if (!logger)
		return;
	block_log_mark_paths(&logger->current.log, used, limit);
	vector_each(current, &logger->interrupted)
		block_log_mark_paths(&current->log, used, limit);
	vector_each(log, &thread_recording_of(thread)->held)
		block_log_mark_paths(log, used, limit);
}

uint64_t logger_seal(struct thread *thread)
{
	struct logger *logger = logger_of(thread);
	/* Sealing twice while out of sight must not add a gap each time. */
	if (pc_of(thread) != logger->current.log.pc)
		catch_up(thread, logger);
	return block_log_seal(&logger->current.log);
}

struct error *logger_read(struct thread *thread, const struct history_mark *since, history_fn *use,
			  void *context)
{
	uint64_t end = logger_seal(thread);
	struct versioned_log *current = &logger_of(thread)->current;
	struct history history = {.end = {current->generation, end}};
	history.continues = since && since->generation == current->generation &&
			    since->position >= current->log.oldest;
	struct space_paths *paths = space_paths_of(process_space(thread_process(thread)));
	WITH_LOCKED(&paths->lock);
	history.flow = block_log_read(&current->log, &paths->table,
				      history.continues ? since->position : 0);
	struct error *error = use(context, &history);
	flow_close(&history.flow);
	return error;
}
