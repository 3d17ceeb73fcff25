libdecoder_a_SOURCES += \
	decoder/text/describe.c decoder/text/describe.h \
	decoder/text/history.c decoder/text/history.h
