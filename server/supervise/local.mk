libserver_a_SOURCES += \
	server/supervise/crash_monitor.c server/supervise/crash_monitor.h \
	server/supervise/faults.c server/supervise/faults.h \
	server/supervise/panic_sites.c server/supervise/panic_sites.h \
	server/supervise/panics.c server/supervise/panics.h \
	server/supervise/process_tree.c server/supervise/process_tree.h \
	server/supervise/relay.c server/supervise/relay.h \
	server/supervise/supervisor.c server/supervise/supervisor.h
