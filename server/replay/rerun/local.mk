libserver_a_SOURCES += \
	server/replay/rerun/mapping_names.c server/replay/rerun/mapping_names.h \
	server/replay/rerun/rerun.c server/replay/rerun/rerun.h \
	server/replay/rerun/rerun_process.c server/replay/rerun/rerun_process.h
