trview_SOURCES += \
	decoder/views/common/gather.c decoder/views/common/gather.h \
	decoder/views/common/results.c decoder/views/common/results.h \
	decoder/views/common/turns.c decoder/views/common/turns.h \
	decoder/views/common/view.c decoder/views/common/view.h \
	decoder/views/common/view_workers.c
