/* Writing events: everything that has changed, other than by the program's own instructions, since
 * the last thread stopped running them. */
#include <errno.h>
#include <linux/sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "server/process/proc.h"
#include "server/replay/capture/internal.h"
#include "server/translate/rseq.h"

#define FLAGS_OF_TRACING 0x10100 /* the trap flag and the resume flag */
#define EXIT_POLL_MICROSECONDS 20

void capture_give_up(struct capture *capture, bool quietly, const char *reason, ...)
{
	char text[512];
	va_list arguments;
	va_start(arguments, reason);
	vsnprintf(text, sizeof(text), reason, arguments);
	va_end(arguments);
	char *none = NULL, *copy = xstrdup(text);
	if (!atomic_compare_exchange_strong(&capture->ended_because, &none, copy)) {
		free(copy);
		return;
	}
	capture->ended_loudly = !quietly;
	if (!quietly && capture->capturer->keeping.sink.take)
		notice("the recording of process %d ends here: %s", capture->pid, text);
	else if (!quietly)
		notice("process %d goes on with its branches recorded, but not its values: %s",
		       capture->pid, text);
	kill(getpid(), SIGCHLD); /* The signal wakes the tracer, which may have threads waiting. */
}

void capture_start_afresh(struct capture *capture, const char *reason)
{
	if (!capture_is_on(capture))
		return;
	notice("the past of process %d now begins here: %s", capture->pid, reason);
	capture->starts_afresh = true;
	capture_give_up(capture, true, "%s", reason);
}

static struct user_regs_struct comparable(const struct user_regs_struct *registers)
{
	struct user_regs_struct copy = *registers;
	copy.orig_rax = -1;
	copy.eflags &= ~FLAGS_OF_TRACING;
	return copy;
}

static void note_pause(struct capture *capture)
{
	capture->ran_since_quiet =
		(capture->ran_since_quiet || capture->has_run) && !mapped_files_are_quiet(capture);
}

void capture_park(struct capture *capture, const struct user_regs_struct *registers)
{
	capture->last = (struct value_event){
		{capture->ticks, registers->rip}, registers->rcx, value_check_registers(registers)};
	capture->registers = comparable(registers);
	capture->has_registers = true;
	note_pause(capture);
	capture->has_run = capture->running = false;
}

void capture_park_at_call(struct capture *capture, address_t pc, const struct syscall *call)
{
	capture->last = (struct value_event){{capture->ticks, pc}, 0, value_check_call(call), true};
	note_pause(capture);
	capture->has_registers = capture->has_run = capture->running = false;
}

static size_t read_raw(void *capture, address_t address, void *bytes, size_t size)
{
	int fd = space_memory_fd(((struct capture *)capture)->space);
	return MAX(pread(fd, bytes, size, (off_t)address), 0);
}

/* Another process that shares the memory writes to it unseen. */
static void after_spawn(struct capture *capture, pid_t tid, const struct syscall *call)
{
	uint64_t flags = call->number == SYS_vfork   ? CLONE_VM | CLONE_VFORK
			 : call->number == SYS_clone ? call->arguments[0]
						     : 0;
	if (call->number == SYS_clone3)
		read_raw(capture, call->arguments[0], &flags, sizeof(flags));
	if (flags & CLONE_THREAD)
		return;
	if (flags & CLONE_VM && flags & CLONE_VFORK)
		capture->wants_snapshot |= !lent_memory_end(capture, tid);
	else if (flags & CLONE_VM)
		capture_give_up(capture, false, "it shares all its memory with a child");
	else
		capture->has_forked = capture->event_is_due = true;
}

void capture_call_returned(struct capture *capture, struct captured_thread *thread, int64_t result)
{
	const struct syscall *call = &thread->call;
	thread->in_call = false;
	if (syscall_is(call, SYSCALL_RESTORES_CONTEXT)) {
		thread->xstate_changed = true;
		return;
	}
	range_list written = {0};
	enum syscall_outputs known =
		syscall_outputs(call, result, (struct memory_reader){read_raw, capture}, &written);
	vector_each(range, &written)
		vector_push(&capture->changed, (struct changed_memory){*range, thread->tid});
	vector_deinit(&written);
	if (known == OUTPUTS_LATER)
		capture_give_up(capture, false,
				"it called %s, after which the kernel writes to its memory unseen",
				syscall_name_of(call->number));
	capture->wants_snapshot |=
		known == OUTPUTS_UNKNOWN || call->number == SYS_process_vm_writev;
	thread->xstate_changed |= call->number == SYS_pkey_alloc;
	if (result < 0 && result > -(int64_t)PAGE_BYTES)
		return;
	if (syscall_is(call, SYSCALL_SPAWNS))
		after_spawn(capture, thread->tid, call);
	if (syscall_is(call, SYSCALL_UNMAPS | SYSCALL_ALTERS_PAGES | SYSCALL_MOVES_BREAK)) {
		capture->has_mapping_call = true;
		capture->mapping_call = *call;
		capture->mapping_result = result;
	}
}

/* The kernel clears a thread's id word after its last stop, and no other thread may run before. */
static void log_thread_end(struct capture *capture)
{
	address_t address = capture->ended_tid_address;
	for (uint32_t word; address && read_raw(capture, address, &word, sizeof(word)) && word &&
			    !strchr("ZX", proc_state(capture->ended_tid));)
		usleep(EXIT_POLL_MICROSECONDS);
	capture_bytes(capture, NULL, capture->ended_tid,
		      range_sized(address, address ? sizeof(pid_t) : 0));
	vector_each(word, &capture->robust_words)
		capture_bytes(capture, NULL, capture->ended_tid, *word);
	value_write(&capture->log, (struct value_record){VALUE_THREAD_END, capture->ended_tid},
		    NULL);
	capture->ended_tid = 0;
}

static void begin_event(struct capture *capture, struct process *process, pid_t next)
{
	value_write(&capture->log,
		    (struct value_record){VALUE_EVENT, next, .size = sizeof(capture->last)},
		    &capture->last);
	capture->logged_tid = next;
	if (!capture->ticks)
		capture_snapshot(capture, true);
	if (capture->has_mapping_call)
		capture_mapping_call(capture, &capture->mapping_call, capture->mapping_result);
	if (capture->has_forked)
		capture_share(capture, ALL_ADDRESSES, true);
	vector_each(range, &capture->newly_shared)
		capture_share(capture, *range, false);
	capture->newly_shared.count = capture->has_forked = 0;
	if (capture->ended_tid)
		log_thread_end(capture);
	if (capture->wants_snapshot)
		capture_snapshot(capture, false);
	vector_each(changed, &capture->changed)
		capture_bytes(capture, process, changed->tid, changed->range);
	capture->changed.count = 0;
	capture->has_mapping_call = capture->wants_snapshot = capture->event_is_due = false;
}

static void end_event(struct capture *capture)
{
	if (!capture->ended_because) /* The event may lack something, and then must not be replayed.
				      */
		value_write(&capture->log, (struct value_record){VALUE_EVENT_END}, NULL);
	capture->ticks++;
	if (capture->log.failure == ESTALE)
		capture_start_afresh(capture, FILE_WAS_WRITTEN);
	else if (capture->log.failure)
		capture_give_up(capture, false,
				"cannot write its log: %s; TMPDIR chooses the folder",
				strerror(capture->log.failure));
}

static void log_thread(struct capture *capture, struct thread *thread, bool with_registers)
{
	struct captured_thread *captured = thread_layers(thread)->captured;
	struct user_regs_struct registers = comparable(thread_registers(thread));
	struct value_writer *log = &capture->log;
	/* The program reads its CPU's number as an input, so this copy is only for the debugger. */
	if (with_registers)
		capture_bytes(capture, NULL, captured->tid, rseq_area(captured->tid));
	if (with_registers)
		value_write(log,
			    (struct value_record){VALUE_REGISTERS, captured->tid,
						  .size = sizeof(registers)},
			    &registers);
	CLEANUP(buffer_deinit) struct buffer xstate = {0};
	if (captured->xstate_changed)
		error_free(
			thread_read_xstate(thread, &xstate)); /* The thread may have been killed. */
	if (xstate.size)
		value_write(log,
			    (struct value_record){VALUE_XSTATE, captured->tid, .size = xstate.size},
			    xstate.data);
	if (captured->entered_handler)
		value_write(log,
			    (struct value_record){VALUE_SIGNAL, captured->tid,
						  .size = sizeof(siginfo_t)},
			    &captured->delivering);
	captured->xstate_changed = captured->entered_handler = false;
}

/* The flags say what the next ordinary event still has to carry. */
void capture_thread_state(struct capture *capture, struct thread *thread)
{
	struct captured_thread *captured = thread_layers(thread)->captured, before = *captured;
	captured->xstate_changed = true;
	captured->entered_handler = false;
	log_thread(capture, thread, true);
	*captured = before;
}

void capture_sync(struct capture *capture, struct thread *thread)
{
	struct captured_thread *captured = thread_layers(thread)->captured;
	struct user_regs_struct registers = comparable(thread_registers(thread));
	bool differs = capture->current != captured || !capture->has_registers ||
		       memcmp(&registers, &capture->registers, sizeof(registers)) != 0;
	if (!differs && !captured->xstate_changed && !capture->event_is_due &&
	    !capture->changed.count && !capture->wants_snapshot)
		return;
	bool first = !capture->ticks;
	begin_event(capture, thread_process(thread), captured->tid);
	for (struct thread *other = NULL;
	     first && (other = process_next_thread(thread_process(thread), other));)
		if (other != thread)
			log_thread(capture, other, true);
	log_thread(capture, thread, differs);
	end_event(capture);
	capture->current = captured;
	capture_park(capture, &registers);
	capture->synced = capture->last;
}

void capture_result(struct capture *capture, struct value_result result)
{
	pid_t tid = capture->current->tid;
	begin_event(capture, NULL, tid);
	value_write(&capture->log, (struct value_record){VALUE_RESULT, tid, .size = sizeof(result)},
		    &result);
	end_event(capture);
	capture->has_run = capture->running = true;
}

/* What is due for the next event has come about since this call, and so stays due. */
void capture_whole_call(struct capture *capture, address_t pc, const struct syscall *call,
			uint64_t time, struct range written, const void *bytes,
			struct value_result result)
{
	struct value_writer *log = &capture->log;
	pid_t tid = capture->logged_tid;
	capture->last = (struct value_event){{capture->ticks, pc}, 0, value_check_call(call), true};
	capture->has_registers = false;
	value_write(log, (struct value_record){VALUE_EVENT, tid, time, sizeof(capture->last)},
		    &capture->last);
	if (written.begin < written.end)
		value_write(log,
			    (struct value_record){VALUE_WRITE, tid, written.begin,
						  written.end - written.begin},
			    bytes);
	value_write(log, (struct value_record){VALUE_RESULT, tid, .size = sizeof(result)}, &result);
	end_event(capture);
}

void capture_query(struct capture *capture, address_t pc, uint64_t rsp, address_t saved_at,
		   struct value_answer answer)
{
	struct value_writer *log = &capture->log;
	pid_t tid = capture->logged_tid;
	capture->last = (struct value_event){{capture->ticks, pc}, .check = rsp};
	capture->has_registers = false;
	value_write(log, (struct value_record){VALUE_EVENT, tid, .size = sizeof(capture->last)},
		    &capture->last);
	if (saved_at)
		capture_bytes(capture, NULL, tid,
			      range_sized(saved_at, capture->capturer->xsave_bytes));
	value_write(log, (struct value_record){VALUE_ANSWER, tid, .size = sizeof(answer)}, &answer);
	end_event(capture);
}
