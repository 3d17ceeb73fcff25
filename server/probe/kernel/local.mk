libserver_a_SOURCES += \
	server/probe/kernel/kernel.c server/probe/kernel/kernel.h \
	server/probe/kernel/perf_events.c \
	server/probe/kernel/syscall_events.c \
	server/probe/kernel/tracefs.c server/probe/kernel/tracefs.h
