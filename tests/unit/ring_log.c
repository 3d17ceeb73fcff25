/* Feeds made-up pages of the kernel's rings to a ring log, for what a real kernel does too seldom.
 */
#include "decoder/kernel/ring_log.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/reader.h"
#include "tests/unit/unit.h"

#define TID 7
#define FIRST_FUNCTION UINT64_C(0xffffffff81000000)
#define FUNCTION_BYTES 0x100

enum {
	ENTRY = 11,
	RETURN = 10
};
enum {
	WRITE,
	VFS,
	FAULT,
	INTERRUPT,
	STOP
};

static const char *const names[] = {"__x64_sys_write", "vfs", "fault", "irq",
				    "ptrace_notify",   "end"};

struct made_record {
	uint32_t header; /* the size in words, and the time since the record before */
	uint16_t type;
	uint16_t flags;
	int32_t tid;
	uint64_t function;
	uint32_t depth;
} __attribute__((packed));

struct made_page {
	uint64_t time;
	uint64_t size;
	struct made_record records[100];
	uint8_t rest[RING_PAGE_BYTES - RING_PAGE_HEADER_BYTES - 100 * sizeof(struct made_record)];
	uint64_t last_time;
};

struct bench {
	kallsyms symbols;
	struct hit_site sites[32];
	char site_names[32][32]; /* a site is only lent to add_site */
	size_t site_count;
	struct ring_log *log;
	struct ring_task *task;
	struct made_page pages[2]; /* one for each CPU */
	struct buffer text;
};

static const struct hit_site *add_site(void *context, const struct hit_site *site)
{
	struct bench *bench = context;
	struct hit_site *copy = &bench->sites[bench->site_count];
	*copy = (struct hit_site){site->about, {NULL, site->fields.count}};
	copy->about.name = bench->site_names[bench->site_count];
	snprintf(bench->site_names[bench->site_count], sizeof(*bench->site_names), "%s",
		 site->about.name);
	copy->about.id = bench->site_count++;
	return copy;
}

/* Writes calls as "f(" and ")", a gap as "?", and a stall as its ticks in brackets. */
static void write_chunk(void *context, const struct chunk *chunk)
{
	struct bench *bench = context;
	if (chunk->type != CHUNK_HITS || chunk->hits.lane != LANE_KERNEL_CALLS)
		return;
	AUTO_FREE struct raw_hit *hit = xcalloc(1, sizeof(*hit) + HIT_MAX_WORDS * sizeof(uint64_t));
	for (struct reader body = reader_over(chunk->body.data, chunk->body.size);
	     reader_left(&body) && hit_decode(&body, hit);) {
		const struct chunk_site *site = &bench->sites[hit->site].about;
		if (site->kind == SITE_KERNEL_FUNCTION)
			buffer_printf(&bench->text, "%s(", site->name);
		else if (site->kind == SITE_KERNEL_STALL)
			buffer_printf(&bench->text, "[%" PRIu64 "]", hit->words[0]);
		else
			buffer_append_text(&bench->text, site->kind == SITE_KERNEL_GAP ? "?" : ")");
	}
}

static void ignore(void *context, struct ring_task *task, const struct ring_record *record)
{
	(void)context;
	(void)task;
	(void)record;
}

static void begin(struct bench *bench, enum ring_calls_kept kept)
{
	*bench = (struct bench){0};
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		kallsyms_add(&bench->symbols, FIRST_FUNCTION + i * FUNCTION_BYTES, 't', names[i],
			     NULL);
	kallsyms_sort(&bench->symbols);
	bench->log = ring_log_create(
		&(struct ring_log_options){{[RING_ENTRY] = {ENTRY, {{8, 8}, {16, 4}}},
					    [RING_RETURN] = {RETURN, {{8, 8}, {16, 4}}}},
					   &bench->symbols,
					   kept,
					   .context = bench,
					   .write = write_chunk,
					   .add_site = add_site,
					   .take = ignore});
	bench->task = ring_log_follow(bench->log, TID, TID);
}

static void put(struct bench *bench, unsigned cpu, uint64_t time, uint16_t type, unsigned function,
		uint32_t depth)
{
	struct made_page *page = &bench->pages[cpu];
	if (!page->size)
		page->time = page->last_time = time;
	page->records[page->size / sizeof(struct made_record)] = (struct made_record){
		(time - page->last_time) << 5 | (sizeof(struct made_record) / 4 - 1),
		type,
		0,
		TID,
		FIRST_FUNCTION + (uint64_t)function * FUNCTION_BYTES,
		depth};
	page->size += sizeof(struct made_record);
	page->last_time = time;
}

static void expect(struct bench *bench, const char *calls)
{
	ring_pages pages = {0};
	for (unsigned cpu = 0; cpu < ARRAY_SIZE(bench->pages); cpu++)
		ring_pages_add(&pages, cpu, (const uint8_t *)&bench->pages[cpu]);
	/* The records after a cut must wait for the next read. */
	ring_pages_read(&pages, 25, ring_log_take, bench->log);
	ring_pages_read(&pages, UINT64_MAX, ring_log_take, bench->log);
	ring_log_finish(bench->log, UINT64_MAX);
	if (calls)
		assert_string_equal(buffer_text(&bench->text), calls);
	ring_pages_deinit(&pages);
	kallsyms_deinit(&bench->symbols);
	buffer_deinit(&bench->text);
}

static void put_migrating_call(struct bench *bench)
{
	put(bench, 1, 10, ENTRY, WRITE, 0);
	put(bench, 0, 20, ENTRY, VFS, 1);
	put(bench, 1, 30, RETURN, VFS, 1);
	put(bench, 0, 40, RETURN, WRITE, 0);
	put(bench, 0, 50, ENTRY, FAULT, 0);
	put(bench, 0, 60, RETURN, FAULT, 0);
}

TEST(a_call_goes_on_across_cpus_and_faults_are_kept_on_request)
{
	struct bench bench;
	begin(&bench, KEEP_SYSTEM_CALLS);
	put_migrating_call(&bench);
	expect(&bench, "__x64_sys_write(vfs())");
	begin(&bench, KEEP_FAULTS_TOO);
	put_migrating_call(&bench);
	expect(&bench, "__x64_sys_write(vfs())fault()");
}

TEST(an_interrupt_between_a_change_of_depth_and_its_record_is_no_gap)
{
	struct bench bench;
	begin(&bench, KEEP_SYSTEM_CALLS);
	put(&bench, 0, 10, ENTRY, WRITE, 0);
	put(&bench, 0, 11, ENTRY, INTERRUPT, 2);
	put(&bench, 0, 12, RETURN, INTERRUPT, 2);
	put(&bench, 0, 13, ENTRY, VFS, 1);
	put(&bench, 0, 14, ENTRY, INTERRUPT, 1);
	put(&bench, 0, 15, RETURN, INTERRUPT, 1);
	put(&bench, 0, 16, RETURN, VFS, 1);
	put(&bench, 0, 17, RETURN, WRITE, 0);
	expect(&bench, "__x64_sys_write(irq()vfs(irq()))");
}

TEST(lost_records_are_a_gap_whether_or_not_the_ring_says_so)
{
	struct bench bench;
	begin(&bench, KEEP_SYSTEM_CALLS);
	put(&bench, 0, 10, ENTRY, WRITE, 0);
	put(&bench, 0, 20, ENTRY, WRITE, 0);
	put(&bench, 1, 30, RETURN, WRITE, 0);
	put(&bench, 1, 40, ENTRY, WRITE, 0);
	put(&bench, 1, 50, RETURN, WRITE, 0);
	ring_page_mark_loss((uint8_t *)&bench.pages[1]);
	expect(&bench, "__x64_sys_write(?__x64_sys_write(?__x64_sys_write()");
}

TEST(the_recorders_stops_and_its_calls_in_them_are_left_out)
{
	struct bench bench;
	begin(&bench, KEEP_SYSTEM_CALLS);
	vector_push(&bench.task->holds, (struct range){5, 15});
	vector_push(&bench.task->holds, (struct range){40, 140});
	put(&bench, 0, 10, ENTRY, WRITE, 0);
	put(&bench, 0, 12, RETURN, WRITE, 0);
	put(&bench, 0, 20, ENTRY, WRITE, 0);
	put(&bench, 0, 30, ENTRY, STOP, 1);
	put(&bench, 0, 150, RETURN, STOP, 1);
	put(&bench, 0, 160, RETURN, WRITE, 0);
	expect(&bench, "__x64_sys_write([100])");
}

/* `make check` also runs this under AddressSanitizer, which is what would notice a stray read. */
TEST(no_damage_to_a_page_leads_outside_it)
{
	for (size_t at = 0; at < RING_PAGE_HEADER_BYTES + 4 * sizeof(struct made_record); at++) {
		for (unsigned value = 0; value < 256; value += value < 32 ? 1 : 32) {
			struct bench bench;
			begin(&bench, KEEP_EVERY_CALL);
			put_migrating_call(&bench);
			((uint8_t *)bench.pages)[at] = value;
			expect(&bench, NULL);
		}
	}
	struct bench bench;
	begin(&bench, KEEP_SYSTEM_CALLS);
	put(&bench, 0, 10, ENTRY, WRITE, 0);
	bench.pages[0].size = RING_PAGE_BYTES;
	expect(&bench, "");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_call_goes_on_across_cpus_and_faults_are_kept_on_request),
		cmocka_unit_test(an_interrupt_between_a_change_of_depth_and_its_record_is_no_gap),
		cmocka_unit_test(lost_records_are_a_gap_whether_or_not_the_ring_says_so),
		cmocka_unit_test(the_recorders_stops_and_its_calls_in_them_are_left_out),
		cmocka_unit_test(no_damage_to_a_page_leads_outside_it),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
