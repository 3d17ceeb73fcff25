/* Writes the text of a stop reply. */
#include <inttypes.h>
#include <sys/wait.h>

#include "proto/signals.h"
#include "server/rsp/control/stops.h"

static void format_exit(const struct session *session, const struct event *event,
			struct buffer *reply)
{
	if (WIFSIGNALED(event->status))
		buffer_printf(reply, "X%02x", signal_to_gdb(WTERMSIG(event->status)));
	else
		buffer_printf(reply, "W%02x", WEXITSTATUS(event->status));
	if (session->client.features.multiprocess)
		buffer_printf(reply, ";process:%x", event->pid);
}

static void format_breakpoint(const struct session *session, const struct event *event,
			      struct buffer *reply)
{
	const struct client_features *features = &session->client.features;
	if (event->breakpoint == BREAKPOINT_SOFTWARE)
		buffer_append_text(reply, features->swbreak ? "swbreak:;" : "");
	else if (event->breakpoint == BREAKPOINT_HARDWARE)
		buffer_append_text(reply, features->hwbreak ? "hwbreak:;" : "");
	else
		buffer_printf(reply, "watch:%" PRIx64 ";", event->address);
}

static void format_exec(struct session *session, pid_t pid, struct buffer *reply)
{
	CLEANUP(buffer_deinit) struct buffer path = {0};
	error_report(session->ops->read_executable(session->target, pid, &path));
	buffer_append_text(reply, "exec:");
	reply_hex(reply, path.data, path.size);
	buffer_append_byte(reply, ';');
}

static void format_reason(struct session *session, const struct event *event, struct buffer *reply)
{
	switch (event->kind) {
	case EVENT_BREAKPOINT:
		format_breakpoint(session, event, reply);
		break;
	case EVENT_SYSCALL_ENTRY:
		buffer_printf(reply, "syscall_entry:%x;", event->syscall);
		break;
	case EVENT_SYSCALL_RETURN:
		buffer_printf(reply, "syscall_return:%x;", event->syscall);
		break;
	case EVENT_FORK:
	case EVENT_VFORK:
		buffer_printf(reply, "%sfork:%s;", event->kind == EVENT_FORK ? "" : "v",
			      session_id(session, event->child, event->child).text);
		break;
	case EVENT_CLONE:
		buffer_printf(reply, "clone:%s;",
			      session_id(session, event->pid, event->child).text);
		break;
	case EVENT_VFORK_DONE:
		buffer_append_text(reply, "vforkdone:;");
		break;
	case EVENT_EXEC:
		if (session->client.features.exec_events)
			format_exec(session, event->pid, reply);
		break;
	case EVENT_HISTORY_BEGINS:
		buffer_append_text(reply, "replaylog:begin;");
		break;
	case EVENT_HISTORY_ENDS:
		buffer_append_text(reply, "replaylog:end;");
		break;
	case EVENT_THREAD_CREATED:
		buffer_append_text(reply, "create:;");
		break;
	default:
		break;
	}
}

/* With rbp, rsp and rip in the reply GDB can tell where a thread is, and most stops need no `g`. */
static void format_registers(struct session *session, pid_t tid, struct buffer *reply)
{
	static const int numbers[] = {REGISTER_RBP, REGISTER_RSP, REGISTER_RIP};
	struct registers registers = session_general_registers(session, tid);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		uint8_t value[8];
		if (!registers_get(&session->registers, &registers, numbers[i], value))
			continue;
		buffer_printf(reply, "%02x:", numbers[i]);
		reply_hex(reply, value, sizeof(value));
		buffer_append_byte(reply, ';');
	}
}

static void format_thread_stop(struct session *session, const struct event *event,
			       struct buffer *reply)
{
	int signal = event->kind == EVENT_SIGNAL   ? event->signal
		     : event->kind == EVENT_HALTED ? 0
						   : SIGTRAP;
	bool plain = session->options.disabled & DISABLE_T;
	buffer_printf(reply, "%c%02x", plain ? 'S' : 'T', signal_to_gdb(signal));
	if (plain)
		return;
	format_reason(session, event, reply);
	format_registers(session, event->tid, reply);
	if (session->options.disabled & DISABLE_T_THREAD)
		return;
	buffer_printf(reply, "thread:%s;", session_id(session, event->pid, event->tid).text);
	struct thread_details details = session->ops->describe_thread(session->target, event->tid);
	if (details.core >= 0)
		buffer_printf(reply, "core:%x;", details.core);
}

void stops_format(struct session *session, const struct event *event, struct buffer *reply)
{
	if (event->kind == EVENT_NONE) {
		buffer_append_byte(reply, 'N');
	} else if (event->kind == EVENT_EXITED) {
		format_exit(session, event, reply);
	} else if (event->kind == EVENT_THREAD_EXITED) {
		buffer_printf(reply, "w%02x;%s", WEXITSTATUS(event->status),
			      session_id(session, event->pid, event->tid).text);
	} else {
		format_thread_stop(session, event, reply);
		session->last_stopped = event->tid;
		if (!session->client.non_stop)
			session->client.general = session->client.inspected =
				(struct thread_id){event->pid, event->tid};
	}
}
