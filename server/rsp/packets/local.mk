libserver_a_SOURCES += \
	server/rsp/packets/breakpoints.c \
	server/rsp/packets/btrace.c \
	server/rsp/packets/dispatch.c server/rsp/packets/dispatch.h \
	server/rsp/packets/events.c \
	server/rsp/packets/files.c \
	server/rsp/packets/libraries.c \
	server/rsp/packets/memory.c \
	server/rsp/packets/monitor.c \
	server/rsp/packets/objects.c \
	server/rsp/packets/osdata.c \
	server/rsp/packets/past.c \
	server/rsp/packets/processes.c \
	server/rsp/packets/registers.c \
	server/rsp/packets/resume.c \
	server/rsp/packets/symbols.c \
	server/rsp/packets/threads.c \
	server/rsp/packets/trace_frames.c \
	server/rsp/packets/tracepoints.c
