libdecoder_a_SOURCES += \
	decoder/kernel/kallsyms.c decoder/kernel/kallsyms.h \
	decoder/kernel/kprobe_names.h \
	decoder/kernel/ring_calls.c \
	decoder/kernel/ring_log.c decoder/kernel/ring_log.h decoder/kernel/ring_log_internal.h \
	decoder/kernel/ring_pages.c decoder/kernel/ring_pages.h \
	decoder/kernel/ring_tasks.c
