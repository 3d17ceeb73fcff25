#include "decoder/text/describe.h"

#include <inttypes.h>
#include <sys/wait.h>

#include "base/printable.h"

/* A fault this close to the stack pointer, in memory that is not there, is the stack's end. */
#define STACK_REACH (UINT64_C(64) << 10)

static const struct {
	int number;
	int code;
	const char *cause; /* The address is written after it. */
} causes[] = {
	{SIGSEGV, SEGV_MAPERR, "nothing is mapped at"},
	{SIGSEGV, SEGV_ACCERR, "no permission for the access to"},
	{SIGSEGV, SEGV_PKUERR, "a protection key forbids the access to"},
	{SIGBUS, BUS_ADRALN, "misaligned access to"},
	{SIGBUS, BUS_ADRERR, "the mapped file has no data at"},
	{SIGILL, ILL_ILLOPC, "illegal instruction at"},
	{SIGILL, ILL_ILLOPN, "illegal instruction at"},
	{SIGFPE, FPE_INTDIV, "integer division by zero, or its overflow, at"},
	{SIGFPE, FPE_FLTDIV, "floating-point division by zero at"},
	{SIGFPE, FPE_FLTOVF, "floating-point overflow at"},
	{SIGFPE, FPE_FLTINV, "invalid floating-point operation at"},
	{SIGSYS, 1, "a seccomp filter forbids the system call at"},
};

void describe_signal_name(struct buffer *text, int number)
{
	const char *name = sigabbrev_np(number);
	if (name)
		buffer_printf(text, "SIG%s", name);
	else if (number)
		buffer_printf(text, "signal %d", number);
	else
		buffer_append_text(text, "a signal"); /* PT does not say which signal. */
}

static bool overflows_stack(const struct trace_thread *thread)
{
	const struct chunk_signal *signal = &thread->signal;
	return signal->number == SIGSEGV && thread->state &&
	       signal->address - (thread->state->registers.rsp - STACK_REACH) < 2 * STACK_REACH &&
	       signal->address != thread->state->registers.rip;
}

static void describe_cause(struct buffer *text, const struct trace_thread *thread)
{
	const struct chunk_signal *signal = &thread->signal;
	if (signal->code <= 0 && signal->sender == thread->pid)
		buffer_append_text(text, ": raised by the program itself");
	else if (signal->code <= 0 && signal->sender)
		buffer_printf(text, ": sent by process %d", signal->sender);
	else if (signal->code == SI_KERNEL &&
		 (signal->number == SIGSEGV || signal->number == SIGBUS))
		buffer_append_text(text,
				   ": protection fault, as from an address that cannot exist");
	for (size_t i = 0; i < ARRAY_SIZE(causes); i++)
		if (causes[i].number == signal->number && causes[i].code == signal->code)
			buffer_printf(text, ": %s%s 0x%" PRIx64,
				      overflows_stack(thread) ? "stack overflow: " : "",
				      causes[i].cause, signal->address);
}

void describe_signal(struct buffer *text, const struct trace_thread *thread)
{
	describe_signal_name(text, thread->signal.number);
	const char *description = sigdescr_np(thread->signal.number);
	if (description)
		buffer_printf(text, " (%s)", description);
	describe_cause(text, thread);
}

void describe_thread(struct buffer *text, const struct trace_thread *thread)
{
	buffer_printf(text, "thread %d", thread->tid);
	if (!thread->names.count)
		return;
	buffer_append_text(text, " \"");
	printable_append(text, trace_thread_name(thread));
	buffer_append_byte(text, '"');
}

void describe_end(struct buffer *text, const struct trace_image *image)
{
	int status = image->end.status;
	if (image->next) {
		buffer_append_text(text, "replaced by exec");
	} else if (!image->ended) {
		buffer_append_text(text, "had not ended");
	} else if (image->end.detached) {
		buffer_append_text(text, "detached, and ran on");
	} else if (image->end.unseen) {
		buffer_append_text(text, "ended");
	} else if (WIFSIGNALED(status)) {
		buffer_append_text(text, "killed by ");
		describe_signal_name(text, WTERMSIG(status));
	} else {
		buffer_printf(text, "exited with status %d", WEXITSTATUS(status));
	}
}

void describe_command(struct buffer *text, const struct trace_image *image)
{
	struct bytes all = image->process.arguments;
	if (!all.size)
		printable_append(text, image->process.program);
	/* A plain core has the start of the line as one string. */
	bool separate = all.size && memchr(all.data, 0, all.size);
	for (size_t at = 0; at < all.size;) {
		size_t length = strnlen((const char *)all.data + at, all.size - at);
		AUTO_FREE char *word = xasprintf("%.*s", (int)length, all.data + at);
		const char *quote =
			separate && (!length || strpbrk(word, " \t\"$&|;<>*?()")) ? "'" : "";
		buffer_printf(text, "%s%s", at ? " " : "", quote);
		printable_append(text, word);
		buffer_append_text(text, quote);
		at += length + 1;
	}
}

const char *describe_gap(enum flow_gap gap)
{
	static const char *const words[] = {
		[FLOW_GAP_UNRECORDED] = "the thread ran without the recorder",
		[FLOW_GAP_OVERFLOW] = "the recorder could not keep up",
		[FLOW_GAP_CODE] = "the code that ran is not to be had",
		[FLOW_GAP_DAMAGED] = "the trace is damaged",
	};
	return words[gap];
}

void describe_event(struct buffer *text, const struct call_event *event)
{
	if (event->kind == CALL_GAP) {
		buffer_printf(text, "gap: %s", describe_gap(event->item->gap));
	} else if (event->kind == CALL_EXEC) {
		buffer_append_text(text, "exec: ");
		describe_command(text, event->image);
	} else {
		describe_signal(text, event->thread);
	}
}

void describe_duration(struct buffer *text, uint64_t nanoseconds)
{
	static const char *const units[] = {"us", "ms", " s"};
	size_t unit = 0;
	for (; nanoseconds >= 1000000 && unit + 1 < ARRAY_SIZE(units); unit++)
		nanoseconds /= 1000;
	buffer_printf(text, "%" PRIu64 ".%03" PRIu64 " %s", nanoseconds / 1000, nanoseconds % 1000,
		      units[unit]);
}
