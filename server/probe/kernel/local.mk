libserver_a_SOURCES += \
	server/probe/kernel/flight.c server/probe/kernel/flight.h \
	server/probe/kernel/ftrace.c server/probe/kernel/ftrace.h \
	server/probe/kernel/kernel.c server/probe/kernel/kernel.h \
	server/probe/kernel/kernel_types.c server/probe/kernel/kernel_types.h \
	server/probe/kernel/kprobe_filter.c \
	server/probe/kernel/kprobe_plan.c server/probe/kernel/kprobe_plan.h \
	server/probe/kernel/kprobe_value.c server/probe/kernel/kprobe_value.h \
	server/probe/kernel/kprobes.c \
	server/probe/kernel/machine_threads.c server/probe/kernel/machine_threads.h \
	server/probe/kernel/perf_events.c \
	server/probe/kernel/ring_hits.c \
	server/probe/kernel/ring_reader.c server/probe/kernel/ring_reader.h \
	server/probe/kernel/ring_reader_internal.h \
	server/probe/kernel/rings.c server/probe/kernel/rings.h \
	server/probe/kernel/syscall_events.c \
	server/probe/kernel/tracefs.c server/probe/kernel/tracefs.h \
	server/probe/kernel/tracing_files.c server/probe/kernel/tracing_files.h \
	server/probe/kernel/undo_list.c server/probe/kernel/undo_list.h
