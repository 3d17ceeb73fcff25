libserver_a_SOURCES += \
	server/save/run/run_output.c server/save/run/run_output.h \
	server/save/run/run_process.c server/save/run/run_process.h \
	server/save/run/run_recorder.c server/save/run/run_recorder.h \
	server/save/run/thread_stream.c server/save/run/thread_stream.h
