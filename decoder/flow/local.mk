libdecoder_a_SOURCES += \
	decoder/flow/against_memory.c \
	decoder/flow/block_log.c decoder/flow/block_log.h \
	decoder/flow/block_log_read.c decoder/flow/block_log_record.h \
	decoder/flow/bts_read.c decoder/flow/bts_write.c \
	decoder/flow/code_store.c decoder/flow/code_store.h \
	decoder/flow/flow.h \
	decoder/flow/gdb_trace.h \
	decoder/flow/hardware.h \
	decoder/flow/insn.c decoder/flow/insn.h \
	decoder/flow/insn_newer.c decoder/flow/insn_newer.h \
	decoder/flow/newest.c \
	decoder/flow/path_blocks.c decoder/flow/path_blocks.h \
	decoder/flow/path_table.c decoder/flow/path_table.h \
	decoder/flow/pt_packets.c decoder/flow/pt_packets.h \
	decoder/flow/pt_read.c decoder/flow/pt_write.c
