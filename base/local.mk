libbase_a_SOURCES += \
	base/address.h \
	base/alloc.c base/alloc.h \
	base/auxv.c base/auxv.h \
	base/buffer.c base/buffer.h \
	base/close_later.c base/close_later.h \
	base/command.c base/command.h \
	base/clock.h \
	base/error.c base/error.h \
	base/last_resort.c base/last_resort.h \
	base/lock.h \
	base/map.c base/map.h \
	base/nearest.c base/nearest.h \
	base/options.c base/options.h \
	base/printable.c base/printable.h \
	base/range_set.c base/range_set.h \
	base/reader.c base/reader.h \
	base/shell.c base/shell.h \
	base/shortage.c base/shortage.h \
	base/staged_file.c base/staged_file.h \
	base/temporary.c base/temporary.h \
	base/units.c base/units.h \
	base/sorted.h \
	base/util.h \
	base/vector.h \
	base/worker.h
