trview_SOURCES += \
	decoder/views/common/gather.c decoder/views/common/gather.h \
	decoder/views/common/view.c decoder/views/common/view.h \
	decoder/views/common/view_workers.c
