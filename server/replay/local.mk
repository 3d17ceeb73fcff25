libserver_a_SOURCES += \
	server/replay/cpu.c server/replay/cpu.h \
	server/replay/saved_log.c server/replay/saved_log.h \
	server/replay/ticks.c server/replay/ticks.h \
	server/replay/value_log.c server/replay/value_log.h
