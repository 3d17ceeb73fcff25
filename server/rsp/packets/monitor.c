/* The `monitor` commands: trstub's own, and gdbserver's with the answers that gdbserver gives. */
#include "base/options.h"
#include "server/rsp/packets/dispatch.h"
#include "server/rsp/session/thread_db.h"

struct monitor_call {
	struct session *session;
	const char *arguments; /* what follows the command's name */
	struct buffer *text;   /* for the answer */
};

struct monitor_command {
	const char *name;
	const char *arguments; /* as help shows them; NULL if the command takes none */
	const char *help;      /* NULL to leave the command out of the help */
	struct error *(*run)(const struct monitor_call *call);
};

static struct error *show_help(const struct monitor_call *call);

static struct error *show_status(const struct monitor_call *call)
{
	call->session->ops->describe(call->session->target, call->text);
	return NULL;
}

static struct error *pick_threads(const struct monitor_call *call)
{
	struct target *target = call->session->target;
	bool on = !strncmp(call->arguments, "on ", 3);
	if (!on && strncmp(call->arguments, "off ", 4) != 0)
		return error_new("Give on or off and a thread, as in 'monitor record off 1234'.");
	if (!target->record)
		return error_new("A saved process cannot be recorded.");
	const char *glob = call->arguments + 3 + strspn(call->arguments + 3, " ");
	return target->record->pick_threads(target, strcmp(glob, "all") ? glob : "*", on,
					    call->text);
}

static struct error *save_core(const struct monitor_call *call)
{
	struct target *target = call->session->target;
	struct target_thread thread = {0};
	if (!target->record)
		return error_new("This process is a saved one already.");
	TRY(session_thread(call->session, &thread));
	return target->record->save_core(target, thread.tid,
					 *call->arguments ? call->arguments : NULL, call->text);
}

static struct error *finish(const struct monitor_call *call)
{
	call->session->finished = true;
	return NULL;
}

static struct error *set_switch(bool *value, const char *what, const char *word,
				struct buffer *text)
{
	bool on = !strcmp(word, "1") || !strcmp(word, "on");
	if (!on && strcmp(word, "0") != 0 && strcmp(word, "off") != 0)
		return error_new("Give on or off, and not '%s'.", word);
	*value = on;
	buffer_printf(text, "%s %s.\n", what, on ? "enabled" : "disabled");
	return NULL;
}

/* Newer gdbservers take the name of a component before on or off. */
static struct error *set_debug(const struct monitor_call *call)
{
	struct debug_options *debug = &call->session->options.debug;
	const char *space = strchr(call->arguments, ' ');
	if (!space)
		return set_switch(&debug->events, "Debug output", call->arguments, call->text);
	bool all = !strncmp(call->arguments, "all ", 4);
	bool packets = !strncmp(call->arguments, "remote ", 7);
	if (all || packets)
		TRY(set_switch(&debug->packets, "Protocol debug output", space + 1, call->text));
	return packets ? NULL : set_switch(&debug->events, "Debug output", space + 1, call->text);
}

static struct error *set_remote_debug(const struct monitor_call *call)
{
	return set_switch(&call->session->options.debug.packets, "Protocol debug output",
			  call->arguments, call->text);
}

static struct error *set_loop_debug(const struct monitor_call *call)
{
	return set_switch(&call->session->options.debug.events, "Event loop debug output",
			  call->arguments, call->text);
}

static struct error *set_hardware_debug(const struct monitor_call *call)
{
	return set_switch(&call->session->options.debug.events, "H/W point debugging output",
			  call->arguments, call->text);
}

static struct error *set_debug_format(const struct monitor_call *call)
{
	return debug_set_format(&call->session->options.debug, call->arguments, call->text);
}

static struct error *set_debug_file(const struct monitor_call *call)
{
	return session_open_log(call->session, call->arguments);
}

static struct error *set_search_path(const struct monitor_call *call)
{
	thread_db_set_search_path(call->session, *call->arguments ? call->arguments : NULL);
	buffer_printf(call->text, "libthread-db-search-path set to `%s'\n",
		      *call->arguments ? call->arguments : "$sdir");
	return NULL;
}

static const struct monitor_command commands[] = {
	{"help", NULL, "show this list", show_help},
	{"status", NULL, "show the recorder, and what it holds for each thread", show_status},
	{"record", "on|off TID", "record a thread, or stop; TID may be a name, a glob or all",
	 pick_threads},
	{"core", "[FILE]", "save the process with its history, where the stub runs", save_core},
	/* GDB's testsuite, and scripts like it, know a gdbserver by the words "Quit GDBserver". */
	{"exit", NULL, "Quit GDBserver (trstub): kill what it launched, and detach from the rest",
	 finish},
	{"set libthread-db-search-path", "[FOLDER:...]",
	 "say where the library for thread-local variables is", set_search_path},
	{"set debug", "on|off", "log events and refused requests", set_debug},
	{"set remote-debug", "on|off", "log packets", set_remote_debug},
	{"set event-loop-debug", "on|off", NULL, set_loop_debug},
	{"set debug-hw-points", "on|off", NULL, set_hardware_debug},
	{"set debug-format", "all|none|timestamp", "add to each line of the log", set_debug_format},
	{"set debug-file", "[FILE]", "log to FILE, or to stderr", set_debug_file},
};

static struct error *show_help(const struct monitor_call *call)
{
	buffer_append_text(call->text, "The following monitor commands are supported:\n");
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		const struct monitor_command *command = &commands[i];
		AUTO_FREE char *usage = xasprintf("%s %s", command->name, command->arguments ?: "");
		if (command->help)
			options_describe_row(call->text, usage, command->help, 30);
	}
	return NULL;
}

static struct error *run_line(struct session *session, const char *line, struct buffer *text)
{
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		size_t length = strlen(commands[i].name);
		const char *rest = line + length;
		if (!strncmp(line, commands[i].name, length) &&
		    (!*rest || (*rest == ' ' && commands[i].arguments)))
			return commands[i].run(
				&(struct monitor_call){session, rest + strspn(rest, " "), text});
	}
	return error_new("Unknown monitor command. 'monitor help' lists them.");
}

static struct error *monitor(struct request *request)
{
	struct session *session = request->session;
	AUTO_FREE char *line = field_hex_text_after(request->fields, ',');
	TRY(field_end(request->fields));
	CLEANUP(buffer_deinit) struct buffer text = {0};
	struct error *error = run_line(session, line, &text);
	/* An older client gets the message as output. A newer one adds its own full stop. */
	if (error && !session->client.features.error_text)
		buffer_printf(&text, "%s\n", error->message);
	else if (error && error->message[strlen(error->message) - 1] == '.')
		error->message[strlen(error->message) - 1] = '\0';
	session_send_output(session, text.data, text.size);
	return error;
}

const struct packet monitor_packets[] = {
	{"qRcmd", monitor},
	{0},
};
