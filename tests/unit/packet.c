/* Tests the framing and the fields of packets, and their dispatch to a target that has only some
 * capabilities. */
#include "proto/packet.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>

#include "proto/fields.h"
#include "proto/reply.h"
#include "proto/signals.h"
#include "server/rsp/control/stops.h"
#include "server/rsp/packets/dispatch.h"
#include "server/rsp/server.h"
#include "tests/unit/unit.h"

static struct reader over(const char *text)
{
	return reader_over(text, strlen(text));
}

TEST(a_packet_may_be_split_anywhere)
{
	const char *stream = "+$m10,4#2e\003";
	for (size_t cut = 0; cut < 10; cut++) {
		struct packet_scanner scanner = {0};
		struct reader head = reader_over(stream, cut);
		struct reader tail = over(stream + cut);
		assert_int_equal(packet_scan(&scanner, &head), PACKET_INCOMPLETE);
		assert_int_equal(packet_scan(&scanner, &tail), PACKET_PAYLOAD);
		assert_string_equal(buffer_text(&scanner.payload), "m10,4");
		assert_int_equal(packet_scan(&scanner, &tail), PACKET_INTERRUPT);
		buffer_deinit(&scanner.payload);
	}
}

TEST(damage_does_not_spread_to_the_next_packet)
{
	struct packet_scanner scanner = {0};
	struct reader input = over("$g#00$g#zz$cut$g#67-x");
	const enum packet_token tokens[] = {PACKET_BAD_CHECKSUM, PACKET_BAD_CHECKSUM,
					    PACKET_PAYLOAD,      PACKET_RESEND,
					    PACKET_NOISE,        PACKET_INCOMPLETE};
	for (size_t i = 0; i < ARRAY_SIZE(tokens); i++)
		assert_int_equal(packet_scan(&scanner, &input), tokens[i]);
	buffer_deinit(&scanner.payload);
}

TEST(runs_of_every_length_expand_to_what_was_sent)
{
	uint8_t zeros[300];
	memset(zeros, '0', sizeof(zeros));
	for (size_t size = 1; size <= sizeof(zeros); size++) {
		CLEANUP(buffer_deinit) struct buffer frame = {0};
		packet_frame(&frame, '$', zeros, size);
		struct packet_scanner scanner = {0};
		struct reader input = reader_over(frame.data, frame.size);
		assert_int_equal(packet_scan(&scanner, &input), PACKET_PAYLOAD);
		size_t expanded = 0;
		for (const char *c = buffer_text(&scanner.payload); *c; c++)
			expanded += *c == '*' ? *++c - 29 : 1;
		assert_int_equal(expanded, size);
		assert_true(scanner.payload.size < 16);
		buffer_deinit(&scanner.payload);
	}
}

TEST(binary_data_is_escaped_and_never_cut_inside_an_escape)
{
	CLEANUP(buffer_deinit) struct buffer reply = {0};
	CLEANUP(buffer_deinit) struct buffer back = {0};
	assert_int_equal(reply_binary(&reply, "a$#}*", 5, 8), 4);
	assert_string_equal(buffer_text(&reply), "a}\004}\003}]");
	struct reader fields = reader_over(reply.data, reply.size);
	field_binary(&fields, &back);
	assert_string_equal(buffer_text(&back), "a$#}");
}

TEST(xml_text_is_always_well_formed)
{
	CLEANUP(buffer_deinit) struct buffer xml = {0};
	reply_xml_text(&xml, "<é\"\001\xed\xa0\x80\xc0\xaf\xe2\x82");
	assert_string_equal(buffer_text(&xml), "&#60;é&#34;????????");
}

TEST(thread_ids)
{
	const struct {
		const char *text;
		struct thread_id id;
	} cases[] = {{"1f", {0, 31}},
		     {"-1", {0, -1}},
		     {"p2.3", {2, 3}},
		     {"p2", {2, -1}},
		     {"p-1.-1", {-1, -1}}};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct reader fields = over(cases[i].text);
		struct thread_id id = field_thread_id(&fields);
		assert_null(field_end(&fields));
		assert_memory_equal(&id, &cases[i].id, sizeof(id));
	}
	struct reader huge = over("p80000000.1");
	field_thread_id(&huge);
	assert_non_null(huge.failure);
}

TEST(every_signal_has_its_own_number)
{
	for (int signal = 0; signal <= 64; signal++)
		assert_int_equal(signal_from_gdb(signal_to_gdb(signal)), signal);
	assert_int_equal(signal_to_gdb(SIGUSR1), 30);
	assert_int_equal(signal_to_gdb(34), 46);
	assert_int_equal(signal_from_gdb(7), -1);
}

/* A target of one thread that has the run capability and no other, as a replay would. */
struct runnable {
	struct target target;
	struct tracer_policy policy;
	bool resumed;
	int breakpoints;
};

#define RUNNABLE(target) CONTAINER_OF(target, struct runnable, target)

static bool find_thread(struct target *target, pid_t tid, struct target_thread *thread)
{
	*thread = (struct target_thread){1, 1, RUNNABLE(target)->resumed};
	return tid == 1;
}

static void list_threads(struct target *target, thread_list *threads)
{
	vector_push(threads, (struct target_thread){1, 1, RUNNABLE(target)->resumed});
}

static struct thread_details describe_thread(struct target *target, pid_t tid)
{
	(void)target, (void)tid;
	return (struct thread_details){.core = -1};
}

static const struct event *last_event(struct target *target, pid_t tid)
{
	(void)target, (void)tid;
	return NULL;
}

static struct error *read_general(struct target *target, pid_t tid, struct registers *registers)
{
	(void)target, (void)tid, (void)registers;
	return NULL;
}

static struct tracer_policy *policy(struct target *target)
{
	return &RUNNABLE(target)->policy;
}

static bool next_event(struct target *target, struct event *event)
{
	(void)target, (void)event;
	return false;
}

static bool any_resumed(struct target *target)
{
	return RUNNABLE(target)->resumed;
}

static void resume(struct target *target, pid_t tid, const struct resume *how)
{
	(void)tid, (void)how;
	RUNNABLE(target)->resumed = true;
}

static void halt_all(struct target *target)
{
	RUNNABLE(target)->resumed = false;
}

static struct error *set_breakpoint(struct target *target, pid_t pid, unsigned owner,
				    enum breakpoint_kind kind, struct range range, bool inserted)
{
	(void)pid, (void)owner, (void)kind, (void)range;
	RUNNABLE(target)->breakpoints += inserted ? 1 : -1;
	return NULL;
}

static const char *ask(struct session *session, const char *payload)
{
	packets_dispatch(session, &(struct buffer){(uint8_t *)payload, strlen(payload)});
	return buffer_text(&session->reply);
}

TEST(a_target_that_only_runs_is_resumed_and_never_written_or_killed)
{
	const struct target_ops ops = {.list_threads = list_threads,
				       .find_thread = find_thread,
				       .describe_thread = describe_thread,
				       .last_event = last_event,
				       .read_general = read_general};
	const struct target_run run = {.policy = policy,
				       .next_event = next_event,
				       .any_resumed = any_resumed,
				       .resume = resume,
				       .halt_all = halt_all,
				       .set_breakpoint = set_breakpoint};
	struct runnable runnable = {{&ops, &run}};
	CLEANUP(console_deinit) struct console console;
	console_init(&console, false);
	struct session *session = NULL;
	assert_null(session_create(&runnable.target, &console,
				   &(struct server_options){.quiet = true}, &session));

	int null = open("/dev/null", O_RDWR | O_CLOEXEC);
	link_init(&session->link, (struct connection){null, dup(null)});

	const char *offers = ask(session, "qSupported");
	assert_non_null(strstr(offers, "QPassSignals+"));
	assert_null(strstr(offers, "QSetWorkingDir+"));
	assert_null(strstr(offers, "qXfer:siginfo:write+"));
	const char *const exchanges[][2] = {
		{"vRun;61", ""},       {"vAttach;2", ""},
		{"M10,1:00", "E01"},   {"P0=0000000000000000", "E01"},
		{"c10", "E01"},        {"Qbtrace:pt", "OK"},
		{"Qbtrace:off", "OK"}, {"Z0,10,1", "OK"},
	};
	for (size_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		assert_string_equal(ask(session, exchanges[i][0]), exchanges[i][1]);
	assert_int_equal(runnable.breakpoints, 1);

	ask(session, "c");
	assert_true(runnable.resumed);
	stops_interrupt(session);
	stops_pump(session);
	assert_memory_equal(session->link.last_reply.data, "$T02thread:1;#", 14);

	assert_string_equal(ask(session, "D"), "OK");
	assert_string_equal(ask(session, "vKill;1"), "OK");
	session_destroy(&session);
	assert_int_equal(runnable.breakpoints, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_packet_may_be_split_anywhere),
		cmocka_unit_test(damage_does_not_spread_to_the_next_packet),
		cmocka_unit_test(runs_of_every_length_expand_to_what_was_sent),
		cmocka_unit_test(binary_data_is_escaped_and_never_cut_inside_an_escape),
		cmocka_unit_test(xml_text_is_always_well_formed),
		cmocka_unit_test(thread_ids),
		cmocka_unit_test(every_signal_has_its_own_number),
		cmocka_unit_test(a_target_that_only_runs_is_resumed_and_never_written_or_killed),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
