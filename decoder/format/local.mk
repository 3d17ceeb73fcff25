libdecoder_a_SOURCES += \
	decoder/format/block_chunk.h \
	decoder/format/block_reader.c decoder/format/block_reader.h \
	decoder/format/block_summary.c decoder/format/block_summary.h \
	decoder/format/block_writer.c decoder/format/block_writer.h \
	decoder/format/build_id.c decoder/format/build_id.h \
	decoder/format/chunk.c decoder/format/chunk.h \
	decoder/format/coarse_reader.c decoder/format/coarse_reader.h \
	decoder/format/elf_core.c decoder/format/elf_core.h \
	decoder/format/expand.c decoder/format/expand.h \
	decoder/format/wrong_file.c decoder/format/wrong_file.h \
	decoder/format/hardware_reader.c decoder/format/hardware_reader.h \
	decoder/format/hit.c decoder/format/hit.h \
	decoder/format/passage.c decoder/format/passage.h \
	decoder/format/packed.c decoder/format/packed.h \
	decoder/format/path_store.c decoder/format/path_store.h \
	decoder/format/read_ahead.c decoder/format/read_ahead.h \
	decoder/format/source.c decoder/format/source.h \
	decoder/format/span_flow.c decoder/format/span_flow.h \
	decoder/format/trace.c decoder/format/trace.h \
	decoder/format/trace_flow.c decoder/format/trace_flow.h \
	decoder/format/trace_index.c decoder/format/trace_index.h \
	decoder/format/trace_writer.c decoder/format/trace_writer.h \
	decoder/format/usual_words.c decoder/format/usual_words.h \
	decoder/format/varint.h \
	decoder/format/word_graph.c decoder/format/word_graph.h \
	decoder/format/word_ranker.c decoder/format/word_ranker.h
