#include "server/process/call_batch.h"

#include <errno.h>
#include <sys/syscall.h>

#include "server/process/internal.h"
#include "server/process/proc.h"

#define MOST_BYTES 1024
#define FLAG_ALIGNMENT_CHECK 0x40000

extern const uint8_t call_batch_start[], call_batch_trapped[], call_batch_end[];

_Static_assert(offsetof(struct batched_call, expected) == BATCHED_EXPECTED, "expected");
_Static_assert(offsetof(struct batched_call, arguments) == BATCHED_ARGUMENTS, "arguments");
_Static_assert(sizeof(struct batched_call) == BATCHED_BYTES, "the size");

static size_t offset_of(const uint8_t *label)
{
	return (uintptr_t)label - (uintptr_t)call_batch_start;
}

/* The trap would change an ignored SIGTRAP to its default, and one that is pending would come. */
static bool may_trap(const struct thread *thread)
{
	static const char *const fields[] = {"\nSigIgn:", "\nSigPnd:", "\nShdPnd:"};
	CLEANUP(buffer_deinit) struct buffer status = {0};
	error_free(proc_read(thread->tid, "status", &status));
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		const char *line = strstr(buffer_text(&status), fields[i]);
		if (!line || strtoull(line + strlen(fields[i]), NULL, 16) & SIGNAL_BIT(SIGTRAP))
			return false;
	}
	return true;
}

bool thread_may_batch(struct thread *thread)
{
	return thread->process->dies_with_tracer && thread_can_inject(thread) &&
	       !thread_is_in_syscall(thread) && !thread->job_stopped && !thread->stepped_last &&
	       thread->stopped_at != STOPPED_AT_SIGNAL && thread_is_64_bit(thread) &&
	       !restart_is_code(thread_registers(thread)->rax);
}

/* Runs the loop up to its trap. A SIGTRAP that someone sends meanwhile is sent again afterwards. */
static bool run_to_trap(struct thread *thread, address_t trapped, siginfo_t *foreign)
{
	for (;;) {
		struct error *error = inject_advance(thread, UNTIL_SIGTRAP);
		error_free(error);
		siginfo_t info;
		if (error || ptrace(PTRACE_GETSIGINFO, thread->tid, NULL, &info) < 0)
			return false;
		if (info.si_code != SI_KERNEL)
			*foreign = info;
		if (thread_registers(thread)->rip == trapped)
			return true;
	}
}

static struct batch_outcome run(struct thread *thread, address_t code, address_t table,
				size_t count, int descriptor)
{
	const struct injection before = {*thread_registers(thread), thread_signal_mask(thread)};
	struct user_regs_struct *registers = thread_edit_registers(thread);
	thread->injection = &before;
	registers->rip = code;
	registers->rbp = table;
	registers->r12 = table + count * BATCHED_BYTES;
	registers->rbx = (uint64_t)descriptor;
	registers->orig_rax = -1;
	registers->eflags &= ~(FLAG_TRAP | FLAG_ALIGNMENT_CHECK);
	thread_set_signal_mask(thread, ~SIGNAL_BIT(SIGTRAP));

	siginfo_t foreign = {0};
	bool trapped = run_to_trap(thread, code + offset_of(call_batch_trapped), &foreign);
	registers = thread_edit_registers(thread);
	struct batch_outcome outcome = {MIN((registers->rbp - table) / BATCHED_BYTES, count),
					trapped ? (int64_t)registers->rax : -ENOSYS,
					(int)registers->rbx};
	thread->stopped_at = STOPPED_AT_TRAP;
	inject_end(thread);
	if (foreign.si_signo)
		thread_resend(thread, &foreign);
	return outcome;
}

/* The loop comes first in the vDSO, then the text, and then the table. */
static size_t text_offset(void)
{
	return align_up(offset_of(call_batch_end), 8);
}

static size_t table_offset(struct bytes text)
{
	return text_offset() + align_up(text.size, 8);
}

static struct batch_outcome place_and_run(struct thread *thread, address_t place,
					  const struct batched_call *calls, size_t count,
					  struct bytes text, int descriptor)
{
	struct batch_outcome outcome = {0, -ENOSYS, descriptor};
	int fd = thread->process->space->memory_fd;
	size_t table = table_offset(text), size = table + count * BATCHED_BYTES;
	uint8_t bytes[MOST_BYTES] = {0}, covered[MOST_BYTES];
	assert(size <= MOST_BYTES);
	if (!thread_can_inject(thread) || pread(fd, covered, size, (off_t)place) != (ssize_t)size)
		return outcome;
	memcpy(bytes, call_batch_start, offset_of(call_batch_end));
	if (text.size)
		memcpy(bytes + text_offset(), text.data, text.size);
	for (size_t i = 0; i < count; i++) {
		struct batched_call call = calls[i];
		if (call.arguments[1] - BATCH_TEXT(0) < text.size)
			call.arguments[1] += place + text_offset() - BATCH_TEXT(0);
		memcpy(bytes + table + i * BATCHED_BYTES, &call, BATCHED_BYTES);
	}
	if (pwrite(fd, bytes, size, (off_t)place) == (ssize_t)size)
		outcome = run(thread, place, place + table, count, descriptor);
	if (pwrite(fd, covered, size, (off_t)place) < 0)
		outcome.done = 0; /* The memory is gone. */
	return outcome;
}

static bool leaves_open(const struct batched_call *calls, size_t count)
{
	while (count && calls[count - 1].expected != (uint64_t)BATCH_DESCRIPTOR &&
	       calls[count - 1].number != SYS_close)
		count--;
	return count && calls[count - 1].number != SYS_close;
}

/* Some kernels leave little room in the vDSO. The calls then take a stop for each that fit. */
struct batch_outcome thread_inject_batch(struct thread *thread, const struct batched_call *calls,
					 size_t count, struct bytes text)
{
	struct batch_outcome outcome = {0, -ENOSYS, -1};
	struct range room = thread_may_batch(thread) && may_trap(thread)
				    ? trampoline_find_room(thread->process->space)
				    : (struct range){0};
	size_t size = MIN(room.end - room.begin, MOST_BYTES);
	size_t most = (size - MIN(size, table_offset(text))) / BATCHED_BYTES;
	for (size_t done = 0; most && done < count;) {
		size_t piece = MIN(most, count - done);
		outcome = place_and_run(thread, room.end - size, calls + done, piece, text,
					outcome.descriptor);
		outcome.done += done;
		done += piece;
		if (outcome.done < done)
			break;
	}
	if (!leaves_open(calls, outcome.done))
		outcome.descriptor = -1;
	return outcome;
}
