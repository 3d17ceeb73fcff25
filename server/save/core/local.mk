libserver_a_SOURCES += \
	server/save/core/backing.c server/save/core/backing.h \
	server/save/core/core_trace.c server/save/core/core_trace.h \
	server/save/core/dump.c server/save/core/dump.h \
	server/save/core/notes.c server/save/core/notes.h \
	server/save/core/regions.c server/save/core/regions.h \
	server/save/core/save.c server/save/core/save.h \
	server/save/core/snapshot.c server/save/core/snapshot.h
