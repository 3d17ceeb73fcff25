/* trstub check says which recorders work on this machine. Each recorder records a built-in program,
 * which is trstub itself under a hidden option. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <setjmp.h>
#include <stdio.h>

#include "server/commands/commands.h"
#include "server/record/recording.h"

#define ORACLE "step"
/* The built-in program raises this signal where recording starts, and again where it ends. */
#define MARK SIGUSR1
#define VERIFY_WORDS "12"

struct check_settings {
	bool verify;
	const char *workload;
};

typedef VECTOR(address_t) address_list;

static int compare_words(const void *a, const void *b)
{
	return strcmp(a, b);
}

/* The built-in program has calls and returns, callbacks, jump tables, string instructions, system
 * calls and a longjmp. */
static void run_workload(size_t count)
{
	static jmp_buf back;
	static char words[64][32];
	raise(MARK);
	if (!setjmp(back)) {
		for (size_t i = 0; i < MIN(count, ARRAY_SIZE(words)); i++)
			snprintf(words[i], sizeof(words[i]), "%zx %5.2f %d", i * 0x9e3779b9,
				 (double)i / 3, getpid() > 0);
		qsort(words, MIN(count, ARRAY_SIZE(words)), sizeof(words[0]), compare_words);
		longjmp(back, 1);
	}
	raise(MARK);
}

static struct error *run_to_mark(struct tracer *tracer, struct thread *thread)
{
	thread_resume(thread, &(struct resume){0});
	struct event event;
	while (!tracer_next_event(tracer, &event))
		if (poll(&(struct pollfd){.fd = tracer_fd(tracer), .events = POLLIN}, 1, -1) < 0 &&
		    errno != EINTR)
			return error_errno(errno, "cannot wait for the built-in program");
	if (event.kind != EVENT_SIGNAL || event.signal != MARK)
		return error_new("the built-in program did not run to its end");
	return NULL;
}

static struct error *list_instructions(void *context, struct history *history)
{
	address_list *listed = context;
	for (struct flow_item item; flow_next(history->flow, &item) && item.kind != FLOW_END;) {
		if (item.kind != FLOW_BLOCK)
			return error_new(
				"its history of the built-in program breaks off at %#" PRIx64,
				item.begin);
		struct insn insn;
		for (address_t pc = item.begin;
		     pc < item.end &&
		     insn_decode(&insn, pc, item.code + (pc - item.begin), item.end - pc);
		     pc = insn_end(&insn))
			vector_push(listed, pc);
	}
	return listed->count ? NULL : error_new("it recorded nothing of the built-in program");
}

static struct error *record_between_marks(struct tracer *tracer, struct recording *recording,
					  bool verify, address_list *listed)
{
	char *argv[] = {"/proc/self/exe", "check", "--workload", verify ? VERIFY_WORDS : "0", NULL};
	struct launch launch = {.argv = argv,
				.stdio = {-1, -1, -1},
				.no_randomization = verify,
				.dies_with_tracer = true};
	struct process *process;
	TRY(tracer_launch(tracer, &launch, &process));
	struct thread *thread = process_next_thread(process, NULL);
	TRY(run_to_mark(tracer, thread));
	TRY(recording_start(recording, thread, 0));
	TRY(run_to_mark(tracer, thread));
	return recording_read(recording, thread, NULL, list_instructions, listed);
}

static struct error *record_workload(const char *name, bool verify, address_list *listed)
{
	struct tracer *tracer;
	struct recording *recording = NULL;
	TRY(tracer_create(&tracer));
	tracer_policy(tracer)->pass_signals = ~(UINT64_C(1) << (MARK - 1));
	struct error *error = recording_create(
		tracer, &(struct recording_options){.recorder = name, .no_cache = true},
		&recording);
	if (!error)
		error = record_between_marks(tracer, recording, verify, listed);
	tracer_destroy(tracer);
	recording_destroy(recording);
	return error;
}

static struct error *compare(const address_list *listed, const address_list *truth)
{
	size_t same = 0;
	while (same < MIN(listed->count, truth->count) && listed->items[same] == truth->items[same])
		same++;
	if (same == listed->count && same == truth->count)
		return NULL;
	return error_new("it lists %zu instructions and " ORACLE " lists %zu, and they part after "
			 "%zu; please report this, and use another recorder",
			 listed->count, truth->count, same);
}

/* Prints one recorder's line. Returns 1 if the recorder works, 0 if it cannot work here, and -1 if
 * its history is wrong. `truth` is NULL without --verify. */
static int check_recorder(size_t index, const address_list *truth, bool is_first)
{
	const char *name = recording_recorder_at(index);
	bool compares = truth && strcmp(name, ORACLE) != 0;
	AUTO_VECTOR address_list listed = {0};
	struct error *error = recording_check(index);
	int result = error ? 0 : truth ? -1 : 0;
	if (!error)
		error = record_workload(name, compares, &listed);
	if (!error && compares)
		error = compare(&listed, truth);

	if (error)
		printf("%-5s %s: %s", name, result ? "is wrong" : "does not work", error->message);
	else if (compares)
		printf("%-5s works, and lists the same %zu instructions as " ORACLE, name,
		       listed.count);
	else
		printf("%-5s works", name);
	puts(!error && is_first ? "; auto chooses it" : "");
	fflush(stdout);
	result = error ? result : 1;
	error_free(error);
	return result;
}

static struct error *check(struct invocation *invocation)
{
	const struct check_settings *settings = invocation->settings;
	if (invocation->count > !settings->verify)
		return usage_error("check takes one file, or else --verify");
	if (invocation->count)
		return check_file(invocation->operands[0], &invocation->status);
	if (settings->workload) {
		run_workload(strtoul(settings->workload, NULL, 10));
		return NULL;
	}
	AUTO_VECTOR address_list truth = {0};
	bool wrong =
		settings->verify &&
		error_report(error_wrap(record_workload(ORACLE, true, &truth), "cannot verify"));
	const address_list *known = settings->verify && !wrong ? &truth : NULL;
	bool any = false, chosen = false;
	for (size_t i = 0; recording_recorder_at(i); i++) {
		bool is_first = !chosen && recording_is_automatic(i);
		int result = check_recorder(i, known, is_first);
		any |= result > 0;
		wrong |= result < 0;
		chosen |= is_first && result;
	}
	invocation->status = wrong || !any;
	return NULL;
}

static const struct option_spec specs[] = {
	{"verify", 0, NULL, option_set, offsetof(struct check_settings, verify),
	 "compare each one's history of a built-in program with single-stepping's"},
	{"workload", 0, "N", option_text, offsetof(struct check_settings, workload)},
	{0},
};

const struct command check_command = {
	.name = "check",
	.usage = "[--verify]\n"
		 "FILE",
	.summary = "say which recorders work here, or whether a file's values replay",
	.details =
		"Exits 0 if any recorder works and, with --verify, none is wrong. With a\n"
		"core or a trace file, replays each of its processes to the end, and exits 0 if\n"
		"they all arrive exactly.",
	.groups = (const struct option_group[]){{"Options", specs, 0}, {0}},
	.settings_size = sizeof(struct check_settings),
	.run = check,
};
