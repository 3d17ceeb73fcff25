#include "server/translate/memory_limits.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "server/translate/translated_space.h"

#define MAP_COUNT_SETTING "/proc/sys/vm/max_map_count"
#define HARD_LIMIT_ROOM (256 << 20)
/* The kernel refuses some calls when they could add this many mappings. */
#define MAP_COUNT_MARGIN 6

static rlim_t limit_of(const struct thread *thread, enum __rlimit_resource resource)
{
	struct rlimit limit;
	return prlimit(thread_tid(thread), resource, NULL, &limit) == 0 ? limit.rlim_cur
									: RLIM_INFINITY;
}

bool memory_limits_on_addresses(const struct space *space)
{
	const struct process *asked = NULL;
	for (struct thread *thread = NULL; (thread = space_next_thread(space, thread));) {
		if (thread_process(thread) != asked && limit_of(thread, RLIMIT_AS) != RLIM_INFINITY)
			return true;
		asked = thread_process(thread);
	}
	return false;
}

/* RLIMIT_AS as the program has set it, if we have raised it since. */
struct address_limit {
	bool raised;
	struct rlimit own;
	struct rlimit given; /* what the kernel has, unless another process has changed it */
};

static struct address_limit *address_limit_of(struct process *process)
{
	struct address_limit **limit = &process_layers(process)->address_limit;
	if (!*limit)
		*limit = xcalloc(1, sizeof(**limit));
	return *limit;
}

/* What another process has set with prlimit becomes the program's own limit. */
static struct address_limit *current_address_limit(struct process *process)
{
	struct address_limit *limit = address_limit_of(process);
	struct rlimit now;
	if (!limit->raised || prlimit(process_pid(process), RLIMIT_AS, NULL, &now) < 0)
		return limit;
	if (now.rlim_cur != limit->given.rlim_cur)
		limit->own.rlim_cur = now.rlim_cur;
	if (now.rlim_max != limit->given.rlim_max)
		limit->own.rlim_max = now.rlim_max;
	limit->own.rlim_max = MAX(limit->own.rlim_max, limit->own.rlim_cur);
	limit->given = now;
	return limit;
}

static void note_given(struct process *process)
{
	struct address_limit *limit = address_limit_of(process);
	if (limit->raised)
		prlimit(process_pid(process), RLIMIT_AS, NULL, &limit->given);
}

/* We may have adjusted the parent's limit since the kernel copied it. */
void memory_limits_inherit(struct process *child, struct process *parent)
{
	*address_limit_of(child) = *current_address_limit(parent);
	note_given(child);
}

void memory_limits_forget(struct process *process)
{
	free(process_layers(process)->address_limit);
	process_layers(process)->address_limit = NULL;
}

/* The bytes that the process has mapped, and how many of them are the translator's. */
struct mapped_bytes {
	uint64_t all;
	uint64_t ours;
};

static uint64_t count_ours(struct space *space)
{
	const struct translated_space *translated = translated_space_of(space);
	uint64_t bytes = 0;
	AUTO_VECTOR range_list ranges = {0};
	if (translated->worker)
		region_list(&translated->cache.region, &ranges);
	vector_each(range, &ranges)
		bytes += range->end - range->begin;
	return bytes;
}

static struct mapped_bytes count_mapped(const struct thread *thread)
{
	return (struct mapped_bytes){proc_status_number(thread_tid(thread), "VmSize", 10) * 1024,
				     count_ours(process_space(thread_process(thread)))};
}

/* The kernel's result replaces that of the call that failed. */
static void call_again(struct thread *thread, const struct syscall *call)
{
	uint64_t result;
	struct error *error = seccomp_inject(translated_thread_of(thread)->filters, thread, &result,
					     (int)call->number, call->arguments);
	if (!error)
		thread_edit_registers(thread)->rax = result;
	error_free(error);
}

/* MCL_CURRENT fails unless all that is mapped is within the limit. */
static void after_mlockall(struct thread *thread, const struct syscall *call)
{
	struct translated_space *translated = translated_space_of_thread(thread);
	if (translated->worker && (int64_t)thread_registers(thread)->rax == -ENOMEM) {
		struct mapped_bytes mapped = count_mapped(thread);
		if (mapped.all - mapped.ours > limit_of(thread, RLIMIT_MEMLOCK))
			return;
		translated_space_close(translated);
		call_again(thread, call);
	}
	if (!thread_is_live(thread) || thread_registers(thread)->rax)
		return;
	translated->locks_future = call->arguments[0] & MCL_FUTURE;
	if (!translated->worker)
		return;
	translated->cache.region.locks_future = translated->locks_future;
	AUTO_VECTOR range_list ranges = {0};
	region_list(&translated->cache.region, &ranges);
	vector_each(range, &ranges)
		error_free(seccomp_inject(
			translated_thread_of(thread)->filters, thread, NULL, SYS_munlock,
			(const uint64_t[6]){range->begin, range->end - range->begin}));
}

/* How much more address space a call asks for, as far as its arguments and its result say. */
static uint64_t bytes_wanted(const struct syscall *call, uint64_t result)
{
	const uint64_t *argument = call->arguments;
	switch (call->number) {
	case SYS_mmap:
		return argument[1];
	case SYS_mremap:
		return argument[2] -
		       (argument[3] & MREMAP_DONTUNMAP ? 0 : MIN(argument[1], argument[2]));
	case SYS_brk:
		return argument[0] - result;
	default:
		return 0;
	}
}

enum address_room {
	ROOM_NOT_AT_FAULT, /* There is no limit, or the program's own mappings reach it. */
	ROOM_TAKEN_BY_US,
	ROOM_FREE_NOW, /* The call may have failed just before we raised the limit. */
};

static enum address_room room_for(struct thread *thread, const struct syscall *call)
{
	const struct address_limit *kept = current_address_limit(thread_process(thread));
	rlim_t limit = limit_of(thread, RLIMIT_AS);
	rlim_t own = kept->raised ? kept->own.rlim_cur : limit;
	uint64_t wanted = align_up(bytes_wanted(call, thread_registers(thread)->rax), PAGE_BYTES);
	if (limit == RLIM_INFINITY || wanted > own || (!wanted && call->number != SYS_shmat))
		return ROOM_NOT_AT_FAULT;
	struct mapped_bytes mapped = count_mapped(thread);
	if (mapped.all - mapped.ours + wanted > own)
		return ROOM_NOT_AT_FAULT;
	/* The arguments of shmat do not say how much it wants. */
	bool exceeds = wanted ? mapped.all + wanted > limit : limit - own < mapped.ours;
	return exceeds ? ROOM_TAKEN_BY_US : ROOM_FREE_NOW;
}

static rlim_t add_up_to(rlim_t limit, uint64_t more, rlim_t most)
{
	return limit + MIN(more, most - limit);
}

/* Adds our mappings to the limit on address space, and returns whether all of them fit. Passing the
 * hard limit needs CAP_SYS_RESOURCE. */
static bool raise_address_limit(struct process *process, uint64_t coming)
{
	struct address_limit *limit = current_address_limit(process);
	struct rlimit now;
	if (prlimit(process_pid(process), RLIMIT_AS, NULL, &now) < 0)
		return false;
	if (!limit->raised)
		limit->own = now;
	if (limit->own.rlim_cur == RLIM_INFINITY)
		return true;
	rlim_t needed = add_up_to(limit->own.rlim_cur, count_ours(process_space(process)) + coming,
				  RLIM_INFINITY);
	struct rlimit given = {needed, MAX(needed, now.rlim_max)};
	if (prlimit(process_pid(process), RLIMIT_AS, &given, NULL) < 0) {
		given = (struct rlimit){now.rlim_max, now.rlim_max};
		if (needed <= now.rlim_max ||
		    prlimit(process_pid(process), RLIMIT_AS, &given, NULL) < 0)
			return false;
	}
	limit->raised = true;
	limit->given = given;
	return given.rlim_cur == needed;
}

void memory_limits_adjust(struct space *space, uint64_t coming)
{
	const struct thread *thread = space_next_thread(space, NULL);
	for (struct process *process = thread ? thread_process(thread) : NULL; process;
	     process = tracer_next_process(process_tracer(process), process))
		if (process_space(process) == space && process_next_thread(process, NULL))
			raise_address_limit(process, coming);
}

static void restore_limit(struct process *process)
{
	struct address_limit *limit = current_address_limit(process);
	if (limit->raised)
		prlimit(process_pid(process), RLIMIT_AS, &limit->own, NULL);
	limit->raised = false;
}

/* Returns whether the thread's call had been given a limit of ours. */
static bool restore_argument(struct thread *thread)
{
	struct translated_thread *state = translated_thread_of(thread);
	unsigned position = state->swapped_argument;
	if (position)
		*syscall_register(thread_edit_registers(thread), position) =
			syscall_argument(&state->call, position);
	state->swapped_argument = 0;
	return position;
}

void memory_limits_restore(struct process *process)
{
	for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));)
		restore_argument(thread);
	restore_limit(process);
}

void memory_limits_restore_all(struct space *space)
{
	for (struct thread *thread = NULL; (thread = space_next_thread(space, thread));) {
		restore_argument(thread);
		restore_limit(thread_process(thread));
	}
}

/* The position of the argument that has the new limit, if a call sets the caller's RLIMIT_AS; or 0.
 */
static unsigned new_limit_argument(struct thread *thread, const struct syscall *call)
{
	if (!syscall_names_address_limit(call) || call->number == SYS_getrlimit)
		return 0;
	if (call->number == SYS_setrlimit)
		return 2;
	pid_t pid = (pid_t)call->arguments[0];
	return call->arguments[2] && (!pid || pid == process_pid(thread_process(thread))) ? 3 : 0;
}

/* The call is given a higher soft limit, since other threads run meanwhile, and a higher hard
 * limit, since we may be unable to raise that later. */
void memory_limits_entered_call(struct thread *thread, const struct syscall *call)
{
	if (!syscall_names_address_limit(call))
		return;
	const struct address_limit *limit = current_address_limit(thread_process(thread));
	struct rlimit *wanted = &translated_thread_of(thread)->wanted_limit, now;
	unsigned position = new_limit_argument(thread, call);
	struct process *process = thread_process(thread);
	if (!position ||
	    process_read(process, syscall_argument(call, position), wanted, sizeof(*wanted)) !=
		    sizeof(*wanted) ||
	    wanted->rlim_cur > wanted->rlim_max)
		return;
	if (limit->raised && wanted->rlim_max > limit->own.rlim_max)
		restore_limit(process); /* The kernel is to judge this. */
	if (prlimit(thread_tid(thread), RLIMIT_AS, NULL, &now) < 0)
		return;
	struct rlimit given = *wanted;
	if (given.rlim_max < now.rlim_max)
		given.rlim_max = add_up_to(given.rlim_max, HARD_LIMIT_ROOM, now.rlim_max);
	given.rlim_cur =
		add_up_to(given.rlim_cur, count_ours(process_space(process)), given.rlim_max);
	if (memcmp(&given, wanted, sizeof(given)) == 0)
		return;
	address_t copy = thread_write_scratch(thread, &given, sizeof(given));
	if (!copy)
		return;
	*syscall_register(thread_edit_registers(thread), position) = copy;
	translated_thread_of(thread)->swapped_argument = position;
}

/* A process that asks for its limit is told its own. */
void memory_limits_call_returned(struct thread *thread, const struct syscall *call)
{
	struct translated_space *translated = translated_space_of_thread(thread);
	struct address_limit *limit = address_limit_of(thread_process(thread));
	struct user_regs_struct *registers = thread_edit_registers(thread);
	if (!syscall_names_address_limit(call))
		return;
	unsigned position = new_limit_argument(thread, call);
	bool given_more = restore_argument(thread);
	if (position && registers->rax) /* The limit may have been restored for the call. */
		raise_address_limit(thread_process(thread), 0);
	pid_t pid = call->number == SYS_prlimit64 ? (pid_t)call->arguments[0] : 0;
	if (registers->rax || (pid && pid != process_pid(thread_process(thread))))
		return;
	address_t answer = call->arguments[call->number == SYS_getrlimit ? 1 : 3];
	if (limit->raised && answer && call->number != SYS_setrlimit)
		error_free(process_write(thread_process(thread), answer, &limit->own,
					 sizeof(limit->own)));
	if (position) {
		*limit = (struct address_limit){given_more,
						translated_thread_of(thread)->wanted_limit};
		note_given(thread_process(thread));
	}
	if (!translated->worker)
		return;
	raise_address_limit(thread_process(thread), 0);
	WITH_LOCKED(&translated->lock);
	translated->cache.addresses_are_limited = memory_limits_on_addresses(translated->space);
	syscalls_publish(&translated->cache, &translated->published);
}

static bool has_most_mappings(const struct thread *thread)
{
	CLEANUP(buffer_deinit) struct buffer setting = {0};
	CLEANUP(mapping_list_deinit) struct mapping_list maps = {0};
	error_free(buffer_read_file(&setting, MAP_COUNT_SETTING));
	error_free(mapping_list_read(&maps, space_maps_fd(process_space(thread_process(thread)))));
	return setting.size &&
	       maps.all.count + MAP_COUNT_MARGIN >= strtoull(buffer_text(&setting), NULL, 10);
}

static bool ran_out(const struct syscall *call, uint64_t result)
{
	if (call->number == SYS_brk)
		return result < call->arguments[0];
	return (int64_t)result == -ENOMEM &&
	       syscall_is(call, SYSCALL_UNMAPS | SYSCALL_ALTERS_PAGES);
}

/* Once we have given up, no hook is called for the other threads whose calls have just failed. */
static void call_again_in_others(struct space *space)
{
	for (struct thread *thread = NULL; (thread = space_next_thread(space, thread));) {
		struct translated_thread *state = translated_thread_of(thread);
		if (thread_can_inject(thread) && state->returned_to &&
		    state->returned_to == thread_registers(thread)->rip &&
		    ran_out(&state->call, thread_registers(thread)->rax))
			call_again(thread, &state->call);
		state->returned_to = 0;
	}
}

/* A client that follows every call would miss the one that is made again. */
static void after_running_out(struct thread *thread, const struct syscall *call)
{
	struct translated_space *translated = translated_space_of_thread(thread);
	bool watched = translated->cache.options.watches_syscalls;
	enum address_room room = room_for(thread, call);
	bool addresses = room == ROOM_TAKEN_BY_US;
	if (!addresses && !has_most_mappings(thread)) {
		if (room == ROOM_FREE_NOW && !watched)
			call_again(thread, call);
		return;
	}
	if (!addresses || watched || !raise_address_limit(thread_process(thread), 0)) {
		translated_space_give_up(translated, thread,
					 error_new("it needs the recorder's share of its %s",
						   addresses ? "address space (ulimit -v)"
							     : "mappings (vm.max_map_count)"));
		call_again_in_others(translated->space);
	}
	call_again(thread, call);
}

void memory_limits_after_call(struct thread *thread, const struct syscall *call)
{
	if (call->number == SYS_mlockall)
		after_mlockall(thread, call);
	else if (translated_space_of_thread(thread)->worker &&
		 ran_out(call, thread_registers(thread)->rax))
		after_running_out(thread, call);
}
