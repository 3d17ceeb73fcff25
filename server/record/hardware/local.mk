libserver_a_SOURCES += \
	server/record/hardware/bts.c server/record/hardware/bts.h \
	server/record/hardware/code_changes.c server/record/hardware/code_changes.h \
	server/record/hardware/code_history.c server/record/hardware/code_history.h \
	server/record/hardware/hw_recorder.c server/record/hardware/hw_recorder.h \
	server/record/hardware/hw_trace.c server/record/hardware/hw_trace.h \
	server/record/hardware/host.c server/record/hardware/host.h \
	server/record/hardware/perf_event.c server/record/hardware/perf_event.h \
	server/record/hardware/pt.c \
	server/record/hardware/recorders.c \
	server/record/hardware/hw_save.c server/record/hardware/hw_save.h \
	server/record/hardware/self_test.c
