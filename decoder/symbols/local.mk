libdecoder_a_SOURCES += \
	decoder/symbols/checksums.c decoder/symbols/checksums.h \
	decoder/symbols/core_stack.c decoder/symbols/core_stack.h \
	decoder/symbols/debug_info.c decoder/symbols/debug_info.h \
	decoder/symbols/demangle.c decoder/symbols/demangle.h \
	decoder/symbols/die.h \
	decoder/symbols/elf_symbols.c decoder/symbols/elf_symbols.h \
	decoder/symbols/functions.c decoder/symbols/functions.h \
	decoder/symbols/label.c decoder/symbols/label.h \
	decoder/symbols/libdw_open.c decoder/symbols/libdw_open.h \
	decoder/symbols/line_program.c decoder/symbols/line_program.h \
	decoder/symbols/module.c decoder/symbols/module.h \
	decoder/symbols/name.c decoder/symbols/name.h \
	decoder/symbols/roles.c \
	decoder/symbols/stack_walk.c decoder/symbols/stack_walk.h \
	decoder/symbols/startup.c decoder/symbols/startup.h \
	decoder/symbols/symbols.c decoder/symbols/symbols.h \
	decoder/symbols/unwind_table.c decoder/symbols/unwind_table.h \
	decoder/symbols/zstd_sections.c decoder/symbols/zstd_sections.h
