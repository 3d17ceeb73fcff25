/* What the files that implement syscall_outputs share. */
#pragma once

#include <errno.h>

#include "base/util.h"
#include "server/process/syscall_outputs.h"
#include "server/process/syscall_outputs_rules.h"

/* One question to syscall_outputs, and the answer so far. */
struct output_query {
	const struct syscall *call;
	int64_t result;
	struct memory_reader memory;
	range_list *written;
	enum syscall_outputs verdict;
};

/* The output of the options from `first` to `last` of a call such as fcntl or ioctl. */
struct option_output {
	uint32_t first, last;
	struct syscall_output output;
};

/* clang-format off */
#define OPTION(option, ...) {option, option, __VA_ARGS__}
#define NO_OUTPUT(option) {option, option}
#define NO_OUTPUTS(first, last) {first, last}
/* clang-format on */

static inline uint64_t outputs_argument(const struct output_query *query, unsigned position)
{
	return syscall_argument(query->call, position);
}

/* After a fault, the call may have written any part of its buffers. */
static inline bool outputs_faulted(const struct output_query *query)
{
	return query->result == -EFAULT;
}

/* Whether the call succeeded or faulted. Most calls write nothing in any other case. */
static inline bool outputs_delivered(const struct output_query *query)
{
	return query->result >= 0 || outputs_faulted(query);
}

/* How many items the call may have delivered, if its result counts them. */
static inline uint64_t outputs_count(const struct output_query *query)
{
	return outputs_faulted(query) ? UINT64_MAX : (uint64_t)MAX(query->result, 0);
}

/* Adds a range, unless the address is NULL or the size is 0. */
void outputs_add(struct output_query *query, address_t address, uint64_t size);
/* Adds the first `size` bytes of the buffers that an array of iovecs names. */
void outputs_add_iovecs(struct output_query *query, address_t array, uint64_t count, uint64_t size);
/* Adds what a rule describes, if the rule holds for the call's result. */
void outputs_apply(struct output_query *query, struct syscall_output output);
/* Applies the first entry that holds `option`, and returns whether there is one. */
bool outputs_apply_option(struct output_query *query, uint32_t option,
			  const struct option_output *options, size_t count);
/* Makes the verdict OUTPUTS_UNKNOWN, unless the result shows that the call was never carried out.
 */
void outputs_unknown(struct output_query *query);
/* Reads a structure that the call was given. If the call succeeded and yet the structure cannot be
 * read, the verdict becomes OUTPUTS_UNKNOWN. */
MUST_CHECK bool outputs_read(struct output_query *query, address_t address, void *bytes,
			     size_t size);

/* Adds the outputs of a call whose row has RULE_IRREGULAR. */
void outputs_of_irregular_call(struct output_query *query);
/* Adds the outputs of a call, other than ioctl, whose work is chosen by an option. */
void outputs_of_option(struct output_query *query);
void outputs_of_ioctl(struct output_query *query);
void outputs_of_recvmsg(struct output_query *query);
void outputs_of_recvmmsg(struct output_query *query);
void outputs_of_getsockopt(struct output_query *query);
void outputs_of_setsockopt(struct output_query *query);
