#include "server/record/hardware/perf_event.h"

#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

#include "base/address.h"

/* Adds the attributes that every event of ours has. */
static void complete(struct perf_request *request)
{
	struct perf_event_attr *attr = &request->attr;
	attr->size = sizeof(*attr);
	/* pt_event_add fails while there is no ring, so enable only after mapping. There is no
	 * `inherit`, since perf_mmap refuses it for one thread: each thread opens its own. */
	attr->disabled = true;
	/* perf_event_paranoid 2 demands this, and so does intel_pmu_bts_config. */
	attr->exclude_kernel = attr->exclude_hv = true;
	attr->mmap = attr->mmap2 = true;
	attr->sample_type |= PERF_SAMPLE_TIME;
	attr->sample_id_all = true;
	attr->use_clockid = true;
	attr->clockid = CLOCK_MONOTONIC_RAW;
	attr->watermark = true;
	attr->wakeup_watermark = request->data_size / 4;
	if (!request->aux_overwrites)
		attr->aux_watermark = request->aux_size / 4;
}

static struct error *map_rings(struct perf_event *event, const struct perf_request *request)
{
	/* perf_mmap: the mapping is 1 + 2^n pages. It is writable so that the kernel respects
	 * data_tail. */
	void *page = mmap(NULL, PAGE_BYTES + request->data_size, PROT_READ | PROT_WRITE, MAP_SHARED,
			  event->fd, 0);
	if (page == MAP_FAILED)
		return host_explain_map(errno);
	event->page = page;
	event->data_size = request->data_size;
	if (!request->aux_size)
		return NULL;

	/* perf_mmap: the AUX ring lies past the data, exactly where the first page says.
	 * rb_alloc_aux: the AUX ring overwrites itself if it is mapped read-only. */
	event->page->aux_offset = PAGE_BYTES + request->data_size;
	event->page->aux_size = request->aux_size;
	void *aux = mmap(NULL, request->aux_size,
			 PROT_READ | (request->aux_overwrites ? 0 : PROT_WRITE), MAP_SHARED,
			 event->fd, (off_t)event->page->aux_offset);
	if (aux == MAP_FAILED)
		return host_explain_map(errno);
	event->aux = aux;
	event->aux_size = request->aux_size;
	return NULL;
}

static void release(struct perf_event *event)
{
	if (event->aux)
		munmap(event->aux, event->aux_size);
	if (event->page)
		munmap(event->page, PAGE_BYTES + event->data_size);
	for (size_t i = 0; i < event->other_count; i++)
		close(event->other_fds[i]);
	close(event->fd);
	*event = (struct perf_event){0};
}

/* perf_init_event: the upper half of a hardware event's config names its PMU, and 0 there means the
 * big cores. */
static int open_on_pmu(struct perf_event_attr attr, uint32_t pmu, pid_t tid)
{
	attr.config |= (uint64_t)pmu << 32;
	return (int)syscall(SYS_perf_event_open, &attr, tid, -1, -1, PERF_FLAG_FD_CLOEXEC);
}

/* perf_event_set_output: events of one thread and one clock may share a ring that is mapped. A core
 * empties its records into the ring as the thread leaves it, so they stay in order. Each event asks
 * for mappings, since before Linux 6.2 only that of the present core hears of one. */
static struct error *add_other_cores(struct perf_event *event, const struct host_cpu *cpu,
				     const struct perf_request *request, pid_t tid)
{
	for (size_t i = 1; request->core_pmus && request->core_pmus[i]; i++) {
		int fd = open_on_pmu(request->attr, request->core_pmus[i], tid);
		if (fd < 0)
			return host_explain_open(cpu, request->feature, errno);
		event->other_fds[event->other_count++] = fd;
		if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, event->fd) < 0)
			return error_errno(errno, "cannot record %s on every kind of core",
					   request->feature);
	}
	return NULL;
}

struct error *perf_event_open(struct perf_event *event, const struct host_cpu *cpu,
			      struct perf_request request, pid_t tid)
{
	complete(&request);
	int fd = open_on_pmu(request.attr, request.core_pmus ? request.core_pmus[0] : 0, tid);
	if (fd < 0)
		return host_explain_open(cpu, request.feature, errno);
	*event = (struct perf_event){.fd = fd};
	struct error *error =
		map_rings(event, &request) ?: add_other_cores(event, cpu, &request, tid);
	if (error)
		release(event);
	return error;
}

void perf_event_close(struct perf_event *event)
{
	if (event->page)
		release(event);
}

static void control(const struct perf_event *event, unsigned long request)
{
	ioctl(event->fd, request, 0);
	for (size_t i = 0; i < event->other_count; i++)
		ioctl(event->other_fds[i], request, 0);
}

void perf_event_enable(const struct perf_event *event)
{
	control(event, PERF_EVENT_IOC_ENABLE);
}

void perf_event_disable(const struct perf_event *event)
{
	control(event, PERF_EVENT_IOC_DISABLE);
}

static void copy_from_ring(const uint8_t *ring, size_t ring_size, uint64_t position, void *bytes,
			   size_t size)
{
	size_t offset = position & (ring_size - 1);
	size_t before_end = MIN(size, ring_size - offset);
	memcpy(bytes, ring + offset, before_end);
	memcpy((uint8_t *)bytes + before_end, ring, size - before_end);
}

size_t perf_event_drain(struct perf_event *event, perf_record_fn *take, void *context)
{
	/* perf_output_put_handle: load the head before the records, and store the tail after. */
	uint64_t head = __atomic_load_n(&event->page->data_head, __ATOMIC_ACQUIRE);
	uint64_t tail = event->page->data_tail;
	size_t used = head - tail;
	if (!used)
		return 0;
	const uint8_t *ring = (const uint8_t *)event->page + PAGE_BYTES;
	CLEANUP(buffer_deinit) struct buffer joined = {0};
	while (tail < head) {
		/* Sizes are multiples of eight, so a header never straddles the end. The rest of a
		 * record may. */
		size_t offset = tail & (event->data_size - 1);
		const struct perf_event_header *record = (const void *)(ring + offset);
		size_t size = record->size;
		if (size < sizeof(*record) || size > head - tail)
			break;
		if (offset + size > event->data_size) {
			copy_from_ring(ring, event->data_size, tail, buffer_reserve(&joined, size),
				       size);
			record = (const void *)joined.data;
		}
		take(context, record);
		tail += size;
	}
	__atomic_store_n(&event->page->data_tail, head, __ATOMIC_SEQ_CST);
	return used;
}

uint64_t perf_event_aux_head(const struct perf_event *event)
{
	/* pt_config_stop: its write barrier pairs with this load. */
	return __atomic_load_n(&event->page->aux_head, __ATOMIC_ACQUIRE);
}

void perf_event_copy_aux(const struct perf_event *event, uint64_t from, uint64_t to,
			 struct buffer *bytes)
{
	size_t size = MIN(to - from, event->aux_size);
	if (size)
		copy_from_ring(event->aux, event->aux_size, from, buffer_reserve(bytes, size),
			       size);
	bytes->size += size;
}

void perf_event_free_aux(struct perf_event *event, uint64_t position)
{
	__atomic_store_n(&event->page->aux_tail, position, __ATOMIC_SEQ_CST);
}
