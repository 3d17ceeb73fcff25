libserver_a_SOURCES += \
	server/probe/locate/instructions.c \
	server/probe/locate/lines.c \
	server/probe/locate/probe.c server/probe/locate/probe.h \
	server/probe/locate/usdt.c server/probe/locate/usdt.h \
	server/probe/locate/where.c server/probe/locate/where.h
