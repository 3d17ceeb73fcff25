#include "decoder/flow/pt_packets.h"

#include <inttypes.h>
#include <string.h>

#define PSB "\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82"
#define PSB_BYTES 16
#define TSC_BITS 56

/* By libipt 2.2's table, every Intel CPU since Alder Lake has some of Alder Lake's errata, and
 * servers have one more, which affects only guests. libipt knows Alder Lake from 2.0.5 on, and
 * Skylake's server model has nearly the same. A workaround acts only on packets that are otherwise
 * an error, so one too many does no harm. */
struct pt_cpu pt_errata_cpu(const struct pt_origin *origin)
{
	const struct pt_cpu own = {pcv_intel, origin->family, origin->model, origin->stepping};
	const struct pt_cpu alder_lake = {pcv_intel, 6, 0x9a},
			    skylake_server = {pcv_intel, 6, 0x55};
	struct pt_errata errata;
	if (pt_cpu_errata(&errata, &own) >= 0)
		return own;
	return pt_cpu_errata(&errata, &alder_lake) >= 0 ? alder_lake : skylake_server;
}

uint64_t pt_widen_time(uint64_t tsc, uint64_t near)
{
	const uint64_t period = UINT64_C(1) << TSC_BITS;
	uint64_t ahead = (tsc - near) % period, behind = period - ahead;
	return behind < ahead && behind <= near ? near - behind : near + ahead;
}

struct pt_config pt_configure(const uint8_t *packets, size_t size, const struct pt_origin *origin)
{
	struct pt_config config;
	pt_config_init(&config);
	config.begin = (uint8_t *)packets;
	config.end = size ? config.begin + size : config.begin;
	config.cpu = pt_errata_cpu(origin);
	pt_cpu_errata(&config.errata, &config.cpu);
	config.mtc_freq = origin->mtc_period & 0xf;
	config.cpuid_0x15_eax = origin->tsc_art_denominator;
	config.cpuid_0x15_ebx = origin->tsc_art_numerator;
	return config;
}

size_t pt_find_sync(const uint8_t *packets, size_t size, size_t offset)
{
	const uint8_t *found =
		offset < size ? memmem(packets + offset, size - offset, PSB, PSB_BYTES) : NULL;
	if (!found)
		return size;
	/* The packet before a PSB may end in the two bytes that a PSB repeats. */
	for (offset = found - packets; offset + PSB_BYTES + 2 <= size; offset += 2)
		if (memcmp(packets + offset + PSB_BYTES, PSB, 2) != 0)
			break;
	return offset;
}

static void free_decoder(struct pt_packet_decoder **decoder)
{
	pt_pkt_free_decoder(*decoder);
}

bool pt_update_ip(address_t *ip, const struct pt_packet_ip *packet)
{
	static const unsigned kept_from[] = {
		[pt_ipc_update_16] = 16, [pt_ipc_update_32] = 32, [pt_ipc_update_48] = 48};
	if (packet->ipc == pt_ipc_full)
		*ip = packet->ip;
	else if (packet->ipc == pt_ipc_sext_48)
		*ip = (int64_t)(packet->ip << 16) >> 16;
	else if (packet->ipc != pt_ipc_suppressed)
		*ip = (*ip & UINT64_MAX << kept_from[packet->ipc]) | packet->ip;
	return packet->ipc != pt_ipc_suppressed;
}

struct pt_packet_ip pt_compress_ip(address_t *last_ip, address_t ip)
{
	address_t changed = *last_ip ? ip ^ *last_ip : UINT64_MAX;
	*last_ip = ip;
	if (changed >> 16 == 0)
		return (struct pt_packet_ip){pt_ipc_update_16, (uint16_t)ip};
	if (changed >> 32 == 0)
		return (struct pt_packet_ip){pt_ipc_update_32, (uint32_t)ip};
	return (struct pt_packet_ip){ip >> 47 ? pt_ipc_full : pt_ipc_sext_48, ip};
}

struct pt_walk pt_walk_over(const uint8_t *packets, size_t size)
{
	struct pt_config config = pt_configure(packets, size, &(struct pt_origin){0});
	struct pt_walk walk = {packets, size, pt_find_sync(packets, size, 0),
			       pt_pkt_alloc_decoder(&config)};
	pt_pkt_sync_set(walk.decoder, walk.offset);
	return walk;
}

bool pt_walk_next(struct pt_walk *walk, struct pt_packet *packet)
{
	walk->after_damage = false;
	while (walk->decoder && walk->offset < walk->size) {
		int size = pt_pkt_next(walk->decoder, packet, sizeof(*packet));
		if (size > 0) {
			walk->offset += size;
			return true;
		}
		walk->after_damage = true;
		walk->offset = pt_find_sync(walk->packets, walk->size, walk->offset + 1);
		pt_pkt_sync_set(walk->decoder, walk->offset);
	}
	return false;
}

void pt_walk_deinit(struct pt_walk *walk)
{
	free_decoder(&walk->decoder);
}

/* Reads on from a PSB, and returns where it says that the thread stands, or 0. By erratum BDM70, a
 * PSB may give an address although nothing is being traced; a TIP.PGE then follows. */
static address_t read_sync_address(struct pt_packet_decoder *decoder)
{
	address_t ip = 0;
	bool in_header = true;
	for (struct pt_packet packet; pt_pkt_next(decoder, &packet, sizeof(packet)) >= 0;) {
		enum pt_packet_type type = packet.type;
		if (type == ppt_tip_pge || type == ppt_ovf || (type == ppt_psbend && !ip))
			return 0;
		if (type == ppt_fup && in_header)
			pt_update_ip(&ip, &packet.payload.ip);
		else if (type == ppt_fup || type == ppt_tip || type == ppt_tip_pgd ||
			 type == ppt_tnt_8 || type == ppt_tnt_64)
			return ip;
		in_header &= type != ppt_psbend;
	}
	return 0; /* The packets that would tell have yet to come. */
}

size_t pt_find_cut(const uint8_t *packets, size_t size, size_t offset, address_t *pc)
{
	struct pt_config config = pt_configure(packets, size, &(struct pt_origin){0});
	CLEANUP(free_decoder)
	struct pt_packet_decoder *decoder = pt_pkt_alloc_decoder(&config);
	for (; decoder && (offset = pt_find_sync(packets, size, offset)) < size; offset++) {
		pt_pkt_sync_set(decoder, offset);
		address_t ip = read_sync_address(decoder);
		if (ip) {
			*pc = ip;
			return offset;
		}
	}
	return size;
}

static const char *packet_name(enum pt_packet_type type)
{
	static const char *const names[] = {
		[ppt_pad] = "pad",         [ppt_psb] = "psb",     [ppt_psbend] = "psbend",
		[ppt_fup] = "fup",         [ppt_tip] = "tip",     [ppt_tip_pge] = "tip.pge",
		[ppt_tip_pgd] = "tip.pgd", [ppt_tnt_8] = "tnt.8", [ppt_tnt_64] = "tnt.64",
		[ppt_mode] = "mode",       [ppt_pip] = "pip",     [ppt_vmcs] = "vmcs",
		[ppt_cbr] = "cbr",         [ppt_tsc] = "tsc",     [ppt_tma] = "tma",
		[ppt_mtc] = "mtc",         [ppt_cyc] = "cyc",     [ppt_stop] = "stop",
		[ppt_ovf] = "ovf",         [ppt_mnt] = "mnt",     [ppt_exstop] = "exstop",
		[ppt_mwait] = "mwait",     [ppt_pwre] = "pwre",   [ppt_pwrx] = "pwrx",
		[ppt_ptw] = "ptw",
	};
	return type < ARRAY_SIZE(names) && names[type] ? names[type] : "unknown";
}

static void print_mode(const struct pt_packet_mode *mode, FILE *out)
{
	if (mode->leaf == pt_mol_exec)
		fprintf(out, " %d-bit", mode->bits.exec.csl ? 64 : mode->bits.exec.csd ? 32 : 16);
	else if (mode->bits.tsx.abrt)
		fputs(" transaction aborted", out);
	else
		fputs(mode->bits.tsx.intx ? " in a transaction" : " in no transaction", out);
}

/* Prints the payload of a packet that is one number, and nothing for any other packet. */
static void print_number(const struct pt_packet *packet, FILE *out)
{
	const uint64_t numbers[][2] = {
		{ppt_pip, packet->payload.pip.cr3},     {ppt_vmcs, packet->payload.vmcs.base},
		{ppt_cbr, packet->payload.cbr.ratio},   {ppt_tsc, packet->payload.tsc.tsc},
		{ppt_tma, packet->payload.tma.ctc},     {ppt_mtc, packet->payload.mtc.ctc},
		{ppt_cyc, packet->payload.cyc.value},   {ppt_mnt, packet->payload.mnt.payload},
		{ppt_ptw, packet->payload.ptw.payload}, {ppt_mwait, packet->payload.mwait.hints},
	};
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		if (numbers[i][0] == packet->type)
			fprintf(out, " %#" PRIx64, numbers[i][1]);
}

static void print_payload(const struct pt_packet *packet, address_t *ip, FILE *out)
{
	switch (packet->type) {
	case ppt_psb:
	case ppt_ovf:
		*ip = 0;
		break;
	case ppt_fup:
	case ppt_tip:
	case ppt_tip_pge:
	case ppt_tip_pgd:
		if (pt_update_ip(ip, &packet->payload.ip))
			fprintf(out, " %#" PRIx64, *ip);
		break;
	case ppt_tnt_8:
	case ppt_tnt_64:
		putc(' ', out);
		for (int bit = packet->payload.tnt.bit_size - 1; bit >= 0; bit--)
			putc(packet->payload.tnt.payload >> bit & 1 ? 'T' : 'N', out);
		break;
	case ppt_mode:
		print_mode(&packet->payload.mode, out);
		break;
	default:
		print_number(packet, out);
	}
}

uint64_t pt_list_packets(const uint8_t *packets, size_t size, const struct pt_origin *origin,
			 FILE *out)
{
	struct pt_config config = pt_configure(packets, size, origin);
	CLEANUP(free_decoder)
	struct pt_packet_decoder *decoder = pt_pkt_alloc_decoder(&config);
	uint64_t count = 0;
	address_t ip = 0;
	for (size_t offset = pt_find_sync(packets, size, 0); decoder && offset < size;) {
		pt_pkt_sync_set(decoder, offset);
		struct pt_packet packet = {0};
		int status = pt_pkt_next(decoder, &packet, sizeof(packet));
		fprintf(out, "%8zx  ", offset);
		if (status <= 0) {
			size_t sync = pt_find_sync(packets, size, offset + 1);
			fprintf(out, "[gap: %s; %zu bytes skipped]\n",
				status == -pte_eos ? "a packet is cut short"
						   : pt_errstr(pt_errcode(status)),
				sync - offset);
			offset = sync;
			continue;
		}
		fputs(packet_name(packet.type), out);
		print_payload(&packet, &ip, out);
		putc('\n', out);
		offset += status;
		count++;
	}
	return count;
}
