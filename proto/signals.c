#include "proto/signals.h"

#include <signal.h>

static const uint8_t classic[32] = {
	[SIGHUP] = 1,
	[SIGINT] = 2,
	[SIGQUIT] = 3,
	[SIGILL] = 4,
	[SIGTRAP] = 5,
	[SIGABRT] = 6,
	[SIGFPE] = 8,
	[SIGKILL] = 9,
	[SIGBUS] = 10,
	[SIGSEGV] = 11,
	[SIGSYS] = 12,
	[SIGPIPE] = 13,
	[SIGALRM] = 14,
	[SIGTERM] = 15,
	[SIGURG] = 16,
	[SIGSTOP] = 17,
	[SIGTSTP] = 18,
	[SIGCONT] = 19,
	[SIGCHLD] = 20,
	[SIGTTIN] = 21,
	[SIGTTOU] = 22,
	[SIGIO] = 23,
	[SIGXCPU] = 24,
	[SIGXFSZ] = 25,
	[SIGVTALRM] = 26,
	[SIGPROF] = 27,
	[SIGWINCH] = 28,
	[SIGUSR1] = 30,
	[SIGUSR2] = 31,
	[SIGPWR] = 32,
	[SIGSTKFLT] = SIGNAL_UNKNOWN_TO_GDB,
};

enum {
	/* GDB numbers real-time signals 33 to 63 in a row, and has 32 and 64 elsewhere. */
	GDB_REALTIME_33 = 45,
	GDB_REALTIME_32 = 77,
	GDB_REALTIME_64 = 78
};

int signal_to_gdb(int host)
{
	if (host < 0 || host > 64)
		return SIGNAL_UNKNOWN_TO_GDB;
	if (host < 32)
		return classic[host];
	if (host == 32)
		return GDB_REALTIME_32;
	return host == 64 ? GDB_REALTIME_64 : GDB_REALTIME_33 + host - 33;
}

int signal_from_gdb(uint64_t number)
{
	for (int host = 0; host <= 64; host++)
		if ((uint64_t)signal_to_gdb(host) == number)
			return host;
	return -1;
}
