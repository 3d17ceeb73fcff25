libserver_a_SOURCES += \
	server/record/handover.c server/record/handover.h \
	server/record/history_range.c server/record/history_range.h \
	server/record/logger.c server/record/logger.h \
	server/record/program_choice.c server/record/program_choice.h \
	server/record/recorder.h \
	server/record/recording.c server/record/recording.h \
	server/record/sink.c server/record/sink.h \
	server/record/space_paths.c server/record/space_paths.h \
	server/record/step.c \
	server/record/thread_choice.c server/record/thread_choice.h \
	server/record/untraceable.c server/record/untraceable.h
