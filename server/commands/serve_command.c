/* Runs trstub when no command is named, with the command line of gdbserver. */
#include <ctype.h>
#include <stdio.h>

#include "proto/fields.h"
#include "server/commands/commands.h"
#include "server/commands/serve.h"

/* Reads COMM, and the program or process that follows it. COMM may be left out only before a
 * program. */
static struct error *read_operands(struct serve_settings *settings, char **words, const char **comm,
				   struct serve_subject *subject)
{
	bool needed = settings->attach || settings->server.multi;
	bool named = *words && (endpoint_is_named(*words) || needed);
	if (!*words)
		return usage_error(needed ? "give a place to serve on, such as :1234"
					  : "give a program, or a command");
	*comm = named ? *words++ : "-";
	settings->as_gdbserver = named;
	/* gdbserver's older syntax has --attach after COMM. */
	if (named && *words && !strcmp(*words, "--attach")) {
		settings->attach = true;
		words++;
	}
	if (settings->attach && (!words[0] || words[1]))
		return usage_error("--attach takes a place to serve on and a process id, as in "
				   "'--attach :1234 5678'");
	if (settings->attach)
		return as_usage_error(option_pid(words[0], &subject->pid));
	if (named && *words && !strcmp(*words, "--"))
		words++;
	subject->argv = *words ? words : NULL;
	if (!subject->argv && !settings->server.multi)
		return usage_error("give a program after %s, or --multi to let GDB choose", *comm);
	if (!named && isatty(STDIN_FILENO))
		return usage_error(
			"'%s' is no command. To debug a program, type 'trstub gdb -- %s', "
			"or in GDB 'target remote | trstub %s'",
			*words, *words, *words);
	return NULL;
}

static struct error *serve_saved(struct serve_settings *settings, char **words)
{
	if (settings->attach || settings->server.multi ||
	    (*words && (words[1] || !endpoint_is_named(*words))))
		return usage_error(
			"--core takes no program or process, only a place to serve on, as in "
			"'--core FILE :1234'");
	if (!*words && isatty(STDIN_FILENO))
		return usage_error(
			"to debug a core, type 'trstub gdb --core %s', or in GDB 'target remote | "
			"trstub --core %s'",
			settings->saved.path, settings->saved.path);
	CLEANUP(target_destroy) struct target *target = NULL;
	const char *comm = *words ? *words : "-";
	/* The file may have to be expanded or replayed first. */
	if (!strcmp(comm, "-") || !strcmp(comm, "stdio"))
		heartbeat_start(&settings->heartbeat, STDOUT_FILENO);
	struct error *error =
		serve_open_saved(settings, &target)
			?: serve(settings, comm, (struct serve_subject){.saved = &target}, -1);
	heartbeat_stop(&settings->heartbeat);
	return error;
}

static struct error *run_serve(struct invocation *invocation)
{
	struct serve_settings *settings = invocation->settings;
	settings->live.values |= settings->live.chaos;
	if (settings->selftest) {
		puts("Selftests have been disabled for this build.");
		invocation->status = 1;
		return NULL;
	}
	if (settings->saved.path)
		return serve_saved(settings, invocation->operands);
	const char *comm = NULL;
	struct serve_subject subject = {0};
	TRY(read_operands(settings, invocation->operands, &comm, &subject));
	struct error *error = serve(settings, comm, subject, -1);
	if (!error || !settings->as_gdbserver)
		return error;
	/* Scripts look for gdbserver's own sentences at the start of a line, and its last word. */
	if (isupper((unsigned char)error->message[0]))
		fprintf(stderr, "%s\n", error->message);
	else
		notice_lines(error->message);
	error_free(error);
	fputs("Exiting\n", stderr);
	invocation->status = 1;
	return NULL;
}

struct named_bits {
	const char *name;
	unsigned bits;
};

/* Adds to *bits the bits of each name in a list with commas. */
static struct error *parse_names(const char *text, const struct named_bits *names, unsigned *bits)
{
	struct reader list = reader_over(text, strlen(text));
	do {
		struct reader word = field_until(&list, ",");
		const struct named_bits *entry = names;
		while (entry->name && !field_is(&word, entry->name))
			entry++;
		if (!entry->name) {
			CLEANUP(buffer_deinit) struct buffer known = {0};
			for (entry = names; entry->name; entry++)
				buffer_printf(&known, " %s", entry->name);
			return error_new("'%s' is not a list of these:%s", text,
					 buffer_text(&known));
		}
		*bits |= entry->bits;
	} while (field_accept(&list, ","));
	return NULL;
}

static struct error *option_disable_packet(const char *text, void *field)
{
	static const struct named_bits packets[] = {
		{"vCont", DISABLE_VCONT},
		{"T", DISABLE_T},
		{"Tthread", DISABLE_T_THREAD},
		{"qC", DISABLE_QC},
		{"qfThreadInfo", DISABLE_THREAD_INFO},
		{"threads", DISABLE_VCONT | DISABLE_T_THREAD | DISABLE_QC | DISABLE_THREAD_INFO},
		{0},
	};
	return parse_names(text, packets, field);
}

static struct error *option_debug(const char *text, void *field)
{
	enum {
		EVENTS = 1,
		PACKETS = 2
	};
	static const struct named_bits parts[] = {
		{"threads", EVENTS},
		{"event-loop", EVENTS},
		{"remote", PACKETS},
		{"all", EVENTS | PACKETS},
		{0},
	};
	struct debug_options *debug = field;
	unsigned bits = 0;
	TRY(parse_names(text ? text : "threads", parts, &bits));
	debug->events |= (bits & EVENTS) != 0;
	debug->packets |= (bits & PACKETS) != 0;
	return NULL;
}

static struct error *option_debug_format(const char *text, void *field)
{
	CLEANUP(buffer_deinit) struct buffer said = {0};
	return debug_set_format(field, text, &said);
}

#define FIELD(name) .offset = offsetof(struct serve_settings, name)

static const struct option_spec mode_specs[] = {
	{"attach", 0, NULL, option_set, FIELD(attach), "attach to the running process PID"},
	{"multi", 0, NULL, option_set, FIELD(server.multi),
	 "let GDB start and attach to programs, and stay until 'monitor exit'"},
	{"once", 0, NULL, option_set, FIELD(server.once), "exit when the first connection closes"},
	{"allow-user", 0, "USER", option_list, FIELD(more_users),
	 "on loopback, serve this user too: a name, a number, a list with commas, or all"},
	{"record", 0, NULL, option_set, FIELD(live.record),
	 "record from the first instruction, before GDB asks", "TRSTUB_RECORD"},
	{"values", 0, NULL, option_set, FIELD(live.values),
	 "record values too, so that GDB can run backwards with variables and watchpoints",
	 "TRSTUB_VALUES"},
	{"selftest", 0, "NAME", option_set, FIELD(selftest), .optional = true},
	{0},
};

static const struct option_spec debug_specs[] = {
	{"debug", 0, "LIST", option_debug, FIELD(server.debug),
	 "log threads (the default), remote, event-loop or all", .optional = true},
	{"remote-debug", 0, NULL, option_set, FIELD(server.debug.packets), "log packets"},
	{"event-loop-debug", 0, NULL, option_set, FIELD(server.debug.events)},
	{"debug-format", 0, "LIST", option_debug_format, FIELD(server.debug),
	 "add to each line of the log: all, none or timestamp"},
	{"debug-file", 0, "FILE", option_text, FIELD(server.debug.path), "log to FILE"},
	{"disable-packet", 0, "LIST", option_disable_packet, FIELD(server.disabled),
	 "do without vCont, T, Tthread, qC, qfThreadInfo, or threads for all but T"},
	{0},
};

static const struct option_group groups[] = {
	{"Options", mode_specs},
	{NULL, chaos_option_specs, offsetof(struct serve_settings, live.chaos)},
	{NULL, recorder_option_specs, offsetof(struct serve_settings, live.recording)},
	{NULL, thread_option_specs, offsetof(struct serve_settings, live.threads)},
	{"Starting programs", launch_option_specs},
	{"Saved processes", saved_option_specs},
	{"Debugging the stub", debug_specs},
	{0},
};

const struct command serve_command = {
	.usage = "[OPTION...] [COMM] PROG [ARG...]\n"
		 "[OPTION...] --attach COMM PID\n"
		 "[OPTION...] --multi COMM\n"
		 "[OPTION...] --core FILE [COMM]",
	.details =
		"Serve GDB as gdbserver does, and record every branch that the program takes, so\n"
		"that GDB can show call history and step backwards:\n"
		"\n"
		"  (gdb) target remote | trstub ./prog\n"
		"  (gdb) record btrace\n"
		"\n"
		"COMM is - or stdio (the default), [HOST]:PORT, unix:PATH or a serial device.\n"
		"With no HOST, trstub listens on loopback, and serves only you and root. Give a\n"
		"program that is named like a command as ./NAME.",
	.groups = groups,
	.order = OPTIONS_FIRST,
	.settings_size = sizeof(struct serve_settings),
	.run = run_serve,
};
