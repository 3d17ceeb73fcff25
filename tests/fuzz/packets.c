/* Fuzzes the bytes that a client sends: the framing, and every handler that a saved process has.
 * The first byte chooses between a core and a trace file. */
#include "server/target/saved.h"
#include "tests/fuzz/harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct target *targets[2]; /* kept, since no packet changes a saved process */
	if (!size)
		return 0;
	size_t choice = data[0] % ARRAY_SIZE(targets);
	struct saved_options options = {choice ? FUZZ_TRACE : FUZZ_CORE};
	if (!targets[choice])
		REQUIRE(!error_report(saved_target_open(&options, &targets[choice])));
	fuzz_serve(targets[choice], (struct bytes){data + 1, size - 1});
	return 0;
}
