/* Fuzzes an agent expression, whose bytes also serve as the memory that it reads. It runs as a
 * condition, which may neither collect nor print, and as a tracepoint's action. */
#include "proto/agent.h"

#include "tests/fuzz/harness.h"

struct fake_process {
	struct bytes memory; /* at address 0 */
	uint64_t variables[4];
};

static bool read_register(void *context, unsigned number, uint64_t *value)
{
	(void)context;
	*value = number;
	return number < 64;
}

static size_t read_memory(void *context, address_t address, void *bytes, size_t size)
{
	const struct fake_process *process = context;
	if (address >= process->memory.size)
		return 0;
	size = MIN(size, process->memory.size - address);
	memcpy(bytes, process->memory.data + address, size);
	return size;
}

static uint64_t *variable(void *context, unsigned number)
{
	struct fake_process *process = context;
	return number < ARRAY_SIZE(process->variables) ? &process->variables[number] : NULL;
}

static void collect_memory(void *context, address_t address, uint64_t size)
{
	((struct fake_process *)context)->variables[0] += address + size;
}

static void collect_variable(void *context, unsigned number, uint64_t value)
{
	REQUIRE(*variable(context, number) == value);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const struct buffer code = {(uint8_t *)data, size};
	struct fake_process process = {{data, size}};
	struct agent_host host = {&process, read_register, read_memory};
	uint64_t result;
	error_free(agent_run(&code, &host, &result));

	CLEANUP(buffer_deinit) struct buffer output = {0};
	host = (struct agent_host){&process,       read_register,    read_memory, variable,
				   collect_memory, collect_variable, &output};
	error_free(agent_run(&code, &host, NULL));

	CLEANUP(buffer_deinit) struct buffer from_packet = {0};
	struct reader fields = reader_over(data, size);
	agent_read(&fields, &from_packet);
	return 0;
}
