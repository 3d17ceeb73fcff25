# One non-recursive build. Each folder lists its own files in a local.mk.

AM_CPPFLAGS = -I$(top_srcdir) -D_GNU_SOURCE -include config.h $(TRACEFS_CFLAGS) \
	-DPKGLIBDIR='"$(pkglibdir)"'
AM_CFLAGS = -std=gnu11 -pthread -Wall -Wextra -Wshadow -Wstrict-prototypes \
	-Wmissing-prototypes -Wvla -Wformat=2 -Wno-missing-field-initializers $(WERROR)

ARFLAGS = cr

bin_PROGRAMS =
check_PROGRAMS =
noinst_LIBRARIES = libbase.a libdecoder.a libserver.a
libbase_a_SOURCES =
libdecoder_a_SOURCES =
libserver_a_SOURCES =
CLEANFILES =
EXTRA_DIST =

# What a program links to use each layer.
DECODER_LIBS = libdecoder.a libbase.a $(IPT_LIBS) $(ZYDIS_LIBS) $(ZSTD_LIBS) $(ZLIB_LIBS) \
	$(DW_LIBS) $(ELF_LIBS) $(IBERTY_LIBS) $(PCRE2_LIBS)
SERVER_LIBS = libserver.a $(DECODER_LIBS) $(TRACEFS_LIBS) $(TRACEEVENT_LIBS) $(BPF_LIBS) $(XXHASH_LIBS)

include base/local.mk
include proto/local.mk
include decoder/flow/local.mk
include decoder/import/local.mk
include decoder/format/local.mk
include decoder/kernel/local.mk
include decoder/symbols/local.mk
include decoder/calls/local.mk
include decoder/hits/local.mk
include decoder/text/local.mk
include decoder/views/local.mk
include server/process/local.mk
include server/translate/local.mk
include server/record/local.mk
include server/record/soft/local.mk
include server/record/hardware/local.mk
include server/save/local.mk
include server/save/core/local.mk
include server/save/run/local.mk
include server/probe/compile/local.mk
include server/probe/locate/local.mk
include server/probe/points/local.mk
include server/probe/kernel/local.mk
include server/probe/local.mk
include server/supervise/local.mk
include server/replay/local.mk
include server/replay/capture/local.mk
include server/replay/play/local.mk
include server/replay/rerun/local.mk
include server/target/local.mk
include server/rsp/local.mk
include server/commands/local.mk
include gdb-scripts/local.mk
include packaging/local.mk
include tests/local.mk
include tests/fuzz/local.mk
