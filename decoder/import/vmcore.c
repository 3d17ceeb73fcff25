/* Takes the rings of the kernel's tracer out of a crash dump, and makes a trace of them. */
#include "decoder/import/import.h"

#ifdef HAVE_VMCORE

#include "base/clock.h"
#include "decoder/import/dump_events.h"
#include "decoder/kernel/kprobe_names.h"

/* A dump that goes past one of these limits is damaged. */
#define MAX_CPUS 8192
#define MAX_RING_PAGES (1 << 20)
#define MAX_STACK_FRAMES 256
/* The link that leads to a ring's oldest page has one of these bits set. */
#define HEAD_FLAGS 3

/* A dump_rings has the pages of one folder of tracefs. */
struct dump_rings {
	ring_pages pages;
	size_t page_count;
	bool counts_ticks; /* its clock is the one that trstub chooses */
};

struct vmcore_import {
	struct kernel_dump dump;
	struct trace_writer *writer;
	struct map events;
	struct ring_layout layouts[RING_EVENTS];
	struct ring_log *log;
	VECTOR(struct hit_site *) sites;
	const struct hit_site *stack_sites[2]; /* by whether the stack is a panic's */
	struct raw_hit *hit;
	uint64_t end;
};

static void add_page(struct kernel_dump *dump, struct dump_rings *rings, unsigned cpu,
		     address_t buffer_page, bool after_loss)
{
	uint8_t page[RING_PAGE_BYTES];
	kernel_dump_read(dump, kernel_dump_member(dump, buffer_page, "buffer_page.page"), page,
			 sizeof(page));
	if (dump->error || ring_page_is_empty(page))
		return;
	if (after_loss)
		ring_page_mark_loss(page);
	ring_pages_add(&rings->pages, cpu, page);
	rings->page_count++;
}

/* The writer moves the oldest page on by flagging a link, and does not update head_page. */
static address_t find_oldest(struct kernel_dump *dump, address_t ring, size_t count)
{
	address_t page = kernel_dump_member(dump, ring, "ring_buffer_per_cpu.head_page");
	for (size_t i = 0; i <= count && !dump->error; i++) {
		address_t link = kernel_dump_member(dump, page, "list_head.next");
		page = link & ~(address_t)HEAD_FLAGS;
		if (link & HEAD_FLAGS)
			return page;
	}
	return kernel_dump_member(dump, ring, "ring_buffer_per_cpu.head_page");
}

/* A ring has one more page, outside it, which a reader has taken out. The writer may still be in
 * that page. Each struct buffer_page starts with its link. */
static void read_ring(struct kernel_dump *dump, struct dump_rings *rings, unsigned cpu,
		      address_t ring)
{
	address_t taken = kernel_dump_member(dump, ring, "ring_buffer_per_cpu.reader_page");
	address_t newest = kernel_dump_member(dump, ring, "ring_buffer_per_cpu.commit_page");
	size_t count = kernel_dump_member(dump, ring, "ring_buffer_per_cpu.nr_pages");
	count = MIN(count, MAX_RING_PAGES);
	bool wrapped = kernel_dump_member(dump, ring, "ring_buffer_per_cpu.overrun") !=
		       kernel_dump_member(dump, ring, "ring_buffer_per_cpu.last_overrun");
	if (!wrapped || taken == newest)
		add_page(dump, rings, cpu, taken, false);
	address_t page = find_oldest(dump, ring, count);
	for (size_t i = 0; taken != newest && i < count && !dump->error; i++) {
		add_page(dump, rings, cpu, page, wrapped && !i);
		if (page == newest)
			break;
		page = kernel_dump_member(dump, page, "list_head.next") & ~(address_t)HEAD_FLAGS;
	}
}

static bool has_our_clock(struct kernel_dump *dump, address_t buffer)
{
	const struct kernel_symbol *clock = kallsyms_function_at(
		&dump->symbols, kernel_dump_member(dump, buffer, "trace_buffer.clock"));
	return clock && !strcmp(clock->name, "trace_clock_x86_tsc");
}

static struct dump_rings read_folder(struct kernel_dump *dump, address_t folder)
{
	address_t buffer = kernel_dump_member(
		dump, folder + kernel_dump_offset(dump, "trace_array.array_buffer"),
		"array_buffer.buffer");
	struct dump_rings rings = {.counts_ticks = has_our_clock(dump, buffer)};
	address_t per_cpu = kernel_dump_member(dump, buffer, "trace_buffer.buffers");
	size_t cpus = kernel_dump_member(dump, buffer, "trace_buffer.cpus");
	for (unsigned cpu = 0; cpu < MIN(cpus, MAX_CPUS) && !dump->error; cpu++) {
		address_t ring =
			kernel_dump_number(dump, per_cpu + cpu * sizeof(ring), sizeof(ring));
		if (ring)
			read_ring(dump, &rings, cpu, ring);
	}
	return rings;
}

/* Chooses the fullest rings that trstub set up, or failing those, the fullest of anyone's. */
static struct error *choose_rings(struct kernel_dump *dump, struct dump_rings *best)
{
	AUTO_VECTOR dump_objects folders = kernel_dump_list(
		dump, kernel_dump_symbol(dump, "ftrace_trace_arrays"), "trace_array.list");
	vector_each(folder, &folders) {
		AUTO_FREE char *name = kernel_dump_text(
			dump, kernel_dump_member(dump, *folder, "trace_array.name"));
		if (strstr(name, KPROBE_GROUP_PREFIX) && strstr(name, KPROBE_WATCH_SUFFIX))
			continue;
		struct dump_rings rings = read_folder(dump, *folder);
		bool better =
			rings.page_count && (rings.counts_ticks == best->counts_ticks
						     ? rings.page_count > best->page_count
						     : rings.counts_ticks || !best->page_count);
		ring_pages_deinit(better ? &best->pages : &rings.pages);
		if (better)
			*best = rings;
	}
	TRY(kernel_dump_check(dump));
	return best->page_count
		       ? NULL
		       : error_new("its kernel was not tracing; before the next crash, start "
				   "trstub run --system");
}

static void introduce_process(struct vmcore_import *self, address_t leader)
{
	struct kernel_dump *dump = &self->dump;
	AUTO_VECTOR dump_objects threads =
		kernel_dump_list(dump,
				 kernel_dump_member(dump, leader, "task_struct.signal") +
					 kernel_dump_offset(dump, "signal_struct.thread_head"),
				 "task_struct.thread_node");
	address_t parent = kernel_dump_member(dump, leader, "task_struct.real_parent");
	vector_each(task, &threads) {
		char name[RING_NAME_BYTES + 1] = "";
		kernel_dump_read(dump, *task + kernel_dump_offset(dump, "task_struct.comm"), name,
				 RING_NAME_BYTES);
		struct ring_task_facts facts = {
			(pid_t)kernel_dump_member(dump, *task, "task_struct.pid"),
			(pid_t)kernel_dump_member(dump, *task, "task_struct.tgid"),
			(pid_t)kernel_dump_member(dump, parent, "task_struct.tgid"),
			name,
			"",
			-1};
		if (!dump->error && facts.tid > 0)
			ring_log_introduce(self->log, &facts);
	}
}

static void introduce_threads(struct vmcore_import *self)
{
	struct kernel_dump *dump = &self->dump;
	AUTO_VECTOR dump_objects leaders =
		kernel_dump_list(dump,
				 kernel_dump_symbol(dump, "init_task") +
					 kernel_dump_offset(dump, "task_struct.tasks"),
				 "task_struct.tasks");
	struct error *error = kernel_dump_check(dump);
	vector_each(leader, &leaders)
		introduce_process(self, *leader);
	error_report(error_wrap(error ?: kernel_dump_check(dump), "some threads may lack names"));
}

static void write_chunk(void *context, const struct chunk *chunk)
{
	trace_write(((struct vmcore_import *)context)->writer, chunk);
}

static const struct hit_site *add_site(void *context, const struct hit_site *site)
{
	struct vmcore_import *self = context;
	struct hit_site *copy = xmemdup(&(struct hit_site){site->about}, sizeof(*copy));
	copy->about.id = self->sites.count;
	copy->about.name = xstrdup(site->about.name);
	vector_append(&copy->fields, site->fields.items, site->fields.count);
	vector_push(&self->sites, copy);
	return copy;
}

static struct raw_hit *begin_hit(struct vmcore_import *self, const struct hit_site *site,
				 const struct ring_record *record)
{
	*self->hit = (struct raw_hit){site->about.id, .time = record->time};
	return self->hit;
}

/* What lies above panic in its stack is the tracer that took the stack. */
static void take_stack(struct vmcore_import *self, struct ring_task *task,
		       const struct ring_record *record)
{
	AUTO_VECTOR ring_stack stack = {0};
	ring_log_read_stack(self->log, record, &stack);
	size_t first = 0, count = MIN(stack.count, MAX_STACK_FRAMES);
	bool panics = false;
	for (size_t i = 0; i < count && !panics; i++) {
		panics = !strcmp(ring_log_name_address(self->log, stack.items[i] - 1) ?: "",
				 "panic");
		first = panics ? i : 0;
	}
	const struct hit_site **site = &self->stack_sites[panics];
	if (!*site)
		*site = add_site(
			self, &(struct hit_site){{.kind = SITE_KERNEL,
						  .name = panics ? RING_PANIC_SITE : "linux:stack"},
						 {&(struct site_field){"stack", FORMAT_STACK}, 1}});
	struct raw_hit *hit = begin_hit(self, *site, record);
	hit->words[hit->word_count++] = (count - first) * sizeof(address_t);
	for (size_t i = first; i < count; i++)
		hit->words[hit->word_count++] = stack.items[i];
	ring_log_put(self->log, task, LANE_RING, *site, hit);
}

static void take_event(void *context, struct ring_task *task, const struct ring_record *record)
{
	struct vmcore_import *self = context;
	struct dump_event *event = map_pointer(&self->events, record->type);
	if (record->type == self->layouts[RING_STACK].id) {
		take_stack(self, task, record);
		return;
	}
	/* The log shows switches as turns on a CPU. */
	struct hit_site site;
	if (!event || record->type == self->layouts[RING_SWITCH].id)
		return;
	if (!event->site && dump_event_site(&self->dump, event, &site)) {
		event->site = add_site(self, &site);
		free((char *)site.about.name);
		vector_deinit(&site.fields);
	}
	if (!event->site)
		return;
	dump_event_values(event, record, begin_hit(self, event->site, record));
	ring_log_put(self->log, task, LANE_RING, event->site, self->hit);
}

static void take_record(void *context, const struct ring_record *record)
{
	struct vmcore_import *self = context;
	self->end = MAX(self->end, record->time);
	ring_log_take(self->log, record);
}

static void describe_recording(struct vmcore_import *self, const struct dump_rings *rings)
{
	struct kernel_dump *dump = &self->dump;
	uint64_t kilohertz = kernel_dump_number(dump, kernel_dump_symbol(dump, "tsc_khz"), 4);
	int32_t cpu = (int32_t)kernel_dump_number(dump, kernel_dump_symbol(dump, "panic_cpu"), 4);
	AUTO_FREE char *reason = cpu < 0 ? xstrdup("the kernel's memory was dumped")
					 : xasprintf(RING_PANIC_REASON "%d", cpu);
	trace_writer_use_counter(self->writer, ring_pages_latest_start(&rings->pages),
				 rings->counts_ticks ? 1000 * kilohertz : NANOSECONDS_PER_SECOND);
	trace_write(self->writer,
		    &(struct chunk){CHUNK_RECORDING, .recording = {RING_RECORDER_NAME,
								   "trview import " PACKAGE_VERSION,
								   reason, .timed_calls = true}});
}

static struct error *convert(struct vmcore_import *self, const char *path, struct dump_rings *rings)
{
	TRY(kernel_dump_open(&self->dump, path));
	TRY(choose_rings(&self->dump, rings));
	self->events = dump_events_read(&self->dump);
	dump_events_lay_out(&self->dump, &self->events, self->layouts);
	describe_recording(self, rings);
	TRY(kernel_dump_check(&self->dump));
	struct ring_log_options options = {.symbols = &self->dump.symbols,
					   .kept = KEEP_EVERY_CALL,
					   .whole_machine = true,
					   .after_the_fact = true,
					   .context = self,
					   .write = write_chunk,
					   .add_site = add_site,
					   .take = take_event};
	memcpy(options.layouts, self->layouts, sizeof(options.layouts));
	self->log = ring_log_create(&options);
	introduce_threads(self);
	ring_pages_read(&rings->pages, UINT64_MAX, take_record, self);
	ring_log_finish(self->log, self->end);
	error_report(error_wrap(kernel_dump_check(&self->dump), "some events lack their values"));
	return NULL;
}

struct error *import_vmcore(struct trace_writer *writer, const char *path)
{
	struct vmcore_import self = {
		.writer = writer,
		.hit = xmalloc(sizeof(struct raw_hit) + HIT_MAX_WORDS * sizeof(uint64_t))};
	struct dump_rings rings = {0};
	struct error *error = convert(&self, path, &rings);
	ring_pages_deinit(&rings.pages);
	vector_each(site, &self.sites) {
		free((char *)(*site)->about.name);
		vector_deinit(&(*site)->fields);
		free(*site);
	}
	vector_deinit(&self.sites);
	dump_events_deinit(&self.events);
	kernel_dump_close(&self.dump);
	free(self.hit);
	return error_wrap(error, "%s", path);
}

#else

struct error *import_vmcore(struct trace_writer *writer, const char *path)
{
	(void)writer;
	return error_new("cannot read %s: this trview was built without libkdumpfile or libbpf; "
			 "install libkdumpfile-dev and libbpf-dev, and build it again",
			 path);
}

#endif
