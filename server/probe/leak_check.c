/* A core holds only the latest hits, and a block may have been allocated long before them. A trace
 * holds them all, but none of the memory. So the stub keeps the table of allocations itself. */
#include "server/probe/leak_check.h"

#include <inttypes.h>

#include "base/printable.h"
#include "base/sorted.h"
#include "decoder/format/trace_writer.h"
#include "decoder/symbols/debug_info.h"

#define MAX_WAITING 32768
#define MAX_REPORTS 5
#define GENERAL_REGISTERS 15 /* struct user_regs_struct starts with these */

struct leak_check *leak_check_create(const struct leak_check *parent, bool is_whole)
{
	struct leak_check *leak_check = xcalloc(1, sizeof(*leak_check));
	leak_check->is_whole = parent ? parent->is_whole : is_whole;
	if (!parent)
		return leak_check;
	leak_check->allocations = allocations_copy(&parent->allocations);
	vector_append(&leak_check->mapped, parent->mapped.items, parent->mapped.count);
	vector_append(&leak_check->ended_stacks, parent->ended_stacks.items,
		      parent->ended_stacks.count);
	return leak_check;
}

void leak_check_destroy(struct leak_check *leak_check)
{
	allocations_deinit(&leak_check->allocations);
	vector_deinit(&leak_check->waiting);
	vector_deinit(&leak_check->found);
	vector_deinit(&leak_check->mapped);
	vector_deinit(&leak_check->ended_stacks);
	free(leak_check);
}

void leak_check_take(struct leak_check *leak_check, const struct hit_site *site,
		     const struct raw_hit *hit, pid_t tid)
{
	struct pending_hit entry = {hit->time, site, tid};
	if (raw_hit_size(hit) > sizeof(entry.hit))
		return;
	memcpy(entry.hit, hit, raw_hit_size(hit));
	vector_push(&leak_check->waiting, entry);
}

bool leak_check_is_full(const struct leak_check *leak_check)
{
	return leak_check->waiting.count >= MAX_WAITING;
}

static void forget_stacks(struct leak_check *leak_check, struct range gone, uint64_t time)
{
	for (size_t i = leak_check->ended_stacks.count; i-- > 0;) {
		const struct ended_stack *stack = &leak_check->ended_stacks.items[i];
		if (range_contains(gone, stack->top) && stack->time <= time)
			vector_remove(&leak_check->ended_stacks, i);
	}
}

void leak_check_end_stack(struct leak_check *leak_check, address_t top, address_t thread_pointer)
{
	forget_stacks(leak_check, range_sized(top, 1), UINT64_MAX);
	vector_push(&leak_check->ended_stacks,
		    (struct ended_stack){top, thread_pointer, trace_now()});
}

/* Takes a SITE_MAP or a SITE_UNMAP. Either one replaces what was mapped in its range. */
static void take_mapping(struct leak_check *leak_check, const struct raw_hit *hit, bool maps)
{
	struct range range = range_sized(hit->words[0], align_up(hit->words[1], PAGE_BYTES));
	forget_stacks(leak_check, range, hit->time);
	for (size_t i = leak_check->mapped.count; i-- > 0;) {
		struct mapped_range below = leak_check->mapped.items[i], above = below;
		if (!range_overlaps(below.range, range))
			continue;
		leak_check->mapped.items[i] = leak_check->mapped.items[--leak_check->mapped.count];
		below.range.end = range.begin;
		above.range.begin = range.end;
		if (below.range.begin < below.range.end)
			vector_push(&leak_check->mapped, below);
		if (above.range.begin < above.range.end)
			vector_push(&leak_check->mapped, above);
	}
	if (maps)
		vector_push(&leak_check->mapped,
			    (struct mapped_range){range, hit->time, hit->words[2]});
}

static void apply(struct leak_check *leak_check, const struct pending_hit *entry)
{
	const struct raw_hit *hit = (const struct raw_hit *)entry->hit;
	enum site_kind kind = entry->site->about.kind;
	struct bad_release bad;
	if (kind == SITE_EXIT) {
		leak_check->exit_tid = entry->tid;
		memcpy(leak_check->exit_words, hit->words, sizeof(leak_check->exit_words));
	} else if (kind == SITE_MAP || kind == SITE_UNMAP) {
		take_mapping(leak_check, hit, kind == SITE_MAP);
	} else if (allocations_take(&leak_check->allocations, entry->site, hit, entry->tid, NULL,
				    &bad) &&
		   bad.before.allocation.site) {
		if (leak_check->found.count == MAX_REPORTS)
			vector_remove(&leak_check->found, 0);
		vector_push(&leak_check->found, bad);
	}
	leak_check->has_calls |= kind == SITE_ALLOCATE || kind == SITE_RELEASE;
}

void leak_check_catch_up(struct leak_check *leak_check, uint64_t time)
{
	SORT_BY_ADDRESS(&leak_check->waiting);
	size_t count = COUNT_UP_TO(&leak_check->waiting, time);
	for (size_t i = 0; i < count; i++)
		apply(leak_check, &leak_check->waiting.items[i]);
	leak_check->waiting.count -= count;
	if (count)
		memmove(leak_check->waiting.items, leak_check->waiting.items + count,
			leak_check->waiting.count * sizeof(struct pending_hit));
}

static void append_call(struct buffer *text, const char *what, const struct allocator_call *call,
			const struct probe_space *space)
{
	buffer_printf(text, "%s  %s by ", text->size ? "\n" : "", what);
	printable_append(text, call->site->about.name);
	buffer_append_text(text, " in ");
	const struct binary_symbol *function = NULL;
	struct source_line line = {0};
	vector_each(loaded, &space->loaded_files) {
		struct binary *binary = loaded->file->binary;
		if (!binary || !range_contains(loaded->code, call->caller))
			continue;
		function = binary_function_at(binary, call->caller - 1 - loaded->bias);
		line = debug_info_line(&binary->module, call->caller - 1 - loaded->bias);
	}
	if (function)
		printable_append(text, symbol_shown_name(function));
	else
		buffer_printf(text, "%#" PRIx64, call->caller);
	buffer_append_text(text, line.file ? " (" : "");
	source_line_append(text, line);
	buffer_printf(text, "%s, thread %d", line.file ? ")" : "", call->tid);
}

/* `again` is the second release of the block, or NULL. */
static void report_block(const struct probe_space *space, const char *what,
			 const struct heap_block *block, const struct allocator_call *again)
{
	CLEANUP(buffer_deinit) struct buffer size = {0}, text = {0};
	if (block->has_size)
		buffer_printf(&size, " (%" PRIu64 " bytes)", block->size);
	append_call(&text, "allocated", &block->allocation, space);
	append_call(&text, again ? "first released" : "released", &block->release, space);
	if (again)
		append_call(&text, "released again", again, space);
	notice("%s of %#" PRIx64 "%s\n%s", what, block->address, buffer_text(&size),
	       buffer_text(&text));
}

void leak_check_report_releases(const struct probe_space *space)
{
	vector_each(bad, &space->leak_check->found)
		report_block(space, "double free", &bad->before, &bad->release);
}

/* A runtime may fault often and handle it, so this only copies the state. */
void leak_check_note_signal(struct leak_check *leak_check, struct thread *thread)
{
	siginfo_t info = {0};
	error_free(thread_read_siginfo(thread, &info));
	if ((info.si_signo != SIGSEGV && info.si_signo != SIGBUS) || info.si_code <= 0)
		return;
	struct bad_access *fault = &leak_check->fault;
	*fault = (struct bad_access){trace_now(), (uintptr_t)info.si_addr,
				     info.si_code != SI_KERNEL, *thread_registers(thread)};
	process_read(thread_process(thread), align_down(fault->registers.rsp - RED_ZONE_BYTES, 8),
		     fault->stack, sizeof(fault->stack));
}

/* Returns the block that an address was last part of, if that was released before the fault. */
static const struct heap_block *freed_block_at(const struct leak_check *leak_check,
					       address_t address)
{
	const struct heap_block *latest = NULL;
	for (size_t i = 0; address >= NULL_REACH && i < leak_check->allocations.blocks.count; i++) {
		const struct heap_block *block = &leak_check->allocations.blocks.items[i];
		if (block->allocation.site && address - block->address < MAX(block->size, 1) &&
		    block->allocation.time < leak_check->fault.time &&
		    (!latest || block->allocation.time > latest->allocation.time))
			latest = block;
	}
	return latest && latest->release.site && latest->release.time < leak_check->fault.time
		       ? latest
		       : NULL;
}

/* Returns whether a block holds the pointer through which the bad access was made. A null pointer
 * does not count, since it could have come from anywhere. */
static bool holds_bad_pointer(const struct bad_access *fault, const uint64_t *registers,
			      struct process *process, const struct heap_block *block)
{
	uint64_t words[PAGE_BYTES / sizeof(uint64_t)];
	size_t size = process_read(process, block->address, words, MIN(block->size, sizeof(words)));
	for (const uint64_t *word = words; word < words + size / sizeof(*word); word++) {
		if (fault->has_address && *word >= NULL_REACH &&
		    fault->address - *word < NULL_REACH)
			return true;
		/* A call through a member faults before the pointer is in any register. */
		for (size_t i = 0; !fault->has_address && *word >> 47 && i < GENERAL_REGISTERS; i++)
			if (registers[i] == *word || registers[i] == block->address)
				return true;
	}
	return false;
}

/* Freed memory mostly stays mapped, so the usual crash is on a pointer that was read from it. The
 * block is then looked for among those that the registers and the top of the stack point to. */
void leak_check_report_fault(const struct probe_space *space, struct process *process)
{
	const struct leak_check *leak_check = space->leak_check;
	const struct bad_access *fault = &leak_check->fault;
	if (!fault->time)
		return;
	const struct heap_block *block = freed_block_at(leak_check, fault->address);
	if (block) {
		report_block(space, "use after free", block, NULL);
		return;
	}
	uint64_t pointers[GENERAL_REGISTERS + FAULT_STACK_WORDS];
	memcpy(pointers, &fault->registers, GENERAL_REGISTERS * sizeof(*pointers));
	memcpy(pointers + GENERAL_REGISTERS, fault->stack, sizeof(fault->stack));
	for (size_t i = 0; i < ARRAY_SIZE(pointers); i++) {
		block = freed_block_at(leak_check, pointers[i]);
		if (block && holds_bad_pointer(fault, pointers, process, block)) {
			report_block(space, "probable use after free", block, NULL);
			return;
		}
	}
}
