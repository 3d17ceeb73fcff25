include server/rsp/transport/local.mk
include server/rsp/session/local.mk
include server/rsp/agent/local.mk
include server/rsp/control/local.mk
include server/rsp/packets/local.mk

libserver_a_SOURCES += \
	server/rsp/server.c server/rsp/server.h
