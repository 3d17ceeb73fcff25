libdecoder_a_SOURCES += \
	decoder/hits/hit_reader.c decoder/hits/hit_reader.h \
	decoder/hits/hit_text.c decoder/hits/hit_text.h \
	decoder/hits/allocations.c decoder/hits/allocations.h
