bin_PROGRAMS += trview
trview_LDADD = $(DECODER_LIBS) $(READLINE_LIBS) $(TRACEEVENT_LIBS) $(KDUMPFILE_LIBS) $(BPF_LIBS)
trview_SOURCES = \
	decoder/views/annotate.c \
	decoder/views/commands.c decoder/views/commands.h \
	decoder/views/disassembly.c decoder/views/disassembly.h \
	decoder/views/events.c \
	decoder/views/export.c \
	decoder/views/graph.c \
	decoder/views/histogram.c decoder/views/histogram.h \
	decoder/views/history_command.c \
	decoder/views/hit_walk.c decoder/views/hit_walk.h \
	decoder/views/import.c \
	decoder/views/info.c \
	decoder/views/insns.c \
	decoder/views/leaks.c \
	decoder/views/machine_history.c decoder/views/machine_history.h \
	decoder/views/machine_timeline.c \
	decoder/views/main.c \
	decoder/views/packets.c \
	decoder/views/replay.c \
	decoder/views/replay_lines.c decoder/views/replay_lines.h \
	decoder/views/report.c \
	decoder/views/report_rows.c decoder/views/report_rows.h \
	decoder/views/shell.c \
	decoder/views/timeline.c decoder/views/timeline.h

include decoder/views/output/local.mk
include decoder/views/common/local.mk
include decoder/export/local.mk
