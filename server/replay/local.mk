libserver_a_SOURCES += \
	server/replay/access_filter.c server/replay/access_filter.h \
	server/replay/accesses.c server/replay/accesses.h \
	server/replay/backlog.c server/replay/backlog.h \
	server/replay/cpu.c server/replay/cpu.h \
	server/replay/repeats.c server/replay/repeats.h \
	server/replay/saved_log.c server/replay/saved_log.h \
	server/replay/shortcut.c server/replay/shortcut.h \
	server/replay/ticks.c server/replay/ticks.h \
	server/replay/value_log.c server/replay/value_log.h \
	server/replay/value_reader.c
