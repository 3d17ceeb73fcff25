/* Reads one thread's kernel events, through perf_event_open.
 *
 * The kernel also reports what the recorder causes: ptrace stops, and waits for the translator.
 * Such events are recognized by their times and by where the thread is, and are left out. */
#include <asm/perf_regs.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/lock.h"
#include "server/probe/kernel/kernel.h"
#include "server/probe/kernel/tracefs.h"
#include "server/record/hardware/perf_event.h"

#define MOST_RING_BYTES (1 << 20)
#define STATE_TRACED 8 /* a thread's state in sched_switch */
#define SWITCH_RING_BYTES (64 << 10)

struct perf_reader {
	struct perf_event ring;
	VECTOR(int) others; /* further events that write to the same ring */
	uint64_t off_since; /* in ticks; 0 while the thread is on a CPU */
	bool preempted;
	uint64_t lost;

	pthread_mutex_t lock;       /* the translator's thread adds to `waits` too */
	VECTOR(struct range) waits; /* when the recorder kept the thread waiting, in ticks */
	uint64_t held_since;        /* when the present ptrace stop began, or 0 */
};

/* The state of one pass over a thread's ring. */
struct perf_pass {
	struct kernel_thread *thread;
	uint64_t ticks;
	uint64_t nanoseconds;
	double ticks_per_nanosecond;
	struct range *waits; /* the waits that may still matter */
	struct range *waits_end;
	struct reader record; /* the raw record of the tracepoint in hand */
};

/* The quickest of a few tries is taken, since trstub may be interrupted in one of them. */
void kernel_read_clocks(uint64_t *ticks, uint64_t *nanoseconds)
{
	uint64_t best = UINT64_MAX;
	for (int i = 0; i < 3; i++) {
		struct timespec now;
		uint64_t before = trace_now();
		clock_gettime(CLOCK_MONOTONIC_RAW, &now);
		uint64_t taken = trace_now() - before;
		if (taken >= best)
			continue;
		best = taken;
		*ticks = before + taken / 2;
		*nanoseconds = (uint64_t)now.tv_sec * NANOSECONDS_PER_SECOND + now.tv_nsec;
	}
}

static int open_event(pid_t tid, struct perf_event_attr attr)
{
	attr.size = sizeof(attr);
	attr.sample_period = 1;
	attr.sample_type =
		PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_RAW | PERF_SAMPLE_REGS_USER;
	attr.sample_regs_user = 1 << PERF_REG_X86_IP;
	attr.exclude_kernel = attr.type == PERF_TYPE_SOFTWARE;
	attr.exclude_hv = attr.sample_id_all = attr.use_clockid = 1;
	attr.clockid = CLOCK_MONOTONIC_RAW;
	return (int)syscall(SYS_perf_event_open, &attr, tid, -1, -1, PERF_FLAG_FD_CLOEXEC);
}

static struct error *explain_refusal(const char *name, bool is_tracepoint)
{
	if (errno != EACCES && errno != EPERM)
		return error_errno(errno, "cannot have the kernel report %s", name);
	return error_new(is_tracepoint
				 ? "the kernel's %s needs root or CAP_PERFMON"
				 : "the kernel refuses to report %s; that needs root, or "
				   "kernel.perf_event_paranoid at 2 or less and no seccomp filter "
				   "against perf_event_open",
			 name);
}

static struct error *add_event(struct perf_reader *perf, pid_t tid, const struct routine *routine,
			       uint32_t type, uint64_t config)
{
	int fd = open_event(tid, (struct perf_event_attr){type, .config = config});
	if (fd >= 0)
		vector_push(&perf->others, fd);
	if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, perf->ring.fd) < 0)
		return explain_refusal(routine->site.about.name, type == PERF_TYPE_TRACEPOINT);
	return NULL;
}

/* Rings count against a limit on locked memory, so smaller sizes are tried before giving up. */
static struct error *open_ring(struct perf_reader *perf, const struct kernel *kernel, pid_t tid)
{
	AUTO_CLOSE int fd = open_event(
		tid, (struct perf_event_attr){PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY,
					      .context_switch = !!kernel->off_cpu});
	if (fd < 0)
		return explain_refusal("its events", false);
	size_t size =
		kernel->fault || kernel->tracepoints.count ? MOST_RING_BYTES : SWITCH_RING_BYTES;
	for (; size >= PAGE_BYTES; size /= 2) {
		void *page =
			mmap(NULL, PAGE_BYTES + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
		if (page != MAP_FAILED) {
			perf->ring = (struct perf_event){fd, page, size};
			fd = -1;
			return NULL;
		}
	}
	return error_errno(errno, "cannot map a ring for kernel events; raise ulimit -l");
}

static struct error *open_events(struct perf_reader *perf, const struct kernel *kernel, pid_t tid)
{
	if (!kernel->off_cpu && !kernel->fault && !kernel->tracepoints.count)
		return NULL;
	TRY(open_ring(perf, kernel, tid));
	if (kernel->fault)
		TRY(add_event(perf, tid, kernel->fault, PERF_TYPE_SOFTWARE,
			      PERF_COUNT_SW_PAGE_FAULTS));
	vector_each(tracepoint, &kernel->tracepoints)
		if (!tracepoint->repeated)
			TRY(add_event(perf, tid, tracepoint->routine, PERF_TYPE_TRACEPOINT,
				      tracepoint->event.id));
	return NULL;
}

static void close_events(struct perf_reader *perf)
{
	vector_each(fd, &perf->others)
		close(*fd);
	vector_deinit(&perf->others);
	vector_deinit(&perf->waits);
	perf_event_close(&perf->ring);
}

/* The kernel takes tens of milliseconds to let go of a tracepoint, so only one is tried. */
struct error *kernel_check(struct kernel *kernel, struct thread *thread)
{
	struct kernel few = *kernel;
	few.tracepoints.count = MIN(few.tracepoints.count, 1);
	CLEANUP(close_events) struct perf_reader perf = {0};
	return error_wrap(open_events(&perf, &few, thread_tid(thread)), "-E");
}

void kernel_note_wait(struct kernel_thread *self, uint64_t since)
{
	WITH_LOCKED(&self->perf->lock);
	vector_push(&self->perf->waits, (struct range){since, trace_now() + 1});
}

void kernel_note_stop(struct kernel_thread *self, bool held)
{
	struct perf_reader *perf = self->perf;
	if (!held && perf->held_since)
		kernel_note_wait(self, perf->held_since);
	if (!held || !perf->held_since)
		perf->held_since = held ? trace_now() : 0;
}

void kernel_attach(struct kernel_thread *self)
{
	struct kernel *kernel = self->kernel;
	struct thread *thread = self->probed->thread;
	struct perf_reader perf = {.lock = PTHREAD_MUTEX_INITIALIZER, .held_since = trace_now()};
	struct error *error = kernel ? open_events(&perf, kernel, thread_tid(thread)) : NULL;
	if (!error && perf.ring.page)
		error = tracer_watch(process_tracer(thread_process(thread)), perf.ring.fd);
	if (error && !kernel->failures++)
		notice("thread %d, and perhaps later ones, will have no kernel events: %s",
		       thread_tid(thread), error->message);
	if (error || !perf.ring.page)
		close_events(&perf);
	else
		self->perf = xmemdup(&perf, sizeof(perf));
	error_free(error);
}

static uint64_t ticks_at(const struct perf_pass *pass, uint64_t nanoseconds)
{
	double age = (double)(int64_t)(pass->nanoseconds - nanoseconds);
	return pass->ticks - (int64_t)(age * pass->ticks_per_nanosecond);
}

static bool was_held(struct perf_pass *pass, struct range times)
{
	uint64_t since = pass->thread->perf->held_since;
	while (pass->waits < pass->waits_end && pass->waits->end <= times.begin &&
	       !pass->thread->perf->off_since)
		pass->waits++;
	for (const struct range *wait = pass->waits; wait < pass->waits_end; wait++)
		if (range_overlaps(*wait, times))
			return true;
		else if (wait->begin > times.end)
			break;
	return since && since < times.end;
}

static void put(struct kernel_thread *self, const struct routine *routine, uint64_t time,
		const uint64_t words[2])
{
	CLEANUP(buffer_deinit) struct buffer hit = {0};
	hit_begin(&hit, routine->site.about.id, time);
	for (size_t i = 0; i < MIN(routine->site.fields.count, 2); i++)
		hit_append_word(&hit, words[i]);
	bool off_cpu = routine->site.about.kind == SITE_OFF_CPU;
	self->kernel->take(self->probed, off_cpu ? LANE_OFF_CPU : LANE_KERNEL, routine, &hit);
}

static void end_off_cpu(struct perf_pass *pass, uint64_t time)
{
	struct perf_reader *perf = pass->thread->perf;
	struct range off = {perf->off_since, time};
	perf->off_since = 0;
	if (off.begin && off.begin < off.end && !was_held(pass, off))
		put(pass->thread, pass->thread->kernel->off_cpu, off.begin,
		    (const uint64_t[]){
			    (uint64_t)((double)(time - off.begin) / pass->ticks_per_nanosecond),
			    perf->preempted});
}

static size_t read_record(void *context, address_t address, void *bytes, size_t size)
{
	const struct reader *record = &((struct perf_pass *)context)->record;
	uint64_t offset = address - TRACEPOINT_RECORD;
	if (offset >= record->size)
		return 0;
	size = MIN(size, record->size - offset);
	memcpy(bytes, record->data + offset, size);
	return size;
}

static uint64_t field_of(const struct perf_pass *pass, uint16_t offset)
{
	struct reader record = reader_over(pass->record.data, pass->record.size);
	reader_bytes(&record, offset);
	return offset ? reader_number(&record, sizeof(pid_t)) : 0;
}

/* On its way into a ptrace stop, a thread signals trstub, wakes it, and leaves its CPU in the
 * traced state. */
static bool is_part_of_stop(const struct perf_pass *pass,
			    const struct kernel_tracepoint *tracepoint)
{
	return field_of(pass, tracepoint->pid_offset) == (uint64_t)getpid() ||
	       field_of(pass, tracepoint->state_offset) == STATE_TRACED;
}

static void take_sample(struct perf_pass *pass, struct reader *body)
{
	struct kernel_thread *self = pass->thread;
	const struct kernel *kernel = self->kernel;
	uint64_t time = ticks_at(pass, reader_number(body, 8));
	address_t address = reader_number(body, 8);
	size_t size = reader_number(body, 4);
	const uint8_t *record = reader_bytes(body, size);
	address_t pc = reader_number(body, 8) ? reader_number(body, 8) : 0;
	if (body->failure || range_contains(self->probed->own_code, pc) ||
	    was_held(pass, range_sized(time, 1)))
		return;
	pass->record = reader_over(record, size);
	uint16_t id = reader_number(&pass->record, 2);
	if (!id && kernel->fault &&
	    !process_maps_ours(thread_process(self->probed->thread), range_sized(address, 1)))
		put(self, kernel->fault, time, (const uint64_t[2]){address});
	CLEANUP(buffer_deinit) struct buffer hit = {0};
	const struct agent_host host = {pass, .read_memory = read_record};
	vector_each(tracepoint, &kernel->tracepoints) {
		if (tracepoint->event.id != id || is_part_of_stop(pass, tracepoint) ||
		    !interpret_routine(tracepoint->routine, &host, &hit))
			continue;
		hit_in(&hit)->time = time;
		kernel->take(self->probed, LANE_KERNEL, tracepoint->routine, &hit);
	}
}

static void take_record(void *context, const struct perf_event_header *header)
{
	struct perf_pass *pass = context;
	struct perf_reader *perf = pass->thread->perf;
	struct reader body = reader_over(header + 1, header->size - sizeof(*header));
	if (header->type == PERF_RECORD_SAMPLE) {
		take_sample(pass, &body);
	} else if (header->type == PERF_RECORD_SWITCH) {
		uint64_t time = ticks_at(pass, reader_number(&body, 8));
		if (!(header->misc & PERF_RECORD_MISC_SWITCH_OUT)) {
			end_off_cpu(pass, time);
			return;
		}
		perf->off_since = time;
		perf->preempted = header->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT;
	} else if (header->type == PERF_RECORD_LOST) {
		reader_number(&body, 8);
		uint64_t count = reader_number(&body, 8);
		put(pass->thread, pass->thread->kernel->loss,
		    ticks_at(pass, reader_number(&body, 8)), (const uint64_t[2]){count});
		perf->lost += count;
		perf->off_since = 0;
	}
}

void kernel_drain(struct kernel_thread *self)
{
	struct perf_reader *perf = self->perf;
	if (!perf || __atomic_load_n(&perf->ring.page->data_head, __ATOMIC_ACQUIRE) ==
			     perf->ring.page->data_tail)
		return;
	const struct kernel *kernel = self->kernel;
	struct perf_pass pass = {self};
	kernel_read_clocks(&pass.ticks, &pass.nanoseconds);
	pass.ticks_per_nanosecond = (double)(pass.ticks - kernel->first_ticks) /
				    (double)(pass.nanoseconds - kernel->first_nanoseconds);
	WITH_LOCKED(&perf->lock);
	pass.waits = perf->waits.items;
	pass.waits_end = perf->waits.count ? pass.waits + perf->waits.count : pass.waits;
	perf_event_drain(&perf->ring, take_record, &pass);
	perf->waits.count = pass.waits_end - pass.waits;
	if (perf->waits.count)
		memmove(perf->waits.items, pass.waits, perf->waits.count * sizeof(*pass.waits));
}

void kernel_detach(struct kernel_thread *self)
{
	AUTO_FREE struct perf_reader *perf = self->perf;
	if (!perf)
		return;
	if (perf->lost)
		notice("thread %d made kernel events faster than they could be read, and %" PRIu64
		       " are lost; ask for fewer",
		       thread_tid(self->probed->thread), perf->lost);
	self->perf = NULL;
	close_events(perf);
}
