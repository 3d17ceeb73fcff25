bin_PROGRAMS += trstub
trstub_LDADD = $(SERVER_LIBS)
# libthread_db, which is loaded at run time, calls back into these.
# The build id tells this build's stored translations from another's.
trstub_LDFLAGS = -Wl,--export-dynamic-symbol='ps_*' -Wl,--build-id
trstub_SOURCES = \
	server/commands/check.c \
	server/commands/check_file.c \
	server/commands/commands.h \
	server/commands/gdb.c \
	server/commands/live.c \
	server/commands/main.c \
	server/commands/pack.c \
	server/commands/probes.c \
	server/commands/program_file.c server/commands/program_file.h \
	server/commands/record.c server/commands/record.h \
	server/commands/recorder_options.c \
	server/commands/run.c \
	server/commands/serve.c server/commands/serve.h \
	server/commands/serve_command.c \
	server/commands/system.c server/commands/system.h \
	server/commands/until_failure.c server/commands/until_failure.h
