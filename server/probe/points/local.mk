libserver_a_SOURCES += \
	server/probe/points/goroutine.c server/probe/points/goroutine.h \
	server/probe/points/inline.h \
	server/probe/points/inline_emit.c \
	server/probe/points/inline_layout.h \
	server/probe/points/inline_pieces.S \
	server/probe/points/inline_client.c \
	server/probe/points/interpret.c server/probe/points/interpret.h \
	server/probe/points/points.c server/probe/points/points.h \
	server/probe/points/readable.c server/probe/points/readable.h
