libserver_a_SOURCES += \
	server/replay/play/diversion.c server/replay/play/diversion.h \
	server/replay/play/hop.h \
	server/replay/play/listing.c server/replay/play/listing.h \
	server/replay/play/machine.c server/replay/play/machine.h \
	server/replay/play/operands.c server/replay/play/operands.h \
	server/replay/play/origin.c server/replay/play/origin.h \
	server/replay/play/origin_event.c \
	server/replay/play/origin_fault.c \
	server/replay/play/player.c server/replay/play/player.h \
	server/replay/play/player_client.c \
	server/replay/play/player_events.c \
	server/replay/play/register_watch.c server/replay/play/register_watch.h \
	server/replay/play/service.c server/replay/play/service.h \
	server/replay/play/storage.c server/replay/play/storage.h \
	server/replay/play/timeline.c server/replay/play/timeline.h \
	server/replay/play/transfer.c server/replay/play/transfer.h \
	server/replay/play/verify.c server/replay/play/verify.h \
	server/replay/play/watchpoints.c \
	server/replay/play/window.c server/replay/play/window.h
