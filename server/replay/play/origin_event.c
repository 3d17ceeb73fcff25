/* Saying what an event of the log stands for, when it is what wrote a value. */
#include <sys/syscall.h>

#include "server/replay/play/operands.h"
#include "server/replay/play/origin.h"

/* A signal frame starts with a return address, a ucontext and a siginfo, and is always written that
 * far. The log carries more bytes than the rest has. */
#define SIGNAL_FRAME_HEAD 440

/* What an event does to one thread and to some memory. */
struct event_summary {
	bool at_call;
	bool signals;        /* a thread enters a handler */
	address_t new_pc;    /* of the thread that was asked about, or 0 */
	struct range mapped; /* pages that overlap the memory, and become new */
	struct range written;
	pid_t writer;
	address_t write_begins;
	bool changes; /* the bytes in `written` */
};

static void note_write(const struct playback *now, const struct value_record *record,
		       struct range sought, struct event_summary *summary)
{
	struct range range = range_sized(record->address, record->size);
	if (!range_overlaps(range, sought))
		return;
	range = range_intersection(range, sought);
	size_t size = range.end - range.begin;
	AUTO_FREE uint8_t *old = xcalloc(1, size);
	process_read(now->process, range.begin, old, size);
	bool changes = memcmp(old, (const uint8_t *)(record + 1) + (range.begin - record->address),
			      size) != 0;
	if (summary->changes && !changes)
		return;
	summary->written = range;
	summary->writer = record->tid;
	summary->write_begins = record->address;
	summary->changes = changes;
}

/* Returns false if no event comes at this moment. */
static bool summarize(struct player *player, pid_t tid, struct range sought,
		      struct event_summary *summary)
{
	struct value_event event;
	if (!player_peek(player, &event) ||
	    position_before(playback_position(&player->now), event.position))
		return false;
	*summary = (struct event_summary){event.at_call};
	struct value_cursor cursor = player->now.next_event;
	for (const struct value_record *record;
	     (record = value_read(&player->log, &cursor)) && record->kind != VALUE_EVENT_END;) {
		summary->signals |= record->kind == VALUE_SIGNAL;
		if (record->kind == VALUE_REGISTERS && record->tid == tid)
			summary->new_pc = ((const struct user_regs_struct *)(record + 1))->rip;
		if (record->kind == VALUE_ANSWER && record->tid == tid)
			summary->new_pc = ((const struct value_answer *)(record + 1))->next_pc;
		if (record->kind == VALUE_WRITE)
			note_write(&player->now, record, sought, summary);
		if (record->kind != VALUE_MAP && record->kind != VALUE_DISCARD)
			continue;
		struct range pages = range_sized(record->address,
						 ((const struct value_pages *)(record + 1))->bytes);
		if (range_overlaps(pages, sought))
			summary->mapped = pages;
	}
	return true;
}

static bool is_syscall(const struct operands *operands)
{
	return operands->decoded.mnemonic == ZYDIS_MNEMONIC_SYSCALL;
}

static void explain_syscall(const struct operands *operands, struct hop *hop)
{
	hop->kind = HOP_SYSCALL;
	hop->syscall = operands->registers.rax;
}

/* The log has an event in place of an instruction whose result can vary. */
static enum hop_kind kind_of_instruction(const struct operands *operands)
{
	return operands->accesses.count &&
			       operands->decoded.meta.category != ZYDIS_CATEGORY_XSAVE &&
			       !operands_name_has(operands, "save")
		       ? HOP_SHARED
		       : HOP_COMPUTED;
}

static void explain_mapping(const struct operands *operands, struct range mapped, struct hop *hop)
{
	hop->to.range = range_intersection(hop->to.range, mapped);
	explain_syscall(operands, hop);
	struct range old = range_sized(operands->registers.rdi, operands->registers.rsi);
	address_t source = old.begin + (hop->to.range.begin - mapped.begin);
	if (hop->syscall != SYS_mremap || mapped.begin == align_up(old.end, PAGE_BYTES) ||
	    source >= old.end)
		return;
	hop->kind = HOP_COPIED;
	hop->to = storage_part(hop->to, 0, MIN(storage_size(hop->to), old.end - source));
	hop->from = (struct storage){STORAGE_MEMORY, 0, range_sized(source, storage_size(hop->to))};
}

static void explain_memory(const struct playback *now, const struct event_summary *summary,
			   bool restored, struct hop *hop)
{
	bool has_writer = playback_thread(now, summary->writer) && !summary->mapped.end;
	struct operands operands;
	hop->tid = has_writer ? summary->writer : now->current;
	operands_of_thread(&operands, now, hop->tid);
	if (summary->mapped.end) {
		explain_mapping(&operands, summary->mapped, hop);
		return;
	}
	if (!summary->written.end)
		return;
	hop->to.range = summary->written;
	bool is_sure = summary->changes || restored;
	if (summary->signals && has_writer) {
		if (is_sure || summary->written.begin - summary->write_begins < SIGNAL_FRAME_HEAD)
			hop->kind = HOP_SIGNAL;
	} else if (is_syscall(&operands) && (has_writer || (summary->at_call && is_sure))) {
		explain_syscall(&operands, hop);
	} else if (has_writer && (is_sure || kind_of_instruction(&operands) == HOP_SHARED)) {
		hop->kind = kind_of_instruction(&operands);
	} else if (is_sure) {
		hop->kind = range_set_overlaps(&now->unknown, summary->written) ? HOP_SHARED
										: HOP_OUTSIDE;
	}
}

static void explain_register(const struct playback *now, const struct event_summary *summary,
			     struct hop *hop)
{
	if (!playback_thread(now, hop->tid)) {
		hop->kind = HOP_THREAD_BEGINS;
		return;
	}
	struct operands operands;
	operands_of_thread(&operands, now, hop->tid);
	bool writes = storage_size(operands_written(&operands, hop->to));
	if (summary->signals)
		hop->kind = HOP_SIGNAL;
	else if (is_syscall(&operands) && (writes || operands.registers.rax == SYS_rt_sigreturn))
		explain_syscall(&operands, hop);
	else if (writes && summary->new_pc == operands.registers.rip + operands.decoded.length)
		hop->kind = kind_of_instruction(&operands);
	else
		hop->kind = HOP_OUTSIDE;
}

void origin_explain_event(struct player *player, pid_t tid, struct storage sought, bool restored,
			  struct hop *hop)
{
	struct event_summary summary;
	bool in_memory = sought.kind == STORAGE_MEMORY;
	*hop = (struct hop){HOP_NONE, tid, sought, .syscall = UINT64_MAX};
	if (!summarize(player, tid, in_memory ? sought.range : (struct range){0}, &summary))
		return;
	if (in_memory)
		explain_memory(&player->now, &summary, restored, hop);
	else
		explain_register(&player->now, &summary, hop);
}
