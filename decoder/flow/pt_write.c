/* Writes flow as Intel PT packets. The decoder follows direct branches by itself, takes a TNT bit
 * at each conditional one and a TIP at any other, and acts on a FUP the first time that it reaches
 * the FUP's address after the packet before. Returns are never compressed. */
#include "decoder/flow/gdb_trace.h"
#include "decoder/flow/pt_packets.h"

/* A PSB is written every so many bytes. After an error GDB goes on at the next PSB, so the period
 * bounds what it loses. */
#define SYNC_PERIOD 4096
#define SHORT_TNT_BITS 6
#define LONG_TNT_BITS 47

/* A silent run is a stretch of instructions that ended in a direct jump or call, and so took no
 * packet. */
struct silent_run {
	struct range range;
	address_t target;
};

struct pt_writer {
	struct buffer *packets;
	struct pt_encoder *encoder;
	uint8_t scratch[32];
	int status; /* libipt's first error */

	bool started;
	size_t synced_at;
	address_t last_ip;
	uint64_t tnt;
	uint8_t tnt_count;

	/* `silent` lists what has run since the decoder last needed a packet. */
	struct silent_run silent[64];
	size_t silent_count;
	address_t run_begin;
};

static void encode(struct pt_writer *writer, const struct pt_packet *packet)
{
	int size = pt_enc_sync_set(writer->encoder, 0);
	if (size >= 0)
		size = pt_enc_next(writer->encoder, packet);
	if (size >= 0)
		buffer_append(writer->packets, writer->scratch, size);
	else if (!writer->status)
		writer->status = size;
}

static void flush_tnt(struct pt_writer *writer)
{
	if (!writer->tnt_count)
		return;
	encode(writer, &(struct pt_packet){
			       .type = writer->tnt_count <= SHORT_TNT_BITS ? ppt_tnt_8 : ppt_tnt_64,
			       .payload.tnt = {writer->tnt_count, writer->tnt},
		       });
	writer->tnt = 0;
	writer->tnt_count = 0;
}

static void put(struct pt_writer *writer, struct pt_packet packet)
{
	flush_tnt(writer);
	encode(writer, &packet);
}

/* Writes a packet that has no payload, or whose address is left out. */
static void put_bare(struct pt_writer *writer, enum pt_packet_type type)
{
	put(writer, (struct pt_packet){.type = type, .payload.ip.ipc = pt_ipc_suppressed});
}

static void put_ip(struct pt_writer *writer, enum pt_packet_type type, address_t ip)
{
	struct pt_packet_ip payload = pt_compress_ip(&writer->last_ip, ip);
	put(writer, (struct pt_packet){.type = type, .payload.ip = payload});
}

/* Notes that the packets so far lead the decoder to `pc`, and no further. */
static void settle(struct pt_writer *writer, address_t pc)
{
	writer->silent_count = 0;
	writer->run_begin = pc;
}

static void put_sync(struct pt_writer *writer, address_t pc)
{
	put_bare(writer, ppt_psb);
	writer->last_ip = 0;
	put(writer, (struct pt_packet){
			    .type = ppt_mode,
			    .payload.mode = {.leaf = pt_mol_exec, .bits.exec.csl = 1},
		    });
	put_ip(writer, ppt_fup, pc);
	put_bare(writer, ppt_psbend);
	writer->started = true;
	writer->synced_at = writer->packets->size;
	settle(writer, pc);
}

/* A loop of only direct branches needs no packets, so its laps would vanish. A TIP.PGD with the
 * target of such a branch binds to it, as when it leaves an address filter, and a TIP.PGE at the
 * same place counts as resuming, for which GDB shows no gap. */
static void spell_out_silent_runs(struct pt_writer *writer)
{
	for (size_t i = 0; i < writer->silent_count; i++) {
		put_ip(writer, ppt_tip_pgd, writer->silent[i].target);
		put_ip(writer, ppt_tip_pge, writer->silent[i].target);
	}
	writer->silent_count = 0;
}

/* Says that something took the thread away before it ran the instruction at `pc`. */
static void put_interruption(struct pt_writer *writer, address_t pc)
{
	for (size_t i = 0; i < writer->silent_count; i++)
		if (range_contains(writer->silent[i].range, pc))
			spell_out_silent_runs(writer);
	put_ip(writer, ppt_fup, pc);
}

static void write_direct_branch(struct pt_writer *writer, const struct flow_item *block)
{
	writer->silent[writer->silent_count++] =
		(struct silent_run){{writer->run_begin, block->end}, block->next};
	writer->run_begin = block->next;
	if (writer->silent_count == ARRAY_SIZE(writer->silent))
		spell_out_silent_runs(writer);
}

static void write_block(struct pt_writer *writer, const struct flow_item *block)
{
	switch (block->class) {
	case INSN_PLAIN:
		return;
	case INSN_JUMP:
	case INSN_CALL:
		write_direct_branch(writer, block);
		return;
	case INSN_CONDITIONAL:
		writer->tnt = writer->tnt << 1 | (block->next != block->end);
		if (++writer->tnt_count == LONG_TNT_BITS)
			flush_tnt(writer);
		break;
	default:
		put_ip(writer, ppt_tip, block->next);
		break;
	}
	settle(writer, block->next);
	if (writer->packets->size - writer->synced_at >= SYNC_PERIOD)
		put_sync(writer, block->next);
}

static void write_event(struct pt_writer *writer, const struct flow_item *event)
{
	put_interruption(writer, event->begin);
	if (event->kind == FLOW_SIGNAL || event->kind == FLOW_ABORT) {
		put_ip(writer, ppt_tip, event->next);
	} else {
		/* At the end, this keeps GDB from decoding past the pc. */
		put_bare(writer, ppt_tip_pgd);
	}
	if (event->kind == FLOW_JUMP) {
		put_ip(writer, ppt_tip_pge, event->next);
	} else if (event->kind == FLOW_GAP) {
		put_bare(writer, ppt_ovf);
		writer->last_ip = 0;
		put_ip(writer, ppt_fup, event->next);
	}
	settle(writer, event->next);
}

static void write_item(struct pt_writer *writer, const struct flow_item *item)
{
	if (!writer->started) {
		/* Before the first instruction, only a loss is worth showing. */
		if (item->kind != FLOW_BLOCK && item->kind != FLOW_GAP && item->kind != FLOW_END)
			return;
		put_sync(writer, item->begin);
	}
	if (item->kind == FLOW_BLOCK)
		write_block(writer, item);
	else
		write_event(writer, item);
}

struct error *pt_write(struct flow *flow, struct buffer *packets)
{
	struct pt_writer writer = {.packets = packets};
	struct pt_config config;
	pt_config_init(&config);
	config.begin = writer.scratch;
	config.end = writer.scratch + sizeof(writer.scratch);
	writer.encoder = pt_alloc_encoder(&config);
	if (!writer.encoder)
		return error_new("libipt cannot make a PT encoder");

	const size_t first = packets->size;
	struct flow_item item;
	while (flow_next(flow, &item)) {
		if (item.kind == FLOW_EXEC) {
			flush_tnt(&writer);
			packets->size = first;
			writer.started = false;
		} else {
			write_item(&writer, &item);
		}
	}
	pt_free_encoder(writer.encoder);
	if (writer.status)
		return error_new("libipt cannot encode the history: %s",
				 pt_errstr(pt_errcode(writer.status)));
	return NULL;
}
