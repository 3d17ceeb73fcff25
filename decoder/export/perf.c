/* Writes a perf.data that holds Intel PT, as `perf record --per-thread -e intel_pt//u` without
 * times would leave it. perf then decodes every thread against its process's last mappings, and
 * from files alone. So only each process's last program is written, and other code becomes a
 * gap. */
#include <errno.h>
#include <sys/mman.h>

#include "decoder/export/formats.h"
#include "decoder/flow/gdb_trace.h"
#include "decoder/import/perf_file.h"

#define EVENT_ID 1
#define PT_PMU_TYPE 8 /* any number that the kernel does not fix */
#define ATTR_BYTES 128
/* One AUXTRACE record, which is built in memory, holds at most this many items of flow. */
#define SLICE_ITEMS (UINT64_C(1) << 22)

struct perf_section {
	uint64_t offset;
	uint64_t size;
};

struct perf_file_head {
	char magic[8];
	uint64_t header_size;
	uint64_t attr_size;
	struct perf_section attrs;
	struct perf_section data;
	struct perf_section event_types;
	uint64_t features[4];
	uint64_t id;
	uint8_t attr[ATTR_BYTES];
	struct perf_section ids;
};

struct auxtrace_record {
	struct perf_event_header header;
	uint64_t size;
	uint64_t offset;
	uint64_t reference;
	uint32_t index;
	uint32_t tid;
	uint32_t cpu;
	uint32_t reserved;
};

/* A flow_slice presents the next part of a thread's history as a flow that ends by itself. */
struct flow_slice {
	struct flow flow;
	struct trace_flow *whole;
	const struct view *view;
	const struct trace_image *image;
	struct flow_item next;
	uint64_t left;
	bool ended;
};

static void write_head(FILE *out, uint64_t data_size)
{
	struct perf_event_attr attr = {.type = PT_PMU_TYPE,
				       .size = ATTR_BYTES,
				       .sample_period = 1,
				       .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID |
						      PERF_SAMPLE_IDENTIFIER,
				       .exclude_kernel = 1,
				       .exclude_hv = 1,
				       .sample_id_all = 1};
	struct perf_file_head head = {
		.magic = {'P', 'E', 'R', 'F', 'I', 'L', 'E', '2'},
		.header_size = offsetof(struct perf_file_head, id),
		.attr_size = ATTR_BYTES + sizeof(struct perf_section),
		.attrs = {offsetof(struct perf_file_head, attr),
			  ATTR_BYTES + sizeof(struct perf_section)},
		.data = {sizeof(head), data_size},
		.id = EVENT_ID,
		.ids = {offsetof(struct perf_file_head, id), sizeof(head.id)}};
	memcpy(head.attr, &attr, MIN(sizeof(attr), ATTR_BYTES));
	fwrite(&head, sizeof(head), 1, out);
}

static void write_pt_info(FILE *out)
{
	/* The record gives the PMU, no conversion of times, and the bits of the config that mean
	 * tsc and noretcomp. */
	const uint64_t info[] = {AUXTRACE_INTEL_PT, PT_PMU_TYPE, 0, 1, 0, 0, 0x400, 0x800, 0, 0, 0};
	struct perf_event_header header = {PERF_FILE_AUXTRACE_INFO, 0,
					   sizeof(header) + sizeof(info)};
	fwrite(&header, sizeof(header), 1, out);
	fwrite(info, sizeof(info), 1, out);
}

/* Writes a record of the pid and tid, some fields, a name, and then the ids again with the
 * event's. */
static void write_named(FILE *out, uint32_t type, const struct trace_thread *thread,
			struct bytes fields, const char *name)
{
	static const char zeros[8];
	const uint32_t ids[] = {thread->pid, thread->tid, EVENT_ID, 0};
	size_t length = strnlen(name, PAGE_BYTES - 1);
	size_t padding = align_up(length + 1, 8) - length;
	struct perf_event_header header = {type, PERF_RECORD_MISC_USER,
					   sizeof(header) + 8 + fields.size + length + padding +
						   sizeof(ids)};
	fwrite(&header, sizeof(header), 1, out);
	fwrite(ids, 8, 1, out);
	if (fields.size)
		fwrite(fields.data, fields.size, 1, out);
	fwrite(name, length, 1, out);
	fwrite(zeros, padding, 1, out);
	fwrite(ids, sizeof(ids), 1, out);
}

/* Whether no later mapping has taken any of the addresses of `mapping`. */
static bool is_last_there(const struct trace_image *image, const struct trace_mapping *mapping)
{
	for (const struct trace_mapping *later = mapping + 1;
	     later < image->mappings.items + image->mappings.count; later++)
		if (later->protection & PROT_EXEC && range_overlaps(later->range, mapping->range))
			return false;
	return true;
}

static void write_mappings(const struct view *view, FILE *out, const struct trace_thread *thread)
{
	vector_each(mapping, &thread->image->mappings) {
		if (!(mapping->protection & PROT_EXEC) || !is_last_there(thread->image, mapping))
			continue;
		const struct module *module = symbols_module(view->symbols, thread->image, mapping);
		const uint64_t fields[] = {mapping->range.begin,
					   mapping->range.end - mapping->range.begin,
					   mapping->offset,
					   0,
					   0,
					   0,
					   (uint64_t)MAP_PRIVATE << 32 | mapping->protection};
		if (module->state == MODULE_FOUND)
			write_named(out, PERF_RECORD_MMAP2, thread,
				    (struct bytes){(const void *)fields, sizeof(fields)},
				    module->file);
	}
}

/* Reads memory as perf will see it. */
static size_t read_code(void *context, address_t address, void *bytes, size_t size)
{
	const struct flow_slice *slice = context;
	const struct trace_image *image = slice->image;
	for (size_t i = image->mappings.count; i-- > 0;) {
		const struct trace_mapping *mapping = &image->mappings.items[i];
		if (!(mapping->protection & PROT_EXEC) || !range_contains(mapping->range, address))
			continue;
		const struct module *module = symbols_module(slice->view->symbols, image, mapping);
		struct bytes code = module_bytes(module, address - module_bias(module, mapping));
		size = is_last_there(image, mapping) ? MIN(size, code.size) : 0;
		if (size)
			memcpy(bytes, code.data, size);
		return size;
	}
	return 0;
}

static bool slice_next(struct flow *flow, struct flow_item *item)
{
	struct flow_slice *slice = CONTAINER_OF(flow, struct flow_slice, flow);
	if (slice->ended)
		return false;
	if (!slice->left--)
		*item = (struct flow_item){
			.kind = FLOW_END, .begin = slice->next.next, .next = slice->next.next};
	else if (flow_next(&slice->whole->flow, &slice->next))
		*item = slice->next;
	slice->ended = item->kind == FLOW_END;
	return true;
}

static struct error *write_thread(const struct view *view, FILE *out,
				  const struct trace_thread *thread)
{
	struct flow_slice slice = {
		{slice_next}, symbols_open_flow(view->symbols, thread, 0), view, thread->image};
	CLEANUP(flow_close) struct flow *whole = &slice.whole->flow;
	CLEANUP(buffer_deinit) struct buffer packets = {0};
	bool earlier = thread->pieces.items[0].image != thread->image ||
		       (thread->pieces.items[0].history.execs && thread->image->previous);
	while (earlier && flow_next(whole, &slice.next))
		earlier = slice.whole->image != thread->image;
	for (uint64_t offset = 0; slice.next.kind != FLOW_END && view_goes_on(view);
	     offset += packets.size) {
		slice.left = SLICE_ITEMS;
		slice.ended = false;
		packets.size = 0;
		CLEANUP(flow_close)
		struct flow *checked = flow_against_memory(&slice.flow, read_code, &slice);
		TRY(pt_write(checked, &packets));
		while (packets.size % 8)
			buffer_append_byte(&packets, 0); /* PAD */
		struct auxtrace_record record = {{PERF_FILE_AUXTRACE, 0, sizeof(record)},
						 packets.size,
						 offset,
						 offset,
						 thread->index,
						 thread->tid,
						 UINT32_MAX};
		fwrite(&record, sizeof(record), 1, out);
		fwrite(packets.data, 1, packets.size, out);
	}
	return NULL;
}

struct error *export_perf(struct view *view)
{
	FILE *out = view->out;
	if (ftello(out) != 0)
		return error_new(
			"perf.data cannot go to a pipe, since its header is written last; use -o");
	CLEANUP(map_deinit) struct map mapped = {0};
	write_head(out, 0);
	write_pt_info(out);
	bool execs = false;
	vector_each(each, &view->threads) {
		const struct trace_thread *thread = *each;
		write_named(out, PERF_RECORD_COMM, thread, (struct bytes){0},
			    trace_thread_name(thread));
		if (!map_get(&mapped, thread->image->index))
			write_mappings(view, out, thread);
		map_put(&mapped, thread->image->index, 1);
		execs |= thread->image->previous != NULL;
	}
	if (execs)
		notice("what a process ran before its last exec is left out");
	vector_each(thread, &view->threads)
		if ((*thread)->pieces.count && !(*thread)->image->next)
			TRY(write_thread(view, out, *thread));
	off_t size = ftello(out);
	if (fflush(out) != 0 || fseeko(out, 0, SEEK_SET) != 0)
		return error_errno(errno, "cannot write perf.data");
	write_head(out, size - sizeof(struct perf_file_head));
	return NULL;
}
