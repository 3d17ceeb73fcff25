libserver_a_SOURCES += \
	server/rsp/control/event_filter.c server/rsp/control/event_filter.h \
	server/rsp/control/processes.c server/rsp/control/processes.h \
	server/rsp/control/stop_reply.c \
	server/rsp/control/stops.c server/rsp/control/stops.h
