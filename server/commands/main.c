/* The entry point of trstub, and its list of commands. */
#include "server/commands/commands.h"

static const struct command *const commands[] = {
	&gdb_command,    &run_command,  &record_command, &live_command,
	&probes_command, &pack_command, &check_command,  NULL,
};

int main(int argc, char **argv)
{
	static const struct program trstub = {"trstub", commands, &serve_command};
	return program_run(&trstub, argv + (argc > 0), NULL);
}
