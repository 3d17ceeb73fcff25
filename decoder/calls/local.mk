libdecoder_a_SOURCES += \
	decoder/calls/call.h \
	decoder/calls/call_clock.c decoder/calls/call_clock.h \
	decoder/calls/call_effects.c decoder/calls/call_effects.h \
	decoder/calls/call_filter.c decoder/calls/call_filter.h \
	decoder/calls/call_frame.h \
	decoder/calls/call_hits.c decoder/calls/call_hits.h \
	decoder/calls/call_kernel.c decoder/calls/call_kernel.h \
	decoder/calls/call_parts.c decoder/calls/call_parts.h \
	decoder/calls/call_queue.c decoder/calls/call_queue.h \
	decoder/calls/call_reader.c decoder/calls/call_reader.h \
	decoder/calls/call_contexts.c decoder/calls/call_inlines.c \
	decoder/calls/call_spans.c decoder/calls/call_spans.h \
	decoder/calls/call_stack.c decoder/calls/call_stack.h \
	decoder/calls/call_stack_internal.h \
	decoder/calls/call_tree.c decoder/calls/call_tree.h \
	decoder/calls/context_role.c decoder/calls/context_role.h \
	decoder/calls/coverage.c decoder/calls/coverage.h \
	decoder/calls/last_calls.c decoder/calls/last_calls.h \
	decoder/calls/parked_stacks.c decoder/calls/parked_stacks.h \
	decoder/calls/pattern.c decoder/calls/pattern.h \
	decoder/calls/range_pieces.c decoder/calls/range_pieces.h \
	decoder/calls/record_filter.c decoder/calls/record_filter.h \
	decoder/calls/span_pool.c decoder/calls/span_pool.h \
	decoder/calls/span_skip.c decoder/calls/span_skip.h \
	decoder/calls/stack_spans.c decoder/calls/stack_spans.h \
	decoder/calls/stored_calls.c decoder/calls/stored_calls.h \
	decoder/calls/syscall_waits.c decoder/calls/syscall_waits.h \
	decoder/calls/totals.c decoder/calls/totals.h
