libserver_a_SOURCES += \
	server/probe/locate/lines.c \
	server/probe/locate/shape.c \
	server/probe/locate/usdt.c server/probe/locate/usdt.h \
	server/probe/locate/where.c server/probe/locate/where.h
