/* Packets that show what tracepoints have collected, for `tfind`, `tdump` and `tsave`. */
#include <inttypes.h>

#include "server/rsp/agent/trace_state.h"
#include "server/rsp/packets/dispatch.h"

/* Looks for a frame whose pc, or tracepoint number, is inside or outside a range. The range
 * includes both `low` and `high`. */
struct frame_search {
	bool by_tracepoint;
	bool outside;
	uint64_t low;
	uint64_t high;
};

static int64_t find_next(const struct tracing *tracing, struct frame_search search)
{
	const struct trace_frame *frame;
	int64_t number = tracing->frame + 1;
	for (; (frame = trace_buffer_frame(&tracing->buffer, number)); number++) {
		uint64_t value = search.by_tracepoint ? frame->tracepoint : frame->pc;
		if ((search.low <= value && value <= search.high) != search.outside)
			break;
	}
	return number;
}

static struct error *choose_frame(struct request *request)
{
	struct tracing *tracing = request->session->tracing;
	struct reader *fields = request->fields;
	struct frame_search search = {field_accept(fields, ":tdp"),
				      field_accept(fields, ":outside")};
	bool has_range = search.outside || field_accept(fields, ":range");
	bool searches = search.by_tracepoint || has_range || field_accept(fields, ":pc");
	search.low = field_accept(fields, ":-1") ? UINT64_MAX : field_hex_after(fields, ':');
	search.high = has_range ? field_hex_after(fields, ':') : search.low;
	TRY(field_end(fields));
	int64_t number = searches ? find_next(tracing, search) : (int32_t)search.low;
	const struct trace_frame *frame = trace_buffer_frame(&tracing->buffer, number);
	if (frame || number == -1)
		tracing->frame = number;
	if (frame)
		buffer_printf(request->reply, "F%" PRIx64 "T%x", number, frame->tracepoint);
	else if (number != -1)
		buffer_append_text(request->reply, "F-1");
	return NULL;
}

static struct error *read_variable(struct request *request)
{
	struct tracing *tracing = request->session->tracing;
	uint64_t number = field_hex_after(request->fields, ':');
	TRY(field_end(request->fields));
	const void *found = NULL;
	struct reader blocks = tracing_chosen_blocks(tracing);
	for (struct trace_block block; trace_block_next(&tracing->buffer, &blocks, &block);)
		if (block.kind == 'V' && block.key == number)
			found = block.bytes;
	if (tracing->frame < 0 && tracing->start_time)
		found = tracing_variable(tracing, number);
	struct reader value = reader_over(found, found ? sizeof(uint64_t) : 0);
	if (found)
		buffer_printf(request->reply, "V%" PRIx64, reader_number(&value, sizeof(uint64_t)));
	else
		buffer_append_byte(request->reply, 'U');
	return NULL;
}

static struct error *read_frame_info(struct request *request)
{
	struct buffer *xml = request->reply;
	const struct tracing *tracing = request->session->tracing;
	if (!tracing_chosen_frame(tracing))
		return error_new("no trace frame is chosen");
	buffer_append_text(xml, "<traceframe-info>");
	struct reader blocks = tracing_chosen_blocks(tracing);
	for (struct trace_block block; trace_block_next(&tracing->buffer, &blocks, &block);) {
		if (block.kind == 'M')
			buffer_printf(xml, "<memory start=\"0x%" PRIx64 "\" length=\"0x%zx\"/>",
				      block.key, block.size);
		else if (block.kind == 'V')
			buffer_printf(xml, "<tvar id=\"%" PRIu64 "\"/>", block.key);
	}
	buffer_append_text(xml, "</traceframe-info>");
	return NULL;
}

static struct error *read_raw_buffer(struct request *request)
{
	uint64_t offset = field_hex_after(request->fields, ':');
	uint64_t size = field_hex_after(request->fields, ',');
	TRY(field_end(request->fields));
	struct reader contents = trace_buffer_contents(&request->session->tracing->buffer);
	reader_bytes(&contents, offset);
	size = MIN(MIN(size, PACKET_MAX_SIZE / 2), reader_left(&contents));
	if (size)
		reply_hex(request->reply, reader_bytes(&contents, size), size);
	else
		buffer_append_byte(request->reply, 'l');
	return NULL;
}

const struct packet trace_frame_packets[] = {
	{"QTFrame", choose_frame, PACKET_NEEDS_RUN},
	{"qTV", read_variable, PACKET_NEEDS_RUN},
	{"qTBuffer", read_raw_buffer, PACKET_NEEDS_RUN},
	{"qXfer:traceframe-info:read", read_frame_info,
	 PACKET_DOCUMENT | PACKET_NEEDS_RUN | PACKET_XML, "qXfer:traceframe-info:read+"},
	{0},
};
