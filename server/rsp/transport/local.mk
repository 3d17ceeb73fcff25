libserver_a_SOURCES += \
	server/rsp/transport/console.c server/rsp/transport/console.h \
	server/rsp/transport/endpoint.c server/rsp/transport/endpoint.h \
	server/rsp/transport/heartbeat.c server/rsp/transport/heartbeat.h \
	server/rsp/transport/link.c server/rsp/transport/link.h \
	server/rsp/transport/users.c server/rsp/transport/users.h
