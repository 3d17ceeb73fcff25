libserver_a_SOURCES += \
	server/rsp/breakpoints.c server/rsp/breakpoints.h \
	server/rsp/btrace.c \
	server/rsp/console.c server/rsp/console.h \
	server/rsp/endpoint.c server/rsp/endpoint.h \
	server/rsp/evaluation.c server/rsp/evaluation.h \
	server/rsp/files.c \
	server/rsp/libraries.c \
	server/rsp/link.c server/rsp/link.h \
	server/rsp/memory.c \
	server/rsp/monitor.c \
	server/rsp/objects.c \
	server/rsp/osdata.c \
	server/rsp/packets.c server/rsp/packets.h \
	server/rsp/processes.c \
	server/rsp/register_packets.c \
	server/rsp/resume.c \
	server/rsp/server.c server/rsp/server.h \
	server/rsp/session.c server/rsp/session.h \
	server/rsp/sift.c server/rsp/sift.h \
	server/rsp/stop_reply.c \
	server/rsp/stops.c server/rsp/stops.h \
	server/rsp/thread_db.c server/rsp/thread_db.h \
	server/rsp/threads.c \
	server/rsp/trace_buffer.c server/rsp/trace_buffer.h \
	server/rsp/trace_frames.c \
	server/rsp/trace_packets.c \
	server/rsp/trace_state.h \
	server/rsp/tracepoints.c server/rsp/tracepoints.h
