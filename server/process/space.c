/* An address space: its memory, and the int3 breakpoints in it. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>

#include "server/process/internal.h"
#include "server/process/proc.h"
#include "server/process/stand_in.h"

/* A value in a space's maps of breakpoints is a set of owners above the byte that int3 replaced. */
#define OWNERS_SHIFT 8
#define EVERY_OWNER (~0U)

/* The descriptors are opened now, because a program may later make itself undumpable, and because
 * they outlive the thread that they are opened through. */
struct space *space_create(struct tracer *tracer, pid_t tid)
{
	struct space *space = xcalloc(1, sizeof(*space));
	space->tracer = tracer;
	space->memory_fd = proc_open(tid, "mem", O_RDWR);
	space->maps_fd = proc_open(tid, "maps", O_RDONLY);
	return space;
}

/* Tells the guard what the breakpoint at `address` now covers; `saved` is 0 if there is none. */
static void tell_guard(struct space *space, address_t address, uint64_t saved)
{
	if (!space->guarded_pid)
		return;
	struct guard *guard = space->tracer->guard;
	guard_item old = map_get(&space->guarded, address);
	guard_item item =
		saved ? guard_add(guard, space->guarded_pid, GUARD_INT3, address, (uint8_t)saved)
		      : 0;
	guard_remove(guard, old);
	if (item)
		map_put(&space->guarded, address, item);
	else
		map_remove(&space->guarded, address);
}

void space_guard(struct space *space, pid_t pid)
{
	space->guarded_pid = pid;
	for (size_t i = 0; i < space->breakpoints.capacity; i++)
		if (space->breakpoints.slots[i].value)
			tell_guard(space, space->breakpoints.slots[i].key,
				   space->breakpoints.slots[i].value);
}

void space_unuse(struct space *space)
{
	assert(space->users);
	if (!--space->users)
		vector_push(&space->tracer->unused_spaces, space);
}

void space_destroy(struct space *space)
{
	assert(!space->users);
	NOTIFY(space->tracer, space_gone, space);
	cleanup_close(&space->memory_fd);
	cleanup_close(&space->maps_fd);
	code_maps_deinit(&space->modules);
	for (size_t i = 0; i < space->guarded.capacity; i++)
		guard_remove(space->tracer->guard, space->guarded.slots[i].value);
	map_deinit(&space->guarded);
	map_deinit(&space->breakpoints);
	map_deinit(&space->deferred);
	map_deinit(&space->under_int3);
	free(space);
}

int space_memory_fd(const struct space *space)
{
	return space->memory_fd;
}

int space_maps_fd(const struct space *space)
{
	return space->maps_fd;
}

bool space_has_int3(const struct space *space, address_t address)
{
	return map_get(&space->breakpoints, address);
}

static struct error *write_raw(struct space *space, address_t address, const void *bytes,
			       size_t size)
{
	ssize_t written = size ? pwrite(space->memory_fd, bytes, size, (off_t)address) : 0;
	if (written == (ssize_t)size)
		return NULL;
	return error_errno(written < 0 ? errno : EIO, "cannot write memory at 0x%" PRIx64,
			   address + MAX(written, 0));
}

static bool holds_int3(const struct space *space, address_t address)
{
	uint8_t byte;
	return pread(space->memory_fd, &byte, 1, (off_t)address) == 1 && byte == INT3;
}

/* The next breakpoint in the range, or NULL. Start with `*cursor` zero. */
static struct map_slot *next_in_range(const struct space *space, struct range range, size_t *cursor)
{
	while (space->breakpoints.count && *cursor < space->breakpoints.capacity) {
		struct map_slot *slot = &space->breakpoints.slots[(*cursor)++];
		if (slot->value && range_contains(range, slot->key))
			return slot;
	}
	return NULL;
}

size_t process_read(struct process *process, address_t address, void *bytes, size_t size)
{
	struct space *space = process->space;
	ssize_t got = space ? pread(space->memory_fd, bytes, size, (off_t)address) : 0;
	if (got <= 0)
		return 0;
	size_t cursor = 0;
	for (struct map_slot *slot;
	     (slot = next_in_range(space, range_sized(address, got), &cursor));) {
		uint8_t *byte = (uint8_t *)bytes + (slot->key - address);
		/* If the byte is not int3, the program has replaced the code. */
		if (*byte == INT3)
			*byte = (uint8_t)slot->value;
	}
	return got;
}

struct error *process_read_maps(struct process *process, struct buffer *text)
{
	const struct thread *thread = process_next_thread(process, NULL);
	AUTO_CLOSE int fd = thread ? proc_open(thread->tid, "maps", O_RDONLY) : -1;
	/* The space's own descriptor is the second choice, since a driver's thread may be reading
	 * it. */
	TRY(proc_read_maps(fd < 0 && process->space ? process->space->maps_fd : fd, text));
	if (process_stand_in(process))
		process_stand_in(process)->rename_maps(process_stand_in(process), text);
	return NULL;
}

/* `lock` may be NULL. */
struct error *process_write_code(struct process *process, pthread_mutex_t *lock, address_t address,
				 const void *bytes, size_t size)
{
	struct space *space = process->space;
	if (!space)
		return error_errno(ESRCH, "cannot write to process %d", process->pid);
	struct range range = range_sized(address, size);
	AUTO_FREE uint8_t *raw = xmemdup(bytes, size);
	size_t cursor = 0;
	for (struct map_slot *slot; (slot = next_in_range(space, range, &cursor));) {
		slot->value = (slot->value & ~0xffU) | raw[slot->key - address];
		tell_guard(space, slot->key, slot->value);
		raw[slot->key - address] = INT3;
	}
	if (lock)
		pthread_mutex_lock(lock);
	struct error *error = write_raw(space, address, raw, size);
	if (lock)
		pthread_mutex_unlock(lock);
	NOTIFY(space->tracer, memory_written, space, range);
	return error;
}

struct error *process_write(struct process *process, address_t address, const void *bytes,
			    size_t size)
{
	return process_write_code(process, NULL, address, bytes, size);
}

unsigned process_breakpoint_owners(const struct process *process, address_t address)
{
	return process->space ? map_get(&process->space->breakpoints, address) >> OWNERS_SHIFT : 0;
}

struct error *space_insert_int3(struct space *space, unsigned owners, address_t address)
{
	uint8_t byte, int3 = INT3;
	if (pread(space->memory_fd, &byte, 1, (off_t)address) != 1)
		return error_errno(EIO, "cannot read memory at 0x%" PRIx64, address);
	struct map *map = space->untraced_users ? &space->deferred : &space->breakpoints;
	uint64_t old = map_get(map, address), saved = old | owners << OWNERS_SHIFT;
	if (space->untraced_users || (old && byte == INT3)) {
		map_put(map, address, saved);
		return NULL;
	}
	saved = (saved & ~0xffU) | byte;
	tell_guard(space, address, saved);
	struct error *error = write_raw(space, address, &int3, 1);
	if (error) {
		tell_guard(space, address, 0);
		return error;
	}
	map_put(map, address, saved);
	NOTIFY(space->tracer, breakpoint_changed, space, address);
	return NULL;
}

struct error *space_remove_int3(struct space *space, unsigned owners, address_t address)
{
	struct map *map =
		map_get(&space->deferred, address) ? &space->deferred : &space->breakpoints;
	uint64_t saved = map_get(map, address), rest = saved & ~((uint64_t)owners << OWNERS_SHIFT);
	if (rest == saved)
		return error_errno(ENOENT, "no breakpoint at 0x%" PRIx64, address);
	if (rest >> OWNERS_SHIFT) {
		map_put(map, address, rest);
		return NULL;
	}
	uint8_t byte = (uint8_t)saved;
	/* The code may have been unmapped or replaced since. */
	if (map == &space->breakpoints && holds_int3(space, address))
		TRY(write_raw(space, address, &byte, 1));
	map_remove(map, address);
	tell_guard(space, address, 0);
	NOTIFY(space->tracer, breakpoint_changed, space, address);
	return NULL;
}

uint64_t space_lift_int3(struct space *space, address_t address)
{
	uint64_t saved = map_get(&space->breakpoints, address);
	uint8_t byte = (uint8_t)saved;
	if (!saved || !holds_int3(space, address) ||
	    error_report(write_raw(space, address, &byte, 1)))
		return 0;
	map_remove(&space->breakpoints, address);
	return saved;
}

void space_restore_int3(struct space *space, address_t address, uint64_t saved)
{
	const uint8_t int3 = INT3;
	if (!saved)
		return;
	error_free(write_raw(space, address, &int3, 1)); /* The process may have been killed. */
	map_put(&space->breakpoints, address, saved);
}

void space_remove_every_int3(struct space *space, unsigned owners)
{
	struct map all = map_copy(space->deferred.count ? &space->deferred : &space->breakpoints);
	for (size_t i = 0; i < all.capacity; i++)
		if (all.slots[i].value >> OWNERS_SHIFT & owners)
			error_report(space_remove_int3(space, owners, all.slots[i].key));
	map_deinit(&all);
}

void space_add_untraced_user(struct space *space)
{
	if (space->untraced_users++)
		return;
	struct map all = map_copy(&space->breakpoints);
	space_remove_every_int3(space, EVERY_OWNER);
	space->deferred = all;
}

void space_drop_untraced_user(struct space *space)
{
	if (--space->untraced_users)
		return;
	for (size_t i = 0; i < space->deferred.capacity; i++)
		/* The code of a breakpoint may have been unmapped since. */
		if (space->deferred.slots[i].value)
			error_free(space_insert_int3(space,
						     space->deferred.slots[i].value >> OWNERS_SHIFT,
						     space->deferred.slots[i].key));
	map_deinit(&space->deferred);
}
