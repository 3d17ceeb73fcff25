libserver_a_SOURCES += \
	server/replay/capture/calls.c \
	server/replay/capture/capture.c server/replay/capture/capture.h \
	server/replay/capture/chaos.c server/replay/capture/chaos.h \
	server/replay/capture/events.c \
	server/replay/capture/inputs.c \
	server/replay/capture/internal.h \
	server/replay/capture/lent_memory.c \
	server/replay/capture/mapped_files.c \
	server/replay/capture/memory.c \
	server/replay/capture/queries.c \
	server/replay/capture/shared.c \
	server/replay/capture/snapshots.c \
	server/replay/capture/trailer.c \
	server/replay/capture/turns.c \
	server/replay/capture/vdso.c
