libserver_a_SOURCES += \
	server/target/description.c \
	server/target/live.c server/target/live.h \
	server/target/live_internal.h \
	server/target/live_launch.c \
	server/target/live_past.c \
	server/target/live_record.c \
	server/target/live_run.c \
	server/target/past.c server/target/past.h \
	server/target/registers.c server/target/registers.h \
	server/target/saved.c server/target/saved.h \
	server/target/saved_branches.c \
	server/target/saved_files.c \
	server/target/saved_internal.h \
	server/target/saved_past.c \
	server/target/target.h \
	server/target/window.c server/target/window.h
