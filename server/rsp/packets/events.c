/* Packets that choose which signals, system calls and thread events are reported. */
#include "proto/signals.h"
#include "server/rsp/packets/dispatch.h"

/* Reads a list of GDB's signal numbers into a set, in which bit N-1 is Linux's signal N. */
static struct error *read_signal_set(struct reader *fields, uint64_t *result)
{
	uint64_t set = 0;
	field_expect(fields, ':');
	while (reader_left(fields)) {
		int signal = signal_from_gdb(field_hex(fields));
		if (signal > 0)
			set |= UINT64_C(1) << (signal - 1);
		if (reader_left(fields))
			field_expect(fields, ';');
	}
	TRY(field_end(fields));
	*result = set;
	return NULL;
}

static struct error *pass_signals(struct request *request)
{
	struct session *session = request->session;
	return read_signal_set(request->fields,
			       &session->target->run->policy(session->target)->pass_signals);
}

static struct error *program_signals(struct request *request)
{
	uint64_t delivered = 0;
	TRY(read_signal_set(request->fields, &delivered));
	request->session->client.withheld_signals = ~delivered;
	return NULL;
}

static struct error *catch_syscalls(struct request *request)
{
	struct session *session = request->session;
	struct tracer_policy *policy = session->target->run->policy(session->target);
	struct tracer_policy wanted = *policy;
	memset(wanted.syscalls, 0, sizeof(wanted.syscalls));
	wanted.all_syscalls = field_hex_after(request->fields, ':');
	while (field_accept(request->fields, ";")) {
		uint64_t number = field_hex(request->fields);
		wanted.all_syscalls = false;
		if (number / 64 < ARRAY_SIZE(wanted.syscalls))
			wanted.syscalls[number / 64] |= UINT64_C(1) << number % 64;
	}
	TRY(field_end(request->fields));
	*policy = wanted;
	return NULL;
}

static struct error *thread_events(struct request *request)
{
	TRY(request_flag(request, &request->session->client.thread_events));
	session_update_policy(request->session);
	return NULL;
}

const struct packet event_packets[] = {
	{"QPassSignals", pass_signals, PACKET_NEEDS_RUN | PACKET_CONNECTING, "QPassSignals+"},
	{"QProgramSignals", program_signals, PACKET_NEEDS_LAUNCH, "QProgramSignals+"},
	{"QCatchSyscalls", catch_syscalls, PACKET_NEEDS_RUN, "QCatchSyscalls+"},
	{"QThreadEvents", thread_events, PACKET_NEEDS_RUN, "QThreadEvents+"},
	{0},
};
