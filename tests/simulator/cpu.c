/* What a CPU records, after the Intel manual's chapter on Processor Trace. Where only user space is
 * traced, each visit to the kernel is a TIP.PGD and a TIP.PGE. */
#include <Zydis/Zydis.h>
#include <string.h>

#include "simulator.h"

#define CONFIG_MTC (1 << 9)
#define CONFIG_TSC (1 << 10)
#define CONFIG_NO_RETURN_COMPRESSION (1 << 11)
#define TSC_PER_CRYSTAL_TICK 100 /* as in the machine's tsc_art_ratio */
#define LOST_INSTRUCTIONS 500
#define KERNEL 0xffffffff81000000

enum {
	TIP = 0x0d,
	TIP_PGE = 0x11,
	TIP_PGD = 0x01,
	FUP = 0x1d
};

static long silent, overflow_at, vmx_at, bdm70, migrate_every;

void cpu_configure(void)
{
	silent = knob("silent");
	overflow_at = knob("overflow_at");
	vmx_at = knob("vmx_at");
	bdm70 = knob("bdm70");
	migrate_every = knob("migrate_every");
}

static enum branch classify(const ZydisDecodedInstruction *decoded)
{
	bool direct = decoded->raw.imm[0].is_relative;
	switch (decoded->meta.category) {
	case ZYDIS_CATEGORY_COND_BR:
		return decoded->mnemonic == ZYDIS_MNEMONIC_XBEGIN ? BRANCH_NONE
								  : BRANCH_CONDITIONAL;
	case ZYDIS_CATEGORY_UNCOND_BR:
		return direct ? BRANCH_JUMP : BRANCH_INDIRECT_JUMP;
	case ZYDIS_CATEGORY_CALL:
		return direct ? BRANCH_CALL : BRANCH_INDIRECT_CALL;
	case ZYDIS_CATEGORY_RET:
		return BRANCH_RETURN;
	case ZYDIS_CATEGORY_SYSCALL:
		return BRANCH_SYSCALL;
	default:
		return BRANCH_NONE;
	}
}

struct instruction cpu_decode(uint64_t address, const uint8_t *bytes, size_t size)
{
	ZydisDecoder decoder;
	ZydisDecodedInstruction decoded;
	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	if (!ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, NULL, bytes, size, &decoded)))
		return (struct instruction){address};
	return (struct instruction){address, decoded.length, classify(&decoded),
				    decoded.meta.category == ZYDIS_CATEGORY_STRINGOP,
				    decoded.meta.category == ZYDIS_CATEGORY_INTERRUPT};
}

static bool one_in(struct simulated_event *event, unsigned count)
{
	event->pt.random = event->pt.random * 1103515245 + 12345;
	return (event->pt.random >> 16) % count == 0;
}

static void put(struct simulated_event *event, uint64_t bytes, size_t size)
{
	event->pt.since_psb += size;
	ring_aux_write(event, &bytes, size);
}

static void put_ip(struct simulated_event *event, unsigned opcode, uint64_t ip)
{
	uint64_t changed = ip ^ event->pt.last_ip;
	unsigned form = !(changed >> 16) ? 1 : !(changed >> 32) ? 2 : 3;
	event->pt.last_ip = ip;
	put(event, opcode | form << 5, 1);
	put(event, ip, 2 * form);
}

/* TIPs may wait until the TNT that was filling when they happened has gone out. */
static void flush(struct simulated_event *event)
{
	struct pt_state *pt = &event->pt;
	uint64_t bits = UINT64_C(1) << pt->tnt_count | pt->tnt;
	if (pt->tnt_count > 6) {
		put(event, 0xa302, 2);
		put(event, bits, 6);
	} else if (pt->tnt_count) {
		put(event, bits << 1, 1);
	}
	pt->tnt = pt->tnt_count = 0;
	for (unsigned i = 0; i < pt->deferred_count; i++)
		put_ip(event, TIP, pt->deferred[i]);
	pt->deferred_count = 0;
	if (one_in(event, 8))
		put(event, 0, 1 + one_in(event, 2)); /* PAD */
}

static void put_tnt(struct simulated_event *event, bool taken)
{
	struct pt_state *pt = &event->pt;
	pt->tnt = pt->tnt << 1 | taken;
	if (++pt->tnt_count == 47 || (pt->tnt_count == 6 && !one_in(event, 4)))
		flush(event);
}

static void put_tip(struct simulated_event *event, uint64_t ip)
{
	struct pt_state *pt = &event->pt;
	pt->deferred[pt->deferred_count++] = ip;
	if (!pt->tnt_count || pt->deferred_count == 4 || one_in(event, 2))
		flush(event);
}

static unsigned mtc_period(const struct simulated_event *event)
{
	return event->attr.config >> 14 & 0xf;
}

static void put_tsc(struct simulated_event *event)
{
	uint64_t tsc = counter_read(), crystal = tsc / TSC_PER_CRYSTAL_TICK;
	if (event->attr.config & CONFIG_TSC)
		put(event, 0x19 | tsc << 8, 8);
	if (event->attr.config & CONFIG_MTC) /* TMA */
		put(event, 0x7302 | (crystal & 0xffff) << 16 | tsc % TSC_PER_CRYSTAL_TICK << 40, 7);
	put(event, 0x200302, 4); /* CBR */
	event->pt.mtc = crystal >> mtc_period(event);
	event->pt.timed = true;
}

/* A real CPU would send every MTC. Stepping is so slow that they would crowd out all else, so these
 * come only around the kernel, and a long wait counts as having been off the CPU. */
static void put_time(struct simulated_event *event)
{
	uint64_t mtc = counter_read() / TSC_PER_CRYSTAL_TICK >> mtc_period(event);
	if (!event->pt.timed || !(event->attr.config & CONFIG_MTC) || mtc - event->pt.mtc > 200)
		put_tsc(event);
	else if (mtc != event->pt.mtc)
		put(event, 0x59 | (event->pt.mtc = mtc) << 8, 2);
}

static void put_psb_if_due(struct simulated_event *event, uint64_t pc)
{
	struct pt_state *pt = &event->pt;
	bool in_kernel = !pt->in_user && !event->attr.exclude_kernel;
	bool stray = bdm70 && !pt->in_user && !in_kernel;
	if (pt->synced && !stray &&
	    pt->since_psb < (UINT64_C(2048) << (event->attr.config >> 24 & 0xf)))
		return;
	flush(event);
	put(event, 0x8202820282028202, 8);
	put(event, 0x8202820282028202, 8);
	pt->synced = true;
	pt->since_psb = pt->last_ip = pt->return_count = 0;
	put_tsc(event);
	if (pt->in_user || in_kernel || stray) {
		put(event, 0x0199, 2); /* MODE.Exec */
		put(event, 0x2099, 2); /* MODE.TSX */
		put_ip(event, FUP, in_kernel ? KERNEL : stray ? pc - 2 : pc);
	}
	if (stray)
		pt->last_ip = 0;
	put(event, 0x2302, 2); /* PSBEND */
}

static void enter_user(struct simulated_event *event, uint64_t pc)
{
	put_psb_if_due(event, pc);
	if (event->pt.in_user)
		return;
	put_time(event);
	put(event, 0x0199, 2);
	put_ip(event, event->attr.exclude_kernel ? TIP_PGE : TIP, pc);
	event->pt.in_user = true;
}

static void leave_user(struct simulated_event *event)
{
	flush(event);
	event->pt.in_user = false;
	if (event->attr.exclude_kernel) {
		put(event, TIP_PGD, 1);
		return;
	}
	put_ip(event, TIP, KERNEL);
	put_tnt(event, true);
	put_tip(event, KERNEL + PAGE);
	flush(event);
}

/* By the manual, no return is compressed across a time in which nothing was traced. */
void cpu_switched(struct simulated_event *event, bool restarted)
{
	event->pt.synced &= !restarted;
	event->pt.return_count = 0;
	put_psb_if_due(event, KERNEL);
}

/* A return that goes where its call said is a taken bit. A call to the next instruction does not
 * count as a call. */
static void trace_branch(struct simulated_event *event, const struct instruction *instruction,
			 uint64_t next)
{
	struct pt_state *pt = &event->pt;
	uint64_t end = instruction->address + instruction->length;
	enum branch branch = instruction->branch;
	if (branch == BRANCH_INDIRECT_CALL || (branch == BRANCH_CALL && next != end)) {
		if (pt->return_count == 64)
			memmove(pt->returns, pt->returns + 1,
				--pt->return_count * sizeof(uint64_t));
		pt->returns[pt->return_count++] = end;
	}
	if (branch == BRANCH_CONDITIONAL) {
		put_tnt(event, next != end);
	} else if (branch == BRANCH_SYSCALL) {
		leave_user(event);
	} else if (branch == BRANCH_INDIRECT_JUMP || branch == BRANCH_INDIRECT_CALL) {
		put_tip(event, next);
	} else if (branch != BRANCH_RETURN) {
		return;
	} else if (pt->return_count && pt->returns[pt->return_count - 1] == next &&
		   !(event->attr.config & CONFIG_NO_RETURN_COMPRESSION)) {
		pt->return_count--;
		put_tnt(event, true);
	} else {
		/* An uncompressed return is never deferred. After such a return, nothing older is
		 * compressed.
		 */
		pt->return_count = 0;
		put_tip(event, next);
		flush(event);
	}
}

static bool within_loss(const struct simulated_event *event, long start)
{
	return start && event->instructions - start < LOST_INSTRUCTIONS;
}

/* Returns false while the trace is being lost. */
static bool pt_is_tracing(struct simulated_event *event, uint64_t pc)
{
	bool overflowing = within_loss(event, overflow_at);
	if (within_loss(event, vmx_at)) {
		event->aux_flags |= PERF_AUX_FLAG_PARTIAL;
		return false;
	}
	if (overflowing && !event->losing)
		flush(event);
	if (!overflowing && event->losing) {
		put(event, 0xf302, 2); /* OVF */
		event->pt.last_ip = event->pt.return_count = 0;
		event->pt.in_user = true;
		put_ip(event, FUP, pc);
	}
	event->losing = overflowing;
	return !overflowing;
}

static void bts_ran(struct simulated_event *event, const struct instruction *instruction,
		    uint64_t next)
{
	const uint64_t end = instruction->address + instruction->length;
	enum branch branch = instruction->branch;
	bool overflowing = within_loss(event, overflow_at);
	if (overflowing && !event->losing) {
		ring_publish(event);
		event->lost++;
	}
	event->losing = overflowing;
	if (overflowing || branch == BRANCH_NONE || (branch == BRANCH_CONDITIONAL && next == end))
		return;
	if (!event_covers(event, migrate_every && event->instructions / migrate_every % 2))
		return;
	/* Kernels before 4.4 let through the branch that comes back from themselves. */
	if (branch == BRANCH_SYSCALL)
		ring_bts_add(event, KERNEL, end);
	else
		ring_bts_add(event, instruction->address, next);
}

void cpu_ran(struct simulated_event *event, const struct instruction *instruction, uint64_t next)
{
	if (!event || !event->enabled || silent ||
	    (instruction->repeats && next == instruction->address))
		return;
	event->instructions++;
	if (!event->is_pt) {
		bts_ran(event, instruction, next);
	} else if (pt_is_tracing(event, instruction->address)) {
		enter_user(event, instruction->address);
		trace_branch(event, instruction, next);
		if (instruction->branch != BRANCH_SYSCALL && one_in(event, 3000))
			cpu_interrupted(event, next, false); /* a timer */
	}
}

void cpu_interrupted(struct simulated_event *event, uint64_t pc, bool was_in_user)
{
	if (!event || !event->enabled || silent || !event->is_pt || event->losing ||
	    within_loss(event, vmx_at) || (!event->pt.in_user && !was_in_user))
		return;
	enter_user(event, pc);
	flush(event);
	put_ip(event, FUP, pc);
	leave_user(event);
}
