libserver_a_SOURCES += \
	server/probe/actions.c \
	server/probe/allocators.c \
	server/probe/arguments.c \
	server/probe/arming.c server/probe/arming.h \
	server/probe/audit.c \
	server/probe/build.c server/probe/build.h \
	server/probe/catalog.c server/probe/catalog.h \
	server/probe/internal.h \
	server/probe/outbox.c \
	server/probe/probes.c server/probe/probes.h \
	server/probe/request.c server/probe/request.h \
	server/probe/triggers.c server/probe/triggers.h
