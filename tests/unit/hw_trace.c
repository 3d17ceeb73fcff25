/* As much of the hardware recorders as the real kernel can run without the hardware: an event with
 * their attributes, its data ring, and the dated mappings that come through it. */
#include "server/record/hardware/hw_trace.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

#include "server/process/driver.h"
#include "tests/unit/unit.h"

static struct error *configure(struct hw_setup *setup)
{
	setup->attr =
		(struct perf_event_attr){.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY};
	return NULL;
}

static struct perf_request request(const struct hw_trace *trace)
{
	return (struct perf_request){"a software event", trace->setup->attr, PAGE_BYTES};
}

static void take_record(void *context, const struct perf_event_header *record)
{
	assert_int_equal(record->type, PERF_RECORD_MMAP2);
	hw_trace_take_mapping(context, record);
}

static void drain(struct hw_trace *trace, bool stopped)
{
	(void)stopped;
	perf_event_drain(&trace->event, take_record, trace);
}

static const struct hw_kind software = {.configure = configure, .request = request, .drain = drain};

static void open_or_skip(struct hw_setup *setup, struct hw_trace *trace)
{
	assert_null(hw_setup_init(setup, &software));
	if (error_report(hw_trace_open(trace, 0)))
		skip();
}

/* Maps a page of this program as code, over `place`. */
static void map_page(void *place, size_t page)
{
	AUTO_CLOSE int fd = open("/proc/self/exe", O_RDONLY);
	assert_ptr_equal(mmap(place, PAGE_BYTES, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, fd,
			      page * PAGE_BYTES),
			 place);
}

static void *reserve_page(void)
{
	return mmap(NULL, PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

/* The test makes enough mappings for the ring to wrap many times, with records across its end. */
TEST(each_time_finds_the_mapping_of_that_time)
{
	struct hw_setup setup;
	CLEANUP(code_history_deinit) struct code_history code = {0};
	CLEANUP(hw_trace_deinit) struct hw_trace trace = {&setup, &code};
	open_or_skip(&setup, &trace);
	void *place = reserve_page();
	uint64_t times[200];
	for (size_t i = 0; i < ARRAY_SIZE(times); i++) {
		map_page(place, i % 3);
		usleep(200);
		times[i] = trace_now();
		usleep(200);
		if (i % 5 == 4)
			hw_trace_poll(&trace);
	}
	assert_int_equal(code.mappings.count, ARRAY_SIZE(times));
	struct code_history_source source = code_history_source(&code, NULL, NULL);
	for (size_t i = 0; i < ARRAY_SIZE(times); i++) {
		struct code_region region;
		assert_true(
			source.source.find(&source.source, (uintptr_t)place, times[i], &region));
		assert_ptr_equal(region.mapping, &code.mappings.items[i]);
		assert_int_equal(code.mappings.items[i].offset, i % 3 * PAGE_BYTES);
	}
}

TEST(a_filling_ring_wakes_the_tracer)
{
	struct hw_setup setup;
	CLEANUP(code_history_deinit) struct code_history code = {0};
	CLEANUP(hw_trace_deinit) struct hw_trace trace = {&setup, &code};
	open_or_skip(&setup, &trace);
	struct tracer *tracer;
	assert_null(tracer_create(&tracer));
	assert_null(tracer_watch(tracer, trace.event.fd));
	struct pollfd waiting = {tracer_fd(tracer), POLLIN};
	void *place = reserve_page();
	for (int round = 0; round < 3; round++) {
		assert_int_equal(poll(&waiting, 1, 0), 0);
		for (uint64_t from = trace.event.page->data_head;
		     trace.event.page->data_head - from <= PAGE_BYTES / 4;)
			map_page(place, 0);
		assert_int_equal(poll(&waiting, 1, 60000), 1);
		hw_trace_poll(&trace);
	}
	tracer_destroy(tracer);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_time_finds_the_mapping_of_that_time),
		cmocka_unit_test(a_filling_ring_wakes_the_tracer),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
