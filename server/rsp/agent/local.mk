libserver_a_SOURCES += \
	server/rsp/agent/breakpoints.c server/rsp/agent/breakpoints.h \
	server/rsp/agent/evaluation.c server/rsp/agent/evaluation.h \
	server/rsp/agent/trace_buffer.c server/rsp/agent/trace_buffer.h \
	server/rsp/agent/trace_collect.c \
	server/rsp/agent/trace_frames.c \
	server/rsp/agent/trace_state.h \
	server/rsp/agent/tracepoints.c server/rsp/agent/tracepoints.h
