/* hw_self_test: records a short loop in this thread, and checks the decoded branches against the
 * loop's labels. */
#include <fcntl.h>

#include "server/record/hardware/hw_trace.h"

#define LAPS 3

/* Each lap of known_path makes a call, a return, an indirect jump and a conditional jump. Each of
 * those has a label. */
__asm__(".pushsection .text\n"
	".irp name, known_path, known_call, known_indirect, known_loop, known_return\n"
	".globl \\name; .hidden \\name\n"
	".endr\n"
	"known_path:     mov %edi, %ecx\n"
	"known_call:     call known_return\n"
	"                lea 1f(%rip), %rax\n"
	"known_indirect: notrack jmp *%rax\n"
	"                ud2\n"
	"1:              dec %ecx\n"
	"known_loop:     jnz known_call\n"
	"known_return:   ret\n"
	".popsection\n");

#define LOCAL __attribute__((visibility("hidden")))
LOCAL void known_path(int laps);
LOCAL extern const char known_call[], known_indirect[], known_loop[], known_return[];

static bool has_known_path(struct flow *flow)
{
	const char *const lap[] = {known_call, known_return, known_indirect, known_loop};
	const size_t branches = LAPS * ARRAY_SIZE(lap) + 1;
	size_t seen = 0;
	struct flow_item item;
	while (seen < branches && flow_next(flow, &item)) {
		bool is_block = item.kind == FLOW_BLOCK;
		if (!seen && (!is_block || item.begin != (uintptr_t)known_path))
			continue;
		const char *branch =
			++seen == branches ? known_return : lap[(seen - 1) % ARRAY_SIZE(lap)];
		if (!is_block || item.last != (uintptr_t)branch)
			return false;
	}
	return seen == branches;
}

static size_t read_self(void *context, address_t address, void *bytes, size_t size)
{
	ssize_t got = pread(*(const int *)context, bytes, size, (off_t)address);
	return MAX(got, 0);
}

struct error *hw_self_test(const struct hw_kind *kind)
{
	struct hw_setup setup;
	TRY(hw_setup_init(&setup, kind));
	CLEANUP(code_history_deinit) struct code_history code = {0};
	size_t size = MAX(kind->min_ring, 4 * PAGE_BYTES);
	CLEANUP(hw_trace_deinit)
	struct hw_trace trace = {&setup, &code, .size = size, .ring_size = size};
	TRY(hw_trace_open(&trace, 0));
	known_path(LAPS);
	CLEANUP(buffer_deinit) struct buffer bytes = {0};
	hw_trace_copy_tail(&trace, &bytes);
	perf_event_close(&trace.event);

	AUTO_CLOSE int maps = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
	AUTO_CLOSE int memory = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
	code_history_refresh(&code, maps);
	struct code_history_source source = code_history_source(&code, read_self, &memory);
	CLEANUP(code_store_destroy) struct code_store *store = NULL;
	TRY(code_store_create(&source.source, &store));
	struct hardware_piece piece = {bytes.data, bytes.size, .code = store,
				       .near_time = trace_now()};
	CLEANUP(flow_close) struct flow *flow = kind->decode(&piece, &setup.origin);
	if (has_known_path(flow))
		return NULL;
	return error_new(
		"%s opens, but in a self-test it recorded %s; %s", kind->request(&trace).feature,
		bytes.size ? "a wrong path" : "nothing",
		setup.cpu.virtual
			? "the hypervisor does not really pass it through, so it takes a "
			  "bare-metal machine"
			: "on some CPUs, a virtual machine that runs on this host stops it");
}
