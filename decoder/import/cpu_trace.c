#include "decoder/import/cpu_trace.h"

#include "base/sorted.h"
#include "decoder/import/pt_clock.h"

/* A turn is a time during which one thread had a CPU. It is taken to begin when the thread before
 * left, because the kernel starts to trace a thread before it writes that the thread has come. */
struct cpu_turn {
	uint64_t begin;
	uint64_t came; /* when the thread is known to have been there */
	pid_t pid;
	pid_t tid; /* 0 or less if unknown */
};

struct cpu_splitter {
	struct trace_slices *slices;
	VECTOR(struct cpu_turn) turns; /* the first begins at 0 */

	/* What the packets have said */
	struct pt_clock clock;
	address_t ip;
	struct pt_packet mode;  /* the latest MODE.Exec */
	struct pt_packet ratio; /* the latest CBR, or a PAD */
	enum {
		CPU_UNTRACED,
		CPU_OVERFLOWED,
		CPU_IN_KERNEL,
		CPU_IN_USER,
	} place;
	bool in_header;      /* between a PSB and its PSBEND */
	address_t header_ip; /* where the latest PSB put the CPU, until that has been acted on */
	bool losing;
	uint64_t lost_since;

	/* What has been written */
	const struct cpu_turn *turn; /* of the open slice, or NULL */
	struct trace_slice slice;
	address_t written_ip;
	uint64_t written_time;
	bool mode_is_due;
	bool sync_is_due;
	struct pt_encoder *encoder;
	uint8_t scratch[32];
};

static void find_turns(struct cpu_splitter *self, const struct perf_records *records, int cpu)
{
	uint64_t left = 0, previous = 0;
	bool vacant = true;
	self->turns.count = 0;
	vector_each(each, &records->switches) {
		if (each->cpu != cpu)
			continue;
		struct cpu_turn turn = {vacant ? left : each->time, each->time, each->pid,
					each->tid};
		if (each->kind == SWITCHES_LOST) {
			turn.begin = previous;
			vector_push(&self->slices->blind_times,
				    (struct range){previous, each->time});
		}
		if (each->kind == SWITCH_OUT)
			turn.came = left;
		if (each->kind != SWITCH_OUT || vacant)
			vector_push(&self->turns, turn);
		vacant = each->kind != SWITCH_IN;
		previous = left = each->time;
	}
	if (vacant)
		vector_push(&self->turns, (struct cpu_turn){left, left});
}

static const struct cpu_turn *turn_at(const struct cpu_splitter *self, uint64_t time)
{
	return &self->turns.items[COUNT_UP_TO(&self->turns, time) - 1];
}

static void add_slice(struct trace_slices *slices, struct trace_slice slice)
{
	slice.order = slices->all.count;
	if (slice.tid > 0)
		vector_push(&slices->all, slice);
}

static struct trace_slice slice_from(const struct cpu_turn *turn, uint64_t time, size_t offset)
{
	time = MAX(time, turn->came);
	return (struct trace_slice){{time, time}, 0, turn->pid, turn->tid, {offset, offset}};
}

static void close_slice(struct cpu_splitter *self)
{
	self->slice.packets.end = self->slices->packets.size;
	if (self->turn)
		add_slice(self->slices, self->slice);
	self->turn = NULL;
}

static void begin_loss(struct cpu_splitter *self)
{
	close_slice(self);
	if (!self->losing)
		self->lost_since = self->clock.known ? self->clock.time : 0;
	self->losing = true;
	self->place = CPU_UNTRACED;
	self->in_header = false;
	self->header_ip = 0;
}

/* Marks a loss for each thread that has had the CPU since the loss began. */
static void end_loss(struct cpu_splitter *self, uint64_t time)
{
	if (!self->losing)
		return;
	self->losing = false;
	const struct cpu_turn *last = turn_at(self, MAX(time, self->lost_since));
	for (const struct cpu_turn *turn = turn_at(self, self->lost_since); turn <= last; turn++)
		add_slice(self->slices, slice_from(turn, self->lost_since, 0));
}

static void put(struct cpu_splitter *self, struct pt_packet packet)
{
	pt_enc_sync_set(self->encoder, 0);
	int size = pt_enc_next(self->encoder, &packet);
	buffer_append(&self->slices->packets, self->scratch, MAX(size, 0));
}

/* Writes a packet with an address, which is left out if it is 0. */
static void put_ip(struct cpu_splitter *self, enum pt_packet_type type, address_t ip)
{
	struct pt_packet packet = {type, .payload.ip.ipc = pt_ipc_suppressed};
	if (ip)
		packet.payload.ip = pt_compress_ip(&self->written_ip, ip);
	put(self, packet);
}

static void put_time(struct cpu_splitter *self)
{
	self->written_time = self->clock.time;
	put(self, (struct pt_packet){ppt_tsc, .payload.tsc.tsc = self->clock.time << 8 >> 8});
	if (self->clock.aligned)
		put(self, (struct pt_packet){ppt_tma, .payload.tma = self->clock.alignment});
}

/* Writes a PSB and its header. `ip` is 0 unless the thread is running user code. */
static void put_sync(struct cpu_splitter *self, address_t ip)
{
	put(self, (struct pt_packet){ppt_psb});
	self->written_ip = 0;
	self->sync_is_due = false;
	put_time(self);
	put(self, self->ratio);
	if (ip) {
		put(self, self->mode);
		put_ip(self, ppt_fup, ip);
	}
	put(self, (struct pt_packet){ppt_psbend});
}

/* The CPU has come to an address from the kernel, or from where nothing was traced. */
static void arrive(struct cpu_splitter *self, address_t ip)
{
	self->header_ip = 0;
	self->place = ip >> 63 || !self->clock.known ? CPU_IN_KERNEL : CPU_IN_USER;
	if (self->clock.known)
		end_loss(self, self->clock.time);
	if (self->place != CPU_IN_USER)
		return;
	const struct cpu_turn *turn = turn_at(self, self->clock.time);
	if (turn != self->turn) {
		close_slice(self);
		self->turn = turn;
		self->slice = slice_from(turn, self->clock.time, self->slices->packets.size);
		self->sync_is_due = true;
	}
	if (self->sync_is_due)
		put_sync(self, 0);
	else if (self->written_time != self->clock.time)
		put_time(self);
	put(self, self->mode);
	self->mode_is_due = false;
	put_ip(self, ppt_tip_pge, ip);
}

static void end_header(struct cpu_splitter *self)
{
	self->in_header = false;
	address_t ip = self->header_ip;
	if (self->place == CPU_IN_USER && ip && !(ip >> 63)) {
		put_sync(self, ip);
		self->header_ip = 0;
		return;
	}
	if (self->place == CPU_IN_USER)
		begin_loss(self);
	self->header_ip = ip;
	self->sync_is_due = true;
	if (self->clock.known)
		end_loss(self, self->clock.time);
}

/* Takes a packet that says where the CPU went, with the address that it gives, or 0. */
static void take_branch(struct cpu_splitter *self, enum pt_packet_type type, address_t ip)
{
	if (self->place != CPU_IN_USER) {
		if (type == ppt_tip_pgd)
			self->place = CPU_UNTRACED;
		else if (ip && (type != ppt_fup || self->place == CPU_OVERFLOWED))
			arrive(self, ip);
	} else if (type == ppt_tip_pge) {
		begin_loss(self);
		arrive(self, ip);
	} else if (type == ppt_tip_pgd || (type == ppt_tip && ip >> 63)) {
		put_ip(self, ppt_tip_pgd, ip >> 63 ? 0 : ip);
		self->place = type == ppt_tip ? CPU_IN_KERNEL : CPU_UNTRACED;
	} else {
		if (type == ppt_tip && self->mode_is_due)
			put(self, self->mode);
		self->mode_is_due &= type != ppt_tip;
		put_ip(self, type, ip);
	}
}

static void take_packet(struct cpu_splitter *self, const struct pt_packet *packet)
{
	enum pt_packet_type type = packet->type;
	bool has_ip =
		type == ppt_fup || type == ppt_tip || type == ppt_tip_pge || type == ppt_tip_pgd;
	address_t ip = has_ip && pt_update_ip(&self->ip, &packet->payload.ip) ? self->ip : 0;
	bool moves = has_ip || type == ppt_tnt_8 || type == ppt_tnt_64;
	bool sets_mode = type == ppt_mode && packet->payload.mode.leaf == pt_mol_exec;
	pt_clock_take(&self->clock, packet);
	/* By erratum BDM70, a PSB's address means nothing if a TIP.PGE follows. */
	if (!self->in_header && self->header_ip && (moves || (type == ppt_mode && !sets_mode)) &&
	    type != ppt_tip_pge)
		arrive(self, self->header_ip);
	if (type == ppt_cbr)
		self->ratio = *packet;

	if (type == ppt_psb) {
		self->in_header = true;
		self->ip = self->header_ip = 0;
	} else if (type == ppt_ovf) {
		begin_loss(self);
		self->place = CPU_OVERFLOWED;
	} else if (sets_mode) {
		self->mode = *packet;
		self->mode_is_due = !self->in_header;
	} else if (self->in_header) {
		if (type == ppt_fup)
			self->header_ip = ip;
		else if (type == ppt_psbend)
			end_header(self);
	} else if (has_ip) {
		take_branch(self, type, ip);
	} else if (self->place == CPU_IN_USER && type != ppt_pad && type != ppt_pip &&
		   type != ppt_vmcs) {
		put(self, *packet);
		self->written_time = self->clock.time;
	}
	if (self->place == CPU_IN_USER)
		self->slice.times.end = MAX(self->slice.times.end, self->clock.time);
}

static void take_run(void *context, struct bytes packets, bool after_loss)
{
	struct cpu_splitter *self = context;
	if (after_loss)
		begin_loss(self);
	CLEANUP(pt_walk_deinit) struct pt_walk walk = pt_walk_over(packets.data, packets.size);
	for (struct pt_packet packet; pt_walk_next(&walk, &packet);) {
		if (walk.after_damage)
			begin_loss(self);
		take_packet(self, &packet);
	}
	if (walk.after_damage)
		begin_loss(self);
}

static int compare_slices(const void *left, const void *right)
{
	const struct trace_slice *a = left, *b = right;
	return sorted_compare(&a->times.begin, &b->times.begin)
		       ?: sorted_compare(&a->order, &b->order);
}

void trace_slices_make(struct trace_slices *slices, const struct perf_records *records,
		       const struct pt_origin *origin)
{
	vector_each(ring, &records->rings) {
		struct cpu_splitter self = {
			.slices = slices,
			.clock = {origin, records->near_time},
			.mode = {ppt_mode,
				 .payload.mode = {.leaf = pt_mol_exec, .bits.exec.csl = 1}},
			.ratio = {ppt_pad},
		};
		struct pt_config config = pt_configure(self.scratch, sizeof(self.scratch), origin);
		self.encoder = pt_alloc_encoder(&config);
		find_turns(&self, records, ring->owner);
		perf_ring_read(ring, records->info[INFO_SNAPSHOT], take_run, &self);
		if (records->file.cut)
			begin_loss(&self);
		close_slice(&self);
		end_loss(&self, UINT64_MAX);
		pt_free_encoder(self.encoder);
		vector_deinit(&self.turns);
	}
	SORT_VECTOR(&slices->all, compare_slices);
}

void trace_slices_deinit(struct trace_slices *slices)
{
	vector_deinit(&slices->all);
	vector_deinit(&slices->blind_times);
	buffer_deinit(&slices->packets);
}
