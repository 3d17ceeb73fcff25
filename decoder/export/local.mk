trview_SOURCES += \
	decoder/export/callgrind.c \
	decoder/export/chrome.c \
	decoder/export/dot.c \
	decoder/export/flamegraph.c \
	decoder/export/folded.c \
	decoder/export/formats.h \
	decoder/export/lcov.c \
	decoder/export/perf.c
