libserver_a_SOURCES += \
	server/rsp/session/log.c \
	server/rsp/session/options.h \
	server/rsp/session/session.c server/rsp/session/session.h \
	server/rsp/session/thread_db.c server/rsp/session/thread_db.h
