libserver_a_SOURCES += \
	server/replay/ticks.c server/replay/ticks.h \
	server/replay/value_log.c server/replay/value_log.h
