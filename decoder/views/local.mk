bin_PROGRAMS += trview trview_LDADD = $(DECODER_LIBS) $(READLINE_LIBS) trview_SOURCES =
	decoder / views / annotate.c decoder / views / columns.c decoder / views /
	columns.h decoder / views / commands.c decoder / views / commands.h decoder / views /
	disassembly.c decoder / views / disassembly.h decoder / views / events.c decoder / views /
	histogram.c decoder / views / histogram.h decoder / views / hit_walk.c decoder / views /
	hit_walk.h decoder / views / leaks.c decoder / views / export.c decoder / views /
	export.h decoder / views / export_callgrind.c decoder / views / export_chrome.c decoder /
	views / export_dot.c decoder / views / export_flamegraph.c decoder / views /
	export_folded.c decoder / views / export_lcov.c decoder / views / export_perf.c decoder /
	views / gather.c decoder / views / gather.h decoder / views / graph.c decoder / views /
	history_command.c decoder / views / import.c decoder / views / info.c decoder / views /
	insns.c decoder / views / json.c decoder / views / json.h decoder / views / main.c decoder /
	views / packets.c decoder / views / replay.c decoder / views / result_file.c decoder /
	views / result_file.h decoder / views / replay_lines.c decoder / views /
	replay_lines.h decoder / views / report.c decoder / views / report_rows.c decoder / views /
	report_rows.h decoder / views / shell.c decoder / views / terminal.c decoder / views /
	terminal.h decoder / views / timeline.c decoder / views / view.c decoder / views /
	view.h decoder / views / view_workers.c
