/* Applies the rules in a call's row to the call's arguments and result. */
#include <sys/uio.h>

#include "server/process/syscall_outputs_internal.h"

/* The kernel's own codes for an interrupted call, which only a tracer sees. */
#define FIRST_RESTART_CODE 512
#define LAST_RESTART_CODE 516

#define IOVECS_PER_READ 32

void outputs_add(struct output_query *query, address_t address, uint64_t size)
{
	struct range range = range_sized(address, size);
	if (address && range.begin < range.end)
		vector_push(query->written, range);
}

void outputs_unknown(struct output_query *query)
{
	bool refused =
		query->result == -ENOSYS || query->result == -ENOTTY || query->result == -EBADF;
	if (!refused && query->verdict == OUTPUTS_KNOWN)
		query->verdict = OUTPUTS_UNKNOWN;
}

bool outputs_read(struct output_query *query, address_t address, void *bytes, size_t size)
{
	if (query->memory.read(query->memory.context, address, bytes, size) == size)
		return true;
	/* A call that failed could not read the structure either, and so did not follow it. */
	if (query->result >= 0)
		outputs_unknown(query);
	return false;
}

void outputs_add_iovecs(struct output_query *query, address_t array, uint64_t count, uint64_t size)
{
	if (count > UIO_MAXIOV)
		return; /* The kernel refuses so long an array before it transfers anything. */
	for (uint64_t first = 0; first < count && size; first += IOVECS_PER_READ) {
		struct iovec batch[IOVECS_PER_READ];
		size_t in_batch = MIN(count - first, IOVECS_PER_READ);
		if (!outputs_read(query, array + first * sizeof(*batch), batch,
				  in_batch * sizeof(*batch)))
			return;
		for (size_t i = 0; i < in_batch; i++) {
			uint64_t part = MIN(batch[i].iov_len, size);
			outputs_add(query, (address_t)batch[i].iov_base, part);
			size -= part;
		}
	}
}

static enum output_moment moment_of(int64_t result)
{
	if (result >= 0)
		return ON_SUCCESS;
	if (result == -EINTR || (result <= -FIRST_RESTART_CODE && result >= -LAST_RESTART_CODE))
		return ON_INTERRUPTION;
	return ON_FAILURE;
}

static void add_measured(struct output_query *query, address_t buffer, address_t length_address,
			 uint32_t most)
{
	uint32_t length;
	if (!buffer || !outputs_read(query, length_address, &length, sizeof(length)))
		return;
	outputs_add(query, length_address, sizeof(length));
	outputs_add(query, buffer, MIN(length, most));
}

/* A count of bytes is a size_t. Other counts are mostly ints, whose registers may hold anything in
 * their upper halves. */
static uint64_t count_of(const struct output_query *query, struct syscall_output output)
{
	if (!output.count_argument)
		return UINT32_MAX;
	uint64_t count = outputs_argument(query, output.count_argument);
	return output.size == 1 ? count : (uint32_t)count;
}

void outputs_apply(struct output_query *query, struct syscall_output output)
{
	if (!(output.moments & moment_of(query->result)) && !outputs_faulted(query))
		return;
	address_t pointer = outputs_argument(query, output.pointer_argument);
	uint64_t count = count_of(query, output);
	switch ((enum output_rule)output.rule) {
	case RULE_NONE:
		break;
	case RULE_FIXED:
		outputs_add(query, pointer, output.size);
		break;
	case RULE_ARRAY:
		outputs_add(query, pointer, count * output.size);
		break;
	case RULE_FILLED:
		if (!output.count_argument && outputs_faulted(query))
			outputs_unknown(query);
		else
			outputs_add(query, pointer, MIN(count, outputs_count(query)) * output.size);
		break;
	case RULE_IOVECS:
		outputs_add_iovecs(query, pointer, count, outputs_count(query));
		break;
	case RULE_BITS:
		outputs_add(query, pointer, align_up(count, 64) / 8);
		break;
	case RULE_MEASURED:
		add_measured(query, pointer, outputs_argument(query, output.count_argument),
			     output.size);
		break;
	case RULE_IRREGULAR:
		outputs_of_irregular_call(query);
		break;
	case RULE_UNNAMED:
		outputs_unknown(query);
		break;
	case RULE_LATER:
		if (query->result >= 0)
			query->verdict = OUTPUTS_LATER;
		break;
	}
}

bool outputs_apply_option(struct output_query *query, uint32_t option,
			  const struct option_output *options, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (options[i].first <= option && option <= options[i].last) {
			outputs_apply(query, options[i].output);
			return true;
		}
	}
	return false;
}

enum syscall_outputs syscall_outputs(const struct syscall *call, int64_t result,
				     struct memory_reader memory, range_list *written)
{
	struct output_query query = {call, result, memory, written, OUTPUTS_KNOWN};
	const struct syscall_info *info = syscall_info(call->number);
	if (!info->listed)
		outputs_unknown(&query);
	for (size_t i = 0; i < SYSCALL_MAX_OUTPUTS && info->outputs[i].rule != RULE_NONE; i++)
		outputs_apply(&query, info->outputs[i]);
	return query.verdict;
}
