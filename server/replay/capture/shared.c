/* Memory that can change behind the program's back: what it shares with other processes, and mapped
 * files that are being written.
 *
 * A replay has none of those bytes. Each instruction that touches them is stepped, and is logged by
 * its effects, as rdtsc is. */
#include <sys/uio.h>

#include "server/replay/accesses.h"
#include "server/replay/capture/internal.h"

#define DIRECTION_FLAG 0x400
#define STEPS_WORTH_A_NOTICE 200000

void shared_add(struct capture *capture, struct range range)
{
	range_set_add(&capture->shared, range);
	capture->filter_is_stale = true;
	capture_pages(capture, VALUE_SHARE, range, 0);
}

void shared_forget(struct capture *capture, struct range range)
{
	capture->filter_is_stale |= range_set_overlaps(&capture->shared, range);
	range_set_remove(&capture->shared, range);
}

/* Once it is on, the filter stays in the code for as long as the capture lasts, since a program
 * that has mapped shared memory is likely to do so again. */
bool shared_update_filter(struct capture *capture, struct cache *cache)
{
	struct access_filter *filter = &capture->filter;
	enum filter_kind old = filter->kind;
	if (capture->ended_because) {
		filter->kind = FILTER_OFF;
	} else if (capture->filter_is_stale) {
		filter->kind = FILTER_PAGES;
		filter->ranges.count = 0;
		vector_append(&filter->ranges, capture->shared.items, capture->shared.count);
		if (!access_filter_publish(filter, cache))
			capture_give_up(capture, false, "its shared memory is too scattered");
	}
	capture->filter_is_stale = false;
	if (filter->kind != old)
		cache_invalidate(cache, ALL_ADDRESSES);
	return filter->kind != old;
}

/* A step makes one round of a rep instruction, so we make all but the last of a copy or a fill.
 * These system calls heed the pages' protection, and so leave any fault to the step. */
static void repeat_at_once(struct capture *capture, struct thread *thread, const struct step *step,
			   size_t unit)
{
	uint8_t opcode = step->code[step->insn.length - 1] & ~1, bytes[VALUE_LOG_PIECE];
	bool copies = opcode == 0xa4, fills = opcode == 0xaa;
	struct user_regs_struct *registers = thread_edit_registers(thread);
	size_t size = MIN(registers->rcx - 1, sizeof(bytes) / unit) * unit;
	if ((!copies && !fills) || step->insn.length > 3 || registers->eflags & DIRECTION_FLAG ||
	    (copies && registers->rdi - registers->rsi < size))
		return;
	/* Only the thread's own accesses set a watchpoint off. */
	while (size &&
	       (process_watches(thread_process(thread), range_sized(registers->rdi, size)) ||
		process_watches(thread_process(thread), range_sized(registers->rsi, size))))
		size = size / unit / 2 * unit;
	struct iovec here = {bytes, size}, from = {(void *)registers->rsi, size};
	for (size_t at = 0; fills && at < size; at += unit)
		memcpy(bytes + at, &registers->rax, unit);
	if (copies)
		here.iov_len = MAX(process_vm_readv(thread_tid(thread), &here, 1, &from, 1, 0), 0);
	struct iovec to = {(void *)registers->rdi, here.iov_len};
	size = MAX(process_vm_writev(thread_tid(thread), &here, 1, &to, 1, 0), 0) / unit * unit;
	vector_push(&capture->changed,
		    (struct changed_memory){range_sized(registers->rdi, size), thread_tid(thread)});
	if (copies)
		vector_push(&capture->changed,
			    (struct changed_memory){range_sized(registers->rsi, size)});
	registers->rsi += copies ? size : 0;
	registers->rdi += size;
	registers->rcx -= size / unit;
}

bool shared_will_step(struct capture *capture, struct thread *thread, const struct step *step)
{
	struct accesses accesses = {0};
	const struct user_regs_struct *registers = thread_registers(thread);
	if (capture->shared.count)
		accesses_decode(&accesses, &step->insn, step->code);
	bool touches = false;
	for (size_t i = 0; i < accesses.count; i++)
		touches |= range_set_overlaps(&capture->shared,
					      access_range(&accesses, &accesses.items[i], registers,
							   !accesses.repeats || registers->rcx));
	if (!touches)
		return false;
	bool plain_string = accesses.repeats && !accesses.address_32 &&
			    accesses.items[1].place.segment != ZYDIS_REGISTER_FS &&
			    accesses.items[1].place.segment != ZYDIS_REGISTER_GS;
	if (plain_string)
		repeat_at_once(capture, thread, step, accesses.items[0].size);
	for (size_t i = 0; i < accesses.count; i++)
		vector_push(&capture->changed,
			    (struct changed_memory){
				    access_range(&accesses, &accesses.items[i], registers, 1),
				    accesses.items[i].writes ? thread_tid(thread) : 0});
	thread_layers(thread)->captured->xstate_changed |= accesses.changes_xstate;
	if (++capture->shared_steps == STEPS_WORTH_A_NOTICE)
		notice("process %d works on shared memory, which is slow while its values are "
		       "recorded; `trstub gdb --no-values` records its branches at full speed",
		       capture->pid);
	return true;
}
