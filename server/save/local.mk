libserver_a_SOURCES += \
	server/save/chunks.c server/save/chunks.h \
	server/save/output.c server/save/output.h
