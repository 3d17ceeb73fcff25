libdecoder_a_SOURCES += \
	decoder/import/cpu_trace.c decoder/import/cpu_trace.h \
	decoder/import/dump_events.c decoder/import/dump_events.h \
	decoder/import/import.h \
	decoder/import/kernel_dump.c decoder/import/kernel_dump.h \
	decoder/import/perf_data.c \
	decoder/import/perf_file.c decoder/import/perf_file.h \
	decoder/import/perf_records.c decoder/import/perf_records.h \
	decoder/import/perf_ring.c decoder/import/perf_ring.h \
	decoder/import/perf_tasks.c decoder/import/perf_tasks.h \
	decoder/import/pt_clock.c decoder/import/pt_clock.h \
	decoder/import/raw_pt.c \
	decoder/import/vmcore.c
