libserver_a_SOURCES += \
	server/probe/actions.c \
	server/probe/allocators.c \
	server/probe/arguments.c \
	server/probe/build.c server/probe/build.h \
	server/probe/collector.c \
	server/probe/internal.h \
	server/probe/leak_check.c server/probe/leak_check.h \
	server/probe/lost_blocks.c \
	server/probe/probe_space.c server/probe/probe_space.h \
	server/probe/probed_files.c server/probe/probed_files.h \
	server/probe/probes.c server/probe/probes.h \
	server/probe/request.c server/probe/request.h \
	server/probe/triggers.c server/probe/triggers.h
