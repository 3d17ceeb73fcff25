libserver_a_SOURCES += \
	server/record/soft/log_client.h server/record/soft/log_collect.c server/record/soft/log_emit.c \
	server/record/soft/soft.c
