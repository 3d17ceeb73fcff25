/* usage: pt_decode FILE
 *
 * Times the decoding of PT into flow against libipt's bare block decoder. The packets are made from
 * the first thread of a core or a trace file, so any recorder can supply a real program's path.
 * Both decoders start cold, with the same kind of section cache; the best of several turns counts.
 */
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "decoder/flow/gdb_trace.h"
#include "decoder/flow/pt_packets.h"
#include "decoder/symbols/symbols.h"

#define TURNS 7

struct program {
	struct code_source source;
	struct symbols *symbols;
	const struct trace_image *image;
};

static bool find_code(struct code_source *source, address_t address, uint64_t time,
		      struct code_region *region)
{
	(void)time;
	const struct trace_image *image = CONTAINER_OF(source, struct program, source)->image;
	const struct trace_mapping *mapping = trace_image_mapping(image, image->epoch, address);
	if (mapping)
		*region = (struct code_region){mapping->range, UINT64_MAX};
	return mapping;
}

static size_t read_code(struct code_source *source, const struct code_region *region,
			address_t address, void *bytes, size_t size)
{
	(void)region;
	const struct program *self = CONTAINER_OF(source, struct program, source);
	return symbols_read(self->symbols, self->image, self->image->epoch, address, bytes, size);
}

static uint64_t decode_bare(const struct hardware_piece *piece)
{
	struct pt_config config = pt_configure(piece->bytes, piece->size, &(struct pt_origin){0});
	struct pt_block_decoder *decoder = pt_blk_alloc_decoder(&config);
	pt_blk_set_image(decoder, code_store_image(piece->code));
	uint64_t count = 0;
	for (int status = pt_blk_sync_forward(decoder); status >= 0;) {
		struct pt_event event;
		struct pt_block block;
		if (status & pts_event_pending) {
			status = pt_blk_event(decoder, &event, sizeof(event));
		} else {
			status = pt_blk_next(decoder, &block, sizeof(block));
			count += block.ninsn;
		}
	}
	pt_blk_free_decoder(decoder);
	return count;
}

static uint64_t decode_flow(const struct hardware_piece *piece)
{
	CLEANUP(flow_close) struct flow *flow = pt_read(piece, &(struct pt_origin){0});
	uint64_t count = 0;
	for (struct flow_item item; flow_next(flow, &item);)
		count += item.kind == FLOW_BLOCK ? item.count : 0;
	return count;
}

static struct error *measure(const char *path)
{
	CLEANUP(trace_close) struct trace *trace = NULL;
	TRY(trace_open(path, &trace));
	if (!trace->threads.count)
		return error_new("%s has no threads", path);
	const struct trace_thread *thread = trace->threads.items[0];
	CLEANUP(symbols_destroy) struct symbols *symbols = symbols_create(trace, NULL);
	CLEANUP(flow_close) struct flow *flow = &symbols_open_flow(symbols, thread, 0)->flow;
	CLEANUP(buffer_deinit) struct buffer packets = {0};
	TRY(pt_write(flow, &packets));

	struct program program = {{find_code, read_code}, symbols, thread->image};
	uint64_t (*const decoders[])(const struct hardware_piece *) = {decode_bare, decode_flow};
	uint64_t counts[2] = {0};
	double rates[2] = {0};
	for (int turn = 0; turn < 2 * TURNS; turn++) {
		CLEANUP(code_store_destroy) struct code_store *code = NULL;
		TRY(code_store_create(&program.source, &code));
		clock_t start = clock();
		counts[turn % 2] = decoders[turn % 2](
			&(struct hardware_piece){packets.data, packets.size, .code = code});
		double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
		rates[turn % 2] = MAX(rates[turn % 2], counts[turn % 2] / seconds / 1e6);
	}
	if (counts[0] != counts[1])
		return error_new("libipt counts %" PRIu64 " instructions, and flow %" PRIu64,
				 counts[0], counts[1]);
	printf("%" PRIu64
	       " instructions in %zu bytes: libipt %.1f million a second, flow %.1f (%.0f%%)\n",
	       counts[0], packets.size, rates[0], rates[1], 100 * rates[1] / rates[0]);
	return NULL;
}

int main(int argc, char **argv)
{
	return error_report(argc == 2 ? measure(argv[1])
				      : error_new("give a core or a trace file"));
}
