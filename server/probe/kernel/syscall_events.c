/* Makes the hits of -E syscalls from the tracer's stops at system calls, which need no
 * privileges. */
#include "server/probe/compile/signatures.h"
#include "server/probe/kernel/kernel.h"
#include "server/process/syscall_table.h"

#define STRING_BYTES 256
#define BUFFER_BYTES 32

struct open_syscall {
	const struct routine *routine;
	const char *signature;
	struct syscall made;
	struct buffer hit;
	size_t next; /* the first argument that is not in the hit yet */
};

static const char *signature_for(int number)
{
	const char *signature = syscall_info(number)->signature;
	return signature ? signature : "pppppp:";
}

struct routine *syscall_events_add_site(struct kernel *kernel, int number)
{
	AUTO_FREE char *numbered = xasprintf("syscall_%d", number);
	struct routine *routine =
		kernel_add_site(kernel, SITE_SYSCALL, syscall_name_of(number) ?: numbered, NULL);
	for (const char *letter = signature_for(number); *letter != ':'; letter++) {
		struct site_field field = signature_field(*letter);
		field.name =
			routine_keep(routine, xasprintf("arg%zu", routine->site.fields.count + 1));
		vector_push(&routine->site.fields, field);
	}
	vector_push(&routine->site.fields, (struct site_field){"retval", FORMAT_ERRNO, 8});
	return routine;
}

static const struct routine *routine_for(struct kernel *kernel, int number)
{
	if (!map_get(&kernel->syscall_sites, number) && kernel->routines->count < MAX_ROUTINES)
		map_put(&kernel->syscall_sites, number,
			(uintptr_t)syscall_events_add_site(kernel, number));
	return map_pointer(&kernel->syscall_sites, number);
}

/* Adds the call's next argument to its hit. `result` is the size of a buffer that the call fills.
 */
static void append_argument(struct open_syscall *call, struct thread *thread, int64_t result)
{
	size_t index = call->next++;
	char letter = call->signature[index], bytes[STRING_BYTES];
	address_t address = call->made.arguments[index];
	if (!format_is_counted(signature_field(letter).format)) {
		hit_append_word(&call->hit, address);
		return;
	}
	uint64_t size = letter == 'r'   ? (uint64_t)MAX(result, 0)
			: letter == 'b' ? call->made.arguments[index + 1]
					: UINT64_MAX;
	size_t wanted = MIN(size, letter == 's' ? STRING_BYTES : BUFFER_BYTES);
	size_t got = read_as_program(thread, address, bytes, wanted);
	if (letter == 's' && memchr(bytes, 0, got))
		size = strlen(bytes);
	if (!address)
		hit_append_counted(&call->hit, NULL, 0, COUNTED_NULL);
	else if (got || !wanted)
		hit_append_counted(&call->hit, bytes, MIN(got, size), got < size ? COUNTED_CUT : 0);
	else
		hit_mark_fault(&call->hit, index);
}

void syscall_events_enter(struct kernel_thread *self, int number)
{
	struct thread *thread = self->probed->thread;
	const struct routine *routine = routine_for(self->kernel, number);
	syscall_events_leave(self, false);
	if (!routine)
		return;
	struct open_syscall *call = self->syscall = xmalloc(sizeof(*call));
	*call = (struct open_syscall){routine, signature_for(number),
				      syscall_entered(thread_registers(thread))};
	hit_begin(&call->hit, routine->site.about.id, trace_now());
	/* The arguments from the first buffer that the call fills on are read as it returns. */
	while (call->next < strcspn(call->signature, "r:"))
		append_argument(call, thread, 0);
}

void syscall_events_leave(struct kernel_thread *self, bool returned)
{
	AUTO_FREE struct open_syscall *call = self->syscall;
	if (!call)
		return;
	self->syscall = NULL;
	struct thread *thread = self->probed->thread;
	int64_t result = returned ? (int64_t)thread_registers(thread)->rax : 0;
	while (call->signature[call->next] != ':')
		append_argument(call, thread, result);
	if (returned)
		hit_append_word(&call->hit, result);
	else
		hit_mark_fault(&call->hit, call->next);
	self->kernel->take(self->probed, LANE_PROBES, call->routine, &call->hit);
	buffer_deinit(&call->hit);
}
