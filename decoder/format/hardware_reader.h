/* The PT and BTS pieces of one thread, decoded against the code of the mappings that the trace
 * names. Only trace_flow.c uses this. */
#pragma once

#include "decoder/flow/hardware.h"
#include "decoder/format/trace_flow.h"

/* A zeroed reader is ready once `trace` and `memory` are set. */
struct hardware_reader {
	const struct trace *trace;
	struct trace_memory memory;

	struct code_source source;
	struct code_store *code;
	const struct trace_image *image;
	uint32_t epoch;
	bool has_dated;     /* the image has dated mappings */
	uint64_t near_time; /* as in struct hardware_piece */
	struct buffer body;

	struct {
		struct code_region region;
		uint32_t epoch;
	} recent[8];
	size_t recent_count;
};

void hardware_reader_deinit(struct hardware_reader *reader);
/* Opens a flow over one piece, which leads to `pc`. The flow is valid until the next piece is
 * opened. */
struct error *hardware_reader_open(struct hardware_reader *reader, const struct trace_piece *piece,
				   address_t pc, struct flow **flow) MUST_CHECK;
/* Returns the epoch that has the mappings which an item of the open piece ran in and led to. */
uint32_t hardware_reader_epoch(struct hardware_reader *reader, const struct flow_item *item);
