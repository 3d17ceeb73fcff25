#include "server/commands/serve.h"

#include <fcntl.h>
#include <stdio.h>

#include "server/rsp/control/processes.h"

static struct error *open_target(struct serve_settings *settings, const struct endpoint *endpoint,
				 const struct console *console, int null, struct target **target)
{
	struct live_options *live = &settings->live;
	int output = console->program_end >= 0 ? console->program_end : STDERR_FILENO;
	const int redirected[] = {null, output, output};
	const int inherited[] = {-1, -1, -1};
	memcpy(live->stdio, endpoint->kind == ENDPOINT_STDIO ? redirected : inherited,
	       sizeof(live->stdio));
	live->own_process_group = !settings->server.shares_terminal;
	return live_target_create(live, target);
}

struct error *serve_open_saved(struct serve_settings *settings, struct target **target)
{
	settings->saved.size = settings->live.recording.size;
	settings->saved.no_cache = settings->live.recording.no_cache;
	settings->saved.cache_size = settings->live.recording.cache_size;
	TRY(saved_target_open(&settings->saved, target));
	settings->server.auto_record = !settings->saved.no_auto_record &&
				       !(*target)->runs_backwards &&
				       saved_target_has_history(*target);
	return NULL;
}

struct error *serve(struct serve_settings *settings, const char *comm, struct serve_subject subject,
		    int ready)
{
	settings->server.sized_history = settings->live.recording.size;
	if (settings->wrapper.count) {
		vector_push(&settings->wrapper, NULL);
		settings->server.wrapper = settings->wrapper.items;
	}
	settings->live.asks_shell = settings->as_gdbserver && subject.argv;
	CLEANUP(endpoint_close) struct endpoint endpoint;
	TRY(endpoint_open(&endpoint, comm, &settings->more_users));
	bool stdio = endpoint.kind == ENDPOINT_STDIO;
	CLEANUP(console_deinit) struct console console;
	console_init(&console, stdio);
	AUTO_CLOSE int null = stdio ? open("/dev/null", O_RDONLY | O_CLOEXEC) : -1;
	CLEANUP(target_destroy) struct target *target = NULL;
	if (subject.saved) {
		target = *subject.saved;
		*subject.saved = NULL;
		TRY(saved_target_start(target));
		heartbeat_stop(&settings->heartbeat);
	} else {
		TRY(open_target(settings, &endpoint, &console, null, &target));
	}
	CLEANUP(session_destroy) struct session *session = NULL;
	TRY(session_create(target, &console, &settings->server, &session));
	if (subject.argv && stdio && settings->as_gdbserver)
		fputs("stdin/stdout redirected\n", stderr);
	if (subject.argv)
		TRY(session_launch(session, subject.argv));
	if (subject.pid)
		TRY(session_attach(session, subject.pid));
	if (ready >= 0)
		write_fully(ready, "", 1);
	cleanup_close(&ready);
	return session_serve(session, &endpoint);
}

#define FIELD(name) .offset = offsetof(struct serve_settings, name)

const struct option_spec saved_option_specs[] = {
	{"core", 0, "FILE", option_text, FIELD(saved.path), "a core, or a trace file"},
	{"sysroot", 0, "DIR", option_text, FIELD(saved.sysroot),
	 "look for its program and libraries under DIR"},
	{"tid", 0, "TID", option_pid, FIELD(saved.tid),
	 "start in this thread; of a trace file, serve its process"},
	{"time-range", 'r', "FROM~TO", option_text, FIELD(saved.window),
	 "of a trace file, this part in place of the tail, such as 10ms~12ms"},
	{"no-auto-record", 0, NULL, option_set, FIELD(saved.no_auto_record),
	 "wait for 'record btrace', as a script for a live target expects"},
	{"no-values", 0, NULL, option_set, FIELD(saved.no_values),
	 "of a core with values, serve the branches alone, and run none of its code"},
	{0},
};

const struct option_spec launch_option_specs[] = {
	{"wrapper", 0, "WRAPPER...", option_list, FIELD(wrapper),
	 "start programs through WRAPPER, which must exec its arguments", .until_dashes = true},
	{"disable-randomization", 0, NULL, option_clear, FIELD(server.randomize),
	 "give programs the same addresses in each run (the default)"},
	{"no-disable-randomization", 0, NULL, option_set, FIELD(server.randomize),
	 "leave address space randomization as it is"},
	{"startup-with-shell", 0, NULL, option_clear, FIELD(server.no_shell),
	 "let $SHELL read the wrapper, and arguments that GDB leaves to it (the default)"},
	{"no-startup-with-shell", 0, NULL, option_set, FIELD(server.no_shell), "never use a shell"},
	{0},
};
