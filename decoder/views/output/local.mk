trview_SOURCES += \
	decoder/views/output/columns.c decoder/views/output/columns.h \
	decoder/views/output/json.c decoder/views/output/json.h \
	decoder/views/output/result_file.c decoder/views/output/result_file.h \
	decoder/views/output/terminal.c decoder/views/output/terminal.h
